//! Starting, stopping and dumping.

use heapline_tests::{
    Recording, Server, eventually,
    process::{host, output_of},
};
use serde_json::Value;
use tempfile::TempDir;

#[test]
fn the_sdk_can_be_used_and_started_before_main() {
    let live =
        Recording::of(host("before-main").env("START_BEFORE_MAIN", "1")).folded("live-bytes");
    assert_eq!(live.under(&["lifecycle::before_main"]), 4242);
}

#[test]
fn blocks_from_before_the_start_are_unknown_and_do_no_harm() {
    let report = Recording::of(&host("before-start")).report();
    assert_eq!(
        ["allocations", "live_blocks", "live_bytes"].map(|figure| report["heap"][figure].clone()),
        [1, 1, 70]
    );
}

#[test]
fn each_start_is_a_clean_run_though_a_worker_lives_on() {
    let server = Server::start();
    output_of(host("restarts").env("HEAPLINE_URL", server.url()));
    let are_complete =
        |runs: &Vec<Value>| runs.len() == 3 && runs.iter().all(|run| run["complete"] == true);
    let runs = eventually("three complete runs", || {
        Some(server.runs()).filter(are_complete)
    });
    for number in 1..=3 {
        let run = runs
            .iter()
            .find(|run| run["app"] == format!("run {number}"))
            .unwrap();
        assert_eq!(run["frames"], 1);
        let jobs = server.get(&format!(
            "/api/runs/{}/sites?tag=worker&zone=job",
            run["id"].as_str().unwrap()
        ));
        assert_eq!(jobs["total"]["live_bytes"], 100 * number);
    }
}

#[test]
fn exit_and_a_panic_in_main_both_flush() {
    for (scenario, exit_code) in [("exit", 7), ("panic", 101)] {
        let recording = Recording::of_any_outcome(host(scenario).env("RUST_BACKTRACE", "0"));
        assert_eq!(
            (recording.exit_code, &recording.report()["complete"]),
            (Some(exit_code), &true.into())
        );
        assert_eq!(
            recording
                .folded("live-bytes")
                .under(&["lifecycle", "hosts::leak"]),
            123
        );
    }
}

#[test]
fn a_later_limit_on_address_space_is_left_to_the_program() {
    assert_eq!(
        Recording::of(&host("address-limit")).heap("live_bytes"),
        1 << 30
    );
}

#[test]
fn a_fork_handler_that_is_older_than_ours_may_allocate() {
    assert_eq!(
        Recording::of(&host("early-fork-handler")).heap("live_bytes"),
        123
    );
}

#[test]
fn a_bad_setting_gets_one_warning_and_the_program_runs_on() {
    let settings = [
        ("HEAPLINE_HEAP", "lots"),
        ("HEAPLINE_URL", "http://127.0.0.1:1"),
        ("HEAPLINE_CPU_HZ", "-3"),
        ("HEAPLINE_ZONES", "maybe"),
    ];
    let recording = Recording::dumped_by(host("known").envs(settings));
    assert_eq!(recording.stderr.lines().count(), settings.len());
    assert!(
        settings
            .iter()
            .all(|(name, value)| recording.stderr.contains(&format!("{name}=\"{value}\"")))
    );
    assert_eq!(recording.heap("allocations"), 1114);
}

#[test]
fn with_the_heap_off_its_figures_are_absent_and_frames_remain() {
    let report = Recording::of(host("known").env("HEAPLINE_HEAP", "off")).report();
    assert!(
        report["heap"]["allocations"].is_null() && report["frames"] == 3,
        "{report}"
    );
}

#[test]
fn a_dump_has_the_whole_heap_and_the_frames_that_the_stash_kept() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("midway.heapline");
    let at_exit = Recording::dumped_by(
        host("dumps")
            .arg(&path)
            .env("HEAPLINE_STASH_BYTES", "50000"),
    );
    let midway = Recording::from_bytes(&std::fs::read(path).unwrap());
    let report = midway.report();
    assert_eq!(
        (&report["frames"], &report["heap"]["live_bytes"]),
        (&2000.into(), &20_000.into())
    );
    assert!(
        (50..1000).contains(&report["zones"][0]["count"].as_u64().unwrap()),
        "{}",
        report["zones"]
    );
    let server = midway.open();
    assert_eq!(
        eventually("the blocks", || server.ask("/blocks")["count"].as_u64()),
        2000
    );
    assert_eq!(at_exit.folded("live-bytes").under(&["hosts::leak"]), 20_005);
}
