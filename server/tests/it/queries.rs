//! Every query, on random histories, however the run came to be in memory.

use crate::naive;
use crate::script::{STEP_NS, Script};
use flate2::read::GzDecoder;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_server::formats::export::{ExportOptions, Format, export};
use heapline_server::formats::load;
use heapline_server::query;
use heapline_server::run::{self, Run, RunWriter, Spacing, Target};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// Small enough for a short script to cross every kind of boundary.
pub const TIGHT: Spacing = Spacing {
    chunk_bytes: 150,
    history_points: 3,
    blocks_per_share: 3,
    large_heap_blocks: 4,
    checkpoint_bytes: 8 << 10,
    restart_bytes: 20 << 10,
    detail_ratio: 0,
};

const PATHS: [&str; 5] = [
    "std::start>game::main>game::load>alloc::grow",
    "std::start>game::main>game::load",
    "std::start>game::main>game::tick>json::parse>alloc::grow",
    "std::start>game::main>game::tick>game::tick",
    "game::worker>json::parse",
];

pub fn run_of(records: &[Record]) -> Arc<Run> {
    load::collect(|sink| records.iter().cloned().try_for_each(sink)).unwrap()
}

pub fn info(records: &[Record]) -> RunInfo {
    let Some(Kind::Run(info)) = &records[0].kind else {
        panic!("no run")
    };
    info.clone()
}

pub fn saved_and_opened(run: &Run) -> Arc<Run> {
    let mut file = tempfile::tempfile().unwrap();
    let saved = run.read().save();
    saved.write(&mut file).unwrap();
    run::open_file(file, &|_, _| {}).unwrap()
}

pub fn history() -> impl Strategy<Value = String> {
    let site = (
        select(&PATHS[..]),
        select(&["", "", " tag=mesh", " thread=io", " pool=gpu"][..]),
    );
    let size = select(&[1, 64, 64, 64, 1024, 1025, 9 << 20, 11 << 20][..]);
    (any::<bool>(), vec((0..40, 0..8, size, site), 20..90)).prop_map(|(is_lossy, steps)| {
        let mut live = BTreeSet::new();
        let mut text = String::from("alloc first 8 game::main pool=gpu; cut;");
        for (roll, name, size, (path, labels)) in steps {
            let allocation = format!("b{name} {size} {path}{labels};");
            text += &match roll {
                0..7 => "cut;".into(),
                7..12 => "frame;".into(),
                12 if is_lossy => "lose; cut;".into(),
                13 if is_lossy => "lose; baseline;".into(),
                14 if is_lossy => "cut; baseline;".into(),
                _ if live.insert(name) => format!("alloc {allocation}"),
                15..20 => format!("realloc {allocation}"),
                _ => format!("free b{};", live.take(&name).unwrap()),
            };
        }
        text + "end"
    })
}

pub fn scope() -> impl Strategy<Value = Scope> {
    let time = || {
        option::weighted(
            0.75,
            (0..200u64).prop_map(|half_steps| half_steps * STEP_NS / 2),
        )
    };
    (time(), time(), time(), 0..10).prop_map(|(a, b, later, filter)| Scope {
        from_ns: a.min(b),
        to_ns: a.max(b),
        live_at_ns: later.zip(a.max(b)).map(|(later, to_ns)| to_ns + later),
        pool: if filter == 0 { "gpu" } else { "" }.into(),
        search: match filter {
            1 => "JSON::",
            2 => "me",
            _ => "",
        }
        .into(),
        tag: (filter == 3).then(String::new),
        function: (filter == 4).then(|| "game::load".into()),
        ..Scope::default()
    })
}

