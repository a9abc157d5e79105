//! Heap statistics over two runs, against gprofng's for the same C program.

use crate::process::heapline;
use serde_json::Value;
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/known-heap.c");

/// gprofng's labels, with each bucket's largest size.
const BUCKETS: [(&str, u64); 10] = [
    ("0KB - 1KB", 1 << 10),
    ("1KB - 8KB", 8 << 10),
    ("8KB - 32KB", 32 << 10),
    ("32KB - 128KB", 128 << 10),
    ("128KB - 256KB", 256 << 10),
    ("256KB - 512KB", 512 << 10),
    ("512KB - 1000KB", 1 << 20),
    ("1000KB - 10MB", 10 << 20),
    ("10MB - 100MB", 100 << 20),
    ("100MB - 1GB", 1 << 30),
];

#[track_caller]
fn printed(command: &mut Command, folder: &Path, line: &str) -> String {
    let output = command
        .current_dir(folder)
        .args(line.split(' '))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}

/// The number at the end of the first line with this text.
fn after(text: &str, label: &str) -> Option<u64> {
    numbers(
        text.lines()
            .find(|line| line.trim_start().starts_with(label))?,
    )
    .pop()
}

#[test]
fn statistics_agree_with_gprofng() {
    if prerequisites::program("gprofng").is_none() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let gprofng = |line: &str| printed(&mut Command::new("gprofng"), folder, line);
    let statistics = |files: &str| {
        let line = format!("report {files} --json --statistics --gprofng --limit 100");
        serde_json::from_str::<Value>(&printed(&mut heapline(), folder, &line)).unwrap()["statistics"].take()
    };
    printed(
        Command::new("cc").arg(PROGRAM),
        folder,
        "-g -O0 -fno-builtin -o known",
    );
    for rounds in [2, 3] {
        gprofng(&format!(
            "collect app -p off -H on -O {rounds}.er ./known {rounds}"
        ));
        printed(
            &mut heapline(),
            folder,
            &format!("record -o {rounds}.heapline -- ./known {rounds}"),
        );
    }

    // The total and each stack: allocations and their bytes, leaks and theirs.
    let by_stack = gprofng("display text -heap 2.er");
    let entry = |entry: &str| {
        let mut figures = numbers(entry);
        figures.resize(4, 0);
        figures
    };
    let mut theirs: Vec<_> = by_stack
        .split("\n\n")
        .filter(|entry| entry.contains("Instances"))
        .map(entry)
        .collect();
    let one = statistics("2.heapline");
    let row = |figures: &Value| {
        [
            "allocations",
            "allocated_bytes",
            "live_blocks",
            "live_bytes",
        ]
        .map(|name| figures[name].as_u64().unwrap())
        .to_vec()
    };
    let stacks = one["stacks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stack| &stack["figures"]);
    let mut ours: Vec<_> = stacks.chain([&one["total"]]).map(row).collect();
    theirs.sort();
    ours.sort();
    assert_eq!((ours.len(), &ours), (8, &theirs));

    let text = gprofng("display text -heapstat 2.er 3.er");
    let both = statistics("2.heapline 3.heapline");
    assert_eq!(both["stack_count"], 7);
    assert_eq!(
        both["peak"]["bytes"].as_u64(),
        after(&text, "Heap size bytes")
    );
    assert_eq!(
        both["peak"]["moments"].as_array().unwrap().len(),
        text.matches("Time of peak").count()
    );
    let (allocations, leaks) = text.split_once("Memory Leaks Statistics").unwrap();
    for (ours, theirs, count) in [
        (&both["allocations"], allocations, "Total allocations"),
        (&both["live"], leaks, "Total leaked"),
    ] {
        let figures = ["smallest", "largest", "count", "bytes"].map(|name| ours[name].as_u64());
        assert_eq!(
            figures,
            ["Smallest", "Largest", count, "Total bytes"].map(|label| after(theirs, label)),
            "{theirs}"
        );
        let buckets = ours["buckets"].as_array().unwrap().iter();
        let buckets: Vec<_> = buckets
            .map(|bucket| {
                (
                    bucket["up_to"].as_u64().unwrap(),
                    bucket["count"].as_u64().unwrap(),
                )
            })
            .collect();
        assert_eq!(
            buckets,
            BUCKETS
                .iter()
                .filter_map(|&(label, bound)| Some((bound, after(theirs, label)?)))
                .collect::<Vec<_>>()
        );
    }
}
