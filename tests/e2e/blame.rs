//! What the user wrote is what is named: in a service, in a C program, and in the gates on one zone.

use heapline_tests::{
    Recording,
    process::{heapline, host, output_of, program},
};
use serde_json::Value;
use std::collections::BTreeMap;

fn report(recording: &Recording, options: &[&str]) -> String {
    output_of(heapline().arg("report").arg(recording.path()).args(options))
}

fn check(recording: &Recording, options: &[&str]) -> (i32, String) {
    let mut check = heapline();
    let output = check
        .arg("check")
        .arg(recording.path())
        .args(options)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

/// Live bytes by the label of each blamed function.
fn functions(recording: &Recording, options: &[&str]) -> BTreeMap<String, u64> {
    let options = [
        &["--json", "--group", "function", "--limit", "999"],
        options,
    ]
    .concat();
    let report: Value = serde_json::from_str(&report(recording, &options)).unwrap();
    let row = |row: &Value| {
        (
            row["label"].as_str().unwrap().to_owned(),
            row["figures"]["live_bytes"].as_u64().unwrap(),
        )
    };
    report["sites"]["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

#[test]
fn a_services_leaks_are_found_under_its_own_names_after_the_load_has_stopped() {
    let recording = Recording::of(
        program("service")
            .args(["10", "3"])
            .env("HEAPLINE_CPU_HZ", "0"),
    );
    let requests: u64 = recording.stdout.trim().parse().unwrap();
    let (text, json) = (report(&recording, &[]), recording.report());
    let findings = json["findings"]["findings"].as_array().unwrap();
    let finding = |function: &str| {
        let name = format!("service::{function}");
        let found = findings
            .iter()
            .find(|finding| finding["short_name"] == name);
        found.unwrap_or_else(|| panic!("no finding names {function}:\n{text}"))
    };
    for (function, route) in [
        ("remember_user", "/users/{id}"),
        ("queue_audit", "/audit"),
        ("watch_order", "/orders"),
        ("keep_upload", "/uploads"),
        ("pair_peers", "/peers"),
    ] {
        assert_eq!(finding(function)["zone"], format!("request {route}"));
        assert!(text.contains(finding(function)["summary"].as_str().unwrap()));
    }
    assert!(findings.len() <= 5 + 2, "{text}");
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        assert_eq!(finding("pair_peers")["is_cycle"], true, "{text}");
        assert_ne!(finding("remember_user")["holder"], "", "{text}");
    }
    assert_eq!(
        finding("remember_user")["through"],
        "serde_json::from_slice"
    );
    assert_eq!(finding("watch_order")["tasks"], requests);
    assert!(finding("watch_order")["oldest_task_ns"].as_u64() > Some(12_000_000_000));

    let zones = json["zones"].as_array().unwrap();
    let spans = |name: &str| &zones.iter().find(|zone| zone["name"] == name).unwrap()["spans"];
    assert_eq!(spans("watching")["open"], requests);
    assert_eq!(spans("request /")["closed"], requests);
    assert!(spans("request /")["mean_ns"].as_u64() >= Some(2_000_000));
    assert!(!text.contains("/users/1"));

    let stacks = |options: &[&str]| {
        report(
            &recording,
            &[
                &["--metric", "live-bytes", "--limit", "1", "--stacks"],
                options,
            ]
            .concat(),
        )
    };
    let (folded, whole) = (stacks(&[]), stacks(&["--innermost"]));
    assert!(
        folded.contains("[hyper] ") && folded.lines().count() < 40,
        "{folded}"
    );
    assert!(whole.lines().count() > 60, "{whole}");
    assert!(functions(&recording, &["--innermost"]).contains_key("Cell::new"));
    let crates = recording.open().ask("/sites?group=crate&own=serde*");
    assert!(crate::heap::by_label(&crates, "live_bytes")["serde_json"] > 400 * requests);
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_wrappers_callers_are_blamed_with_and_without_debug_info() {
    for flags in [&[][..], &["-g0"]] {
        let built = heapline_tests::native::Built::new("wrappers.c", flags);
        let recording = Recording::of(&built.command(""));
        let blamed =
            |options: &[&str], name: &str| functions(&recording, options).get(name).copied();
        assert_eq!(blamed(&[], "load_sound"), Some(5000));
        assert_eq!(blamed(&[], "allocate_buffers"), Some(1000));
        assert_eq!(blamed(&["--innermost"], "xmalloc"), Some(21_000));
        assert_eq!(blamed(&["--own", "obtain"], "obtain"), Some(20_000));
        assert_eq!(
            blamed(&["--not-own", "load_*", "--own", "load_mesh"], "main"),
            Some(17_000)
        );
        assert!(report(&recording, &[]).contains(", through obtain"));
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn neither_a_leaks_callers_nor_the_cpp_library_are_accused() {
    let built = heapline_tests::native::Built::new("logger.cpp", &["-g0"]);
    let idle = Recording::of(&built.command("0"));
    assert_eq!(check(&idle, &["--max-leak", "0"]).0, 0);
    assert!(idle.heap("live_bytes") > 0);

    let recording = Recording::of(&built.command("400"));
    let (text, json) = (report(&recording, &[]), recording.report());
    let findings = json["findings"]["findings"].as_array().unwrap();
    let named = Vec::from_iter(findings.iter().map(|finding| &finding["short_name"]));
    assert_eq!(named, ["log_event()", "make_cycle()"], "{text}");
    assert_eq!(findings[0]["through"], "");
    assert_eq!(findings[1]["is_cycle"], true, "{text}");
    assert!(
        functions(&recording, &[]).contains_key("make_cycle()"),
        "{text}"
    );
    assert!(!text.contains("_ZSt"), "{text}");
}

#[test]
fn a_zone_is_held_to_its_budget_and_its_baseline_for_each_call() {
    let [base, longer, worse] =
        ["10x2", "30x2", "10x12"].map(|work| Recording::of(host("batches").arg(work)));
    let baseline = base.path();
    let baseline = ["--baseline", baseline.to_str().unwrap()];
    let in_zone =
        |recording, options: &[&str]| check(recording, &[&["--zone", "parse"], options].concat());
    assert_eq!(check(&worse, &baseline).0, 0);
    assert_eq!(in_zone(&longer, &baseline).0, 0);
    let (status, text) = in_zone(&worse, &baseline);
    assert!(
        status == 1 && text.contains("by 9.900: allocations per call of parse"),
        "{text}"
    );
    for (options, status) in [
        (["--max-allocations", "2"], 0),
        (["--max-allocations", "1"], 1),
        (["--max-allocated-bytes", "20"], 0),
        (["--max-allocated-bytes", "19"], 1),
        (["--max-leak", "0"], 0),
        (["--max-time", "1h"], 0),
        (["--max-time", "1ns"], 1),
        (["--max-peak", "1"], 2),
    ] {
        assert_eq!(in_zone(&longer, &options).0, status, "{options:?}");
    }
    assert_eq!(check(&base, &["--zone", "pars", "--max-leak", "0"]).0, 2);
}

#[test]
fn the_standard_librarys_backtrace_cache_is_no_leak() {
    let recording = Recording::of(&host("backtrace"));
    assert!(recording.heap("live_bytes") > 100_000);
    assert_eq!(check(&recording, &["--max-leak", "1000"]).0, 0);
    assert_eq!(check(&recording, &["--max-leak", "999"]).0, 1);
    assert!(report(&recording, &[]).contains("for printing backtraces"));
}
