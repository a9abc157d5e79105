//! The SDK's memory, as the kernel counts it.

use crate::{
    Plan,
    measure::{bare, interleaved, plain, profiled, with_heapline},
};

const MIB: f64 = (1 << 20) as f64;

pub fn run(plan: &Plan) {
    println!(
        "\n| live blocks | added peak RSS, MiB | bound, MiB | bytes per block |\n|--:|--:|--:|--:|"
    );
    // The table has just doubled its buckets at 400,000 and 790,000 blocks, which is when it is nearest to the bound.
    let held = [200_000, 400_000, 790_000, 10_000_000].map(|blocks| (blocks, "hold"));
    for (blocks, workload) in [(10_000, "churn")].into_iter().chain(held) {
        let count = blocks.to_string();
        let arguments = [workload, &count];
        let [base, ours] = interleaved(
            plan.rounds,
            [&|| bare(&mut plain(&arguments)), &|| {
                with_heapline(&mut profiled(&arguments))
            }],
        );
        let (added, blocks) = (ours.peak_rss_bytes - base.peak_rss_bytes, f64::from(blocks));
        println!(
            "| {count} ({workload}) | {:.1} | {:.1} | {:.0} |",
            added / MIB,
            16.0 + 48.0 * blocks / MIB,
            added / blocks
        );
    }
}
