//! What random histories do not reach: thinning, gaps, limits, bad input, and what a query costs.

use super::Run;
use super::history::{COUNTER, zone_columns};
use crate::model::time::pages::PAGES_PER_SUMMARY;
use crate::model::time::rows::Zone;
use crate::model::time::{BadTimeData, Interval, TableSizes, validate};
use heapline_proto::v1::{
    CallTreeQuery, CounterValue, FramesQuery, Lane, LanesQuery, PlotKind, Samples, Snapshot,
    TimeRange, Zones, ZonesQuery,
};

const FRAME_NS: u64 = 1_000_000;

fn zone(descriptor: u32, start_ns: u64, duration_ns: u64, depth: u32) -> Zone {
    Zone {
        descriptor,
        start_ns,
        duration_ns,
        depth,
        children_ns: 0,
        allocations: 0,
        allocated_bytes: 0,
    }
}

fn lane(id: u64, zones: &[Zone]) -> Lane {
    Lane {
        id,
        zones: Some(zone_columns(zones)),
        ..Default::default()
    }
}

/// A frame with one zone.
fn frame(number: u64) -> Snapshot {
    let start_ns = number * FRAME_NS;
    Snapshot {
        number,
        start_ns,
        end_ns: start_ns + FRAME_NS,
        frame: number,
        frame_start_ns: start_ns,
        ends_frame: true,
        lanes: vec![lane(1, &[zone(1, start_ns + 10, 1000, 0)])],
        ..Default::default()
    }
}

fn run_of(snapshots: impl IntoIterator<Item = Snapshot>) -> Run {
    let mut run = Run::new();
    snapshots
        .into_iter()
        .for_each(|snapshot| run.apply(&snapshot));
    run
}

#[test]
fn memory_and_reads_grow_with_the_logarithm_of_the_length() {
    let cost = |frames: u64| {
        let mut run = run_of((0..frames).map(frame));
        let range = Interval::new(frames * FRAME_NS / 7, frames * FRAME_NS * 6 / 7);
        run.data().zones(range, &ZonesQuery::default()).unwrap();
        run.data()
            .lanes(
                range,
                &LanesQuery {
                    steps: 100,
                    ..Default::default()
                },
            )
            .unwrap();
        (run.model.checkpoint().len(), run.reads.into_inner())
    };
    // Nine times the length is two more levels; these lengths leave every level at its fullest.
    let (short, long) = (cost(4 * (243 - 1)), cost(4 * (2187 - 1)));
    assert!(
        long.0 < 3 * short.0 && long.1 < 2 * short.1,
        "{short:?} {long:?}"
    );
}

#[test]
fn thinned_detail_is_drawn_coarsely_and_named() {
    let mut run = run_of((0..200).map(frame));
    run.snapshots.retain(|&number, _| number >= 120);
    run.pages
        .retain(|&key, _| key >= 30 * PAGES_PER_SUMMARY as u64);
    let whole = run
        .data()
        .zones(Interval::ALL, &ZonesQuery::default())
        .unwrap();
    assert_eq!((whole.zones[0].count, whole.thinned), (200, vec![]));

    let range = Interval::new(50 * FRAME_NS, 130 * FRAME_NS);
    let part = run.data().zones(range, &ZonesQuery::default()).unwrap();
    assert!(!part.thinned.is_empty());
    let kept = |frame: &u64| {
        part.thinned
            .iter()
            .all(|gap| !(gap.from_ns..gap.to_ns).contains(&(frame * FRAME_NS)))
    };
    assert_eq!(part.zones[0].count, (50..130).filter(kept).count() as u64);

    let timeline = run
        .data()
        .lanes(
            range,
            &LanesQuery {
                steps: 8000,
                ..Default::default()
            },
        )
        .unwrap();
    assert!(timeline.thinned[0].from_ns <= 50 * FRAME_NS);
    let row = &timeline.lanes[0].zones[0];
    assert_eq!(
        row.start_ns
            .iter()
            .filter(|&&start| range.contains(start as u64))
            .count(),
        80
    );
}

#[test]
fn lost_snapshots_are_a_gap() {
    let run = run_of((0..10).chain(25..40).map(frame));
    let timeline = run
        .data()
        .lanes(Interval::ALL, &LanesQuery::default())
        .unwrap();
    assert_eq!(
        timeline.gaps,
        [TimeRange {
            from_ns: 10 * FRAME_NS,
            to_ns: 25 * FRAME_NS
        }]
    );
    assert_eq!(
        run.data()
            .frames(Interval::ALL, &FramesQuery::default())
            .unwrap()
            .count,
        25
    );
}

