//! What Heapline adds to the program's own peak resident set, shared memory included.

use crate::{
    measure::{added, bare, recorded, streamed},
    programs::{plain, profiled},
};

const MIB: f64 = (1 << 20) as f64;

pub fn run(rounds: usize) {
    println!(
        "\n| live blocks | bound, MiB | recorded: added MiB | bytes a block | streaming: added MiB | bytes a block |\n|{}",
        "--:|".repeat(6)
    );
    for blocks in [10_000, 200_000, 400_000, 800_000, 10_000_000] {
        let (arguments, blocks) = (["hold", &blocks.to_string()], f64::from(blocks));
        let cells = [recorded, streamed].map(|profile| {
            let ours = || profile(profiled(&arguments)).expecting(blocks);
            let bytes = added(rounds, || bare(plain(&arguments)), ours).figure;
            format!("{:.1} | {:.0}", bytes / MIB, bytes / blocks)
        });
        println!(
            "| {blocks} | {:.1} | {} |",
            16.0 + 48.0 * blocks / MIB,
            cells.join(" | ")
        );
    }
}
