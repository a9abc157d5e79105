//! The sampled heap beside jemalloc's profiler, both at 512 KiB.

use crate::{
    measure::{by_turns, recorded, with},
    programs::{arguments_of, plain, profiled},
};
use std::path::Path;

/// Debian's build has the profiler.
const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

pub const WORKLOADS_IN_TURNS: [&str; 3] = ["churn", "json", "syn"];

/// A difference, so that making the input does not count.
pub fn pairs_a_turn(arguments: &[&str]) -> f64 {
    let pairs = |times| recorded(with(profiled(arguments), &[("TIMES", times)])).allocations;
    pairs("2") - pairs("1")
}

pub fn run(rounds: usize) {
    assert!(Path::new(JEMALLOC).exists(), "install libjemalloc2");
    println!(
        "\n| workload | on glibc | on glibc, if it had one thread | on jemalloc | jemalloc's own profiler |"
    );
    println!("|---|--:|--:|--:|--:|");
    let (sampled, jemalloc) = (("HEAPLINE_HEAP", "sampled"), ("LD_PRELOAD", JEMALLOC));
    for name in WORKLOADS_IN_TURNS {
        let arguments = arguments_of(name);
        let pairs = pairs_a_turn(&arguments);
        // Both are measured against ours, and so come out negative.
        let [_, threaded, alone] = by_turns(rounds, 20, || {
            [
                with(profiled(&arguments), &[sampled]),
                with(plain(&arguments), &[("THREADED", "1")]),
                plain(&arguments),
            ]
        });
        let [_, on_jemalloc, theirs] = by_turns(rounds, 20, || {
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
