//! Every view of one range and filter gives the same figures. `queries` checks that they are the right ones.

use crate::process::{Server, eventually, heapline, run_path};
use crate::queries::{TIGHT, history, info, run_of, scope};
use crate::script::{Script, records};
use heapline_proto::v1::*;
use heapline_server::formats::export::{ExportOptions, Format, Weight, export};
use heapline_server::formats::load::Loader;
use heapline_server::query;
use heapline_server::query::heap::{self, figure, metric_name};
use heapline_server::run::{Run, RunState, RunWriter, Target};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use std::io::Write;
use std::sync::Arc;

const METRICS: [Metric; 8] = [
    Metric::LiveBytes,
    Metric::Allocations,
    Metric::AllocatedBytes,
    Metric::GrowthBytes,
    Metric::PeakBytes,
    Metric::RetainedBytes,
    Metric::Temporaries,
    Metric::Reallocs,
];

fn groupings() -> impl Iterator<Item = Grouping> {
    (0..).map_while(|number| Grouping::try_from(number).ok())
}

fn table(run: &RunState, scope: &Scope, metric: Metric, group: Grouping) -> SiteTable {
    let query = SitesQuery {
        metric: metric.into(),
        group: group.into(),
        nonzero: true,
        limit: 1000,
        ..SitesQuery::default()
    };
    heap::sites(run, scope, &query).unwrap()
}

fn total(run: &RunState, scope: &Scope, metric: Metric) -> i64 {
    figure(
        &table(run, scope, metric, Grouping::Site).total.unwrap(),
        metric,
    )
    .unwrap()
}

pub fn exported(
    run: &RunState,
    scope: &Scope,
    format: Format,
    metric: Metric,
) -> (Vec<u8>, Vec<String>) {
    let options = ExportOptions {
        weight: Some(Weight::Heap(metric)),
        scope: scope.clone(),
        ..ExportOptions::default()
    };
    let mut file = Vec::new();
    let notes = export(run, format, &options, &mut file).unwrap();
    (file, notes)
}

pub fn opened(bytes: &[u8]) -> Arc<Run> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Loader::default().load_file(file, "exported").unwrap()
}

fn only_the_range(scope: &Scope) -> Scope {
    Scope {
        from_ns: scope.from_ns,
        to_ns: scope.to_ns,
        ..Scope::default()
    }
}

fn check_tables(run: &RunState, scope: &Scope, metric: Metric) {
    for group in groupings() {
        let table = table(run, scope, metric, group);
        for column in METRICS {
            let cells = table
                .rows
                .iter()
                .filter_map(|row| figure(&row.figures.unwrap(), column));
            assert_eq!(
                cells.sum::<i64>(),
                figure(&table.total.unwrap(), column).unwrap_or(0),
                "{column:?} by {group:?}"
            );
        }
        assert_eq!(
            figure(&table.total.unwrap(), metric),
            Some(total(run, scope, metric))
        );
        for row in table.rows.iter().take(3) {
            let search = Scope {
                search: format!("{} ", row.label),
                ..scope.clone()
            };
            let found = self::table(run, &search, metric, group).rows;
            let found = found.iter().find(|found| found.key == row.key);
            // The scope's own search, which this one replaces, may have left out some of the row's sites.
            assert!(
                found.is_some_and(|found| found.figures == row.figures) || !scope.search.is_empty(),
                "{row:?}"
            );
        }
    }
}

fn check_other_views(run: &RunState, scope: &Scope, metric: Metric) {
    let (expected, coverage) = (
        total(run, scope, metric),
        table(run, scope, metric, Grouping::Site).coverage.unwrap(),
    );
    let covered = |coverage: Option<Coverage>| {
        coverage
            .map(|coverage| (coverage.from_ns, coverage.to_ns))
            .unwrap()
    };
    let flame = heap::flame(
        run,
        scope,
        &FlameQuery {
            metric: metric.into(),
            ..FlameQuery::default()
        },
    )
    .unwrap();
    assert_eq!(
        (flame.total, covered(flame.coverage)),
        (expected, (coverage.from_ns, coverage.to_ns))
    );

    let query = StatisticsQuery {
        metric: metric.into(),
        limit: 1000,
        ..StatisticsQuery::default()
    };
    let statistics = heap::statistics(&[run], scope, &query).unwrap();
    let by_stack = statistics
        .stacks
        .iter()
        .map(|row| figure(&row.figures.unwrap(), metric).unwrap());
    assert_eq!(
        (
            by_stack.sum::<i64>(),
            figure(&statistics.total.unwrap(), metric)
        ),
        (expected, Some(expected))
    );
    let [sizes, live] =
        [statistics.allocations, statistics.live].map(|histogram| histogram.unwrap());
    let blocks = heap::blocks(
        run,
        scope,
        &BlocksQuery {
            limit: 1000,
            ..BlocksQuery::default()
        },
    )
    .unwrap();
    let totals =
        |metrics: [Metric; 2]| metrics.map(|metric| total(run, scope, metric).cast_unsigned());
    assert_eq!(
        [sizes.count, sizes.bytes()],
        totals([Metric::Allocations, Metric::AllocatedBytes])
    );
    let retained = totals([Metric::RetainedBlocks, Metric::RetainedBytes]);
    let listed = [
        blocks.blocks.len() as u64,
        blocks.blocks.iter().map(|block| block.size).sum(),
    ];
    assert_eq!(
        [
            [live.count, live.bytes()],
            [blocks.count, blocks.bytes],
            listed
        ],
        [retained; 3]
    );
    assert_eq!(
        [covered(statistics.coverage), covered(blocks.coverage)],
        [(coverage.from_ns, coverage.to_ns); 2]
    );

    let (folded, notes) = exported(run, scope, Format::Folded, metric);
    let weights = str::from_utf8(&folded)
        .unwrap()
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap());
    assert_eq!(weights.sum::<i64>(), expected);
    if coverage.from_ns > 0 {
        let [from, to] = [coverage.from_ns, coverage.to_ns].map(|time_ns| time_ns as f64 / 1e9);
        assert!(
            notes[0].contains(&format!("covers {from:.3} s to {to:.3} s")),
            "{notes:?}"
        );
    }
    let pprof = opened(&exported(run, scope, Format::Pprof, Metric::LiveBytes).0);
    for metric in [
        Metric::LiveBytes,
        Metric::LiveBlocks,
        Metric::Allocations,
        Metric::AllocatedBytes,
    ] {
        assert_eq!(
            total(&pprof.read(), &Scope::default(), metric),
            total(run, scope, metric),
            "{metric:?} in pprof"
        );
    }
}

