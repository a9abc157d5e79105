//! Programs with known behaviour, most of them awkward, for the end-to-end tests to profile.
//!
//! `hosts SCENARIO [ARGUMENT]` runs one. What a test checks is allocated in functions of its own name.
#![allow(unsafe_code, reason = "awkward hosts do what C programs do")]

#[cfg(target_os = "linux")]
mod c_heap;
mod driven;
mod everything;
mod heap;
mod holders;
mod launched;
mod lifecycle;
mod measuring;
mod pools;
mod sampling;
mod stacks;
mod steady;
mod threads;
mod waits;
mod zones;

use std::hint::black_box;

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

type Scenario = (&'static str, fn());

fn main() {
    let name = std::env::args().nth(1).expect("which scenario?");
    let find = |groups: &[&[Scenario]]| {
        groups
            .concat()
            .into_iter()
            .find(|scenario| scenario.0 == name)
            .map(|scenario| scenario.1)
    };
    if let Some(starts_by_itself) = find(&[
        holders::UNSTARTED,
        lifecycle::SCENARIOS,
        measuring::UNSTARTED,
        sampling::UNSTARTED,
    ]) {
        return starts_by_itself();
    }
    let groups = [
        #[cfg(target_os = "linux")]
        c_heap::SCENARIOS,
        driven::SCENARIOS,
        everything::SCENARIOS,
        heap::SCENARIOS,
        launched::SCENARIOS,
        pools::SCENARIOS,
        sampling::SCENARIOS,
        stacks::SCENARIOS,
        steady::SCENARIOS,
        threads::SCENARIOS,
        waits::SCENARIOS,
        zones::SCENARIOS,
    ];
    let scenario = find(&groups).expect("no such scenario");
    let _profiler = heapline::start();
    scenario();
}

/// The argument after the scenario, read without showing in the profile.
fn argument() -> String {
    let _ignore = heapline::ignore();
    std::env::args()
        .nth(2)
        .expect("the scenario needs an argument")
}

/// One block of exactly `size` bytes, which the optimiser cannot remove.
#[inline(always)]
fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

#[inline(always)]
fn leak(size: usize) {
    std::mem::forget(block(size));
}
