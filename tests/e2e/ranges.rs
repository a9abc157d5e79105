//! A part of a run has its own figures, and all that lasts from before it.

use heapline_tests::{
    Recording, Server,
    process::{heapline, host, output_of},
};
use serde_json::{Value, json};
use std::{fs, ops::RangeInclusive};

const FORMATS: [&str; 3] = ["heapline", "chrome", "easy-profiler"];

/// Each frame's index, start, duration and allocations.
fn frames(server: &Server) -> Vec<[u64; 4]> {
    let mut frames = Vec::new();
    let mut windows = vec![(0u64, server.ask("")["run"]["duration_ns"].as_u64().unwrap())];
    while let Some((from_ns, to_ns)) = windows.pop() {
        let answer = server.ask(&format!(
            "/frames?limit=100&from_ns={from_ns}&to_ns={to_ns}"
        ));
        if answer["count"].as_u64() > Some(100) {
            let middle_ns = from_ns.midpoint(to_ns);
            windows.extend([(from_ns, middle_ns), (middle_ns, to_ns)]);
            continue;
        }
        let figures = |frame: &Value| {
            ["index", "start_ns", "duration_ns", "allocations"]
                .map(|key| frame[key].as_u64().unwrap())
        };
        frames.extend(answer["slowest"].as_array().unwrap().iter().map(figures));
    }
    frames.sort_unstable();
    frames.dedup();
    frames
}

/// From within the first of these frames to within the last.
fn within(frames: &[[u64; 4]], indexes: RangeInclusive<usize>) -> [u64; 2] {
    let ([_, start_ns, duration_ns, _], last) = (frames[*indexes.start()], frames[*indexes.end()]);
    [start_ns + duration_ns * 3 / 4, last[1] + last[2]]
}

fn reopened(recording: &Recording, format: &str, range: Option<[u64; 2]>) -> Recording {
    let file = recording.path().with_extension("export");
    let mut export = heapline();
    export
        .args(["export", "--format", format, "-o"])
        .args([&file, &recording.path()]);
    export.args(
        range
            .into_iter()
            .flat_map(|[from, to]| [format!("--from={from}ns"), format!("--to={to}ns")]),
    );
    output_of(&mut export);
    let bytes = fs::read(&file).unwrap();
    fs::remove_file(file).unwrap();
    Recording::from_bytes(&bytes)
}

#[track_caller]
fn assert_counted(counters: &Value, frames: usize, what: &str) {
    let rows = counters
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"] != "Live heap bytes");
    let rows: Value = rows
        .map(|row| {
            json!([
                row["name"],
                row["gauge"],
                row["sum"],
                row["min"],
                row["max"],
                row["mean"],
                row["last"]
            ])
        })
        .collect();
    let expected = json!([
        ["draws", false, 3.0 * frames as f64, 3.0, 3.0, 3.0, null],
        ["level", true, null, 7.0, 7.0, 7.0, 7.0],
        ["queue", true, null, 1.0, 100.0, 35.0, 4.0],
    ]);
    assert_eq!(rows, expected, "{what}");
}

fn sizes(server: &Server, query: &str) -> Value {
    let answer = server.ask(&format!("/statistics?{query}"));
    let sizes = &answer["allocations"];
    json!([
        sizes["count"],
        sizes["bytes"],
        sizes["smallest"],
        sizes["largest"],
        answer["lifetimes"]["count"]
    ])
}

#[test]
fn histograms_are_of_the_range_alone() {
    let recording = Recording::of(&host("steady"));
    let server = recording.open();
    let frames = frames(&server);
    let of_frames = |first: usize, last: usize| {
        let (from_ns, to_ns) = (frames[first][1], frames[last + 1][1]);
        sizes(&server, &format!("from_ns={from_ns}&to_ns={to_ns}"))
    };
    let bytes = 17 * 4096 + (3000..4215).sum::<u64>();
    assert_eq!(of_frames(150, 150), json!([1232, bytes, 3000, 4214, 1232]));
    assert_eq!(of_frames(151, 152), json!([34, 34 * 4096, 4096, 4096, 34]));
    assert_eq!(
        of_frames(0, 0),
        json!([19, 17 * 4096 + 16 + (1 << 20), 16, 1 << 20, 19])
    );
    // A cut may have come between the block and its type.
    let untyped = sizes(&server, "pool=scripts&type_name=");
    assert!(
        [json!([2, 70, 30, 40, 0]), json!([3, 5070, 30, 5000, 0])].contains(&untyped),
        "{untyped}"
    );
}