fn target(folder: &Path) -> Target {
    Target::Folder {
        path: folder.into(),
        segment_bytes: 7000,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 30,
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { ProptestConfig::default().cases } else { 16 },
        ..Default::default()
    })]

    #[test]
    fn answers_agree_with_a_naive_replay(text in history(), scopes in vec(scope(), 3), restart in 0.0..1.0) {
        let script = Script::new(1, &text);
        let check = |run: &Run| scopes.iter().for_each(|scope| naive::check(&script, &run.read(), scope));
        let folder = tempfile::tempdir().unwrap();

        // The server stops midway, and then is sent some snapshots that it already has.
        let (before, after) = script.records.split_at((script.records.len() as f64 * restart) as usize);
        let repeats = before.iter().rev().take(5).filter(|record| matches!(record.kind, Some(Kind::Snapshot(_))));
        let mut writer = RunWriter::create(info(&script.records), target(folder.path()));
        writer.spacing = TIGHT;
        before.iter().for_each(|record| writer.push(record.clone()).unwrap());
        writer.finish().unwrap();
        let mut writer = RunWriter::resume(run::open_folder(folder.path()).unwrap(), target(folder.path()));
        writer.spacing = TIGHT;
        repeats.chain(after).for_each(|record| writer.push(record.clone()).unwrap());

        let live = Arc::clone(writer.run());
        check(&live);
        let saved = saved_and_opened(&live);
        check(&saved);
        prop_assert_eq!(query::overview(&saved.read()), query::overview(&live.read()));

        prop_assert!(writer.thin().unwrap());
        check(&live);
        check(&saved_and_opened(&live));
        writer.flush();
        while writer.thin().unwrap() {}
        writer.finish().unwrap();
        let reopened = run::open_folder(folder.path()).unwrap();
        prop_assert!(!reopened.read().has_detail());
        check(&reopened);
        naive::check(&script, &reopened.read(), &Scope::default());
    }
}

#[test]
fn a_long_history_keeps_its_extremes_and_its_detail() {
    let mut writer = RunWriter::create(RunInfo::default(), Target::Temporary);
    let mut start_ns = 0;
    for frame in 0..40_000 {
        let end_ns = start_ns + if frame == 12_345 { 9000 } else { 1000 };
        let (number, frame_start_ns) = (frame, start_ns);
        let snapshot = Snapshot {
            number,
            start_ns,
            end_ns,
            frame,
            frame_start_ns,
            ends_frame: true,
            ..Default::default()
        };
        writer.push(Kind::Snapshot(snapshot).into()).unwrap();
        start_ns = end_ns;
    }
    for run in [Arc::clone(writer.run()), saved_and_opened(writer.run())] {
        let run = run.read();
        assert!(run.model.history.coarse(Default::default()).len() <= 8192);
        let whole = query::heap::timeline(&run, &Scope::default(), &TimelineQuery { points: 100 })
            .unwrap()
            .points;
        assert!((75..=100).contains(&whole.len()), "{}", whole.len());
        assert_eq!(whole.iter().map(|point| point.frames).sum::<u64>(), 40_000);
        assert_eq!(
            whole
                .iter()
                .map(|point| (point.frame_ns, point.frame))
                .max(),
            Some((9000, 12_345))
        );
        let zoom = Scope {
            from_ns: Some(4_090_500),
            to_ns: Some(4_100_000),
            ..Scope::default()
        };
        let points = query::heap::timeline(&run, &zoom, &TimelineQuery::default())
            .unwrap()
            .points;
        assert!(points.iter().map(|point| point.frame).eq(4090..4100));
    }
}

#[test]
fn a_flame_graph_leaves_out_what_is_too_narrow_and_the_hook() {
    let run = run_of(&crate::script::records(
        "alloc a 9995 main>std::rt::lang_start>app::main>app::big>alloc::grow>heapline::hook>core::inlined; alloc b 5 app::main>app::tiny; end",
    ));
    let names = |question: FlameQuery| -> Vec<String> {
        let flame = query::heap::flame(&run.read(), &Scope::default(), &question).unwrap();
        flame
            .function
            .iter()
            .map(|&index| flame.functions[index as usize].function.clone())
            .collect()
    };
    assert_eq!(
        names(FlameQuery::default()),
        ["all", "app::main", "app::big"]
    );
    assert_eq!(
        names(FlameQuery {
            runtime: true,
            ..FlameQuery::default()
        }),
        [
            "all",
            "main",
            "std::rt::lang_start",
            "app::main",
            "app::big",
            "alloc::grow"
        ]
    );
    let focus = vec!["app::main".into(), "app::tiny".into()];
    assert_eq!(
        names(FlameQuery {
            focus,
            ..FlameQuery::default()
        }),
        ["all", "app::main", "app::tiny"]
    );
}