#[test]
fn an_open_zone_is_shown_until_it_ends_and_then_only_once() {
    let open = |number| {
        let zones = Some(zone_columns(&[zone(2, 5, (number + 1) * FRAME_NS - 5, 0)]));
        Snapshot {
            lanes: vec![Lane {
                id: 1,
                open_zones: zones,
                ..Default::default()
            }],
            ..frame(number)
        }
    };
    let seen = |run: &Run| {
        let early = Interval::new(0, FRAME_NS);
        let row = run
            .data()
            .lanes(early, &LanesQuery::default())
            .unwrap()
            .lanes
            .remove(0)
            .zones
            .remove(0);
        let statistics = run
            .data()
            .zones(Interval::ALL, &ZonesQuery::default())
            .unwrap()
            .zones
            .remove(0);
        (row.duration_ns, row.open, statistics.count, statistics.open)
    };
    let mut run = run_of((0..50).map(open));
    assert_eq!(seen(&run), (vec![49_999_995.0], true, 1, 1));
    run.apply(&Snapshot {
        lanes: vec![lane(1, &[zone(2, 5, 50_000_100, 0)])],
        ..frame(50)
    });
    run.reopen();
    assert_eq!(seen(&run), (vec![50_000_100.0], false, 1, 0));
}

#[test]
fn a_pause_inside_another_counts_once() {
    let zones = [
        zone(5, 110, 20, 1),
        zone(5, 100, 50, 0),
        zone(1, 200, 900, 0),
        zone(5, 2000, 7, 0),
    ];
    let run = run_of([Snapshot {
        lanes: vec![lane(1, &zones)],
        ..frame(0)
    }]);
    assert_eq!(
        run.data()
            .frames(Interval::ALL, &FramesQuery::default())
            .unwrap()
            .gc_ns,
        57
    );
}

#[test]
fn without_frames_counters_are_plotted_per_second() {
    let run = run_of((0..60).map(|number| {
        Snapshot {
            number,
            start_ns: number * 50_000_000,
            end_ns: (number + 1) * 50_000_000,
            counters: [2.0, f64::NAN]
                .map(|value| CounterValue {
                    name: COUNTER,
                    value,
                    ..Default::default()
                })
                .into(),
            ..Default::default()
        }
    }));
    let plot = run
        .data()
        .lanes(Interval::ALL, &LanesQuery::default())
        .unwrap()
        .plots
        .remove(0);
    assert_eq!((plot.kind(), plot.max), (PlotKind::Counter, vec![40.0; 3]));
    assert_eq!(
        run.data().counters(Interval::ALL).unwrap().counters[0].sum,
        Some(120.0)
    );
}

#[test]
fn a_gauges_extremes_do_not_depend_on_where_blocks_begin() {
    let set = |number| CounterValue {
        name: COUNTER,
        gauge: true,
        frame: number,
        value: number as f64,
        given: None,
    };
    let run = run_of((0..40).map(|number| Snapshot {
        counters: vec![set(number)],
        ..frame(number)
    }));
    for first in 0..30 {
        let range = Interval::new(first * FRAME_NS, (first + 10) * FRAME_NS);
        let gauge = run.data().counters(range).unwrap().counters.remove(0);
        assert_eq!((gauge.min, gauge.max), (first as f64, (first + 9) as f64));
    }
}

#[test]
fn lanes_past_the_cap_still_count() {
    let lanes = (0..17_000)
        .map(|id| lane(id, &[zone(1, id, 1, 0)]))
        .collect();
    let run = run_of([Snapshot { lanes, ..frame(0) }]);
    assert_eq!(
        run.data()
            .zones(Interval::ALL, &ZonesQuery::default())
            .unwrap()
            .zones[0]
            .count,
        17_000
    );
    let timeline = run
        .data()
        .lanes(
            Interval::ALL,
            &LanesQuery {
                page: 1,
                ..Default::default()
            },
        )
        .unwrap();
    assert_eq!(
        (
            timeline.pages,
            timeline.lanes.len(),
            timeline.lanes[0].thread_id
        ),
        (342, 48, Some(48))
    );
    assert!(run.data().capture().lanes_capped);
}

