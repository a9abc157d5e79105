//! Zones, counters, marks and spans.

use crate::heap::by_label;
use heapline_tests::{
    Recording, Server, eventually,
    process::{Running, heapline, host, output_of},
    stream::Stream,
};
use serde_json::Value;
use std::collections::BTreeMap;

fn zones_of(report: &Value) -> BTreeMap<&str, &Value> {
    report["zones"]
        .as_array()
        .unwrap()
        .iter()
        .map(|zone| (zone["name"].as_str().unwrap(), zone))
        .collect()
}

fn counts(report: &Value) -> Vec<(&str, u64)> {
    zones_of(report)
        .into_iter()
        .map(|(name, zone)| (name, zone["count"].as_u64().unwrap()))
        .collect()
}

/// The depth of each zone, in the order in which they ended.
fn depths(dump: &Recording) -> Vec<u32> {
    let lanes = Stream::read(&dump.path())
        .snapshots
        .into_iter()
        .flat_map(|snapshot| snapshot.lanes);
    let depths = |zones: heapline_proto::v1::Zones| {
        (0..zones.zone.len()).map(move |row| heapline_proto::columns::cell(&zones.depth, row))
    };
    lanes
        .filter_map(|lane| lane.zones)
        .flat_map(depths)
        .collect()
}

#[test]
fn zones_and_counters_are_exact_across_threads() {
    for platform in ["tuned", "portable"] {
        let recording = Recording::of(host("zones").env("HEAPLINE_PLATFORM", platform));
        let report = recording.report();
        let job = "hosts::zones::zones::job";
        assert_eq!(
            counts(&report),
            [
                ("draw", 20),
                (job, 4000),
                ("kind 0", 2000),
                ("kind 1", 2000),
                ("sleep", 20),
                ("update", 20)
            ]
        );
        let zones = zones_of(&report);
        let figure = |zone: &str, name: &str| zones[zone][name].as_u64().unwrap();
        assert_eq!(
            (
                figure(job, "allocated_bytes"),
                figure("kind 0", "allocated_bytes")
            ),
            (40_000, 20_000)
        );
        assert!(figure("sleep", "total_ns") >= 100_000_000);
        assert_eq!(
            figure("update", "self_ns"),
            figure("update", "total_ns") - figure("sleep", "total_ns")
        );

        let export = |format| {
            output_of(
                heapline()
                    .args(["export", "--format", format])
                    .arg(recording.path()),
            )
        };
        let rows: Vec<String> = (0..20)
            .map(|frame| format!("{frame},{frame},200"))
            .collect();
        assert_eq!(
            export("csv").lines().skip(1).take(20).collect::<Vec<_>>(),
            rows
        );
        let trace = export("chrome");
        assert!(
            [
                "worker 3",
                "GPU",
                "frame 19 is done, and this text is longer than one slot: é"
            ]
            .iter()
            .all(|text| trace.contains(text))
        );
    }
}

#[test]
fn switching_zones_inside_a_zone_keeps_the_nesting() {
    let dump = Recording::dumped_by(&mut host("switched"));
    assert_eq!(
        counts(&dump.report()),
        [("after", 1), ("inner", 1), ("outer", 1)]
    );
    assert_eq!(depths(&dump), [1, 0, 0]);
    assert_eq!(
        counts(&Recording::dumped_by(host("futures").env("HEAPLINE_ZONES", "off")).report()),
        []
    );
}

#[test]
fn zones_held_across_await_on_one_thread_still_nest() {
    assert_eq!(
        depths(&Recording::dumped_by(&mut host("futures"))),
        [1, 0, 0]
    );
}

#[test]
fn tracing_spans_become_zones_on_every_thread_that_enters_them() {
    let recording = Recording::of(&host("tracing"));
    let report = recording.report();
    assert_eq!(
        (counts(&report), &report["frames"]),
        (vec![("request", 3), ("system move_ships", 3)], &3.into())
    );
    let retained = by_label(&recording.open().ask("/sites?group=zone"), "live_bytes");
    assert_eq!(
        (retained["request"], retained["system move_ships"]),
        (3000, 21)
    );
}

#[test]
fn an_open_zone_is_shown_while_it_is_open() {
    let server = Server::start();
    let _program = Running::spawn(host("open-zone").env("HEAPLINE_URL", server.url()));
    let is_old = |zone: &Value| zone["total_ns"].as_u64() > Some(200_000_000);
    let zone = eventually("the zone to age", || {
        Some(server.ask("/zones")["zones"][0].clone()).filter(is_old)
    });
    assert_eq!(
        (&zone["name"], &zone["open"]),
        (&"loading".into(), &1.into())
    );
}

#[test]
fn spans_go_by_the_fields_that_name_code() {
    let report = |fields| Recording::dumped_by(host("named-spans").arg(fields)).report();
    let (usual, listed) = (report("usual"), report("listed"));
    let names = |report| {
        Vec::from_iter(
            counts(report)
                .into_iter()
                .map(|(name, _)| name.split(':').next().unwrap()),
        )
    };
    let [load, save, tick, other_tick] = ["game", "game", "tick", "tick (zones.rs"];
    assert_eq!(
        names(&usual),
        [
            "GET /a", "call", load, save, "late /c", tick, other_tick, "update"
        ]
    );
    assert_eq!(
        names(&listed),
        [
            "call PUT /b",
            load,
            save,
            "http",
            "late",
            tick,
            other_tick,
            "update"
        ]
    );
    assert!(zones_of(&usual).contains_key("game::save"));
    assert_eq!(usual["frames"], 3);
}

#[test]
fn a_tag_and_a_zone_follow_work_onto_other_threads() {
    let server = Recording::of(&host("carried")).open();
    for (group, name) in [("tag", "import"), ("zone", "batch")] {
        let sites = server.ask(&format!("/sites?group={group}"));
        assert_eq!(by_label(&sites, "live_bytes")[name], 321);
    }
}