#[test]
fn inlined_functions_without_paths_are_told_apart_by_where_they_stand() {
    let mut records = crate::script::records("alloc a 64 app::main>app::load>hook; end");
    let frame = |(function, file): (&str, &str)| SourceFrame {
        function: function.into(),
        file: file.into(),
        line: 1,
    };
    let load = [
        ("new", "/rustc/1/vec.rs"),
        ("new", "level.rs"),
        ("app::load", "main.rs"),
    ];
    let hook = [
        ("here", "cpu.rs"),
        ("alloc<std::alloc::System>", "allocator.rs"),
        ("__rustc::__rust_alloc", "main.rs"),
    ];
    for record in &mut records {
        if let Some(Kind::Symbols(Symbols { symbols, .. })) = &mut record.kind {
            (symbols[1].frames, symbols[2].frames) =
                (load.map(frame).into(), hook.map(frame).into());
        }
    }
    let stack = query::stacks::stack(&run_of(&records).read(), &StackQuery { site: 1 }).unwrap();
    let frames: Vec<_> = stack
        .frames
        .iter()
        .map(|frame| (frame.file.as_str(), frame.runtime))
        .collect();
    assert_eq!(
        frames,
        [
            ("/rustc/1/vec.rs", true),
            ("level.rs", false),
            ("main.rs", false),
            ("script.rs", false)
        ]
    );
    assert_eq!(stack.blamed, 1);
}

#[test]
fn figures_that_a_producer_lacks_are_absent() {
    let mut records = crate::script::records("alloc a 64 main; end");
    let missing = [Figure::Peak, Figure::Blocks, Figure::AllocationCounts]
        .map(i32::from)
        .into();
    records[0] = Kind::Run(RunInfo {
        missing,
        ..info(&records)
    })
    .into();
    let run = run_of(&records);
    let total = query::heap::sites(&run.read(), &Scope::default(), &SitesQuery::default())
        .unwrap()
        .total
        .unwrap();
    assert_eq!(
        [
            total.peak_bytes,
            total.allocations,
            total.frees,
            total.allocated_bytes
        ],
        [None, None, None, Some(64)]
    );
    let by_peak = SitesQuery {
        metric: Metric::PeakBytes.into(),
        ..SitesQuery::default()
    };
    let refusal = query::heap::sites(&run.read(), &Scope::default(), &by_peak).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "this run has no figures for peak-bytes"
    );
}

#[test]
fn a_sampled_block_stands_for_many() {
    let mut records = crate::script::records(
        "alloc small 100 main; alloc large 5000 main; alloc p 100 main pool=gpu; end",
    );
    records[0] = Kind::Run(RunInfo {
        heap_sample_bytes: 1000,
        ..info(&records)
    })
    .into();
    let run = run_of(&records);
    let live = |pool: &str| {
        let scope = Scope {
            pool: pool.into(),
            ..Scope::default()
        };
        let live = query::heap::statistics(&[&run.read()], &scope, &StatisticsQuery::default())
            .unwrap()
            .live
            .unwrap();
        (live.count, live.bytes())
    };
    assert_eq!(
        [live(""), live("gpu")],
        [(11 + 1, 11 * 100 + 5000), (1, 100)]
    );

    let is_labelled = |format, pool: &str| {
        let options = ExportOptions {
            scope: Scope {
                pool: pool.into(),
                ..Scope::default()
            },
            ..ExportOptions::default()
        };
        let mut file = Vec::new();
        let notes = export(&run.read(), format, &options, &mut file).unwrap();
        if format == Format::Pprof {
            GzDecoder::new(std::mem::take(&mut file).as_slice())
                .read_to_end(&mut file)
                .unwrap();
        }
        [
            notes.concat().contains("estimates"),
            String::from_utf8_lossy(&file).contains("estimates"),
        ]
    };
    assert_eq!(
        [Format::Pprof, Format::Chrome].map(|format| is_labelled(format, "")),
        [[true; 2]; 2]
    );
    assert_eq!(
        [
            is_labelled(Format::Folded, ""),
            is_labelled(Format::Pprof, "gpu")
        ],
        [[true, false], [false; 2]]
    );
    let mut profile = tempfile::tempfile().unwrap();
    export(
        &run.read(),
        Format::Pprof,
        &ExportOptions::default(),
        &mut profile,
    )
    .unwrap();
    let imported = load::Loader::default()
        .load_file(profile, "heap.pb.gz")
        .unwrap();
    assert_eq!(query::summary(&imported.read()).heap_sample_bytes, 1000);
    let zones = query::answer(
        &run.read(),
        &Scope::default(),
        &view::Query::Zones(ZonesQuery::default()),
    );
    assert!(matches!(
        zones,
        Ok(answer::Kind::Zones(ZoneTable {
            estimated: true,
            ..
        }))
    ));
}
