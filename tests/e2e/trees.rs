//! Process trees, taken as a whole.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use crate::resident::kernel_sum;
use heapline_tests::{
    Recording, eventually,
    native::Built,
    process::{Running, heapline, launching, output_of},
};
use serde_json::{Value, json};
use std::{fs, path::Path, process::Command};

const MIB: u64 = 1 << 20;

#[test]
fn a_worker_that_is_not_followed_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let mut record = heapline();
    record.args(["record", "-o"]).arg(folder.path().join("run"));
    // The subshell is a fork that waits for the end of its input.
    record.args(["--", "bash", "-c", "(read -r line); true"]);
    let record = Running::spawn(record.stderr(fs::File::create(&log).unwrap()));
    eventually("the advice", || {
        let text = fs::read_to_string(&log).unwrap();
        text.contains("not profiled; --follow").then_some(())
    });
    assert!(record.finish().0.success());
}

fn json_of(arguments: &[&str], files: &[&Path]) -> Value {
    serde_json::from_str(&output_of(
        heapline().args(arguments).arg("--json").args(files),
    ))
    .unwrap()
}

fn check(file: &Path, budget: &[&str]) -> (i32, String) {
    let output = heapline()
        .arg("check")
        .arg(file)
        .args(budget)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn workers_make_one_tree_in_which_a_shared_page_counts_once() {
    let program = Built::new("resident.c", &[]);
    // With a copy of our library of its own, the tree's share of that does not move as other tests come and go.
    let folder = tempfile::tempdir().unwrap();
    let mut workers = program.command("workers");
    workers.arg("4").env("TMPDIR", folder.path());
    let (mut record, recording) = Recording::begin(&["--follow"], &workers);
    let mut ids = Vec::from_iter((0..3).map(|_| record.read_line().unwrap()));
    let file = recording.path();
    let report = eventually("a census of all", || {
        let output = heapline()
            .args(["report", "--json"])
            .arg(&file)
            .output()
            .unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).ok()?;
        (report["processes"]["resident_bytes"].as_u64()? > (4 * 48 + 12) * MIB).then_some(report)
    });
    ids.push(report["process_id"].to_string());
    let by_kernel: u64 = ids.iter().map(|id| kernel_sum(id, "Pss:")).sum();
    assert!(record.finish().0.success());

    let report = recording.report();
    let (tree, parent) = (&report["processes"], &report["process_id"]);
    let total = tree["total_bytes"].as_u64().unwrap();
    assert!(
        total >= 60 * MIB && total.abs_diff(by_kernel) < 3 * MIB,
        "{total} {by_kernel}"
    );
    let rows = tree["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter()
            .map(|row| row["share_bytes"].as_u64().unwrap())
            .sum::<u64>(),
        total
    );
    let described = |row: &Value| {
        json!([
            row["depth"],
            row["title"],
            row["run"]["parent_process_id"],
            row["run"]["live_bytes"]
        ])
    };
    assert_eq!(
        Vec::from_iter(rows[1..].iter().map(described)),
        vec![json!([1, "pool: <b>worker", parent, 4 * MIB]); 3]
    );
    let site = |row: usize| {
        json!([
            report["sites"]["rows"][row]["label"],
            report["sites"]["rows"][row]["figures"]["live_bytes"]
        ])
    };
    assert_eq!(
        [site(0), site(1)],
        [
            json!(["parent_table", 16 * MIB]),
            json!(["worker_leak", 12 * MIB])
        ]
    );
    assert_eq!(
        json!([
            report["heap"]["peak_bytes"],
            report["complete"],
            report["blind_spots"]
        ]),
        json!([28 * MIB, true, []])
    );

    let worker = json_of(&["report"], &[&file.with_extension("3.heapline")]);
    assert_eq!(
        json!([worker["heap"]["live_bytes"], worker["processes"]]),
        json!([4 * MIB, null])
    );
    let mut parts = worker["resident"]["parts"].as_array().unwrap().iter();
    let inherited = parts.find(|part| part["name"] == "before-the-run").unwrap();
    assert_eq!(inherited["bytes"].as_u64().unwrap() / MIB, 16);
    assert_eq!(
        json_of(&["report", "--alone"], &[&file])["heap"]["live_bytes"],
        16 * MIB
    );
}

#[test]
fn a_tree_may_have_more_processes_than_the_soft_limit_on_files() {
    let folder = tempfile::tempdir().unwrap();
    let (file, mut record) = (folder.path().join("run.heapline"), heapline());
    record
        .args(["record", "--follow", "-o"])
        .arg(&file)
        .env("HEAPLINE_EXIT_SCAN", "off");
    record.args([
        "--",
        "sh",
        "-c",
        "for i in $(seq 60); do /bin/true; done; ulimit -n",
    ]);
    let limit_in_program = output_of(launching(
        Command::new("prlimit").arg("--nofile=50:"),
        &record,
    ));
    assert_eq!(limit_in_program, "50\n");
    let report = json_of(&["report"], &[&file]);
    let rows = report["processes"]["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter()
            .filter(|row| row["run"]["app"] == "true")
            .count(),
        60
    );
}

#[test]
fn check_and_diff_take_the_whole_tree_and_nothing_of_an_earlier_one() {
    let program = Built::new("resident.c", &[]);
    let [file, base] = ["run.heapline", "base.heapline"].map(|name| program.folder().join(name));
    let record = |file: &Path, scenario: &[&str]| {
        let mut record = heapline();
        record
            .args(["record", "--follow", "-o"])
            .arg(file)
            .arg("--");
        output_of(launching(
            &mut record,
            program.command(scenario[0]).args(&scenario[1..]),
        ));
    };
    record(&base, &["workers", "1"]);
    record(&file, &["workers", "9"]);
    record(&file, &["in_turn"]);

    assert_eq!(
        check(
            &file,
            &[
                "--max-peak",
                "8MiB",
                "--max-leak",
                "24MiB",
                "--max-allocations",
                "3"
            ]
        )
        .0,
        0
    );
    for budget in [
        ["--max-peak", "7MiB"],
        ["--max-leak", "23MiB"],
        ["--baseline", base.to_str().unwrap()],
    ] {
        let (status, text) = check(&file, &budget);
        assert!(status == 1 && text.contains("worker_leak"), "{text}");
    }
    let child = file.with_extension("6.heapline");
    let (status, text) = check(&child, &[file.to_str().unwrap(), "--max-leak", "24MiB"]);
    assert!(status == 0 && text.contains("Passed: 1 file."), "{text}");
    let changes = &json_of(&["diff", "--group", "function"], &[&base, &file])["changes"][0]["rows"];
    let change = |row: usize| {
        json!([
            changes[row]["label"],
            changes[row]["before"],
            changes[row]["after"]
        ])
    };
    assert_eq!(
        [change(0), change(1)],
        [
            json!(["worker_leak", 3 * MIB, 24 * MIB]),
            json!(["parent_table", 16 * MIB, 0])
        ]
    );

    let folded = output_of(heapline().args(["export", "--format", "folded"]).arg(&file));
    let of_workers = folded.lines().filter(|line| line.contains("worker_leak"));
    let bytes = of_workers.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(bytes.sum::<u64>(), 24 * MIB);
    output_of(
        heapline()
            .args(["export", "--format", "pprof", "-o", "/dev/null"])
            .arg(&file),
    );

    fs::remove_file(file.with_extension("6.heapline")).unwrap();
    let (status, text) = check(&file, &["--max-leak", "23MiB"]);
    assert!(
        status == 2 && text.contains("recordings of 1 more"),
        "{text}"
    );
}
