//! The command line, as a user types it.

use crate::process::{Server, eventually, heapline};
use crate::recordings::recording_of;
use crate::script::Script;
use serde_json::Value;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

const GAME: &str = "alloc a 64 main>load>alloc::grow>heapline::hook; frame; alloc b 1000 main>tick; free b; \
                    alloc c 8 main>tick tag=ui; frame; end";

fn folder_with(name: &str, script: &Script) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), recording_of(script)).unwrap();
    folder
}

fn command(folder: &Path, line: &str) -> Command {
    let mut command = heapline();
    command.current_dir(folder).args(line.split(' '));
    command
}

/// The exit status, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[track_caller]
fn printed(folder: &Path, line: &str) -> String {
    let (status, stdout, stderr) = outcome(&mut command(folder, line));
    assert_eq!(status, 0, "{line}: {stderr}");
    stdout
}

#[test]
fn the_frames_of_a_file_without_a_heap_do_not_seem_to_allocate_nothing() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let report = printed(&fixtures, "report easy-v2.1.0.prof");
    let slowest = report.lines().find(|line| line.ends_with("frame 0"));
    let cells = Vec::from_iter(slowest.unwrap().split_whitespace());
    assert_eq!(cells[..6], ["4.1", "ms", "0", "ns", "-", "-"]);
}

#[test]
fn folded_stacks_have_every_metric() {
    let folder = folder_with("game", &Script::new(1, GAME));
    for (options, expected) in [
        ("", "main;load;alloc::grow 64\nmain;tick 8\n"),
        (
            " --metric live-blocks",
            "main;load;alloc::grow 1\nmain;tick 1\n",
        ),
        (
            " --metric allocations",
            "main;load;alloc::grow 1\nmain;tick 2\n",
        ),
        (" --metric allocated-bytes --from 2ms", "main;tick 1008\n"),
        (
            " --metric peak-bytes",
            "main;load;alloc::grow 64\nmain;tick 1000\n",
        ),
        (" --metric churned-bytes", "main;tick 1000\n"),
        (" --tag ui", "main;tick 8\n"),
    ] {
        assert_eq!(
            printed(
                folder.path(),
                &format!("export game --format folded{options}")
            ),
            expected,
            "{options}"
        );
    }
}

#[test]
fn names_stay_text() {
    let mut script = Script::new(1, "alloc a 1 main>odd; end");
    let Some(heapline_proto::v1::record::Kind::Symbols(symbols)) = &mut script.records[2].kind
    else {
        panic!()
    };
    let long = "x".repeat(100_000);
    symbols.symbols[1].frames[0].function = format!("<b>\"[u8; 4]\"\n\x1b[2J{long}");
    let folder = folder_with("odd", &script);
    assert_eq!(
        printed(folder.path(), "export odd --format folded"),
        format!("main;<b>\"[u8, 4]\"  [2J{long} 1\n")
    );
    assert!(!printed(folder.path(), "report odd --stacks --tree --statistics").contains('\x1b'));
    let report: Value = serde_json::from_str(&printed(folder.path(), "report odd --json")).unwrap();
    assert!(
        report["sites"]["rows"][0]["stack"][0]["function"]
            .as_str()
            .unwrap()
            .starts_with("<b>\"[u8; 4]\"\n")
    );
}

#[test]
fn reports_answer_each_question() {
    let folder = folder_with("game", &Script::new(1, GAME));
    let report: Value =
        serde_json::from_str(&printed(folder.path(), "report game --json")).unwrap();
    let heap = [
        "allocations",
        "allocated_bytes",
        "live_blocks",
        "live_bytes",
        "peak_bytes",
    ]
    .map(|name| report["heap"][name].as_u64());
    assert_eq!(heap, [3, 1072, 2, 72, 1064].map(Some));
    assert_eq!(
        (
            report["app"].as_str(),
            report["frames"].as_u64(),
            report["complete"].as_bool()
        ),
        (Some("script"), Some(2), Some(true))
    );

    for (options, lines) in [
        (
            "",
            &[
                "Live at the end (leaks)",
                "64 B 1 load script.rs:2 [site 1]",
                "3.0 ms tick script.rs:5",
            ][..],
        ),
        (
            " --metric growth-bytes --from 2ms --group tag",
            &["Growth from 2.0 ms to 7.0 ms", "8 B 1 ui"],
        ),
        (
            " --metric retained-bytes --to 2ms --live-at end",
            &["64 B 1 total (1 of 1 rows shown)"],
        ),
        (
            " --tree --inverted --metric allocations",
            &["2 66.7% 0 tick", "2 66.7% 2 main"],
        ),
        (
            " --blocks=newest --limit 1",
            &["0x100000000 8 6.0 ms 1.0 ms 3 tick"],
        ),
        (" --address 0x10", &["0x0 64 2.0 ms 5.0 ms 1 load"]),
        (
            " game --statistics --gprofng",
            &[
                "4 2.0 KiB 2 16 B tick script.rs:5",
                "Allocations by size: 6 with 2.1 KiB, from 8 B to 1000 B",
            ],
        ),
    ] {
        let text = printed(folder.path(), &format!("report game{options}"));
        let found: Vec<String> = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        lines.iter().for_each(|line| {
            assert!(
                found.iter().any(|found| found == line),
                "no {line:?} in\n{text}"
            )
        });
    }
}

