//! A tree of processes, judged as one.

use super::*;
use heapline_proto::v1::record::Kind;
use serde_json::json;

/// The first process is at its peak before 3 ms, and has a lower spike between its cuts at 4 and 7 ms.
fn tree() -> TempDir {
    tree_of([
        "alloc t 5000 main>load; free t; cut; cut; alloc s 900 main>spike; free s; cut; end",
        "alloc a 10 main; cut; cut; cut; cut; cut; cut; end",
    ])
}

fn tree_of(processes: [&str; 2]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let names = ["tree.heapline", "tree.2.heapline"];
    for ((id, name), text) in (1..).zip(names).zip(processes) {
        let mut script = Script::new(id, text);
        if let Some(Kind::Run(info)) = &mut script.records[0].kind {
            info.tree_id = "tree".into();
        }
        save(&folder, name, &script);
    }
    folder
}

#[test]
fn a_gap_in_one_process_leaves_its_tree_unjudged() {
    let folder = tree_of([
        "alloc a 10 main; cut; cut; cut; cut; cut; cut; cut; end",
        "alloc t 5000 main>load; free t; cut; alloc s 900 main>spike; free s; lose; baseline; cut; end",
    ]);
    expect(
        &folder,
        &[
            (
                "tree.heapline --warm-up 3ms --max-peak 6000",
                2,
                "has a gap",
            ),
            ("tree.heapline --max-leak 10", 0, "Passed"),
        ],
    );
}

#[test]
fn a_trees_peak_is_blamed_on_the_sites_that_held_it_then() {
    let folder = tree_of([
        "alloc a 700 main>before; cut; free a; alloc b 700 main>after; cut; cut; cut; cut; cut; end",
        "cut; cut; cut; cut; cut; cut; cut; alloc s 900 main>spike; cut; end",
    ]);
    let (status, text) = run(&folder, "check tree.heapline --max-peak 1599");
    assert!(
        status == 1 && text.contains("after") && !text.contains("before"),
        "{text}"
    );
}

#[test]
fn a_warm_up_hides_nothing_later_in_a_tree() {
    let folder = tree();
    expect(
        &folder,
        &[
            ("tree.heapline --warm-up 4ms --max-peak 910", 0, "Passed"),
            ("tree.heapline --warm-up 4ms --max-peak 909", 1, "by 1 B"),
            (
                "tree.heapline --warm-up 4500us --max-allocations 1",
                0,
                "Passed",
            ),
            (
                "tree.heapline --warm-up 4500us --max-allocations 0",
                1,
                "spike",
            ),
        ],
    );
    let (status, text) = run(&folder, "report tree.heapline --from 1s");
    assert_eq!(status, 0, "{text}");
}

#[test]
fn the_findings_of_a_tree_keep_their_notes() {
    let folder = tree();
    let notes = |line| json_of(&folder, line)["findings"]["notes"].clone();
    assert_ne!(notes("report tree.heapline"), json!([]));
    assert_eq!(
        notes("report tree.heapline"),
        notes("report tree.heapline --alone")
    );
}
