//! Unmodified programs under `heapline record`, beside heaptrack.

use crate::{
    Plan,
    measure::{Run, bare, median, under_heaptrack, with_heaptracks_figures},
    slices::in_slices,
};
use heapline_tests::{
    Recording,
    process::{heapline, launching},
    programs,
};
use std::{fs, process::Command};
use tempfile::TempDir;

pub fn run(plan: &Plan) {
    println!(
        "\n| program | allocations | wall ns | heaptrack | ratio | CPU ns | heaptrack | ratio | file kB | heaptrack |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    compare(plan, "sqlite3", || programs::sqlite(500_000));
    compare(plan, "python3", || programs::python(300_000));
}

/// Both tools are timed from launch to exit, with their helpers and their final flush.
fn compare(plan: &Plan, name: &str, program: fn() -> Command) {
    // Being stopped adds snapshots, so the sizes are those of an undisturbed round.
    let whole = round(program, |commands| {
        commands.map(|mut command| bare(&mut command))
    });
    let [_, ours, theirs] = whole;
    let mut expected = whole.map(|run| run.wall);
    let sliced = |_| {
        let runs = round(program, |commands| in_slices(commands, expected));
        expected = runs.map(|run| run.wall);
        runs
    };
    let rounds: Vec<[Run; 3]> = (0..plan.rounds).map(sliced).collect();
    let added = |of: fn(&Run) -> f64| {
        [1, 2].map(|tool| {
            median(rounds.iter().map(|runs| of(&runs[tool]) - of(&runs[0]))) * 1e9
                / ours.allocations
        })
    };
    let cells = [added(|run| run.wall), added(|run| run.cpu)]
        .map(|[ours, theirs]| format!("{ours:.0} | {theirs:.0} | 1/{:.1}", theirs / ours));
    println!(
        "| {name} | {:.1}M | {} | {:.0} | {:.0} |",
        ours.allocations / 1e6,
        cells.join(" | "),
        ours.recording_bytes / 1e3,
        theirs.recording_bytes / 1e3
    );
}

/// The program bare, under Heapline and under heaptrack.
fn round(program: fn() -> Command, run: impl FnOnce([Command; 3]) -> [Run; 3]) -> [Run; 3] {
    let folder = TempDir::new().unwrap();
    let (mut record, file) = (heapline(), folder.path().join("run.heapline"));
    launching(
        record.arg("record").arg("-o").arg(&file).arg("--"),
        &program(),
    )
    .stderr(std::process::Stdio::null());
    let [base, ours, theirs] = run([
        program(),
        record,
        under_heaptrack(&program(), folder.path()),
    ]);

    let bytes = fs::read(file).unwrap();
    let report = Recording::from_bytes(&bytes).report();
    assert!(report["complete"] == true && report["gaps"].as_array().is_some_and(Vec::is_empty));
    let allocations = report["heap"]["allocations"].as_f64().unwrap();
    let theirs = with_heaptracks_figures(theirs, folder.path());
    assert!((allocations / theirs.allocations - 1.0).abs() < 0.01);
    [
        base,
        Run {
            allocations,
            recording_bytes: bytes.len() as f64,
            ..ours
        },
        theirs,
    ]
}