fn check_report(run: &RunState, scope: &Scope, metric: Metric) {
    let file = tempfile::NamedTempFile::new().unwrap();
    run.save().write(&file).unwrap();
    let mut report = heapline();
    report.arg("report").arg(file.path()).args([
        "--json",
        "--limit",
        "1000",
        "--metric",
        &metric_name(metric),
    ]);
    let times = [
        ("--from", scope.from_ns),
        ("--to", scope.to_ns),
        ("--live-at", scope.live_at_ns),
    ];
    report.args(
        times
            .iter()
            .filter_map(|(flag, time_ns)| Some(format!("{flag}={}ns", (*time_ns)?))),
    );
    let texts = [
        ("--pool", Some(&scope.pool)),
        ("--search", Some(&scope.search)),
        ("--tag", scope.tag.as_ref()),
        ("--function", scope.function.as_ref()),
    ];
    report.args(
        texts
            .iter()
            .filter_map(|(flag, text)| Some(format!("{flag}={}", (*text)?))),
    );
    let report: Value = serde_json::from_slice(&report.output().unwrap().stdout).unwrap();
    let mut printed: SiteTable = serde_json::from_value(report["sites"].clone()).unwrap();
    printed.rows.iter_mut().for_each(|row| row.stack.clear());
    assert_eq!(printed, table(run, scope, metric, Grouping::Site));
}

/// The range as a recording of its own, opened again.
fn check_clip(run: &RunState, scope: &Scope, metric: Metric) {
    let scope = Scope {
        live_at_ns: None,
        ..scope.clone()
    };
    let original = table(run, &scope, metric, Grouping::Site);
    let Coverage { from_ns, to_ns, .. } = original.coverage.clone().unwrap();
    if from_ns == to_ns {
        return;
    }
    let clip = opened(&exported(run, &only_the_range(&scope), Format::Heapline, metric).0).read();
    let cuts = Scope {
        from_ns: Some(from_ns),
        to_ns: Some(to_ns),
        ..scope.clone()
    };
    assert_eq!(
        table(&clip, &cuts, metric, Grouping::Site),
        table(run, &cuts, metric, Grouping::Site)
    );
    assert_eq!(
        table(&clip, &scope, metric, Grouping::Site).rows,
        original.rows
    );
    let statistics = |run, scope| {
        heap::statistics(&[run], scope, &StatisticsQuery::default())
            .map(|answer| Statistics {
                peak: None,
                ..answer
            })
            .unwrap()
    };
    assert_eq!(statistics(&clip, &cuts), statistics(run, &cuts));
    let blocks = |run, scope| heap::blocks(run, scope, &BlocksQuery::default()).unwrap();
    assert_eq!(blocks(&clip, &cuts), blocks(run, &cuts));
}

