//! Threads that share blocks, and that come and go.

use crate::heap::by_label;
use heapline_tests::{
    Recording,
    process::{heapline, host, output_of, release_host},
};
use std::process::Command;

/// Makes glibc hand one thread's freed address straight to another, and tries both platforms.
fn sharing_addresses(scenario: &str) -> [Command; 2] {
    ["tuned", "portable"].map(|platform| {
        let mut command = release_host(scenario);
        command.env(
            "GLIBC_TUNABLES",
            "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0",
        );
        command
            .env("HEAPLINE_PLATFORM", platform)
            .arg(if platform == "tuned" {
                "1000000"
            } else {
                "100000"
            });
        command
    })
}

#[test]
fn destructors_of_thread_locals_are_counted() {
    let live = Recording::of(&host("destructors")).folded("live-bytes");
    assert_eq!(
        (
            live.under(&["AllocatesWhenDropped"]),
            live.under(&["late_destructor"])
        ),
        (300, 77)
    );
    // The main thread's block outlives the profiler; the worker's does not.
    assert_eq!(live.under(&["fill_thread_local"]), 5000);
}

#[test]
fn a_thread_from_c_may_ask_rust_for_its_handle_first() {
    let recording = Recording::of(&host("foreign-thread"));
    assert_eq!(
        recording.folded("live-bytes").under(&["callback", "leak"]),
        66
    );
    let report = output_of(
        heapline()
            .args(["report", "--group", "thread"])
            .arg(recording.path()),
    );
    assert!(
        report.contains("a name that the kernel cuts short"),
        "{report}"
    );
}

#[test]
fn a_first_allocation_in_a_threads_last_destructor_is_counted_in_silence() {
    let recording = Recording::of(&host("last-destructor"));
    assert_eq!(
        recording.folded("live-bytes").under(&["in_third_round"]),
        55
    );
    assert!(
        !recording.stderr.contains("panicked"),
        "{}",
        recording.stderr
    );
}

#[test]
fn sixteen_threads_make_their_first_allocation_at_once() {
    assert_eq!(
        Recording::of(&host("barrier"))
            .folded("live-bytes")
            .under(&["first_allocation"]),
        16_000
    );
}

#[test]
fn one_thread_allocates_a_second_frees_and_a_third_reuses_the_address() {
    for (command, rounds) in sharing_addresses("handover")
        .iter()
        .zip([1_000_000, 100_000])
    {
        let recording = Recording::of(command);
        let figures = |metric| {
            let folded = recording.folded(metric);
            (
                folded.under(&["handover::produce"]),
                folded.under(&["handover::reuse"]),
            )
        };
        assert_eq!(
            (figures("allocations"), figures("live-blocks")),
            ((rounds, rounds), (0, rounds / 1000))
        );
    }
}

#[test]
fn vectors_grow_while_other_threads_take_their_old_addresses() {
    for (command, rounds) in sharing_addresses("reallocs").iter().zip([200_000, 20_000]) {
        let recording = Recording::of(command);
        let figures = |metric| {
            let folded = recording.folded(metric);
            ["grow_vector", "take_old_size", "fail_to_grow"]
                .map(|function| folded.under(&[function]))
        };
        assert_eq!(figures("allocations"), [2 * rounds / 4 * 5, 2 * rounds, 1]);
        assert_eq!(figures("live-bytes"), [0, 2 * rounds / 1000 * 32, 900]);
    }
}

#[test]
fn fifty_thousand_threads_keep_memory_flat_and_names_right_up_to_the_cap() {
    let recording = Recording::of(release_host("many-threads").arg("50000"));
    let resident: Vec<u64> = recording
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    // The ledger may still be growing by 4 MiB, and each thread leaks a block. 200 bytes a thread would show.
    assert!(resident[1] < resident[0] + (8 << 20), "{resident:?}");
    let threads = by_label(
        &recording
            .open()
            .ask("/sites?group=thread&search=named_work&limit=2000"),
        "live_blocks",
    );
    assert!((1..1000).all(|number| threads[&format!("a worker with number {number}")] == 1));
    assert!(threads.len() <= 1025 && threads["(too many thread names)"] > 48_000);
    assert_eq!(threads.values().sum::<u64>(), 50_000);
}

#[test]
fn forked_children_neither_hang_nor_disturb_the_parent() {
    let recording = Recording::of(&release_host("forks"));
    let allocations = recording.folded("allocations");
    assert_eq!(
        (
            allocations.under(&["busy_parent"]),
            allocations.under(&["in_child"])
        ),
        (300_000, 0)
    );
    assert_eq!(recording.report()["complete"], true);
}