#[test]
fn mistakes_are_named_and_cost_nothing() {
    let folder = folder_with("game", &Script::new(1, GAME));
    let before = std::fs::read(folder.path().join("game")).unwrap();
    for (line, expected, words) in [
        ("report absent", 2, "cannot read absent"),
        (
            "report game --from 5ms --to 1ms",
            2,
            "ends before it starts",
        ),
        ("export game --format folded -o ./game", 2, "is the input"),
        (
            "export game --format folded --pool gpu -o out",
            2,
            "no pool named",
        ),
        (
            "record -o no/folder/out -- true",
            2,
            "cannot write no/folder/out",
        ),
        ("record -o game -- ./absent", 127, "cannot start ./absent"),
    ] {
        let (status, _, stderr) = outcome(&mut command(folder.path(), line));
        assert!(
            status == expected && stderr.contains(words),
            "{line}: {status} {stderr}"
        );
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(std::fs::read(folder.path().join("game")).unwrap(), before);
}

#[test]
fn an_opened_file_is_shown_and_never_deleted() {
    let folder = folder_with("game", &Script::new(1, GAME));
    let server = Server::start(&mut command(folder.path(), "open game game"));
    let runs = server.get("/api/runs");
    assert!(
        runs[0]["file"] == "game" && runs[1]["live_bytes"] == 72 && runs[0]["id"] != runs[1]["id"]
    );
    assert_eq!(
        server
            .request(
                "DELETE",
                &format!("/api/runs/{}", runs[0]["id"].as_str().unwrap()),
                &[]
            )
            .0,
        204
    );
    assert!(folder.path().join("game").exists());
}

#[test]
#[cfg(unix)]
fn record_passes_on_output_status_and_signals() {
    use rustix::process::{Pid, Signal, kill_process};
    use std::io::BufRead;
    let folder = tempfile::tempdir().unwrap();
    let shell = |script: &str| {
        let mut command = command(folder.path(), "record -o out -- sh -c");
        command.arg(script);
        command
    };
    let (status, stdout, stderr) = outcome(&mut shell("echo out; echo err >&2; exit 7"));
    assert!(
        status == 7 && stdout == "out\n" && stderr.starts_with("err\n"),
        "{status} {stdout:?} {stderr:?}"
    );
    assert_eq!(outcome(&mut shell("kill -9 $$")).0, 128 + 9);

    let mut waiting = shell("trap 'exit 42' TERM; echo ready; while :; do sleep 0.05; done");
    let mut record = waiting
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    std::io::BufReader::new(record.stdout.as_mut().unwrap())
        .lines()
        .next();
    kill_process(Pid::from_child(&record), Signal::TERM).unwrap();
    assert_eq!(record.wait().unwrap().code(), Some(42));
}

#[test]
fn the_demo_shows_its_leak_live_and_its_source_outside_the_checkout() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::start(
        command(data.path(), "demo --no-open --data .").stderr(std::process::Stdio::null()),
    );
    let id = eventually("the game", || {
        server.get("/api/runs")[0]["id"].as_str().map(String::from)
    });
    let leaked = || {
        server.get(&format!(
            "/api/runs/{id}/sites?search=Replay::record_explosion"
        ))["total"]["live_bytes"]
            .as_i64()
    };
    let first = eventually("the leak", || leaked().filter(|&bytes| bytes > 0));
    eventually("the leak to grow", || {
        leaked().filter(|&bytes| bytes > first)
    });

    let function = "heapline_demo::replay::Replay::record_explosion";
    let source = server.get(&format!("/api/runs/{id}/source?function={function}"));
    let number = |field: &str| source[field].as_u64().unwrap() as usize;
    let blamed = &source["text"][number("line") - number("first_line")];
    assert!(
        blamed
            .as_str()
            .is_some_and(|line| line.contains("vec![[0.0; 4]; PARTICLES]")),
        "{source}"
    );
    assert_eq!([&source["note"], &source["path"]], ["", ""]);
}
