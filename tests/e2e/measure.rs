//! What `tests/measured` cannot try in its one process.

use heapline_tests::{
    Recording,
    process::{heapline, host, output_of},
};

#[test]
#[should_panic(expected = "the global allocator is not Heapline's")]
fn measuring_without_the_allocator_fails() {
    heapline::measure(|| vec![0u8; 10]).assert_max_allocations(0);
}

#[test]
fn all_threads_can_be_measured() {
    let text = output_of(&mut host("measure-all-threads"));
    let figures = "allocations: 2, allocated_bytes: 750, peak_bytes: 750, kept_bytes: 700";
    assert!(text.contains(figures), "{text}");
}

#[test]
fn a_failure_points_at_its_assertion_and_leaves_the_profile_exact() {
    for platform in ["tuned", "portable"] {
        let mut failing = host("measure-and-fail");
        let recording = Recording::of_any_outcome(failing.env("HEAPLINE_PLATFORM", platform));
        let said = &recording.stderr;
        assert!(
            said.contains("panicked at tests/hosts/measuring.rs:")
                && said.contains("10,040 bytes in 1,004 blocks")
                && said.contains("\n    hosts::measuring::measured_leak at "),
            "{said}"
        );
        let live = recording.folded("live-bytes");
        assert_eq!(live.under(&["measured_leak"]), 10_040);
        assert!(
            live.0.keys().all(|it| !it.contains("_measured")),
            "{live:?}"
        );
        assert_eq!(live.under(&["report::"]), 0);
    }
}

#[test]
fn neither_file_of_two_overlapping_starts_passes_a_gate() {
    let folder = tempfile::tempdir().unwrap();
    output_of(host("parallel-starts").arg(folder.path()));
    for name in ["first", "second"] {
        let mut check = heapline();
        let check = check.args(["check", "--max-allocations", "5000"]);
        let output = check.arg(folder.path().join(name)).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(2), "{said}");
        assert!(said.contains("heapline::measure"), "{said}");
    }
}
