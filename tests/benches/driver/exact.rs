//! Exact tracking with default settings, beside heaptrack.

use crate::{
    Plan,
    measure::{Run, bare, interleaved, plain, profiled, with_heapline, with_heaptrack},
};
use heapline_tests::process::output_of;
use serde_json::Value;
use std::process::Command;

/// heaptrack also sees what the C library and Rust's runtime allocate outside `main`.
const UNSEEN_ALLOCATIONS: f64 = 100.0;

/// Those on one thread, with the number of turns in a whole run.
pub const WORKLOADS_IN_TURNS: [(&str, f64); 3] = [("churn", 100.0), ("json", 25.0), ("syn", 40.0)];

pub fn pairs_a_turn(arguments: &[&str], turns: f64) -> f64 {
    with_heapline(&mut profiled(arguments)).allocations / turns
}

pub fn run(plan: &Plan) {
    let workloads = ["churn", "churn2", "json", "syn"]
        .into_iter()
        .filter(|name| plan.wants("exact") || plan.wants(name));
    let rows: Vec<[f64; 4]> = workloads
        .enumerate()
        .map(|(row, name)| compare(plan, name, row == 0))
        .collect();
    if rows.len() > 1 {
        let mean = |column: usize| {
            rows.iter()
                .map(|row| row[column])
                .product::<f64>()
                .powf(1.0 / rows.len() as f64)
        };
        let sum = |column: usize| rows.iter().map(|row| row[column]).sum::<f64>() / 1e3;
        println!(
            "| **geometric mean; total** | | | | **1/{:.1}** | | | **1/{:.1}** | {:.0} | {:.0} |",
            mean(0),
            mean(1),
            sum(2),
            sum(3)
        );
    }
}

/// Prints a row. Returns heaptrack's added wall and CPU time over ours, and the two recordings' sizes.
fn compare(plan: &Plan, name: &str, is_first: bool) -> [f64; 4] {
    if is_first {
        println!(
            "\n| workload | allocations | wall ns | heaptrack | ratio | CPU ns (server's) | heaptrack | ratio | file kB | heaptrack |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    }
    let source = if name == "syn" {
        rust_source()
    } else {
        String::new()
    };
    let arguments = [name, &source];
    let [base, ours, theirs] = interleaved(
        plan.rounds,
        [
            &|| bare(&mut plain(&arguments)),
            &|| with_heapline(&mut profiled(&arguments)),
            &|| with_heaptrack(&plain(&arguments)),
        ],
    );
    assert!(
        (ours.allocations - theirs.allocations).abs() < UNSEEN_ALLOCATIONS,
        "{} against {}",
        ours.allocations,
        theirs.allocations
    );
    let each = |seconds: f64| seconds * 1e9 / ours.allocations;
    // Our time runs from launch to exit, with the flush. heaptrack's is only that of the work itself.
    let wall = [
        each(ours.wall - base.wall),
        each(theirs.figure - base.figure),
    ];
    let cpu = [each(ours.cpu - base.cpu), each(theirs.cpu - base.cpu)];
    println!(
        "| {name} | {:.1}M | {:.0} | {:.0} | 1/{:.1} | {:.0} ({:.0}) | {:.0} | 1/{:.1} | {:.0} | {:.0} |",
        ours.allocations / 1e6,
        wall[0],
        wall[1],
        wall[1] / wall[0],
        cpu[0],
        each(ours.server_cpu),
        cpu[1],
        cpu[1] / cpu[0],
        ours.recording_bytes / 1e3,
        theirs.recording_bytes / 1e3,
    );
    [
        wall[1] / wall[0],
        cpu[1] / cpu[0],
        ours.recording_bytes,
        theirs.recording_bytes,
    ]
}

/// syn's own `expr.rs`, of about 140 KB, which the lock file pins.
pub fn rust_source() -> String {
    let metadata = output_of(
        Command::new("cargo")
            .args(["metadata", "--format-version=1", "--locked"])
            .current_dir(env!("CARGO_MANIFEST_DIR")),
    );
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let is_syn_2 = |package: &&Value| {
        package["name"] == "syn"
            && package["version"]
                .as_str()
                .is_some_and(|version| version.starts_with("2."))
    };
    let syn = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_syn_2)
        .unwrap();
    syn["manifest_path"]
        .as_str()
        .unwrap()
        .replace("Cargo.toml", "src/expr.rs")
}

/// Whether the cost stays flat with many threads, stacks and live blocks.
pub fn scale(plan: &Plan) {
    println!("\n| case | wall ns | CPU ns (server's) |\n|---|--:|--:|");
    let cases: [(&str, &[&str]); 3] = [
        ("churn on 8 threads", &["churn8"]),
        ("churn from 500,000 stacks", &["stacks", "500000"]),
        ("10 million live blocks", &["hold", "10000000"]),
    ];
    for (case, arguments) in cases {
        let [base, ours]: [Run; 2] = interleaved(
            plan.rounds,
            [&|| bare(&mut plain(arguments)), &|| {
                with_heapline(&mut profiled(arguments))
            }],
        );
        let each = |seconds: f64| seconds * 1e9 / ours.allocations;
        println!(
            "| {case} | {:.0} | {:.0} ({:.0}) |",
            each(ours.wall - base.wall),
            each(ours.cpu - base.cpu),
            each(ours.server_cpu)
        );
    }
}
