//! Reports, routes and exports of time data, on a stream whose every figure is written out here.

use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    CounterValue, End, Lane, Locations, Mark, RunInfo, Samples, Snapshot, SourceFrame, Stacks,
    Symbol, Symbols, Tables, ZoneDescriptor, Zones,
};
use heapline_proto::{FIRST_STACK, wire};
use heapline_tests::Recording;
use heapline_tests::process::{heapline, output_of};
use serde_json::{Value, json};

const MS: u64 = 1_000_000;
const AWKWARD: &str = "<b>\"a,b\"\n;";
const NAMES: [&str; 7] = ["update", AWKWARD, "main", "GPU", "=cmd()", "draws", "level"];
const WIDE_COLUMNS: u32 = 710;

/// Three frames of 10, 30 and 10 ms. With `wide`, the first also counts 710 more counters.
fn game(wide: bool) -> Recording {
    let more_names = (0..WIDE_COLUMNS).map(|index| format!("wide {index:03}"));
    let tables = Tables {
        first_name: 1,
        names: NAMES
            .map(String::from)
            .into_iter()
            .chain(more_names)
            .collect(),
        first_location: 1,
        locations: Some(Locations {
            module: Vec::new(),
            address: vec![1, 2, 3],
        }),
        // main, main > solve, main > solve > hash, main > hash.
        first_stack: FIRST_STACK,
        stacks: Some(Stacks {
            location: vec![1, 2, 3, 3],
            parent_distance: vec![4, 1, 1, 3],
        }),
        first_zone: 1,
        zones: [1, 2]
            .map(|name| ZoneDescriptor {
                name,
                ..Default::default()
            })
            .into(),
        ..Default::default()
    };
    let symbol = |(name, location)| Symbol {
        location,
        frames: vec![SourceFrame {
            function: format!("game::{name}"),
            ..Default::default()
        }],
    };
    let symbols = ["main", "solve", "hash"]
        .into_iter()
        .zip(1..)
        .map(symbol)
        .collect();
    let mut frames = [frame(0, 0, 10), frame(1, 10, 40), frame(2, 40, 50)];
    let counter = |name, frame, value| CounterValue {
        name,
        gauge: name == 7,
        frame,
        value,
        given: None,
    };
    frames[0].counters = vec![counter(6, 0, 2.0), counter(6, 0, 3.0), counter(7, 0, 4.0)];
    frames[0].counters.extend(
        (0..WIDE_COLUMNS)
            .filter(|_| wide)
            .map(|index| counter(8 + index, 0, 1.0)),
    );
    frames[2].counters = vec![counter(5, 2, -1.5), counter(6, 2, 7.0), counter(6, 0, 10.0)];
    // Two spans on a track, of which neither holds the other.
    let spans = Zones {
        zone: vec![2, 2],
        start_ns_delta: vec![MS as i64, 2 * MS as i64],
        duration_ns: vec![4 * MS, 4 * MS],
        depth: vec![0, 1],
        ..Default::default()
    };
    frames[1].lanes.push(Lane {
        id: 4,
        name: 4,
        track: true,
        zones: Some(spans),
        ..Default::default()
    });

    let run = RunInfo {
        id: vec![1; 16],
        app: "game".into(),
        process_id: 77,
        ..Default::default()
    };
    let start = [
        Kind::Run(run),
        Kind::Tables(tables),
        Kind::Symbols(Symbols {
            symbols,
            warnings: Vec::new(),
        }),
    ];
    let records = start
        .into_iter()
        .chain(frames.map(Kind::Snapshot))
        .chain([Kind::End(End {})]);
    let message = wire::pack(&records.flat_map(wire::encode).collect::<Vec<_>>());
    Recording::from_bytes(
        &[
            &wire::DUMP_MAGIC[..],
            &(message.len() as u32).to_le_bytes(),
            &message,
        ]
        .concat(),
    )
}

