//! Exporting and importing again keeps what the format can hold.

use super::{Replay, fixture, read};
use crate::formats::export::{ExportOptions, Format, Weight, export};
use crate::formats::import::import;
use crate::formats::load::collect;
use heapline_proto::v1::{RunInfo, Scope, record::Kind};
use heapline_proto::wire;
use std::collections::BTreeMap;

fn convert(file: &[u8], format: Format, options: ExportOptions) -> Replay {
    let run = collect(|sink| import(file, crate::formats::import::ImportOptions::default(), sink))
        .unwrap();
    let mut exported = Vec::new();
    export(&run.read(), format, &options, &mut exported).unwrap();
    read(exported)
}

fn sorted<T: Ord + Clone>(items: &[T]) -> Vec<T> {
    let mut items = items.to_vec();
    items.sort();
    items
}

fn timeline(file: &Replay) -> String {
    format!(
        "{:#?}",
        (
            file.frames,
            sorted(&file.zones),
            sorted(&file.marks),
            &file.gauges
        )
    )
}

#[test]
fn time_survives_easy_profiler_and_chrome() {
    for name in [
        "easy-v2.1.0.prof",
        "easy-v2.1.0-resaved-bookmarks.prof",
        "hxcpp-shooter.hxt.zst",
    ] {
        let original = read(fixture(name));
        let easy = convert(
            &fixture(name),
            Format::EasyProfiler,
            ExportOptions::default(),
        );
        assert_eq!(timeline(&easy), timeline(&original), "{name}");
        assert_eq!(
            (&easy.off_cpu, easy.duration_ns, easy.complete),
            (&original.off_cpu, original.duration_ns, true)
        );

        let mut chrome = convert(&fixture(name), Format::Chrome, ExportOptions::default());
        chrome.gauges.remove("Live heap bytes");
        assert_eq!(timeline(&chrome), timeline(&original), "{name}");
    }
}

#[test]
fn a_range_cuts_zones_to_it() {
    let trace =
        br#"[{"ph":"X","name":"outer","ts":0,"dur":100},{"ph":"X","name":"early","ts":1,"dur":9},
        {"ph":"X","name":"across","ts":15,"dur":10},{"ph":"X","name":"late","ts":60,"dur":5}]"#;
    let scope = Scope {
        from_ns: Some(20_000),
        to_ns: Some(50_000),
        ..Scope::default()
    };
    let part = convert(
        trace,
        Format::EasyProfiler,
        ExportOptions {
            scope,
            ..ExportOptions::default()
        },
    );
    let zones: Vec<_> = part
        .zones
        .iter()
        .map(|zone| (&*zone.name, zone.depth, zone.duration))
        .collect();
    assert_eq!(zones, [("across", 1, 5_000), ("outer", 0, 30_000)]);
}

#[test]
fn a_capture_larger_than_the_exporter_holds_in_memory_keeps_its_order() {
    let text = "é".repeat(10_000);
    let event = |number| {
        format!(
            r#"{{"ph":"i","tid":{},"ts":{number},"name":"{number}{text}"}}"#,
            number % 2 + 1
        )
    };
    let trace = format!("[{}]", (0..500).map(event).collect::<Vec<_>>().join(","));
    let marks = sorted(
        &convert(
            trace.as_bytes(),
            Format::EasyProfiler,
            ExportOptions::default(),
        )
        .marks,
    );
    assert!(
        marks
            .into_iter()
            .eq((0..500).map(|number| (number * 1_000, format!("{number}{text}"))))
    );
}

#[test]
fn the_heap_and_the_samples_survive_pprof() {
    let sites = |file: &Replay| -> BTreeMap<_, _> {
        let figures = |of: &super::replay::Figures| {
            (
                of.allocations,
                of.allocated_bytes,
                of.live_blocks,
                of.live_bytes,
            )
        };
        file.sites
            .iter()
            .map(|(stack, type_name, of)| ((file.stack(*stack), type_name.clone()), figures(of)))
            .collect()
    };
    for file in [
        fixture("hxcpp-shooter.hxt.zst"),
        super::heaps::HEAPTRACK.into(),
    ] {
        assert_eq!(
            sites(&convert(&file, Format::Pprof, ExportOptions::default())),
            sites(&read(&file))
        );
    }

    let stacks = |file: &Replay| -> BTreeMap<_, _> {
        file.samples
            .iter()
            .map(|(&id, &count)| (file.stack(id), count))
            .collect()
    };
    for file in [
        fixture("hxcpp-shooter.hxt.zst"),
        "<b>\"größe\";=cmd() 3\nmain 4".into(),
    ] {
        let original = read(&file);
        let again = convert(
            &file,
            Format::Pprof,
            ExportOptions {
                weight: Some(Weight::CpuSamples),
                ..ExportOptions::default()
            },
        );
        assert_eq!(
            (stacks(&again), again.sampler_hz),
            (stacks(&original), original.sampler_hz)
        );
    }
}

/// The quick, seeded form of the `ingest` fuzz target.
#[test]
fn whatever_a_damaged_stream_leaves_can_be_exported() {
    let seed = std::fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/fuzz/seeds/ingest/every-record"
    ))
    .unwrap();
    let mut exported = 0;
    for at in (0..seed.len()).step_by(3) {
        let mut bytes = seed.clone();
        bytes[at] = [0, 1, 0x7f, bytes[at] ^ 2][at % 4];
        let Ok(batch) = wire::unpack(&wire::pack(&bytes)) else {
            continue;
        };
        let run = collect(|sink| {
            sink(Kind::Run(RunInfo::default()).into())?;
            batch.records.into_iter().try_for_each(sink).or(Ok(()))
        });
        let (run, scope) = (
            run.unwrap(),
            Scope {
                from_ns: Some(150),
                ..Scope::default()
            },
        );
        let options = ExportOptions {
            scope,
            ..ExportOptions::default()
        };
        for format in [Format::Pprof, Format::EasyProfiler, Format::Heapline] {
            exported +=
                usize::from(export(&run.read(), format, &options, &mut std::io::sink()).is_ok());
        }
    }
    assert!(exported > 200, "{exported}");
}
