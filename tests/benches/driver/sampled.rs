//! The sampled heap beside jemalloc's profiler, both at 512 KiB.

use crate::{
    Plan,
    exact::{WORKLOADS_IN_TURNS, pairs_a_turn, rust_source},
    measure::{by_turns, plain, profiled, with},
};
use std::path::Path;

/// Debian's build has the profiler.
const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

pub fn run(plan: &Plan) {
    assert!(Path::new(JEMALLOC).exists(), "install libjemalloc2");
    println!(
        "\n| workload | on glibc | on glibc, if it had one thread | on jemalloc | jemalloc's own profiler |"
    );
    println!("|---|--:|--:|--:|--:|");
    let (sampled, jemalloc) = (("HEAPLINE_HEAP", "sampled"), ("LD_PRELOAD", JEMALLOC));
    let source = rust_source();
    for (name, turns) in WORKLOADS_IN_TURNS {
        let arguments = [name, &source];
        let pairs = pairs_a_turn(&arguments, turns);
        // Both are measured against ours, and so come out negative.
        let [_, threaded, alone] = by_turns(plan.rounds, 20, || {
            [
                with(profiled(&arguments), &[sampled]),
                with(plain(&arguments), &[("THREADED", "1")]),
                plain(&arguments),
            ]
        });
        let [_, on_jemalloc, theirs] = by_turns(plan.rounds, 20, || {
            [
                with(plain(&arguments), &[jemalloc]),
                with(profiled(&arguments), &[jemalloc, sampled]),
                with(
                    plain(&arguments),
                    &[jemalloc, ("MALLOC_CONF", "prof:true,lg_prof_sample:19")],
                ),
            ]
        });
        let cells = [-threaded, -alone, on_jemalloc, theirs]
            .map(|seconds| format!("{:.1}", seconds * 1e9 / pairs));
        println!("| {name} | {} |", cells.join(" | "));
    }
}
