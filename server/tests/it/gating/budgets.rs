//! Budgets and baselines for single runs.

use super::*;
use heapline_proto::v1::{BlindSpot, record::Kind};
use serde_json::json;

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
