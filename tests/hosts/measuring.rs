//! Programs that do what a test suite does, and need their process to themselves.

use crate::{Scenario, argument, block, leak};
use heapline::Profiler;
use std::{sync::Barrier, thread};

pub const UNSTARTED: &[Scenario] = &[
    ("measure-all-threads", all_threads),
    ("measure-and-fail", fail),
    ("parallel-starts", parallel_starts),
];

fn all_threads() {
    let turn = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            turn.wait();
            turn.wait();
            leak(700);
            turn.wait();
            turn.wait();
        });
        turn.wait();
        let measured = heapline::measure_all_threads(|| {
            turn.wait();
            turn.wait();
            block(50).capacity()
        });
        turn.wait();
        println!("{measured:?}");
    });
}

fn fail() {
    let _profiler = heapline::start();
    let measured = heapline::measure(|| (0..1004).for_each(|_| measured_leak()));
    measured.assert_max_kept_bytes(0);
}

#[inline(never)]
fn measured_leak() {
    leak(10);
}

fn parallel_starts() {
    let start = |name| {
        let path = format!("{}/{name}", argument());
        Profiler::builder().file(path).start()
    };
    let _first = start("first");
    thread::scope(|scope| {
        scope.spawn(|| {
            let _second = start("second");
            leak(10);
        });
    });
}
