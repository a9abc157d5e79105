//! A little of every kind of data, for the fixtures of each format version.

use crate::{Scenario, block, leak};
use std::{
    hint::black_box,
    thread,
    time::{Duration, Instant},
};

pub const SCENARIOS: &[Scenario] = &[("everything", everything)];

static GPU: heapline::Track = heapline::Track::new("GPU");
static SCRIPTS: heapline::Pool = heapline::Pool::new("scripts");

/// Plays 10 frames for each line of input.
fn everything() {
    heapline::sampler::start();
    let (mut frames, mut replaced) = (0.., Vec::new());
    while std::io::stdin().lines().next().is_some() {
        frames
            .by_ref()
            .take(10)
            .for_each(|frame| play(frame, &mut replaced));
        println!("played");
    }
}

#[inline(never)]
fn play(frame: u64, replaced: &mut Vec<u8>) {
    let began = Instant::now();
    {
        heapline::zone!("update", colour = 0x336699);
        heapline::tag!("level");
        leak(1000);
        *replaced = block(64);
        block(16).reserve_exact(5000);
        heapline::zone!("work");
        while began.elapsed() < Duration::from_millis(3) {
            (0..10_000).for_each(|step| _ = black_box(step));
        }
        thread::sleep(Duration::from_millis(2));
    }
    SCRIPTS.alloc_typed(frame, 40, "Table");
    drop(heapline::gc_pause());
    heapline::counter!("draw calls", 3);
    heapline::gauge!("entities", frame);
    heapline::event!("played frame {frame}");
    GPU.span("draw", began, Instant::now());
    heapline::frame();
}
