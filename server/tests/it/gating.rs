//! `heapline diff` and `heapline check`.

use crate::process::{Server, heapline};
use crate::recordings::recording_of;
use crate::script::Script;
use heapline_proto::v1::{BlindSpot, Holdings, RootKind, Scan, ScanRoot, record::Kind};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Its frames take 4, 2, 6 and 2 ms, with 2, 1, 3 and 0 allocations. The peak is in the first.
const OLD: &str = "alloc t 5000 main>load; alloc a 100 main>load; free t; frame; alloc b 1000 main>tick>spawn; frame; \
                   alloc c 8 main>ui; free c; alloc d 8 main>ui; free d; alloc e 30 main>gone; frame; free b; frame; end";

/// Other ids, addresses and lines, other runtime frames, and a compiler's copy of a function.
const NEW: &str = "alloc n 700 main>tick>fresh; alloc b 1000 main>tick>spawn; alloc t 5000 main>load.llvm.42>alloc::grow; \
                   alloc a 100 main>load.llvm.42; free t; frame; alloc c 8 main>ui; free c; free b; frame; end";

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let gap = "alloc a 8 main; frame; alloc b 8 main; lose; frame; baseline; frame; end";
    let scripts = [
        ("old", OLD),
        ("new", NEW),
        ("cut", "alloc a 8 main; frame"),
        ("gap", gap),
        ("batch", "alloc a 8 main; end"),
    ];
    for (id, (name, text)) in (1..).zip(scripts) {
        std::fs::write(
            folder.path().join(name),
            recording_of(&Script::new(id, text)),
        )
        .unwrap();
    }
    folder
}

