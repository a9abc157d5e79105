//! Readings of the resident set through every form of a run, and the sum of a process tree.

use crate::queries::{TIGHT, history, info, run_of, saved_and_opened};
use crate::script::{Script, records};
use heapline_proto::v1::{record::Kind, *};
use heapline_server::query::{self, budget::TreeSum};
use heapline_server::run::{Run, RunWriter, Target, open_folder};
use proptest::{prelude::*, test_runner::RngSeed};

const MIB: u64 = 1 << 20;
const SECOND: u64 = 1_000_000_000;

/// A run whose one site is in `game::map_tiles`.
fn begin(target: Target) -> RunWriter {
    let records = records("alloc a 4096 main>game::map_tiles pool=mmap; cut");
    let mut writer = RunWriter::create(info(&records), target);
    let is_definition =
        |record: &&Record| matches!(record.kind, Some(Kind::Tables(_) | Kind::Symbols(_)));
    records
        .iter()
        .filter(is_definition)
        .for_each(|record| writer.push(record.clone()).unwrap());
    writer
}

/// The snapshot of one second, with 10 MiB of code, so many that the site has mapped, and 1 in a part from the future.
fn second(number: u64, mapped_mib: u64) -> Snapshot {
    let (end_ns, rss_bytes) = ((number + 1) * SECOND, (11 + mapped_mib) * MIB);
    let reading = ResidentReading {
        time_ns: end_ns,
        bytes: vec![10 * MIB, mapped_mib * MIB, MIB],
        kind: vec![
            ResidentKind::Code.into(),
            ResidentKind::AnonymousMappings.into(),
            999,
        ],
        site: vec![0, 1, 0],
        limit_bytes: 2011 * MIB,
        group_bytes: rss_bytes,
        ..ResidentReading::default()
    };
    Snapshot {
        number,
        start_ns: number * SECOND,
        end_ns,
        rss_bytes,
        resident: Some(reading),
        ..Snapshot::default()
    }
}

fn until(run: &Run, seconds: u64) -> Resident {
    let scope = Scope {
        to_ns: Some(seconds * SECOND),
        ..Scope::default()
    };
    query::resident::resident(
        &run.read(),
        &scope,
        &ResidentQuery {
            points: 50,
            ..ResidentQuery::default()
        },
    )
    .unwrap()
}

fn parts_mib(resident: &Resident) -> Vec<(ResidentKind, u64)> {
    resident
        .parts
        .iter()
        .map(|part| (part.name(), part.bytes / MIB))
        .collect()
}

#[test]
fn readings_are_bounded_and_survive_reopening_clipping_and_thinning() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = begin(Target::Folder {
        path: folder.path().into(),
        segment_bytes: 3000,
    });
    writer.spacing.chunk_bytes = 20 * TIGHT.chunk_bytes;
    let mapped = |number| if number == 76 { 5000 } else { number + 1 };
    (0..1000).for_each(|number| {
        writer
            .push(Kind::Snapshot(second(number, mapped(number))).into())
            .unwrap()
    });
    let expected = |mib| {
        [
            (ResidentKind::AnonymousMappings, mib),
            (ResidentKind::Code, 10),
            (ResidentKind::Unexplained, 1),
        ]
    };

    let saved = saved_and_opened(writer.run());
    assert_eq!(saved.read().model.resident.all().len(), 400);
    for seconds in [201, 202, 203, 1000] {
        assert_eq!(parts_mib(&until(&saved, seconds)), expected(seconds));
    }
    let [from, to] = [999, 1000].map(|seconds| saved.read().ledger_at(seconds * SECOND).unwrap());
    let clip = saved.read().clip(&from, &to).unwrap();
    assert_eq!(
        [999, 1000].map(|seconds| parts_mib(&until(&clip, seconds))),
        [expected(999), expected(1000)]
    );

    while writer.thin().unwrap() {}
    writer.finish().unwrap();
    let thinned = open_folder(folder.path()).unwrap();
    assert!(thinned.read().model.thinned_until_ns > 900 * SECOND);
    let whole = until(&thinned, 1000);
    assert_eq!(whole, until(&saved, 1000));
    assert_eq!(
        (whole.highest_ns, whole.highest_bytes),
        (77 * SECOND, 5011 * MIB)
    );
    assert!(whole.history_ns.len() <= 50 && whole.history_ns.contains(&whole.highest_ns));
    assert!((190..=203).contains(&(until(&thinned, 203).time_ns / SECOND)));
}