/// `update` fills the frame but for its last millisecond, and its first 2 ms are in the other zone.
fn frame(number: u64, start_ms: u64, end_ms: u64) -> Snapshot {
    let (start_ns, end_ns) = (start_ms * MS, end_ms * MS);
    let zones = Zones {
        zone: vec![2, 1],
        start_ns_delta: vec![start_ns as i64, 0],
        duration_ns: vec![2 * MS, end_ns - start_ns - MS],
        depth: vec![1, 0],
        children_ns: vec![0, 2 * MS],
        allocations: vec![1, 3],
        allocated_bytes: vec![100, 300],
    };
    let samples = Samples {
        stack: vec![5, 6, 6, 7],
        time_ns_delta: vec![start_ns as i64, 1, 1, 1],
        processor: vec![1, 1, 2, 2],
        extra_periods: Vec::new(),
    };
    let marks = vec![Mark {
        time_ns: start_ns + 5,
        text: AWKWARD.into(),
    }];
    let lane = Lane {
        id: 78,
        name: 3,
        zones: Some(zones),
        samples: Some(samples),
        marks,
        ..Default::default()
    };
    let (frame, frame_start_ns, lanes) = (number, start_ns, vec![lane]);
    Snapshot {
        number,
        start_ns,
        end_ns,
        frame,
        frame_start_ns,
        ends_frame: true,
        lanes,
        ..Default::default()
    }
}

fn run(command: &str, recording: &Recording, options: &str) -> String {
    output_of(
        heapline()
            .arg(command)
            .arg(recording.path())
            .args(options.split_whitespace()),
    )
}

/// The named members of each object.
fn columns(rows: &Value, names: &[&str]) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| {
            names
                .iter()
                .map(|&name| row[name].clone())
                .collect::<Value>()
        })
        .collect()
}

#[test]
fn the_report_and_the_api_give_the_same_figures() {
    let recording = game(false);
    let report = recording.report();
    let zones = columns(
        &report["zones"],
        &[
            "name",
            "count",
            "total_ns",
            "self_ns",
            "median_ns",
            "allocated_bytes",
        ],
    );
    assert_eq!(
        zones,
        json!([
            ["update", 3, 47 * MS, 41 * MS, 9 * MS, 900],
            [AWKWARD, 5, 14 * MS, 14 * MS, 2 * MS, 300]
        ])
    );
    assert_eq!(
        columns(&report["frame_times"]["slowest"], &["index"]),
        json!([[1], [0], [2]])
    );
    let counters = columns(&report["counters"], &["name", "sum", "max"]);
    assert_eq!(
        counters,
        json!([
            ["=cmd()", -1.5, 0.0],
            ["draws", 22.0, 15.0],
            ["level", null, 4.0]
        ])
    );
    assert_eq!(report["cpu"]["samples"], 12);

    let server = recording.open();
    for view in ["zones", "counters", "threads"] {
        assert_eq!(server.ask(&format!("/{view}"))[view], report[view]);
    }
    assert_eq!(server.ask("/frames"), report["frame_times"]);
    assert_eq!(server.ask("/cpu"), report["cpu"]);
    let in_hitch = server.ask("/zones?from_ns=10000000&to_ns=40000000&filter=upd*");
    assert_eq!(
        columns(&in_hitch["zones"], &["count", "total_ns"]),
        json!([[1, 29 * MS]])
    );
    assert_eq!(
        columns(&server.ask("/lanes")["lanes"], &["name", "thread_id"]),
        json!([["main", 78], ["GPU", null]])
    );
}

