//! The sampled heap beside jemalloc's profiler, both at 512 KiB.

use crate::{
    Plan,
    measure::{bare, interleaved, plain, profiled, with_heapline},
};
use std::path::Path;

/// Debian's build has the profiler.
const JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2";

pub fn run(plan: &Plan) {
    assert!(Path::new(JEMALLOC).exists(), "install libjemalloc2");
    println!("\n| workload | added ns, system allocator | added ns, jemalloc | jemalloc's profiler |");
    println!("|---|--:|--:|--:|");
    for name in ["churn", "churn2", "json"] {
        let allocations = with_heapline(&mut profiled(&[name])).allocations;
        let [system, ours, jemalloc, ours_on_jemalloc, theirs] = interleaved(
            plan.rounds,
            [
                &|| bare(&mut plain(&[name])),
                &|| with_heapline(profiled(&[name]).env("HEAPLINE_HEAP", "sampled")),
                &|| bare(plain(&[name]).env("LD_PRELOAD", JEMALLOC)),
                &|| {
                    with_heapline(
                        profiled(&[name]).envs([("HEAPLINE_HEAP", "sampled"), ("LD_PRELOAD", JEMALLOC)]),
                    )
                },
                &|| {
                    bare(
                        plain(&[name])
                            .envs([("MALLOC_CONF", "prof:true,lg_prof_sample:19"), ("LD_PRELOAD", JEMALLOC)]),
                    )
                },
            ],
        )
        .map(|run| run.figure * 1e9 / allocations);
        println!(
            "| {name} | {:.1} | {:.1} | {:.1} |",
            ours - system,
            ours_on_jemalloc - jemalloc,
            theirs - jemalloc
        );
    }
}
