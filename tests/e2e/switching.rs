//! Switching the heap between off, sampled and exact while the program runs, in both of the reader's homes.

use heapline_tests::{
    Recording, Server, eventually,
    process::{Running, heapline, output_of, program},
};
use serde_json::{Value, json};

/// A program that takes orders, and its server.
struct Stage {
    server: Server,
    /// `None` if the server has started it.
    puppet: Option<Running>,
}

impl Stage {
    fn in_both_homes(heap: &str, play: impl Fn(Self)) {
        let mut puppet = program("puppet");
        puppet.env("HEAPLINE_HEAP", heap);
        play(Self {
            server: Server::running(&puppet),
            puppet: None,
        });
        let server = Server::start();
        let puppet = Some(Running::spawn(puppet.env("HEAPLINE_URL", server.url())));
        play(Self { server, puppet });
    }

    fn tell(&mut self, orders: &[&str]) {
        let puppet = self.puppet.as_mut().unwrap_or(&mut self.server.process);
        orders.iter().for_each(|order| drop(puppet.ask(order)));
    }

    fn periods(&self, count: usize) -> Vec<Value> {
        eventually("the heap's periods", || {
            let periods = self.server.ask("")["capture"]["heap_periods"]
                .as_array()?
                .clone();
            (periods.len() >= count).then_some(periods)
        })
    }

    /// Returns when the new period began.
    fn switch(&self, change: Value) -> u64 {
        let before = self.periods(1).len();
        let url = format!(
            "http://{}{}/capture",
            self.server.address,
            self.server.run_path()
        );
        ureq::post(url)
            .content_type("application/json")
            .send(change.to_string())
            .unwrap();
        let period = &self.periods(before + 1)[before];
        assert_eq!(period["mode"], change["heap"]);
        period["from_ns"].as_u64().unwrap()
    }

    fn save(self) -> Recording {
        let last_ns = self.periods(1).pop().unwrap()["from_ns"].as_u64();
        eventually("a later snapshot", || {
            (self.server.ask("")["run"]["duration_ns"].as_u64() > last_ns).then_some(())
        });
        let recording = self.server.save();
        self.server.stop();
        recording
    }
}

fn of_tag(server: &Server, tag: &str, metric: &str, range: &str) -> u64 {
    let sites = server.ask(&format!("/sites?tag={tag}&metric={metric}&{range}"));
    sites["total"][metric.replace('-', "_")].as_u64().unwrap()
}

#[test]
fn a_sampled_service_is_exact_for_a_while_and_each_block_keeps_its_weight() {
    Stage::in_both_homes("sampled:4096", |mut stage| {
        stage.tell(&["flood 100000 before", "cache 5000 old"]);
        let from_ns = stage.switch(json!({"heap": "exact"}));
        stage.tell(&[
            "flood 1000 during",
            "churn 100 scratch",
            "evict",
            "cache 100 young",
        ]);
        let to_ns = stage.switch(json!({"heap": "sampled"}));
        stage.tell(&["flood 100000 after", "churn 5000 scratch", "evict"]);
        stage.switch(json!({"heap": "exact", "duration_ns": 100_000_000}));
        assert_eq!(stage.periods(5)[4]["mode"], "sampled");
        let recording = stage.save();

        let server = recording.open();
        let live = |tag| of_tag(&server, tag, "live-bytes", "");
        assert_eq!(["during", "old", "young"].map(live), [8000, 0, 0]);
        for tag in ["before", "after"] {
            // Six standard errors.
            assert!(
                live(tag).abs_diff(800_000) < 435_000,
                "{tag}: {}",
                live(tag)
            );
        }
        // The totals are the program's own sums, and these are the server's sums of single blocks.
        for tag in ["before", "during", "after"] {
            assert_eq!(
                server.ask(&format!("/statistics?tag={tag}"))["live"]["bytes"],
                live(tag),
                "{tag}"
            );
        }
        let exact = format!("from_ns={from_ns}&to_ns={to_ns}");
        assert_eq!(of_tag(&server, "during", "retained-blocks", &exact), 1000);
        assert_eq!(of_tag(&server, "scratch", "temporaries", ""), 1);
        let coverage = &server.ask(&format!("/sites?{exact}"))["coverage"];
        assert_eq!(
            json!([coverage["estimated"], coverage["partial"]]),
            json!([true, false])
        );
        assert!(
            coverage["notes"]
                .to_string()
                .contains("born in this range are exact"),
            "{coverage}"
        );

        let mut export = heapline();
        let clip = Recording::from_bytes(&[]);
        export.args([
            "export",
            "--format=heapline",
            &format!("--from={to_ns}ns"),
            "-o",
        ]);
        output_of(export.arg(clip.path()).arg(recording.path()));
        let clip = clip.open();
        for tag in ["before", "during", "after"] {
            assert_eq!(
                clip.ask(&format!("/statistics?tag={tag}"))["live"]["bytes"],
                live(tag),
                "{tag}"
            );
        }
    });
}

#[test]
fn a_heap_that_was_off_has_figures_once_it_is_on_and_passes_no_budget() {
    Stage::in_both_homes("off", |mut stage| {
        stage.tell(&["cache 700 unseen"]);
        assert_eq!(stage.server.ask("")["pools"], json!([]));
        stage.switch(json!({"heap": "exact"}));
        stage.tell(&["evict", "leak 1000 seen", "cache 300 seen"]);
        stage.switch(json!({"heap": "off"}));
        stage.tell(&["evict", "leak 50 unseen"]);
        stage.switch(json!({"heap": "exact"}));
        let recording = stage.save();

        let report = recording.report();
        let heap = &report["heap"];
        assert_eq!(
            json!([
                heap["allocations"],
                heap["live_bytes"],
                heap["peak_bytes"],
                heap["estimated"]
            ]),
            json!([2, 1000, 1300, false])
        );
        assert_eq!(report["blind_spots"][0]["kind"], "heap-off");
        let check = |options: &[&str]| {
            let mut check = heapline();
            check
                .args(["check", "--max-peak=1MiB", "--allow-incomplete"])
                .args(options);
            check.arg(recording.path()).output().unwrap().status.code()
        };
        assert_eq!(
            [check(&[]), check(&["--allow-partial-heap=heap-off"])],
            [Some(2), Some(0)]
        );
    });
}
