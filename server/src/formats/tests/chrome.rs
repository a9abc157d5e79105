use super::{Replay, read};
use proptest::prelude::*;

/// Each zone as "lane: name start+duration", indented by depth, in microseconds.
fn outline(trace: &Replay) -> Vec<String> {
    let mut zones = trace.zones.clone();
    zones.sort();
    let line = |zone: &super::replay::Zone| {
        let (indent, start, duration) = (
            " ".repeat(zone.depth as usize),
            zone.start / 1000,
            zone.duration / 1000,
        );
        format!("{}: {indent}{} {start}+{duration}", zone.lane, zone.name)
    };
    zones.iter().map(line).collect()
}

#[test]
fn anki_traces_have_unescaped_names_rounding_errors_and_an_empty_last_event() {
    let trace = read(
        r#"[
{"name": "load C:\data\ui "main"", "cat": "PERF", "ph": "X", "pid": 1, "tid": 140737353934656, "ts": 1004, "dur": 7},
{"name": "Frame", "cat": "PERF", "ph": "X", "pid": 1, "tid": 140737353934656, "ts": 1000, "dur": 10},
{"name": "GPU_TIME", "cat": "PERF", "ph": "X", "pid": 1, "tid": 1, "ts": 1002, "dur": 20},
{}
]"#,
    );
    let expected = [
        "thread 1: GPU_TIME 2+20",
        "thread 140737353934656: Frame 0+10",
        r#"thread 140737353934656:  load C:\data\ui "main" 4+6"#,
    ];
    assert_eq!(outline(&trace), expected);
    assert_eq!(
        (
            trace.complete,
            trace.noted("Zones trimmed"),
            trace.warnings.len()
        ),
        (true, 1, 1)
    );
}

#[test]
fn pairs_overlaps_and_late_names() {
    let trace = read(
        r#"{"other": {"a": [NaN, "]"]}, "traceEvents": [
{"ph": "E", "ts": 9, "pid": 1, "tid": 7.0}, {"ph": "E", "ts": 0, "pid": 1, "tid": 7},
{"ph": "B", "ts": "1", "pid": "1", "tid": 7, "name": "更新"},
{"ph": "X", "ts": 5, "dur": 10, "pid": 1, "tid": 7, "name": "overhang", "args": {"x": -Infinity,}},
{"ph": "B", "ts": 12, "pid": 2, "tid": 7, "name": "open"},
{"ph": "s", "ts": 3, "id": 1}, {"ph": "X", "name": "untimed"},
{"ph": "M", "ts": -99, "pid": 1, "tid": 7, "name": "thread_name", "args": {"name": "main"}},
{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "game"}},
]}"#,
    );
    let expected = [
        "game 1 / main: 更新 1+8",
        "game 1 / main [7] (2): overhang 5+10",
        "process 2 / thread 7: open 12+3",
    ];
    assert_eq!(outline(&trace), expected);
    for what in [
        "End events",
        "Zones that never",
        "Zones that partly",
        "Flow events",
        "Events skipped whose time",
    ] {
        assert_eq!(trace.noted(what), 1, "{what}");
    }
}

#[test]
fn asynchronous_spans_nest_only_within_one_operation() {
    let trace = read(
        r#"[{"ph": "b", "cat": "net", "id": "0x1", "ts": 0, "name": "get", "tid": 1},
{"ph": "b", "cat": "net", "id": "0x2", "ts": 1, "name": "put"}, {"ph": "e", "cat": "net", "id": "0x2", "ts": 4, "name": "put"},
{"ph": "b", "cat": "net", "id": "0x1", "ts": 2, "name": "dns"}, {"ph": "e", "cat": "net", "id": "0x1", "ts": 3, "name": "dns"},
{"ph": "n", "cat": "net", "id": "0x1", "ts": 5, "name": "headers"},
{"ph": "e", "cat": "net", "id": "0x1", "ts": 9, "name": "get", "tid": 2},
{"ph": "S", "cat": "net", "id2": {"local": 1}, "ts": 9, "name": "old"}, {"ph": "F", "cat": "net", "id2": {"local": 1}, "ts": 11, "name": "old"}]"#,
    );
    let expected = [
        "async net: get 0+9",
        "async net:  dns 2+1",
        "async net: old 9+2",
        "async net (2): put 1+3",
    ];
    assert_eq!(outline(&trace), expected);
    assert_eq!(trace.marks, [(5_000, "headers".into())]);
}