#[test]
fn the_report_prints_each_kind_of_call_tree() {
    let recording = game(false);
    // The total, then the name behind its indentation.
    let tree = |options| {
        let text = run("report", &recording, options);
        let mut lines = text
            .lines()
            .skip_while(|line| !line.trim_start().starts_with("total  "));
        let names_at = lines.next().unwrap().len() + 2;
        lines
            .map(|line| {
                format!(
                    "{} {}",
                    line.split_whitespace().next().unwrap(),
                    &line[names_at..]
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        tree("--cpu-shape top-down"),
        [
            "12 game::main",
            "9  game::solve",
            "6   game::hash",
            "3  game::hash"
        ]
    );
    assert_eq!(
        tree("--cpu-shape flat"),
        ["12 game::main", "9 game::hash", "9 game::solve"]
    );
    assert_eq!(
        tree("--cpu-shape bottom-up --cpu-min-percent 50"),
        ["9 game::hash", "6  game::solve", "6   game::main"]
    );
    assert_eq!(
        tree("--cpu-flatten main"),
        [
            "12 game::main (flattened)",
            "9  game::hash",
            "9  game::solve"
        ]
    );
    assert_eq!(
        tree("--cpu-split processor-thread --cpu-filter s?lve --to 10ms"),
        [
            [
                "2 processor 0",
                "2  main (78)",
                "2   game::main",
                "2    game::solve"
            ],
            [
                "2 processor 1",
                "2  main (78)",
                "2   game::main",
                "1    game::solve"
            ]
        ]
        .concat()
    );
}

#[test]
fn csv_has_a_row_for_each_frame_and_keeps_names_as_text() {
    let recording = game(false);
    let formulas = |name, last| {
        format!("{name},={name}(B2:B{last}),={name}(C2:C{last}),={name}(D2:D{last})\n")
    };
    let table = |rows: &str, last| {
        format!(
            "Frame,'=cmd(),draws,level\n{rows}{}{}",
            formulas("SUM", last),
            formulas("AVERAGE", last)
        )
    };
    assert_eq!(
        run("export", &recording, "--format csv"),
        table("0,0,15,4\n1,0,0,4\n2,-1.5,7,4\n", 4)
    );
    assert_eq!(
        run("export", &recording, "--format csv --from 10ms"),
        table("1,0,0,4\n2,-1.5,7,4\n", 3)
    );

    let wide = run("export", &game(true), "--format csv");
    let sums: Vec<&str> = wide.lines().nth(4).unwrap().split(',').collect();
    assert_eq!(
        [sums[25], sums[26], sums[701], sums[702]],
        ["Z", "AA", "ZZ", "AAA"].map(|c| format!("=SUM({c}2:{c}4)"))
    );
}

#[test]
fn a_chrome_trace_nests_its_zones_and_reads_back() {
    let recording = game(false);
    let events = |options, phase: &str, names: &[&str]| {
        let mut trace: Value = serde_json::from_str(&run("export", &recording, options)).unwrap();
        trace["traceEvents"]
            .as_array_mut()
            .unwrap()
            .retain(|event| event["ph"] == phase);
        columns(&trace["traceEvents"], names)
    };
    let threads = events("--format chrome", "M", &["args"]);
    assert_eq!(
        threads,
        json!(["game", "main", "GPU", "GPU (2)", "Frames"].map(|name| [json!({ "name": name })]))
    );
    assert_eq!(
        events(
            "--format chrome --from 11ms --to 20ms",
            "X",
            &["name", "ts", "dur"]
        ),
        json!([
            ["update", 11e3, 9e3],
            [AWKWARD, 11e3, 1e3],
            ["Frame 1", 10e3, 30e3]
        ])
    );
    assert_eq!(
        events("--format chrome --to 1ms", "i", &["name", "ts", "tid"]),
        json!([[AWKWARD, 0.005, 78]])
    );
    let values = events("--format chrome --to 20ms", "C", &["name", "ts", "args"]);
    let value = |name, ts: f64, value: f64| json!([name, ts, { "value": value }]);
    assert_eq!(
        values,
        json!([
            value("draws", 0.0, 15.0),
            value("level", 0.0, 4.0),
            value("draws", 1e4, 0.0)
        ])
    );

    let again =
        Recording::from_bytes(run("export", &recording, "--format chrome").as_bytes()).report();
    let figures = ["name", "count", "total_ns", "self_ns", "allocated_bytes"];
    assert_eq!(
        columns(&again["zones"], &figures),
        columns(&recording.report()["zones"], &figures)
    );
    assert_eq!(again["frames"], 3);
}
