//! Suppressed and unreachable blocks.

use super::*;
use heapline_proto::v1::{Holdings, RootKind, Scan, ScanRoot, record::Kind};
use serde_json::json;

#[test]
fn suppressed_leaks_are_counted_and_unused_lines_are_listed() {
    let folder = folder();
    let write = |name, text: &[u8]| std::fs::write(folder.path().join(name), text).unwrap();
    let clean = "# Known\nleak:^load\nrace:fresh\n\nleak:gone$\nleak:spawn\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for text in [clean.as_bytes(), windows.as_bytes(), &utf16] {
        write("known", text);
        let json = json_of(&folder, "check old --max-leak 0 --suppressions known");
        assert_eq!(json["passed"], true);
        assert_eq!(
            columns(
                &json["suppressions"],
                &["/line", "/bytes", "/blocks", "/used"]
            ),
            json!([[2, 100, 1, true], [5, 30, 1, true], [6, 0, 0, false]])
        );
    }
    write("valgrind", b"{\n  name\n  Memcheck:Leak\n  fun:load\n}\n");
    write("all", b"leak:\n");
    expect(
        &folder,
        &[
            (
                "new --max-leak 699 --suppressions known",
                1,
                "Unused suppressions\n  leak:gone$  (known:5)",
            ),
            (
                "new old --max-leak 700 --suppressions known",
                0,
                "Unused suppressions\n  leak:spawn",
            ),
            (
                "old --max-peak 5099 --suppressions known",
                1,
                "apply to leaks",
            ),
            (
                "old --baseline batch --compare leak --suppressions known",
                0,
                "Passed",
            ),
            (
                "old --max-leak 0 --suppressions valgrind",
                2,
                "line 1 is not",
            ),
            ("old --max-leak 0 --suppressions all", 2, "no pattern"),
        ],
    );

    let report = json_of(&folder, "report new --suppressions known");
    assert_eq!(report["sites"]["total"]["live_bytes"], 700);
    assert_eq!(report["suppressions"][0]["bytes"], 100);
    let report = json_of(
        &folder,
        "report new --metric allocated-bytes --suppressions known",
    );
    assert_eq!(report["sites"]["total"]["allocated_bytes"], 6808);
    let diff = json_of(&folder, "diff old new --suppressions known");
    assert_eq!(
        columns(&diff["changes"][0]["rows"], &["/label"]),
        json!([["fresh"]])
    );
    assert_eq!(diff["base"]["suppressions"][1]["bytes"], 30);
    assert_eq!(diff["changes"][1]["before"]["peak_bytes"], 5100);
}

#[test]
fn only_a_scan_at_the_exit_passes_a_budget_of_unreachable_bytes() {
    let folder = folder();
    let text = "alloc a 1000 main>cache; alloc b 50 main>early; cut; alloc c 7 main>late; alloc d 300 main>node; end";
    // The cache is held, and the block from `late` is lost with the one from `node` that it points to.
    let scan = Scan {
        number: 1,
        time_ns: 6_000_000,
        at_exit: true,
        roots: Vec::from([RootKind::Global, RootKind::Lost].map(|kind| ScanRoot {
            kind: kind.into(),
            ..ScanRoot::default()
        })),
        holdings: Some(Holdings {
            parent_distance: vec![0, 0, 0, 1],
            root: vec![0, 1, 1, 1],
            site: vec![1, 2, 3, 4],
            blocks: vec![1; 4],
            bytes: vec![1000, 50, 7, 300],
            ..Holdings::default()
        }),
        ..Scan::default()
    };
    type Change = fn(&mut Scan);
    let changes: [(&str, Change); 5] = [
        ("whole", |_| {}),
        ("worse", |scan| scan.holdings.as_mut().unwrap().root[0] = 1),
        ("early", |scan| scan.at_exit = false),
        ("bound", |scan| scan.caveat = "More may be lost.".into()),
        ("refused", |scan| scan.refusal = "It is too large.".into()),
    ];
    for (name, change) in changes {
        let (mut script, mut scan) = (Script::new(9, text), scan.clone());
        change(&mut scan);
        script.records.push(Kind::Scan(scan).into());
        save(&folder, name, &script);
    }
    for (id, name) in [(1, "tree.heapline"), (2, "tree.2.heapline")] {
        let mut script = Script::new(id, text);
        if let Some(Kind::Run(info)) = &mut script.records[0].kind {
            info.tree_id = "tree".into();
        }
        (script.records).extend((id == 1).then(|| Kind::Scan(scan.clone()).into()));
        save(&folder, name, &script);
    }
    std::fs::write(folder.path().join("known"), "leak:late").unwrap();
    expect(
        &folder,
        &[
            ("whole --max-unreachable 357", 0, "Passed"),
            ("whole --max-unreachable 356", 1, "node"),
            ("whole --max-unreachable 0 --function early", 1, "by 50 B"),
            ("whole --max-unreachable 0 --warm-up 3ms", 1, "by 307 B"),
            (
                "whole --max-unreachable 0 --suppressions known",
                1,
                "by 50 B",
            ),
            ("whole --baseline worse --compare unreachable", 0, "Passed"),
            (
                "worse --baseline whole --compare unreachable --tolerance 900%",
                1,
                "cache",
            ),
            ("bound --max-unreachable 357", 0, "More may be lost."),
            ("bound --max-unreachable 356", 1, "More may be lost."),
            ("early --max-unreachable 357", 2, "not at its exit"),
            ("refused --max-unreachable 1GiB", 2, "too large"),
            ("old --max-unreachable 1GiB", 2, "no scan"),
            ("tree.heapline --max-unreachable 357 --alone", 0, "Passed"),
            ("tree.heapline --max-unreachable 357", 2, "was not scanned"),
        ],
    );
    let report = json_of(
        &folder,
        "report whole --metric unreachable-bytes --suppressions known",
    );
    assert_eq!(report["sites"]["total"]["unreachable_bytes"], 50);
    assert_eq!(report["suppressions"][0]["bytes"], 307);
}
