//! The resident set, against the pages that a program has touched and the kernel's own sum.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    process::{heapline, host, output_of},
    programs,
};
use serde_json::Value;
use std::fs;

const MIB: u64 = 1 << 20;

/// A line of the process's `smaps_rollup`.
pub fn kernel_sum(process: &str, field: &str) -> u64 {
    let sums = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap();
    let line = sums.lines().find_map(|line| line.strip_prefix(field));
    line.unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<u64>()
        .unwrap()
        * 1024
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn part<'a>(resident: &'a Value, name: &str) -> &'a Value {
    let mut parts = resident["parts"].as_array().unwrap().iter();
    parts
        .find(|part| part["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {resident:#}"))
}

fn item(part: &Value, label: &str) -> u64 {
    let items = part["items"].as_array().unwrap().iter();
    items
        .filter(|item| item["label"].as_str().unwrap().ends_with(label))
        .map(|item| number(&item["bytes"]))
        .sum()
}

/// Also checks that the parts add up.
fn unexplained_percent(resident: &Value) -> u64 {
    let parts = resident["parts"].as_array().unwrap().iter();
    let total = number(&resident["total_bytes"]);
    assert_eq!(parts.map(|part| number(&part["bytes"])).sum::<u64>(), total);
    100 * number(&part(resident, "unexplained")["bytes"]) / total
}

#[test]
fn each_touched_page_is_in_its_part_and_no_reserved_one_in_any() {
    let program = Built::new("resident.c", &[]);
    // The page of zeros has the kernel asked in another way.
    for more in [&[][..], &["reads zeros"]] {
        let mut command = program.command("everything");
        let (mut record, recording) =
            Recording::begin(&[], command.arg(program.folder().join("data")).args(more));
        let by_kernel = kernel_sum(&record.read_line().unwrap(), "Rss:");
        assert!(record.finish().0.success());

        let report = recording.report();
        let resident = &report["resident"];
        unexplained_percent(resident);
        let bytes = |name| number(&part(resident, name)["bytes"]);
        // The ledger gives its pages back as they are read.
        let total = number(&resident["total_bytes"]);
        assert!(
            total - bytes("heapline") < by_kernel + MIB && by_kernel < total + 8 * MIB,
            "{total} {by_kernel}"
        );
        for (name, mib) in [
            ("live-heap", 10),
            ("allocator-overhead", 4),
            ("allocator-free", 12),
            ("anonymous-mappings", 11),
            ("thread-stacks", 3),
            ("files", 4),
            ("shared-memory", 9),
            ("globals", 2),
            ("unexplained", 7),
        ] {
            assert!(
                bytes(name).abs_diff(mib * MIB) < MIB / 3,
                "{name} in {resident:#}"
            );
        }
        let mappings = part(resident, "anonymous-mappings");
        assert_eq!(
            ["half_used_mapping", "commit", "reserve"].map(|name| item(mappings, name)),
            [6 * MIB, 5 * MIB, 0]
        );
        assert_eq!(item(part(resident, "files"), "/data"), 4 * MIB);
        assert!(item(part(resident, "code"), "/libc.so.6") > MIB / 4);
        let pin = &resident["pins"][0];
        assert_eq!(pin["site"]["label"], "survivor");
        assert!(
            (1000..=1024).contains(&number(&pin["blocks"]))
                && number(&pin["pinned_bytes"]).abs_diff(4 * MIB) < MIB / 4,
            "{pin}"
        );
        assert_eq!(
            number(&report["pools"][0]["live_bytes"]),
            (12 + 7 + 9 + 32) * MIB
        );

        let text = output_of(heapline().arg("report").arg(recording.path()));
        let has_line = |words: [&str; 2]| {
            text.lines()
                .any(|line| words.iter().all(|word| line.contains(word)))
        };
        assert!(
            has_line(["6.0 MiB", "half_used_mapping"]) && has_line(["7.", "unexplained"]),
            "{text}"
        );
    }
}

#[test]
fn what_is_not_recorded_exactly_is_not_called_free() {
    let program = Built::new("resident.c", &[]);
    let mut command = program.command("everything");
    let recording = Recording::of(
        command
            .arg(program.folder().join("data"))
            .env("HEAPLINE_HEAP", "off"),
    );
    let resident = &recording.report()["resident"];
    assert!(number(&part(resident, "allocator-undivided")["bytes"]) >= 16 * MIB);
    assert!(
        !resident.to_string().contains("allocator-free"),
        "{resident:#}"
    );
}

#[test]
fn little_is_unexplained_in_everyday_programs_and_where_the_reader_is_inside() {
    let mut with_jemalloc = programs::sqlite(2000);
    with_jemalloc.env("LD_PRELOAD", "libjemalloc.so.2");
    // In so small a process our own globals are more than the allowance.
    let mut idle = std::process::Command::new("/usr/bin/python3");
    idle.args(["-I", "-c", "pass"]);
    let launched = [programs::python(500), with_jemalloc, idle];
    let launched = launched.iter().map(Recording::of);
    for recording in launched.chain([Recording::dumped_by(&mut host("known"))]) {
        let report = recording.report();
        assert!(
            unexplained_percent(&report["resident"]) < 5,
            "{}: {:#}",
            report["app"],
            report["resident"]
        );
    }
}