#[test]
fn tracks_with_the_same_name_stay_apart() {
    let trace =
        read(r#"[{"ph":"b","cat":"io","ts":0}, {"ph":"b","cat":"io ","ts":1}, {"ph":"i","ts":2}]"#);
    assert_eq!(
        outline(&trace),
        ["async io: (unnamed) 0+2", "async io #1: (unnamed) 1+1"]
    );
}

#[test]
fn counters_keep_each_value_at_its_time() {
    let trace = read(
        r#"[{"ph": "C", "name": "heap", "ts": 7, "args": {"used": "2.5", "free": 1}},
{"ph": "C", "name": "heap", "ts": 0, "args": {"used": 1, "free": NaN}}, {"ph": "C", "name": "fps", "ts": 3, "args": {"value": 60}}]"#,
    );
    assert_eq!(trace.gauges["heap: used"], [(0, 1.0), (7_000, 2.5)]);
    assert_eq!(
        (&trace.gauges["fps"][..], trace.noted("Counter values")),
        (&[(3_000, 60.0)][..], 1)
    );
}

#[test]
fn v8_samples_follow_their_profile_across_threads() {
    let trace = read(
        r#"[{"ph": "P", "name": "Profile", "id": 1, "pid": 1, "tid": 1, "ts": 0, "args": {"data": {"startTime": 0}}},
{"ph": "P", "name": "ProfileChunk", "id": 1, "pid": 1, "tid": 2, "ts": 9, "args": {}},
{"ph": "P", "name": "ProfileChunk", "id": 1, "pid": 1, "tid": 2, "ts": 9, "args": {"data": {"timeDeltas": [5, -1, 3, 1], "cpuProfile": {
  "samples": [3, 2, 3, 8], "nodes": [{"id": 1, "callFrame": {"functionName": "(root)"}},
  {"id": 2, "parent": 1, "callFrame": {"functionName": "main"}}, {"id": 3, "parent": 2, "callFrame": {"functionName": ""}}]}}}}]"#,
    );
    let stacks: Vec<_> = trace
        .samples
        .iter()
        .map(|(&stack, &count)| (trace.stack(stack), count))
        .collect();
    assert_eq!(
        stacks,
        [
            ("".into(), 1),
            ("main".into(), 1),
            ("main;(anonymous)".into(), 2)
        ]
    );
    assert_eq!(trace.noted("CPU samples whose"), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The replay itself checks that no two zones of one lane and depth overlap.
    #[test]
    fn any_zones_keep_their_times(zones in prop::collection::vec((0..2, 0..30_u64, 0..20_u64), 1..40)) {
        let event = |(tid, start, length)| format!(r#"{{"ph":"X","tid":{tid},"ts":{},"dur":{}}}"#, start * 2, length * 2);
        let trace = read(format!("[{}]", zones.iter().copied().map(event).collect::<Vec<_>>().join(",")));
        let origin = zones.iter().map(|zone| zone.1).min().unwrap();
        let mut expected: Vec<_> = zones.iter().map(|(_, start, length)| ((start - origin) * 2_000, length * 2_000)).collect();
        let mut found: Vec<_> = trace.zones.iter().map(|zone| (zone.start, zone.duration)).collect();
        expected.sort_unstable();
        found.sort_unstable();
        prop_assert_eq!(found, expected);
        let children: u64 = trace.zones.iter().map(|zone| zone.children).sum();
        prop_assert_eq!(children, trace.zone_total(|zone| zone.depth > 0).1);
    }
}