#[test]
fn cut_stacks_are_counted_by_cause() {
    let samples = Samples {
        stack: vec![4, 6, 6, 8, 3],
        ..Default::default()
    };
    let lanes = vec![Lane {
        id: 1,
        samples: Some(samples),
        ..Default::default()
    }];
    let run = run_of([Snapshot {
        lanes,
        samples_dropped: 10,
        ..frame(0)
    }]);
    let tree = run
        .data()
        .call_tree(Interval::ALL, &CallTreeQuery::default())
        .unwrap();
    assert_eq!(
        (
            tree.samples,
            tree.too_deep,
            tree.unwind_failed,
            tree.not_stored
        ),
        (5, 2, 1, 11)
    );

    let flatten_keys = vec![tree.nodes[0].key];
    let cut = run
        .data()
        .call_tree(
            Interval::ALL,
            &CallTreeQuery {
                flatten_keys,
                limit: 2,
                ..Default::default()
            },
        )
        .unwrap();
    let nodes: Vec<_> = cut
        .nodes
        .iter()
        .map(|node| (node.name.as_str(), node.flattened))
        .collect();
    assert_eq!(
        (nodes, cut.omitted),
        (vec![("[too deep]", true), ("n1", false)], 4)
    );
}

#[test]
fn the_runtime_is_folded_to_what_the_application_called() {
    // n3 is the runtime's, and n0 the profiler's.
    let names = |stack, runtime| {
        let samples = Some(Samples {
            stack: vec![stack],
            ..Default::default()
        });
        let mut run = Run::new();
        run.model.apply(
            Snapshot {
                lanes: vec![Lane {
                    samples,
                    ..Default::default()
                }],
                ..frame(0)
            },
            &[],
        );
        let tree = run
            .data()
            .call_tree(
                Interval::ALL,
                &CallTreeQuery {
                    runtime,
                    ..Default::default()
                },
            )
            .unwrap();
        tree.nodes
            .into_iter()
            .map(|node| node.name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let both = |stack| [names(stack, true), names(stack, false)];
    assert_eq!(both(65), ["n4 n3 n0 n0", "n4 n3"]);
    assert_eq!(both(18), ["[too deep] n2 n3", "[too deep] n2 n3"]);
    // The profiler may call the application, as around a thread's start.
    assert_eq!(both(14), ["n0 n4", "n4"]);
}

#[test]
fn absurd_figures_overflow_nothing() {
    let zones = Zones {
        zone: vec![1; 40],
        start_ns_delta: vec![i64::MAX / 3; 40],
        duration_ns: vec![u64::MAX; 40],
        depth: [0, u32::MAX].repeat(20),
        children_ns: vec![u64::MAX; 40],
        allocations: vec![u64::MAX; 40],
        allocated_bytes: vec![u64::MAX; 40],
    };
    let samples = Samples {
        extra_periods: vec![u64::MAX; 3],
        ..Default::default()
    };
    let lane = Lane {
        zones: Some(zones.clone()),
        open_zones: Some(zones),
        samples: Some(samples),
        ..Default::default()
    };
    let run = run_of((0..30).map(|number| Snapshot {
        lanes: vec![lane.clone()],
        frame_start_ns: u64::MAX,
        ..frame(number)
    }));
    for range in [
        Interval::ALL,
        Interval::new(u64::MAX, 0),
        Interval::new(7, u64::MAX - 1),
    ] {
        run.data()
            .lanes(
                range,
                &LanesQuery {
                    steps: 1,
                    ..Default::default()
                },
            )
            .unwrap();
        run.data()
            .call_tree(range, &CallTreeQuery::default())
            .unwrap();
    }
    assert_eq!(
        run.data()
            .zones(Interval::ALL, &ZonesQuery::default())
            .unwrap()
            .zones[0]
            .total_ns,
        u64::MAX
    );
}

#[test]
fn bad_time_data_is_refused() {
    let check = |lane| {
        validate(
            &Snapshot {
                lanes: vec![lane],
                ..frame(0)
            },
            TableSizes {
                names: 1,
                stacks: 4,
                zones: 2,
            },
        )
    };
    let undefined = |table, id| Err(BadTimeData::Undefined { table, id });
    assert_eq!(check(lane(1, &[zone(1, 0, 1, 0)])), Ok(()));
    assert_eq!(check(lane(1, &[zone(2, 0, 1, 0)])), undefined("zone", 2));
    assert_eq!(
        check(Lane {
            name: 1,
            ..Default::default()
        }),
        undefined("name", 1)
    );
    let samples = Some(Samples {
        stack: vec![4],
        ..Default::default()
    });
    assert_eq!(
        check(Lane {
            samples,
            ..Default::default()
        }),
        undefined("stack", 4)
    );
    let open_zones = Some(Zones {
        zone: vec![1, 1],
        depth: vec![1],
        ..Default::default()
    });
    assert_eq!(
        check(Lane {
            open_zones,
            ..Default::default()
        }),
        Err(BadTimeData::Ragged("zones"))
    );
}
