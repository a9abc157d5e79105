//! Whatever happens to the connection, the server and its disk, the heap's totals stay exact.

use fastrand::Rng;
use heapline_tests::{
    Proxy,
    deployment::Deployment,
    eventually,
    process::{Running, heapline, host},
};
use std::{env, process::Command, thread, time::Duration};

fn driven(proxy: &Proxy, stash_bytes: usize) -> Running {
    let mut command = host("driven");
    Running::spawn(
        command
            .env("HEAPLINE_URL", &proxy.url)
            .env("HEAPLINE_STASH_BYTES", stash_bytes.to_string()),
    )
}

/// Waits until the totals, the sites and the blocks all say what the program itself counted.
#[track_caller]
fn assert_catches_up(server: &Deployment, counted: &str, story: &str) {
    eventually(&format!("{counted} after {story}"), || {
        let (totals, sites, blocks) = (
            &server.ask("")["pools"][0],
            &server.ask("/sites")["total"],
            server.ask("/blocks"),
        );
        let figures = [
            format!(
                "{} {} {}",
                totals["allocations"], totals["live_blocks"], totals["live_bytes"]
            ),
            format!(
                "{} {} {}",
                sites["allocations"], sites["live_blocks"], sites["live_bytes"]
            ),
            format!(
                "{} {} {}",
                totals["allocations"], blocks["count"], blocks["bytes"]
            ),
        ];
        figures
            .iter()
            .all(|figures| figures == counted)
            .then_some(())
    });
}

fn survive_faults(seed: u64) {
    let (mut dice, proxy, mut server) =
        (Rng::with_seed(seed), Proxy::start(), Deployment::start(&[]));
    proxy.lead_to(&server.address);
    // A frame streams about 10 kB, so the small stash overflows in most outages.
    let mut program = driven(&proxy, [32 << 10, 64 << 20][seed as usize % 2]);
    let (mut story, mut counted, mut frames) = (format!("seed {seed}:"), String::new(), 0);
    server.run_path();
    for _ in 0..16 {
        let count = 1 + dice.usize(..6);
        (counted, frames) = (program.ask(&count.to_string()), frames + count);
        // Only to vary what the fault interrupts.
        thread::sleep(Duration::from_millis(dice.usize(..120) as u64));
        let fault = ["stall", "flow", "cut", "cut", "kill"][dice.usize(..5)];
        match fault {
            "cut" => proxy.cut_next_message_of(1 + dice.usize(..8000)),
            "kill" => server = server.restart(),
            _ => proxy.set_stalled(fault == "stall"),
        }
        proxy.lead_to(&server.address);
        story += &format!(" {count} frames, {fault};");
    }
    proxy.set_stalled(false);
    proxy.cut_next_message_of(usize::MAX);
    assert_catches_up(&server, &counted, &story);
    assert!(program.finish().0.success());

    eventually(&format!("the end after {story}"), || {
        (server.ask("")["run"]["complete"] == true).then_some(())
    });
    let report = server.save().report();
    let heap = &report["heap"];
    assert_eq!(
        format!(
            "{} {} {}",
            heap["allocations"], heap["live_blocks"], heap["live_bytes"]
        ),
        counted,
        "{story}"
    );
    assert_eq!(report["frames"], frames, "{story}");
    assert_eq!(
        server.get("/api/runs").as_array().unwrap().len(),
        1,
        "{story}"
    );
}

/// `HEAPLINE_FAULT_SEEDS` asks for more.
#[test]
fn random_stalls_cuts_and_kills_leave_the_totals_exact() {
    (0..env::var("HEAPLINE_FAULT_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()))
        .for_each(survive_faults);
}

#[test]
fn a_killed_program_leaves_a_run_that_opens_and_is_marked_incomplete() {
    let server = Deployment::start(&[]);
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("leak 4096 planted");
    eventually("the leak", || {
        (server.live_bytes_in("plant_leak") == 4096).then_some(())
    });
    drop(puppet);
    eventually("the recording to close", || {
        (server.metric("programs") == 0).then_some(())
    });
    let saved = server.restart().save();
    assert_eq!(saved.report()["complete"], false);
    assert_eq!(saved.folded("live-bytes").under(&["plant_leak"]), 4096);
}

#[test]
fn a_full_disk_is_reported_while_the_program_and_the_live_view_go_on() {
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 128; exec \"$@\"", "sh"])
        .arg(heapline().get_program());
    let (proxy, server) = (Proxy::start(), Deployment::start_as(limited, &[]));
    proxy.lead_to(&server.address);
    let mut program = driven(&proxy, 64 << 20);
    program.ask("30");
    eventually("a warning", || {
        server.ask("")["warnings"]
            .to_string()
            .contains("File too large")
            .then_some(())
    });
    assert_catches_up(&server, &program.ask("5"), "the disk filled");
    assert!(program.finish().0.success());
}
