//! Unmodified programs under `heapline record`, beside heaptrack.

use crate::{
    Plan,
    measure::{Run, bare, interleaved, with_heaptrack},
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
    let [base, ours, theirs] = interleaved(
        plan.rounds,
        [&|| bare(&mut program()), &|| recorded(&program()), &|| with_heaptrack(&program())],
    );
    assert!((ours.allocations / theirs.allocations - 1.0).abs() < 0.01);
    let added =
        |of: fn(&Run) -> f64| [&ours, &theirs].map(|run| (of(run) - of(&base)) * 1e9 / ours.allocations);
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

fn recorded(program: &Command) -> Run {
    let folder = TempDir::new().unwrap();
    let (mut record, file) = (heapline(), folder.path().join("run.heapline"));
    launching(record.arg("record").arg("-o").arg(&file).arg("--"), program);
    let run = bare(record.stderr(std::process::Stdio::null()));
    let bytes = fs::read(file).unwrap();
    let report = Recording::from_bytes(&bytes).report();
    assert!(report["complete"] == true && report["gaps"].as_array().is_some_and(Vec::is_empty));
    Run {
        allocations: report["heap"]["allocations"].as_f64().unwrap(),
        recording_bytes: bytes.len() as f64,
        ..run
    }
}
