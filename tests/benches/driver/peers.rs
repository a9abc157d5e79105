//! Exact tracking beside dhat and Tracy, which are too slow to run the whole workloads.

use crate::{
    measure::by_turns,
    programs::{arguments_of, workload},
    sampled::{WORKLOADS_IN_TURNS, pairs_a_turn},
};

/// One round is enough for differences this large.
pub fn run(_rounds: usize) {
    println!("\n| workload | Heapline | dhat | Tracy |\n|---|--:|--:|--:|");
    for name in WORKLOADS_IN_TURNS {
        let arguments = arguments_of(name);
        let builds = ["plain", "profiled", "dhat", "tracy"];
        let [_, added @ ..] = by_turns(1, 3, || builds.map(|build| workload(build, &arguments)));
        let pairs = pairs_a_turn(&arguments);
        let cells = added.map(|seconds| format!("{:.0}", seconds * 1e9 / pairs));
        println!("| {name} | {} |", cells.join(" | "));
    }
}
