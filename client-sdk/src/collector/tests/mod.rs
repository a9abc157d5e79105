//! Random histories of several threads go through the real rings, merge, fold and stash, and what a reader
//! makes of the stream is held against a naive model.

mod history;
mod model;
mod reader;

use history::{Clocks, History, Step};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

fn step() -> impl Strategy<Value = Step> {
    let thread = 0..history::THREADS;
    prop_oneof![
        // A site of 0 is an ignored allocation.
        12 => (thread.clone(), 0..history::ADDRESSES, 1..40u64, 0..6u32).prop_map(|(thread, address, size, site)| Step::Alloc { thread, address, size: size * size, site }),
        8 => (thread.clone(), 0..history::ADDRESSES).prop_map(|(thread, address)| Step::Free { thread, address }),
        3 => (thread.clone(), 0..history::ADDRESSES, prop::bool::weighted(0.8)).prop_map(|(thread, address, succeeds)| Step::BeginRealloc { thread, address, succeeds }),
        2 => (thread.clone(), any::<bool>()).prop_map(|(thread, begins)| Step::Zone { thread, begins }),
        2 => thread.clone().prop_map(|thread| Step::Frame { thread }),
        2 => thread.prop_map(|thread| Step::Preempt { thread }),
        1 => (1..700u64).prop_map(|milliseconds| Step::Wait { milliseconds }),
        4 => Just(Step::Collector),
        2 => Just(Step::Send),
        1 => any::<bool>().prop_map(|loses_a_batch| Step::Reconnect { loses_a_batch }),
    ]
}

fn clocks() -> impl Strategy<Value = Clocks> {
    prop_oneof![
        [
            0..history::HANDOVER_NS,
            0..history::HANDOVER_NS,
            0..history::HANDOVER_NS
        ]
        .prop_map(Clocks::Cycles),
        [0..100_000u64, 0..100_000u64, 0..100_000u64].prop_map(Clocks::Coarse),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_reader_ends_with_exactly_the_programs_heap(
        steps in vec(step(), 0..400),
        clocks in clocks(),
        stash_bytes in prop_oneof![Just(300), Just(2000), Just(1 << 20)],
        publishes_late in any::<bool>(),
    ) {
        History::check(&steps, clocks, stash_bytes, publishes_late);
    }

    #[test]
    fn a_clock_that_jumps_leaves_zones_with_sane_times(jump in -10_000_000_000..10_000_000_000i64, at in 0..12usize) {
        let zone = |begins| Step::Zone { thread: 0, begins };
        let pause = [Step::Wait { milliseconds: 20 }, Step::Collector, Step::Collector];
        let mut steps = [&pause[..], &[zone(true), zone(true)], &pause, &[zone(false), zone(false)], &pause].concat();
        steps.insert(at, Step::Jump { ticks: jump });
        History::check(&steps, Clocks::Cycles([0; 3]), 1 << 20, false);
    }
}