#[test]
fn the_finding_names_what_grows_and_the_time_left() {
    let mut writer = begin(Target::Temporary);
    let mut play = |numbers: std::ops::Range<u64>| {
        numbers.for_each(|number| {
            writer
                .push(Kind::Snapshot(second(number, 10 * (number + 1).min(100))).into())
                .unwrap()
        });
        writer.run().read()
    };
    let findings =
        query::findings::findings(&play(0..100), &Scope::default(), &FindingsQuery::default())
            .unwrap();
    let Finding {
        summary,
        evidence,
        link,
        ..
    } = &findings.findings[0];
    assert!(
        summary.ends_with("The growth is in the anonymous mappings of game::map_tiles."),
        "{summary}"
    );
    assert!(
        evidence
            .last()
            .unwrap()
            .contains("reaches its limit of 2.0 GiB in 10"),
        "{evidence:?}"
    );
    assert!(link.ends_with("&view=resident"));
    play(100..120);
    let left = |seconds| until(writer.run(), seconds).limit.unwrap().seconds_left;
    assert_eq!([2, 100, 120].map(left), [None, Some(100.0), None]);
}

#[test]
fn a_reading_that_breaks_the_rules_is_refused() {
    let faults: [fn(&mut ResidentReading); 6] = [
        |reading| reading.site[0] = 77,
        |reading| reading.name = vec![0, 0, 77],
        |reading| reading.pin_blocks.push(1),
        |reading| reading.bytes.fill(u64::MAX),
        |reading| reading.time_ns += 1,
        |reading| reading.title = "x".repeat(2000),
    ];
    let mut writer = begin(Target::Temporary);
    for fault in faults {
        let mut snapshot = second(0, 1);
        fault(snapshot.resident.as_mut().unwrap());
        assert!(writer.push(Kind::Snapshot(snapshot).into()).is_err());
    }
    writer.push(Kind::Snapshot(second(0, 1)).into()).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 12, ..Default::default() })]

    /// A process runs twice at once, and another after them.
    #[test]
    fn a_trees_sum_has_every_leak_and_the_peak_of_those_that_were_alive(texts in [history(), history()]) {
        let scripts = texts.map(|text| Script::new(1, &text.replace("lose", "cut")));
        let runs = [(0, 0), (0, 0), (1, SECOND)].map(|(script, start_unix_ns): (usize, u64)| {
            let mut records = scripts[script].records.clone();
            records[0] = Kind::Run(RunInfo { start_unix_ns, ..info(&records) }).into();
            run_of(&records).read()
        });
        let sum = TreeSum::new(&runs.each_ref().map(|run| &**run), None).unwrap().run;
        for pool in ["", "gpu"] {
            let table = query::heap::sites(&sum, &Scope { pool: pool.into(), ..Scope::default() }, &SitesQuery::default()).unwrap();
            let of_both = |figure: &dyn Fn(&Script) -> u64| [2 * figure(&scripts[0]) as i64, figure(&scripts[1]) as i64];
            let live = of_both(&|script| script.live_bytes(pool, SECOND));
            let peak = of_both(&|script| script.peak(pool, SECOND).0);
            let count = of_both(&|script| script.blocks_of(pool).count() as u64);
            let total = table.total.unwrap();
            prop_assert_eq!([total.live_bytes(), total.allocations(), total.peak_bytes()], [live[0] + live[1], count[0] + count[1], peak[0].max(peak[1])]);
            let sites = scripts.iter().flat_map(|script| &script.sites).filter(|site| site.pool == pool);
            prop_assert!(table.row_count as usize <= sites.count());
        }
    }
}
