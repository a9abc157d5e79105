//! Exact tracking beside dhat and Tracy, which are too slow to run the whole workloads.

use crate::{
    exact::{WORKLOADS_IN_TURNS, pairs_a_turn, rust_source},
    measure::{by_turns, plain, profiled},
};
use heapline_tests::process::program;

pub fn run() {
    println!("\n| workload | Heapline | dhat | Tracy |\n|---|--:|--:|--:|");
    let source = rust_source();
    for (name, turns) in WORKLOADS_IN_TURNS {
        let arguments = [name, &source];
        let peer = |name| {
            let mut command = program(name);
            command.args(arguments);
            command
        };
        let [_, added @ ..] = by_turns(1, 3, || {
            [
                plain(&arguments),
                profiled(&arguments),
                peer("workload-dhat"),
                peer("workload-tracy"),
            ]
        });
        let pairs = pairs_a_turn(&arguments, turns);
        println!(
            "| {name} | {} |",
            added
                .map(|seconds| format!("{:.0}", seconds * 1e9 / pairs))
                .join(" | ")
        );
    }
}