#[test]
fn a_range_of_a_thinned_run_is_exported_with_its_sites() {
    let steps = (0..40).map(|n| format!("alloc b{n} 8 main>game::f{n}; frame;"));
    let (script, folder) = (
        Script::new(1, &steps.collect::<String>()),
        tempfile::tempdir().unwrap(),
    );
    let target = Target::Folder {
        path: folder.path().into(),
        segment_bytes: 2000,
    };
    let mut writer = RunWriter::create(info(&script.records), target);
    writer.spacing = TIGHT;
    for record in &script.records[1..] {
        writer.push(record.clone()).unwrap();
    }
    assert!(writer.thin().unwrap());
    loop {
        let run = writer.run().read();
        for to_ns in [10_000_000, 70_000_000] {
            let scope = Scope {
                to_ns: Some(to_ns),
                ..Scope::default()
            };
            let clip = opened(&exported(&run, &scope, Format::Heapline, Metric::LiveBytes).0);
            assert_eq!(
                total(&clip.read(), &Scope::default(), Metric::LiveBytes),
                total(&run, &scope, Metric::LiveBytes),
                "to {to_ns}, thinned until {}",
                run.model.thinned_until_ns
            );
        }
        if !writer.thin().unwrap() {
            break;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), failure_persistence: None, max_shrink_iters: 30, cases: 48, ..Default::default() })]

    #[test]
    fn all_views_of_a_range_agree(text in history(), scope in scope(), metric in select(&METRICS[..])) {
        // While a baseline's blocks are on their way, the answers about blocks say that they are partial.
        let text = text.replace("baseline;", "baseline; cut;");
        let script = Script::new(1, &text);
        let run = run_of(&script.records).read();
        let coverage = table(&run, &scope, Metric::LiveBytes, Grouping::Site).coverage.unwrap();
        let live_ns = scope.live_at_ns.map(|time_ns| query::range::cut_after(&run, time_ns).unwrap().totals.time_ns);
        let awaits_blocks = |cut: &crate::script::Cut| cut.has_baseline && [Some(coverage.to_ns), live_ns].contains(&Some(cut.end_ns));
        prop_assume!(!script.cuts.iter().any(awaits_blocks));

        check_tables(&run, &scope, metric);
        check_other_views(&run, &scope, metric);
        check_report(&run, &scope, metric);
        check_clip(&run, &scope, metric);
    }
}

/// Frames end at 3, 7 and 10 ms; the second has a cut at 5 ms.
const THREE_FRAMES: &str = "alloc a 8 main>first; alloc b 8 main>first; frame; alloc c 16 main>second; cut; \
    realloc c 32 main>third; frame; alloc d 64 main>last; free a; frame; end";

#[test]
fn a_range_grows_outwards_to_cuts_and_to_frames() {
    let run = run_of(&records(THREE_FRAMES)).read();
    let within = Scope {
        from_ns: Some(3_500_000),
        to_ns: Some(4_200_000),
        ..Scope::default()
    };
    let sites = table(&run, &within, Metric::AllocatedBytes, Grouping::Site);
    let coverage = sites.coverage.unwrap();
    assert_eq!(
        (
            coverage.from_ns,
            coverage.to_ns,
            sites.total.unwrap().allocated_bytes()
        ),
        (3_000_000, 5_000_000, 16)
    );

    let frame = Some(TimeRange {
        from_ns: 3_000_000,
        to_ns: 7_000_000,
    });
    let frames = query::time::frames(&run, &within, &FramesQuery::default()).unwrap();
    assert_eq!((frames.coverage, frames.count), (frame, 1));
    assert_eq!(
        query::time::counters(&run, &within).unwrap().coverage,
        frame
    );
    let zones = query::time::zones(&run, &within, &ZonesQuery::default()).unwrap();
    assert_eq!(
        zones.coverage,
        Some(TimeRange {
            from_ns: 3_500_000,
            to_ns: 4_200_000
        })
    );
    let (csv, notes) = exported(&run, &within, Format::Csv, Metric::LiveBytes);
    assert_eq!(str::from_utf8(&csv).unwrap().lines().nth(1), Some("1"));
    assert_eq!(
        notes,
        ["The export covers 0.003 s to 0.007 s, which is 4.0 ms."]
    );
}

#[test]
fn the_total_is_of_the_rows_that_are_listed() {
    let run = run_of(&records(THREE_FRAMES)).read();
    let reallocs = table(&run, &Scope::default(), Metric::Reallocs, Grouping::Site);
    assert_eq!(
        (
            reallocs.rows.len(),
            reallocs.total.unwrap().allocated_bytes()
        ),
        (1, 32)
    );
    assert_eq!(reallocs.total, reallocs.rows[0].figures);
}

#[test]
fn a_filter_that_cannot_apply_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let server = Server::serve(data.path());
    let _program = server.program(&records(THREE_FRAMES));
    eventually("the run", || {
        (server.get(&run_path(1))["run"]["frames"] == json!(3)).then_some(())
    });
    let exports = [
        "chrome",
        "csv",
        "easy-profiler",
        "heapline",
        "folded&metric=cpu-samples",
    ]
    .map(|format| format!("export?format={format}&"));
    let views = [
        "timeline", "lanes", "zones", "frames", "counters", "threads", "cpu",
    ]
    .map(|view| format!("{view}?"));
    for route in views.iter().chain(&exports) {
        let ask =
            |query: &str| server.request("GET", &format!("{}/{route}{query}", run_path(1)), &[]);
        assert_eq!(ask("from_ns=0").0, 200, "{route}");
        for filter in ["thread", "zone", "search"] {
            let (status, reason) = ask(&format!("{filter}=main"));
            assert!(
                status == 400 && String::from_utf8_lossy(&reason).contains(filter),
                "{route}{filter}"
            );
        }
    }
}
