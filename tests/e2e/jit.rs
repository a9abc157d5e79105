//! Code that is compiled at run time, named by its perf map.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    process::{heapline, output_of},
};
use std::{fs, os::unix::fs::MetadataExt, process::Command};

/// Records a program that prints its id, and removes its map.
fn record(command: &Command) -> Recording {
    let recording = Recording::of(command);
    for extension in ["map", "other"] {
        let _ = fs::remove_file(format!("/tmp/perf-{}.{extension}", recording.stdout.trim()));
    }
    recording
}

fn node(options: &[&str]) -> Option<Recording> {
    let mut node = Command::new(prerequisites::program("node")?);
    node.args(["--no-logfile-per-isolate", "--logfile=/dev/null"])
        .args(options)
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/hosts/scripts/shop.js"
        ));
    Some(record(node.env("HEAPLINE_CPU_HZ", "1000")))
}

#[test]
fn nodes_functions_have_names_in_the_heap_and_in_samples() {
    let Some(recording) = node(&["--perf-basic-prof", "--interpreted-frames-native-stack"]) else {
        return;
    };
    let path = [
        "node::Start",
        "<anonymous> (",
        "serve (",
        "shop.js:4)",
        "(node:buffer:",
    ];
    let held = recording.folded("allocated-bytes").under(&path);
    assert!((20_000_000..20_500_000).contains(&held), "{held}");
    let report = output_of(
        heapline()
            .args(["report", "--metric", "allocated-bytes", "--limit", "1"])
            .arg(recording.path()),
    );
    assert!(report.contains("keepUpload  shop.js:4"), "{report}");
    let samples = recording.folded("cpu-samples");
    let (all, own) = (
        samples.under(&["node::Start", "serve ("]),
        samples.under(&["node::Start", "serve (", "shop.js:8)"]),
    );
    assert!(own > 50 && own * 2 > all, "{own} of {all}");
}

#[test]
fn node_without_a_map_has_whole_stacks_and_the_run_says_how_to_get_names() {
    let Some(recording) = node(&[]) else { return };
    assert!(
        recording
            .folded("allocated-bytes")
            .under(&["node::Start", "Builtins_", "ArrayBuffer"])
            >= 20_000_000
    );
    let warnings = recording.report()["warnings"].to_string();
    assert!(warnings.contains("--perf-basic-prof"), "{warnings}");
}

#[test]
fn only_the_process_owners_own_plain_and_recent_map_is_believed() {
    let compiler = Built::new("compiler.c", &[]);
    let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
    for (way, bytes, warning) in [
        ("plain", 123_456, None),
        ("stale", 0, None),
        ("link", 0, Some("a link")),
        ("pipe", 0, Some("no plain file")),
        ("writable", 0, Some("may write to it")),
        ("foreign", 0, Some("another user")),
    ] {
        if way == "foreign" && !is_root {
            return prerequisites::skip("only root can give a file away");
        }
        let recording = record(&compiler.command(way));
        let stacks = recording.folded("live-bytes");
        assert_eq!(
            stacks.under(&["main", "Shop::checkout <b>"]),
            bytes,
            "{way}: {stacks:?}"
        );
        let warnings = recording.report()["warnings"].to_string();
        assert_eq!(
            warnings.contains("/tmp/perf-"),
            warning.is_some(),
            "{way}: {warnings}"
        );
        assert!(
            warnings.contains(warning.unwrap_or_default()),
            "{way}: {warnings}"
        );
    }
}
