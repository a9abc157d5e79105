//! A program that does as its standard input says, so that a test can disturb the stream in between.

use crate::{Scenario, block};
use fastrand::Rng;
use std::io::stdin;

pub const SCENARIOS: &[Scenario] = &[("driven", driven)];

const SLOTS: usize = 20_000;

/// Each line is a number of frames to run. The answer is the allocations so far, the live blocks and the live bytes.
fn driven() {
    let ignoring = heapline::ignore();
    let mut slots = vec![Vec::new(); SLOTS];
    let (mut dice, mut allocations) = (Rng::with_seed(3), 0);
    let mut ignoring = Some(ignoring);
    for line in stdin().lines() {
        let frames: usize = line.unwrap().parse().unwrap();
        ignoring.take();
        for _ in 0..frames {
            for _ in 0..2000 {
                replace_block(&mut slots[dice.usize(..SLOTS)], 1 + dice.usize(..200));
                allocations += 1;
            }
            heapline::frame();
        }
        ignoring = Some(heapline::ignore());
        let live = slots.iter().map(Vec::capacity).filter(|&size| size > 0);
        println!(
            "{allocations} {} {}",
            live.clone().count(),
            live.sum::<usize>()
        );
    }
    std::mem::forget(slots);
}

#[inline(never)]
fn replace_block(slot: &mut Vec<u8>, size: usize) {
    *slot = block(size);
}
