//! Exact mode with default settings on real programs, beside heaptrack.

use crate::{
    measure::{Run, added, bare, recorded, streamed, under_heaptrack},
    programs::{Program, plain},
};
use std::sync::LazyLock;

/// What heaptrack adds to a program that ends at once: about half a second, in which it loads symbols. Left in, that
/// would flatter us on runs as short as these. Our own start and end do count.
static HEAPTRACKS_LAUNCH: LazyLock<Run> = LazyLock::new(|| {
    let brief = || plain(&["pairs", "1"]);
    added(5, || bare(brief()), || under_heaptrack(brief().into()))
});

/// How Heapline's side of a comparison is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    /// Under `heapline record`.
    Recorded,
    /// On its own, with `heapline serve` listening. Only linked programs run so.
    Streaming,
}

pub fn run(rounds: usize, programs: &[&Program], home: Home) {
    let is_alike = |a: &&Program, b: &&Program| a.half == b.half && a.is_linked() == b.is_linked();
    for group in programs.chunk_by(is_alike) {
        let how = match (group[0].is_linked(), home) {
            (true, Home::Recorded) => "linked, recorded",
            (true, Home::Streaming) => "linked, streaming",
            (false, Home::Recorded) => "preloaded",
            (false, Home::Streaming) => continue,
        };
        println!(
            "\n| {}: {how} | allocations | plain s | wall ns | range | heaptrack | ratio | CPU ns | heaptrack | ratio | file kB | heaptrack |",
            group[0].half.name()
        );
        println!("|---|{}", "--:|".repeat(11));
        let rows: Vec<[f64; 2]> = group
            .iter()
            .map(|program| compare(rounds, program, home))
            .collect();
        let [wall, cpu] = [0, 1].map(|column| {
            let logarithms: f64 = rows.iter().map(|shares| shares[column].ln()).sum();
            ratio((logarithms / rows.len() as f64).exp())
        });
        println!("| **geometric mean** | | | | | | **{wall}** | | | **{cpu}** | | |");
    }
}

/// Prints a row. Returns our added wall and CPU time as shares of heaptrack's.
fn compare(rounds: usize, program: &Program, home: Home) -> [f64; 2] {
    let rounds: Vec<[Run; 3]> = (0..rounds).map(|_| round(program, home)).collect();
    let [base, ours, theirs] =
        [0, 1, 2].map(|at| Run::median(&rounds.iter().map(|runs| runs[at]).collect::<Vec<_>>()));
    let walls = rounds.iter().map(|[_, ours, _]| ours.ns_each()[0]);
    let [least, most] = [f64::min, f64::max].map(|pick| walls.clone().reduce(pick).unwrap());
    let ([wall, cpu], [their_wall, their_cpu]) = (ours.ns_each(), theirs.ns_each());
    let shares = [wall / their_wall, cpu / their_cpu];
    println!(
        "| {} | {:.1}M | {:.2} | {wall:.0} | {least:.0} to {most:.0} | {their_wall:.0} | {} | {cpu:.0} | {their_cpu:.0} | {} | {:.0} | {:.0} |",
        program.name,
        ours.allocations / 1e6,
        base.wall,
        ratio(shares[0]),
        ratio(shares[1]),
        ours.recording_bytes / 1e3,
        theirs.recording_bytes / 1e3,
    );
    shares
}

/// The plain run, and what Heapline and heaptrack added to it. Our small difference is the one that noise can hide,
/// so it is taken twice, in mirrored order, which cancels a steady drift in the machine's speed.
fn round(program: &Program, home: Home) -> [Run; 3] {
    let profile = || match home {
        Home::Recorded => recorded(program.profiled()),
        Home::Streaming => streamed(program.profiled()),
    };
    let before = bare(program.plain());
    let ours = [profile(), profile()];
    let base = Run::mean(&[before, bare(program.plain())]);
    let theirs = under_heaptrack(program.plain());
    let ours = Run::mean(&ours.map(|run| run.expecting(theirs.allocations)));
    [
        base,
        ours.beyond(base),
        theirs.beyond(base).beyond(*HEAPTRACKS_LAUNCH),
    ]
}

/// A profiler that seems to save time has only met noise.
fn ratio(share: f64) -> String {
    match share > 0.0 {
        true => format!("1/{:.1}", share.recip()),
        false => "noise".into(),
    }
}
