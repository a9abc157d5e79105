//! Whether the cost of a pair stays flat with many threads, stacks and live blocks.

use crate::{
    measure::{added, bare, recorded},
    programs::{plain, profiled},
};

/// What each of the churning workloads makes.
const PAIRS: f64 = 4_096_000.0;

/// Added wall and CPU nanoseconds for each of the workload's `pairs`, under `heapline record`.
fn cost(rounds: usize, workload: &str, size: usize, pairs: f64) -> [f64; 2] {
    let arguments = [workload, &size.to_string()];
    let ours = || recorded(profiled(&arguments)).expecting(pairs);
    added(rounds, || bare(plain(&arguments)), ours).ns_each()
}

pub fn threads(rounds: usize) {
    println!(
        "\n| threads | CPU ns, freed by the same thread | against one | by the next thread | against one |\n|--:|--:|--:|--:|--:|"
    );
    let mut on_one = None;
    for threads in [1, 2, 4, 8, 16, 32, 64] {
        let [same, next] =
            ["threads", "handover"].map(|workload| cost(rounds, workload, threads, PAIRS)[1]);
        let (same_on_one, next_on_one) = *on_one.get_or_insert((same, next));
        println!(
            "| {threads} | {same:.0} | {:.2} | {next:.0} | {:.2} |",
            same / same_on_one,
            next / next_on_one
        );
    }
}

pub fn stacks_and_blocks(rounds: usize) {
    println!(
        "\n| case | wall ns | against the first | CPU ns | against the first |\n|---|--:|--:|--:|--:|"
    );
    let mut first = None;
    for (case, workload, size, pairs) in [
        ("64 stacks", "stacks", 64, PAIRS),
        ("500,000 stacks", "stacks", 500_000, PAIRS),
        ("10 million live blocks", "grow", 10_000_000, 1e7),
    ] {
        let [wall, cpu] = cost(rounds, workload, size, pairs);
        let (first_wall, first_cpu) = *first.get_or_insert((wall, cpu));
        println!(
            "| {case} | {wall:.0} | {:.1} | {cpu:.0} | {:.1} |",
            wall / first_wall,
            cpu / first_cpu
        );
    }
}