#[test]
fn an_exported_range_has_whole_frames_and_every_gauge() {
    let recording = Recording::of(&host("steady"));
    let server = recording.open();
    let range @ [from_ns, to_ns] = within(&frames(&server), 58..=130);
    let table = server.ask(&format!("/counters?from_ns={from_ns}&to_ns={to_ns}"));
    assert_counted(&table["counters"], 73, "the table");
    for format in FORMATS {
        let part = reopened(&recording, format, Some(range));
        let report = part.report();
        assert_counted(&report["counters"], 73, format);
        assert_eq!(report["zones"][0]["name"], "session", "{format}");
        if format == "heapline" {
            let server = part.open();
            let allocations = frames(&server)
                .into_iter()
                .map(|frame| (frame[0], frame[3]));
            assert!(allocations.eq((58..=130).map(|index| (index, 17))));
            let plots = server.ask(&format!("/lanes?from_ns={}", to_ns - 1000))["plots"].take();
            let level = plots
                .as_array()
                .unwrap()
                .iter()
                .find(|plot| plot["name"] == "level");
            assert_eq!(level.unwrap()["last"], json!([7.0]));
        }
    }
}

#[test]
fn a_late_join_has_every_gauge_and_a_true_first_frame() {
    let recording = Recording::dumped_by(host("steady").env("HEAPLINE_STASH_BYTES", "8192"));
    let frames = frames(&recording.open());
    assert!(frames.len() < 49, "the stash must overflow: {frames:?}");
    assert!(frames.iter().all(|frame| frame[3] == 17), "{frames:?}");
    // A cut by the clock may have split the first frame, whose counters are then in the gap.
    let range = within(&frames, 1..=10);
    for format in FORMATS {
        let counters = reopened(&recording, format, Some(range)).report()["counters"].take();
        let whole = reopened(&recording, format, None).report()["counters"].take();
        for counters in [&counters, &whole] {
            let level = counters
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row["name"] == "level");
            assert_eq!(level.unwrap()["last"], 7.0, "{format}");
        }
        if format != "heapline" {
            assert_counted(&counters, 10, format);
        }
    }
}

#[test]
fn histograms_that_came_once_a_second_agree_with_the_bytes() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1/steady.heapline");
    let server = Server::open(path.as_ref());
    let frames = frames(&server);
    for (first, last) in [(0, 3), (20, 150), (150, 150), (160, 170)] {
        let [from_ns, to_ns] = within(&frames, first..=last);
        let answer = server.ask(&format!("/statistics?from_ns={from_ns}&to_ns={to_ns}"));
        let covered = ["from_ns", "to_ns"].map(|end| answer["coverage"][end].as_u64().unwrap());
        assert!(covered[0] <= from_ns && to_ns <= covered[1]);
        let has = |index: usize| u64::from((covered[0]..covered[1]).contains(&frames[index][1]));
        let steady = 17 * (0..200).map(has).sum::<u64>();
        let count = steady + 2 * has(0) + 1215 * has(150);
        let bytes =
            4096 * steady + (16 + (1 << 20)) * has(0) + (3000..4215).sum::<u64>() * has(150);
        let sizes = &answer["allocations"];
        assert_eq!(
            [&sizes["count"], &sizes["bytes"]],
            [count, bytes],
            "{first} to {last}"
        );
        let largest = [1 << 20, 4214, 4096][[has(0), has(150), 1]
            .iter()
            .position(|&has| has == 1)
            .unwrap()];
        assert!(
            sizes["largest"].is_null() || sizes["largest"] == largest,
            "{sizes}"
        );
    }
}
