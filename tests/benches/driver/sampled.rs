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
    println!("\n| workload | added ns, system allocator | added ns, jemalloc | jemalloc's profiler |");
    println!("|---|--:|--:|--:|");
    let (sampled, jemalloc) = (("HEAPLINE_HEAP", "sampled"), ("LD_PRELOAD", JEMALLOC));
    let source = rust_source();
    for (name, turns) in WORKLOADS_IN_TURNS {
        let arguments = [name, &source];
        let pairs = pairs_a_turn(&arguments, turns);
        let [_, on_system] =
            by_turns(plan.rounds, 20, || [plain(&arguments), with(profiled(&arguments), &[sampled])]);
        let [_, on_jemalloc, theirs] = by_turns(plan.rounds, 20, || {
            [
                with(plain(&arguments), &[jemalloc]),
                with(profiled(&arguments), &[jemalloc, sampled]),
                with(plain(&arguments), &[jemalloc, ("MALLOC_CONF", "prof:true,lg_prof_sample:19")]),
            ]
        });
        let cells = [on_system, on_jemalloc, theirs].map(|seconds| format!("{:.1}", seconds * 1e9 / pairs));
        println!("| {name} | {} |", cells.join(" | "));
    }
}
