//! The files of jemalloc, gperftools, Massif and DHAT, in small. The end-to-end tests read real ones.

use super::{Replay, error, read, seed, try_read};
use heapline_proto::v1::Figure;
use proptest::prelude::*;

pub(super) const SEEDS: [&str; 4] = [
    "heap-dumps/jemalloc",
    "heap-dumps/gperftools",
    "valgrind/massif",
    "valgrind/dhat",
];

fn lacks(file: &Replay, figure: Figure) -> bool {
    file.run.missing().any(|missing| missing == figure)
}

#[test]
fn a_sample_stands_for_the_blocks_that_were_passed_over() {
    let file = read(seed(SEEDS[0]));
    // 2,048 / (1 - e^-1) and 64 / (1 - e^(-1/16)).
    let bytes = Vec::from_iter(file.sites.iter().map(|site| site.2.live_bytes));
    assert_eq!(bytes, [3240, 1056]);
    assert_eq!(
        (&*file.run.app, file.run.heap_sample_bytes),
        ("größe und mehr", 1024)
    );
    assert!(lacks(&file, Figure::Allocations));
}

#[test]
fn stacks_that_gperftools_had_no_room_for_stay_in_the_total() {
    let file = read(seed(SEEDS[1]));
    assert_eq!(
        (
            file.totals.live_bytes,
            file.totals.allocations,
            file.sites[2].2.live_bytes
        ),
        (100, 9, 10)
    );
}

#[test]
fn massif_gives_a_history_only_in_real_time() {
    let text = seed(SEEDS[2]);
    let file = read(&text);
    assert_eq!(
        (
            file.totals.peak_bytes,
            file.totals.live_bytes,
            file.duration_ns
        ),
        (100, 60, 9_000_000)
    );
    assert_eq!(file.stack(file.sites[0].0), "main;größe(int)");
    let file = read(text.replace("unit: ms", "unit: i"));
    assert!(
        file.totals.peak_bytes == 100 && lacks(&file, Figure::Live) && lacks(&file, Figure::Time)
    );

    let grown = text + "snapshot=3\ntime=12\nmem_heap_B=500\nheap_tree=empty\n";
    let file = read(grown);
    assert_eq!(
        (file.totals.peak_bytes, file.sites[0].2.peak_bytes),
        (500, 0)
    );
}

#[test]
fn dhat_keeps_the_peak_apart_from_the_end() {
    let file = read(seed(SEEDS[3]));
    let sites = Vec::from_iter(
        file.sites
            .iter()
            .map(|site| (file.stack(site.0), site.2.peak_bytes, site.2.live_bytes)),
    );
    assert_eq!(
        sites,
        [("main;game::größe".into(), 60, 0), ("main".into(), 0, 8)]
    );
}

#[test]
fn damage_is_named_with_its_line() {
    for (index, from, to, expected) in [
        (0, "0x1020", "0x10z0", "expected an address"),
        (
            0,
            "  t*: 2: 2048 [0: 0]\n",
            "",
            "the stack before this line has no counts",
        ),
        (1, "30 [", "3o [", "expected counts like"),
        (1, "3000-4000", "3000", "expected a line of the memory map"),
        (2, "n0: 39", "n0: 99", "the callers hold more bytes"),
        (2, "n3: 100", "n4: 100", "expected a node"),
        (
            2,
            "mem_heap_B=100",
            "mem_heap_B=101",
            "the tree holds 100 bytes, but its snapshot has 101",
        ),
        (3, "[1,3]", "[1,4]", "a stack uses frame 4"),
        (3, "\"eb\":8", "\"eb\":9", "holds more than it allocated"),
        (3, "\"heap\"", "\"copy\"", "--mode=heap"),
        (3, " ]\n}\n", "", "cut short"),
    ] {
        let error = error(seed(SEEDS[index]).replace(from, to));
        assert!(error.contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The replay panics at a stream that breaks the schema.
    #[test]
    fn any_damage_gives_an_error_or_a_valid_run(
        name in prop::sample::select(&SEEDS[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[0-9]{1,19}|[ \n:@n=-]|"), 1..4),
    ) {
        let mut file = seed(name).into_bytes();
        for (at, length, text) in edits {
            let at = at.index(file.len() - length);
            file.splice(at..at + length, text.bytes());
        }
        if let Err(error) = try_read(&file[..], None) {
            prop_assert!(error.starts_with("dir/input, "), "{}", error);
        }
    }
}
