//! What the SDK costs before it is started, and what a launch, zones and the sampler cost.

use crate::{
    measure::{Run, added, bare, by_turns, recorded, streamed, with},
    programs::{plain, profiled},
};
use std::process::Command;

/// Programs that end at once, under `heapline record`.
pub fn launch(rounds: usize) {
    const LAUNCHES_A_ROUND: usize = 10;
    println!("\n| start and end of | added wall ms | CPU ms |\n|---|--:|--:|");
    let row = |case, base: fn() -> Command, ours: fn() -> Command, pairs| {
        let ours = || recorded(ours()).expecting(pairs);
        let run = added(rounds * LAUNCHES_A_ROUND, || bare(base()), ours);
        println!("| {case} | {:.1} | {:.1} |", run.wall * 1e3, run.cpu * 1e3);
    };
    const BRIEF: &[&str] = &["pairs", "1000"];
    let nothing = || Command::new("/bin/true");
    row("/bin/true", nothing, nothing, 0.0);
    row(
        "1,000 pairs, preloaded",
        || plain(BRIEF),
        || plain(BRIEF),
        1e3,
    );
    row(
        "1,000 pairs, linked",
        || plain(BRIEF),
        || profiled(BRIEF),
        1e3,
    );
}

pub fn not_started(rounds: usize) {
    const CALLS_A_TURN: f64 = 2e6;
    let [_, added] = by_turns(rounds, 20, || {
        [
            plain(&["pairs", "1000000"]),
            with(profiled(&["pairs", "1000000"]), &[("NOT_STARTED", "1")]),
        ]
    });
    println!(
        "\nLinked but not started: {:.2} ns per call",
        added * 1e9 / CALLS_A_TURN
    );
}

pub fn zones(rounds: usize) {
    let (puffin, ours): (Vec<Run>, Vec<Run>) = (0..rounds)
        .map(|_| (bare(plain(&["zones"])), streamed(profiled(&["zones"]))))
        .unzip();
    let (puffin, ours) = (Run::median(&puffin), Run::median(&ours));
    println!(
        "\nA zone: {:.1} ns; puffin's: {:.1} ns; ratio 1/{:.1}",
        ours.figure,
        puffin.figure,
        puffin.figure / ours.figure
    );
}

pub fn sampler(rounds: usize) {
    let [base, empty, ours] = by_turns(rounds, 20, || {
        [
            plain(&["spin"]),
            plain(&["spin-empty-handler"]),
            profiled(&["spin"]),
        ]
    });
    let (ours, empty) = (100.0 * ours / base, 100.0 * empty / base);
    println!(
        "\nSampling at 1,000 Hz takes {ours:.2}% of a thread's time; an empty signal handler takes {empty:.2}%"
    );
}