/// The exit status, and all that was printed.
fn run(folder: &TempDir, line: &str) -> (i32, String) {
    let output = heapline()
        .current_dir(folder)
        .args(line.split(' '))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn json_of(folder: &TempDir, line: &str) -> Value {
    serde_json::from_str(&run(folder, &format!("{line} --json")).1).unwrap()
}

fn columns(rows: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| {
        fields
            .iter()
            .map(|field| row.pointer(field).cloned().unwrap_or_default())
            .collect::<Value>()
    };
    rows.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_diff_matches_stacks_by_name() {
    let folder = folder();
    let changes = |line| {
        columns(
            &json_of(&folder, line)["changes"][0]["rows"],
            &["/label", "/before", "/after"],
        )
    };
    assert_eq!(
        changes("diff old new"),
        json!([["fresh", 0, 700], ["gone", 30, 0]])
    );
    assert_eq!(
        changes("diff new old --metric allocated-bytes"),
        json!([["fresh", 700, 0], ["gone", 0, 30], ["ui", 8, 16]])
    );
    assert_eq!(changes("diff old old"), json!([]));
    let (status, text) = run(&folder, "diff old new --tree");
    assert!(
        status == 0 && text.contains("+670 B  +515.4%") && text.contains("Call tree"),
        "{text}"
    );
    assert!(
        run(&folder, "diff cut old")
            .1
            .contains("The base is incomplete")
    );
    assert_eq!(run(&folder, "diff old new --site 99").0, 2);
}

#[test]
fn the_differential_flame_graph_has_the_changes() {
    let folder = folder();
    let server = Server::start(heapline().current_dir(&folder).args(["open", "old", "new"]));
    let [old, new] = ["01", "02"].map(|byte| byte.repeat(16));
    let nodes = |options: &str| {
        let flame = server.get(&format!("/api/runs/{new}/diff-flame?base={old}{options}"));
        let node = |(at, function): (usize, &Value)| {
            json!([
                flame["functions"][function.as_u64().unwrap() as usize]["function"],
                flame["value"][at],
                flame["width"][at]
            ])
        };
        flame["function"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .map(node)
            .collect::<Value>()
    };
    assert_eq!(
        nodes(""),
        json!([
            ["all", 670, 730],
            ["main", 670, 730],
            ["tick", 700, 700],
            ["fresh", 700, 700],
            ["gone", -30, 30]
        ])
    );
    assert_eq!(nodes("&unchanged=true")[4], json!(["load.llvm.42", 0, 200]));
    assert_eq!(
        server.get(&format!("/api/runs/{old}/diff?base={new}&increases=true"))["rows"][0]["change"],
        30
    );
    assert_eq!(
        server.get(&format!("/api/runs/{old}/diff?base={old}"))["row_count"],
        0
    );
    assert_eq!(
        server
            .request("GET", &format!("/api/runs/{old}/diff?base=nothing"), &[])
            .0,
        404
    );
}

#[test]
fn each_budget_passes_at_its_figure_and_fails_just_below() {
    let folder = folder();
    for (warm_up, flag, enough, too_little, guilty) in [
        ("0s", "peak", "5100", "5099B", "load"),
        ("0s", "leak", "130", "129", "load"),
        ("0s", "allocations", "6", "5", "load"),
        ("0s", "allocations-per-frame", "3", "2", "ui"),
        ("0s", "frame-time", "6ms", "5999us", "in frame 2"),
        ("1frame", "peak", "1130", "1KiB", "spawn"),
        ("4ms", "leak", "30", "29", "gone"),
        ("1frame", "allocations", "4", "3", "ui"),
        ("3frames", "frame-time", "2ms", "1ms", "in frame 3"),
    ] {
        let check = |limit| {
            run(
                &folder,
                &format!("check old --warm-up {warm_up} --max-{flag} {limit}"),
            )
        };
        assert_eq!(
            check(enough).0,
            0,
            "{flag} after {warm_up}: {}",
            check(enough).1
        );
        let (status, text) = check(too_little);
        assert!(
            status == 1 && text.contains(guilty),
            "{flag} after {warm_up}: {text}"
        );
    }
}

#[test]
fn a_baseline_blames_what_grew() {
    let folder = folder();
    let budgets = &json_of(&folder, "check new --baseline old --tolerance 40%")["budgets"];
    assert_eq!(
        columns(
            budgets,
            &[
                "/measure",
                "/value",
                "/limit",
                "/over",
                "/guilty/0/blamed/function",
                "/guilty/1"
            ]
        ),
        json!([
            ["peak", 6800, 7140, false, null, null],
            ["leak", 800, 182, true, "fresh", null],
            ["allocations", 5, 8, false, null, null],
            ["allocations-per-frame", 4, 4, false, null, null]
        ])
    );
    assert_eq!(
        run(
            &folder,
            "check new --baseline old --tolerance 34% --compare peak"
        )
        .0,
        0
    );
    assert_eq!(
        run(
            &folder,
            "check new --baseline old --tolerance 33% --compare peak"
        )
        .0,
        1
    );
}

#[test]
fn what_cannot_be_judged_never_passes() {
    let folder = folder();
    let whole = std::fs::read(folder.path().join("old")).unwrap();
    // Counted from the end, since the schema at the start is most of so small a file.
    let torn = &whole[..whole.len() - 500];
    std::fs::write(folder.path().join("torn"), torn).unwrap();
    for (line, expected, words) in [
        ("cut --max-peak 1MiB", 2, "cut is incomplete"),
        ("torn --max-peak 1MiB", 2, "torn is incomplete"),
        ("cut --max-peak 1", 1, "cut is incomplete"),
        (
            "cut --max-peak 1MiB --allow-incomplete",
            0,
            "cut is incomplete",
        ),
        (
            "batch --baseline cut --compare peak",
            2,
            "cut is incomplete",
        ),
        ("gap --max-frame-time 1s", 2, "has a gap"),
        ("gap --max-leak 16", 0, "Passed"),
        ("batch --max-frame-time 1s", 2, "no frames"),
        ("batch --baseline old", 2, "no frames"),
        ("old --max-peak 1MiB --warm-up 1s", 2, "leaves nothing"),
        ("old --max-peak 1MiB --warm-up 9frames", 2, "4 frames"),
        ("old", 2, "give a budget"),
        ("old --max-frame-time 16", 2, "unit"),
        ("old --baseline old --tolerance 0.1", 2, "5%"),
    ] {
        let (status, text) = run(&folder, &format!("check {line}"));
        assert!(
            status == expected && text.contains(words),
            "{line}: {status} {text}"
        );
    }
}

fn save(folder: &TempDir, name: &str, script: &Script) {
    std::fs::write(folder.path().join(name), recording_of(script)).unwrap();
}

/// Takes the arguments of `check`, the exit status, and words that it prints.
fn expect(folder: &TempDir, cases: &[(&str, i32, &str)]) {
    for &(line, expected, words) in cases {
        let (status, text) = run(folder, &format!("check {line}"));
        assert!(
            status == expected && text.contains(words),
            "{line}: {status} {text}"
        );
    }
}

#[test]
fn a_pool_that_stands_still_after_the_warm_up_has_its_peak() {
    let folder = tempfile::tempdir().unwrap();
    let script = Script::new(1, "alloc a 800 main>upload pool=gpu; cut; cut; cut; end");
    save(&folder, "still", &script);
    expect(
        &folder,
        &[
            ("still --pool gpu --warm-up 3ms --max-peak 800", 0, "Passed"),
            ("still --pool gpu --warm-up 3ms --max-peak 799", 1, "upload"),
        ],
    );
}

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

#[test]
fn the_reason_for_a_partial_heap_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut script = Script::new(1, "alloc a 8 main; end");
    let spot = BlindSpot {
        reason: "Wiped\u{1b}[2J.".into(),
        ..BlindSpot::default()
    };
    script.records.insert(1, Kind::BlindSpot(spot).into());
    save(&folder, "odd", &script);
    for line in [
        "check odd --max-leak 8",
        "diff odd odd",
        "export odd --format folded",
    ] {
        let (_, text) = run(&folder, line);
        assert!(
            text.contains("Wiped [2J.") && !text.contains('\u{1b}'),
            "{line}: {text}"
        );
    }
}

#[test]
fn filters_keep_a_budget_to_their_sites() {
    let folder = folder();
    let text = "alloc a 10 main>draw tag=ui; alloc b 200 main>read thread=io; alloc p 3000 main>draw pool=gpu; \
                free b; alloc c 40 main>read thread=io; frame; end";
    save(&folder, "mixed", &Script::new(9, text));
    expect(
        &folder,
        &[
            (
                "mixed --tag ui --max-leak 10 --max-peak 10 --max-allocations 1",
                0,
                "Passed",
            ),
            (
                "mixed --thread io --max-leak 40 --max-allocated-bytes 240",
                0,
                "Passed",
            ),
            ("mixed --function read --max-leak 39", 1, "by 1 B"),
            ("mixed --search REA --max-peak 199", 1, "by 1 B"),
            (
                "mixed --pool gpu --max-leak 2999 --max-peak 3000",
                1,
                "1 of 2",
            ),
            ("mixed --pool cpu --max-leak 0", 2, "no pool"),
            ("mixed --tag iu --max-leak 0", 0, "No site passes"),
            ("mixed --tag ui --max-frame-time 1s", 2, "filtered by tag"),
            ("new --baseline old --search load", 0, "Passed"),
            ("new --baseline old --site 1", 2, "another file"),
        ],
    );
}

#[test]
fn of_several_files_the_worst_decides_and_each_is_judged() {
    let folder = folder();
    std::fs::create_dir(folder.path().join("main")).unwrap();
    for name in ["old", "batch"] {
        std::fs::copy(
            folder.path().join(name),
            folder.path().join("main").join(name),
        )
        .unwrap();
    }
    expect(
        &folder,
        &[
            ("old batch --max-leak 130", 0, "Passed: 2 files"),
            ("old cut batch --max-leak 130", 2, "1 of 3 files could not"),
            ("absent new batch --max-leak 130", 1, "1 of 3 files over"),
            (
                "old batch --baseline main --tolerance 0",
                0,
                "Passed: 2 files",
            ),
            ("old new --baseline main", 2, "main/new"),
        ],
    );
    let all = json_of(&folder, "check old new --max-leak 130");
    assert_eq!(all["passed"], false);
    assert_eq!(
        columns(&all["files"], &["/file", "/passed", "/budgets/0/value"]),
        json!([["old", true, 130], ["new", false, 800]])
    );
}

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
