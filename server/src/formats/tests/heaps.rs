use super::{FoldedMetric, read, try_read};
use heapline_proto::v1::Figure;
use proptest::prelude::*;

pub(super) const HEAPTRACK: &str = "v 10400 3\nX /bin/größe -c a\nb\nI 1000 ff\ns 4 main\ns 7 größe\ns 6 main.c\n\
    s 41 _$LT$game..World$u20$as$u20$core..Drop$GT$::drop::h00c7908c7c2f92b8\n\
    i 10 0 1\ni 20 0 2 3 a 4 3 14\nt 1 0\nt 2 1\na 10 1\na 100 2\n+ 0\n+ 1\nc a\nR 2\n- 1\n+ 0\nc 14\n\n# strings: 4\n# ips: 2\n";

#[test]
fn heaptrack_frames_times_and_temporaries() {
    let file = read(HEAPTRACK);
    assert_eq!(file.run.command, ["/bin/größe", "-c", "a", "b"]);
    assert_eq!(
        (file.duration_ns, file.peak_rss, file.complete),
        (21_000_000, 8192, true)
    );
    let site = |index: usize| (file.stack(file.sites[index].0), file.sites[index].2);
    assert_eq!(site(1).0, "main;<game::World as core::Drop>::drop;größe");
    assert_eq!(
        (
            site(0).1.live_bytes,
            site(0).1.peak_bytes,
            site(1).1.peak_bytes,
            site(1).1.temporaries
        ),
        (32, 16, 256, 1)
    );
}

#[test]
fn heaptrack_strings_have_no_length_before_format_3() {
    let file = read("v 10200 2\ns a b\ni 10 0 1\nt 1 0\na 8 1\n+ 0\n# ips: 1\n");
    assert_eq!(file.stack(file.sites[0].0), "a b");
}

#[test]
fn a_threads_name_alone_is_a_stack_and_only_a_whole_part_of_a_name_is_a_metric() {
    assert_eq!(
        read("Main Thread 5\nMain Thread;a 2\nRender Thread 7").sample_total(),
        14
    );
    let names = [
        "before_allocations_fix.folded",
        "game.allocations.folded (1).txt",
    ];
    assert_eq!(
        names.map(FoldedMetric::in_name),
        [None, Some(FoldedMetric::Allocations)]
    );
}

#[test]
fn folded_stacks_supply_only_the_metric_that_they_are_said_to_hold() {
    let text = "[unknown];{main};a b 5\n{main} 2\n[unknown];{main};a b 1";
    let samples = read(text);
    assert_eq!(
        (samples.samples_by_leaf()["a b"], samples.sample_total()),
        (6, 8)
    );
    assert!(samples.run.missing().any(|figure| figure == Figure::Heap));

    let live = try_read(text.as_bytes(), Some(FoldedMetric::LiveBytes)).unwrap();
    assert_eq!((live.totals.live_bytes, live.sample_total()), (8, 0));
    assert!(
        live.run
            .missing()
            .any(|figure| figure == Figure::LiveBlocks)
    );

    let peak = try_read(text.as_bytes(), Some(FoldedMetric::PeakBytes)).unwrap();
    assert_eq!((peak.totals.peak_bytes, peak.sites[0].2.peak_bytes), (8, 6));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_peak_is_what_each_site_held_when_it_was_first_reached(events in prop::collection::vec((0..5, 0..3_usize), 0..80)) {
        const SIZES: [i64; 3] = [1, 2, 5];
        let mut text = "v 10400 3\ni 1 0\nt 1 0\nt 1 1\nt 1 2\na 1 1\na 2 2\na 5 3\n".to_owned();
        let (mut live, mut peak) = ([0; 3], [0; 3]);
        for (kind, class) in events {
            let (line, change) = match kind {
                0 => ("c 0\n".into(), 0),
                1 | 2 if live[class] > 0 => (format!("- {class}\n"), -SIZES[class]),
                _ => (format!("+ {class}\n"), SIZES[class]),
            };
            text += &line;
            live[class] += change;
            if live.iter().sum::<i64>() > peak.iter().sum() {
                peak = live;
            }
        }
        let file = read(text);
        prop_assert_eq!(file.sites.iter().map(|site| (site.2.live_bytes, site.2.peak_bytes)).collect::<Vec<_>>(), live.into_iter().zip(peak).collect::<Vec<_>>());
    }
}
