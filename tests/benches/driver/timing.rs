//! What the SDK costs before it is started, and what zones and the sampler cost.

use crate::{
    Plan,
    measure::{bare, by_turns, interleaved, plain, profiled, with, with_heapline},
};

pub fn not_started(plan: &Plan) {
    const CALLS_A_TURN: f64 = 2e6;
    let [_, added] = by_turns(plan.rounds, 20, || {
        [
            plain(&["pairs"]),
            with(profiled(&["pairs"]), &[("NOT_STARTED", "1")]),
        ]
    });
    println!(
        "\nLinked but not started: {:.2} ns per call",
        added * 1e9 / CALLS_A_TURN
    );
}

pub fn zones(plan: &Plan) {
    let [puffin, ours] = interleaved(
        plan.rounds,
        [&|| bare(&mut plain(&["zones"])), &|| {
            with_heapline(&mut profiled(&["zones"]))
        }],
    );
    println!(
        "\nA zone: {:.1} ns; puffin's: {:.1} ns; ratio 1/{:.1}",
        ours.figure,
        puffin.figure,
        puffin.figure / ours.figure
    );
}

pub fn sampler(plan: &Plan) {
    let [base, empty, ours] = by_turns(plan.rounds, 20, || {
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
