//! What the SDK costs before it is started, and what zones and the sampler cost.

use crate::{
    Plan,
    measure::{bare, interleaved, plain, profiled, with_heapline},
};

pub fn not_started(plan: &Plan) {
    const PAIRS: u32 = 50_000_000;
    let arguments = ["pairs", &PAIRS.to_string()];
    let [base, ours] = interleaved(
        plan.rounds,
        [&|| bare(&mut plain(&arguments)), &|| bare(profiled(&arguments).env("NOT_STARTED", "1"))],
    );
    println!(
        "\nLinked but not started: {:.2} ns per call",
        (ours.figure - base.figure) * 1e9 / f64::from(2 * PAIRS)
    );
}

pub fn zones(plan: &Plan) {
    let [puffin, ours] = interleaved(
        plan.rounds,
        [&|| bare(&mut plain(&["zones"])), &|| with_heapline(&mut profiled(&["zones"]))],
    );
    println!(
        "\nA zone: {:.1} ns; puffin's: {:.1} ns; ratio 1/{:.1}",
        ours.figure,
        puffin.figure,
        puffin.figure / ours.figure
    );
}

pub fn sampler(plan: &Plan) {
    let [base, empty, ours] = interleaved(
        plan.rounds,
        [&|| bare(&mut plain(&["spin"])), &|| bare(&mut plain(&["spin-empty-handler"])), &|| {
            with_heapline(&mut profiled(&["spin"]))
        }],
    );
    let (ours, empty) = (ours.figure - base.figure, empty.figure - base.figure);
    println!(
        "\nSampling at 1,000 Hz takes {ours:.2}% of a thread's time; an empty signal handler takes {empty:.2}%"
    );
}
