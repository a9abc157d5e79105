//! Known allocations give exactly the known figures.

use heapline_tests::{
    Recording,
    process::{host, release_host},
    programs::Heaptrack,
};
use serde_json::Value;
use std::collections::BTreeMap;

/// One figure of each row of a table of sites, by the row's label.
pub fn by_label(table: &Value, figure: &str) -> BTreeMap<String, u64> {
    let rows = table["rows"].as_array().unwrap().iter();
    rows.map(|row| {
        (
            row["label"].as_str().unwrap().to_owned(),
            row["figures"][figure].as_u64().unwrap(),
        )
    })
    .collect()
}

fn assert_known(recording: &Recording) {
    let report = recording.report();
    let heap = [
        "allocations",
        "allocated_bytes",
        "peak_bytes",
        "live_blocks",
        "live_bytes",
    ]
    .map(|figure| report["heap"][figure].clone());
    assert_eq!(heap, [1114, 1_166_500, 1_010_000, 11, 10_800]);
    assert_eq!(
        (&report["app"], &report["frames"], &report["complete"]),
        (&"hosts".into(), &3.into(), &true.into())
    );
    let by_function = |metric| {
        let folded = recording.folded(metric);
        ["load_level", "spike", "scratch", "fill_cache", "heap::grow"]
            .map(|function| folded.under(&["hosts::main", "heap::known", function]))
    };
    assert_eq!(by_function("allocations"), [10, 1, 1000, 100, 3]);
    assert_eq!(by_function("live-bytes"), [10_000, 0, 0, 0, 800]);
    assert_eq!(by_function("peak-bytes"), [10_000, 1_000_000, 0, 0, 0]);
}

#[test]
fn known_allocations_in_a_debug_build() {
    assert_known(&Recording::of(&host("known")));
}

#[test]
fn known_allocations_with_the_portable_unwinder_and_clock() {
    assert_known(&Recording::of(
        host("known").env("HEAPLINE_PLATFORM", "portable"),
    ));
}

#[test]
fn known_allocations_in_a_dump() {
    assert_known(&Recording::dumped_by(&mut host("known")));
}

#[test]
fn known_allocations_in_a_release_build_with_their_tags_temporaries_and_reallocs() {
    let recording = Recording::of(&release_host("known"));
    assert_known(&recording);
    let tags = recording.open().ask("/sites?group=tag");
    let allocated = by_label(&tags, "allocated_bytes");
    assert_eq!((allocated["level"], allocated["cache 1"]), (10_000, 55_200));
    // The spike, the scratch blocks, and the two blocks that were reallocated at once.
    assert_eq!(
        (&tags["total"]["temporaries"], &tags["total"]["reallocs"]),
        (&1003.into(), &2.into())
    );
}

#[test]
fn totals_agree_with_heaptrack() {
    let Some(heaptrack) = Heaptrack::of(&release_host("unprofiled-libraries")) else {
        return;
    };
    let recording = Recording::of(&release_host("libraries"));
    for (cost, metric) in [
        ("allocations", "allocations"),
        ("leaked", "live-bytes"),
        ("peak", "peak-bytes"),
    ] {
        // The runtime takes the thread's handle straight from the C library, past any global allocator.
        let is_seen =
            |stack: &str| stack.contains("libraries") && !stack.contains("6thread6thread");
        let theirs: u64 = heaptrack
            .stacks(cost)
            .iter()
            .filter(|(stack, _)| is_seen(stack))
            .map(|(_, cost)| cost)
            .sum();
        assert!(theirs > 5000);
        assert_eq!(
            recording.folded(metric).under(&["heap::libraries"]),
            theirs,
            "{metric}"
        );
    }
}

#[test]
fn zeroed_aligned_and_huge_blocks_are_counted() {
    let report = Recording::of(&host("layouts")).report();
    assert_eq!(
        (
            &report["heap"]["live_blocks"],
            &report["heap"]["live_bytes"]
        ),
        (&4.into(), &((5u64 << 30) + 5107).into())
    );
}

#[test]
fn the_ignore_guard_nests_and_still_sees_frees() {
    let report = Recording::of(&host("ignored")).report();
    assert_eq!(
        (
            &report["heap"]["allocations"],
            &report["heap"]["live_bytes"]
        ),
        (&3.into(), &7.into())
    );
}

#[test]
fn an_idle_program_records_none_of_our_allocations() {
    assert_eq!(Recording::of(&host("idle")).heap("allocations"), 0);
}

#[test]
fn a_block_replaced_ten_times_is_one_live_block_in_every_view() {
    let recording = Recording::of(&host("replaced"));
    assert_eq!(
        (
            recording.heap("live_blocks"),
            recording.folded("live-blocks").under(&[])
        ),
        (1, 1)
    );
    let server = recording.open();
    assert_eq!(server.ask("/sites")["total"]["live_blocks"], 1);
    assert_eq!(server.ask("/flame?metric=live-blocks")["total"], 1);
    assert_eq!(server.ask("/blocks")["count"], 1);
    assert_eq!(server.ask("/statistics")["live"]["count"], 1);
}

#[test]
fn pools_keep_their_own_totals_and_types() {
    let server = Recording::of(&host("pools"));
    assert_eq!(server.heap("allocations"), 0);
    let server = server.open();
    let overview = server.ask("");
    let totals = |name: &str| {
        let pool = overview["pools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|pool| pool["name"] == name)
            .unwrap();
        ["allocations", "live_blocks", "live_bytes", "peak_bytes"]
            .map(|figure| pool[figure].as_u64().unwrap())
    };
    assert_eq!(totals("arena"), [11, 1, 30, 1000]);
    assert_eq!(
        totals("scripts"),
        [152, 17, 11 * 64 + 5 * 20 + 500, 101 * 64 + 49 * 20 + 500]
    );
    let types = server.ask("/sites?pool=scripts&group=type");
    assert_eq!(
        by_label(&types, "live_bytes"),
        [("String".into(), 600), ("Table".into(), 704)].into()
    );
    assert_eq!(
        by_label(&types, "peak_bytes"),
        [("String".into(), 1480), ("Table".into(), 6464)].into()
    );
}
