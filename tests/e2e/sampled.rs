//! The sampled heap, against what the programs are known to allocate.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    process::{heapline, output_of, program},
};

/// The variance of an estimate is at most 1.6 times the interval times the true bytes. Being six deviations
/// out happens about once in 500 million.
#[track_caller]
fn assert_close(estimate: u64, truth: u64, interval: u64, what: &str) {
    let deviation = (1.6 * interval as f64 * truth as f64).sqrt();
    assert!(
        estimate.abs_diff(truth) as f64 <= 6.0 * deviation,
        "{what}: {estimate} for {truth}"
    );
}

#[test]
fn estimates_are_within_their_error_for_small_large_and_periodic_patterns() {
    let program = Built::new("heap.c", &[]);
    [4096, 65_536]
        .into_iter()
        .for_each(|interval| check_patterns(&program, interval));
}

fn check_patterns(program: &Built, interval: u64) {
    let recording = Recording::of(
        program
            .command("patterns")
            .env("HEAPLINE_HEAP", format!("sampled:{interval}")),
    );
    let [live, blocks, allocated] =
        ["live-bytes", "live-blocks", "allocated-bytes"].map(|metric| recording.folded(metric));
    let leaks = [
        ("small", 1_000_000, 48),
        ("large", 1000, 50_000),
        (";beat", 100_000, 4032),
        ("offbeat", 100_000, 64),
        ("resized", 50_000, 1000),
    ];
    for (function, count, size) in leaks {
        let under = |metric: &heapline_tests::Folded| {
            metric
                .0
                .iter()
                .filter(|(stack, _)| stack.contains(function))
                .map(|(_, value)| value)
                .sum::<u64>()
        };
        assert_close(under(&live), count * size, interval, function);
        assert_eq!(under(&blocks) * size, under(&live), "{function}");
    }
    assert_eq!(
        (live.under(&["giant"]), live.under(&["churned"])),
        (1000 * 65_536, 0)
    );
    assert_close(
        allocated.under(&["churned"]),
        50_000 * 2000,
        interval,
        "churned",
    );
    assert_close(
        allocated.under(&["resized"]),
        50_000 * 13_000,
        interval,
        "resized",
    );

    let report = recording.report();
    assert_eq!(
        (&report["heap_sample_bytes"], &report["heap"]["estimated"]),
        (&interval.into(), &true.into())
    );
    assert_eq!(report["sites"]["coverage"]["estimated"], true);
    let text = output_of(heapline().arg("report").arg(recording.path()));
    assert!(
        text.contains("heap (estimated)") && text.contains("(leaks) (estimated)"),
        "{text}"
    );
}

#[test]
fn the_mimalloc_example_is_exact_or_sampled() {
    const LEAKED: u64 = 200_000 * 1000;
    let leaked = |mode| {
        Recording::of(program("examples/mimalloc").env("HEAPLINE_HEAP", mode))
            .folded("live-bytes")
            .under(&["remember"])
    };
    assert_eq!(leaked("exact"), LEAKED);
    assert_close(leaked("sampled"), LEAKED, 512 << 10, "remember");
}
