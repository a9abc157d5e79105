//! Files that are cut, damaged or from the future.

use crate::queries::{TIGHT, info};
use crate::script::{Script, records};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{BlocksQuery, Entry, Scope, SitesQuery, answer, view};
use heapline_proto::wire;
use heapline_server::formats::load::Loader;
use heapline_server::query;
use heapline_server::run::{Run, RunWriter, Target, open_folder};
use prost::Message;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

fn growing() -> Script {
    let steps: String = (0..12)
        .map(|block| {
            format!(
                "alloc b{block} {} main>grow{}; frame;",
                block + 1,
                block % 3
            )
        })
        .collect();
    Script::new(1, &(steps + "end"))
}

pub fn recording_of(script: &Script) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = RunWriter::create(info(&script.records), Target::File(file.path().into()));
    writer.spacing = TIGHT;
    script
        .records
        .iter()
        .for_each(|record| writer.push(record.clone()).unwrap());
    writer.finish().unwrap();
    std::fs::read(file.path()).unwrap()
}

fn dump_of(script: &Script) -> Vec<u8> {
    let messages = script
        .records
        .iter()
        .map(|record| wire::pack(&wire::encode(record.clone())));
    let framed =
        messages.flat_map(|message| [(message.len() as u32).to_le_bytes().into(), message]);
    [wire::DUMP_MAGIC.to_vec()]
        .into_iter()
        .chain(framed)
        .flatten()
        .collect()
}

fn load(bytes: &[u8]) -> anyhow::Result<Arc<Run>> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Loader::default().load_file(file, "test.heapline")
}

/// The run must be the script as of one of its cuts. Returns that cut's time.
fn assert_is_a_prefix(script: &Script, run: &Run) -> u64 {
    let run = run.read();
    let time_ns = run.model.position.time_ns;
    assert!(time_ns == 0 || script.cuts.iter().any(|cut| cut.end_ns == time_ns));
    let by_site = query::heap::sites(&run, &Scope::default(), &SitesQuery::default())
        .unwrap()
        .total
        .unwrap()
        .live_bytes();
    let by_block = query::heap::blocks(&run, &Scope::default(), &BlocksQuery::default())
        .unwrap()
        .bytes;
    assert_eq!(
        [
            by_site as u64,
            by_block,
            run.model.totals(Default::default()).live_bytes
        ],
        [script.live_bytes("", time_ns); 3]
    );
    time_ns
}

#[test]
fn a_file_cut_anywhere_gives_whole_snapshots_marked_incomplete() {
    let script = growing();
    for whole in [recording_of(&script), dump_of(&script)] {
        assert!(load(&whole).unwrap().read().is_complete());
        let mut times = Vec::new();
        for length in (2..whole.len())
            .filter(|length| length % 13 == 0 || whole.len() - length < 40 || *length < 40)
        {
            match load(&whole[..length]) {
                Ok(run) => {
                    assert!(!run.read().is_complete(), "cut at {length}");
                    times.push(assert_is_a_prefix(&script, &run));
                }
                Err(error) => {
                    assert!(times.is_empty(), "cut at {length}: {error:#}");
                    assert!(
                        format!("{error:#}").contains("ends before anything in it is whole"),
                        "{error:#}"
                    );
                }
            }
        }
        assert!(
            times.is_sorted() && times.iter().collect::<BTreeSet<_>>().len() >= 6,
            "{times:?}"
        );
    }
}

#[test]
fn a_damaged_byte_never_gives_a_wrong_figure() {
    let script = growing();
    let whole = recording_of(&script);
    let mut noticed = 0;
    // Each chunk names its compression. The first holds only the schema.
    let second_chunk = whole
        .windows(4)
        .enumerate()
        .filter(|(_, window)| window == b"zstd")
        .nth(1)
        .unwrap()
        .0;
    for place in (second_chunk - 50..whole.len()).step_by(11) {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x55;
        if let Ok(run) = load(&bytes) {
            let is_short = assert_is_a_prefix(&script, &run) < script.cuts.last().unwrap().end_ns;
            assert!(!(is_short && run.read().is_complete()), "byte {place}");
            noticed += usize::from(
                run.read()
                    .model
                    .warnings
                    .iter()
                    .any(|warning| warning.contains("damaged at byte")),
            );
        }
    }
    assert!(noticed > 0);
}

const FIRST_FORMAT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/v1-restarts.heapline"
);

fn turning_over() -> Script {
    let frame = |n: u64| {
        let free = n
            .checked_sub(3)
            .map(|old| format!("free b{old};"))
            .unwrap_or_default();
        format!(
            "alloc b{n} {} game::main>game::grow{}; {free} frame;",
            1 << (n % 12),
            n % 3
        )
    };
    Script::new(1, &((0..40).map(frame).collect::<String>() + "end"))
}

#[test]
#[ignore = "run it once, before the format's release"]
fn write_the_fixture_with_restart_points() {
    File::create_new(FIRST_FORMAT)
        .unwrap()
        .write_all(&recording_of(&turning_over()))
        .unwrap();
}

#[test]
fn the_first_formats_checkpoints_restart_points_and_pages_are_read() {
    let (mut script, bytes) = (turning_over(), std::fs::read(FIRST_FORMAT).unwrap());
    script.lacks_spread = true;
    let channels = mcap::MessageStream::new(&bytes)
        .unwrap()
        .map(|message| message.unwrap().channel.topic.clone());
    assert_eq!(channels.collect::<BTreeSet<_>>().len(), 7);
    let run = load(&bytes).unwrap();
    for (cut, search) in script
        .cuts
        .iter()
        .step_by(3)
        .zip(["", "grow1"].into_iter().cycle())
    {
        let (from_ns, to_ns) = (Some(cut.end_ns / 2), Some(cut.end_ns));
        crate::naive::check(
            &script,
            &run.read(),
            &Scope {
                from_ns,
                to_ns,
                search: search.into(),
                ..Scope::default()
            },
        );
    }
    let frames = query::answer(
        &run.read(),
        &Scope::default(),
        &view::Query::Frames(Default::default()),
    );
    assert!(
        matches!(frames, Ok(answer::Kind::Frames(frames)) if frames.count == 40 && !frames.approximate)
    );
}

#[test]
fn a_newer_format_is_refused_with_advice() {
    let mut bytes = recording_of(&growing());
    let version = bytes
        .windows(10)
        .position(|window| window == b"heapline/1")
        .unwrap()
        + 9;
    bytes[version] = b'2';
    let message = format!("{:#}", load(&bytes).err().unwrap());
    assert!(
        message.contains("test.heapline")
            && message.contains("version 2")
            && message.contains("upgrade"),
        "{message}"
    );
    let message = format!("{:#}", load(b"\x89heapline-dump2\n\0\0\0\0").err().unwrap());
    assert!(message.contains("upgrade"), "{message}");
}

#[test]
fn a_recording_is_mcap_that_others_can_read() {
    let mut script = growing();
    let count_records = |bytes: &[u8]| {
        let messages = mcap::MessageStream::new(bytes).unwrap().map(Result::unwrap);
        messages
            .map(|message| Entry::decode(&*message.data).unwrap().records.len())
            .sum::<usize>()
    };
    // Twelve frames, a last snapshot and the end.
    let short = recording_of(&script);
    assert_eq!(
        (
            count_records(&short),
            mcap::Summary::read(&short).unwrap().is_some()
        ),
        (14, false)
    );

    let mut noise = fastrand::Rng::with_seed(1);
    let word = |_| format!("{:x}", noise.u64(..) >> 8);
    let Some(Kind::Run(info)) = &mut script.records[0].kind else {
        panic!()
    };
    info.command = vec![(0..160_000).map(word).collect()];
    let long = recording_of(&script);
    let summary = mcap::Summary::read(&long).unwrap().unwrap();
    assert_eq!(
        (count_records(&long), summary.schemas[&1].name.as_str()),
        (14, "heapline.v1.Entry")
    );
    assert_eq!(
        summary.chunk_indexes.len() as u64,
        summary.stats.as_ref().unwrap().message_count
    );
    for chunk in &summary.chunk_indexes {
        let (channel, entries) = summary
            .read_message_indexes(&long, chunk)
            .unwrap()
            .into_iter()
            .next()
            .unwrap();
        let message = summary.seek_message(&long, chunk, &entries[0]).unwrap();
        assert_eq!(
            (&message.channel.topic, message.log_time),
            (&channel.topic, chunk.message_start_time)
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_and_the_present_goes_on() {
    let records = records("alloc a 64 main; cut; alloc b 8 main; cut; alloc c 1 main; end");
    let mut writer = RunWriter::create(info(&records), Target::File("/dev/full".into()));
    records
        .into_iter()
        .for_each(|record| writer.push(record).unwrap());
    let run = Arc::clone(writer.run());
    assert_eq!(
        writer.finish().unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );

    let run = run.read();
    assert!(query::overview(&run).warnings[0].contains("No space left"));
    assert_eq!(
        query::heap::blocks(&run, &Scope::default(), &BlocksQuery::default())
            .unwrap()
            .bytes,
        73
    );
    let past = query::heap::sites(
        &run,
        &Scope {
            to_ns: Some(4_000_000),
            ..Scope::default()
        },
        &SitesQuery::default(),
    );
    assert!(past.unwrap().coverage.unwrap().notes[0].contains("the disk could not be written"));
}

fn in_folder(path: &Path) -> Target {
    Target::Folder {
        path: path.into(),
        segment_bytes: 1 << 20,
    }
}

#[test]
fn a_run_that_was_cut_after_its_end_stays_incomplete() {
    let (whole, folder) = (recording_of(&growing()), tempfile::tempdir().unwrap());
    let first = folder.path().join("00000001.heapline");
    std::fs::write(first, &whole[..whole.len() - 20]).unwrap();
    let run = open_folder(folder.path()).unwrap();
    assert!(run.read().model.position.ended && !run.read().is_complete());

    let mut saved = Vec::new();
    run.read().save().write(&mut saved).unwrap();
    assert!(!load(&saved).unwrap().read().is_complete());

    let mut writer = RunWriter::resume(run, in_folder(folder.path()));
    assert!(writer.thin().unwrap());
    writer.finish().unwrap();
    assert!(!open_folder(folder.path()).unwrap().read().is_complete());
}

#[test]
fn a_writer_that_adds_nothing_leaves_a_run_complete() {
    let folder = tempfile::tempdir().unwrap();
    let first = folder.path().join("00000001.heapline");
    std::fs::write(first, recording_of(&growing())).unwrap();
    let run = open_folder(folder.path()).unwrap();
    let writer = RunWriter::resume(run, in_folder(folder.path()));
    writer.finish().unwrap();
    assert!(open_folder(folder.path()).unwrap().read().is_complete());
}

#[test]
fn a_last_segment_of_zeros_costs_none_before_it() {
    let (script, folder) = (growing(), tempfile::tempdir().unwrap());
    let segment = |name| folder.path().join(name);
    std::fs::write(segment("00000001.heapline"), recording_of(&script)).unwrap();
    std::fs::write(segment("00000002.heapline"), [0; 4096]).unwrap();
    assert_eq!(
        assert_is_a_prefix(&script, &open_folder(folder.path()).unwrap()),
        script.cuts.last().unwrap().end_ns
    );
}

#[test]
fn a_later_writer_makes_up_for_what_the_disk_refused() {
    let script = Script::new(
        1,
        "alloc a 64 main>early; cut; alloc b 8 main>late; cut; end",
    );
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("made-too-late");
    let mut writer = RunWriter::create(info(&script.records), in_folder(&path));
    let (lost, kept) = script.records.split_at(4);
    (lost.iter()).for_each(|record| writer.push(record.clone()).unwrap());
    let run = Arc::clone(writer.run());
    assert!(writer.finish().is_err());

    std::fs::create_dir(&path).unwrap();
    let mut writer = RunWriter::resume(run, in_folder(&path));
    (kept.iter()).for_each(|record| writer.push(record.clone()).unwrap());
    assert_eq!(writer.run().read().lost_after_ns(), None);
    writer.finish().unwrap();
    assert_eq!(
        assert_is_a_prefix(&script, &open_folder(&path).unwrap()),
        script.cuts.last().unwrap().end_ns
    );
}

#[test]
#[cfg(unix)]
fn a_recording_goes_on_once_the_disk_does() {
    let script = Script::new(
        1,
        "alloc a 64 main>early; cut; alloc b 8 main>late; cut; alloc c 1 main; cut; end",
    );
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("made-too-late");
    let mut writer = RunWriter::create(info(&script.records), in_folder(&path));
    let (lost, kept) = script.records.split_at(7);
    lost.iter()
        .for_each(|record| writer.push(record.clone()).unwrap());
    assert!(writer.run().read().lost_after_ns().is_some());

    std::fs::create_dir(&path).unwrap();
    crate::process::eventually("the next try", || {
        writer.flush();
        writer.run().read().lost_after_ns().is_none().then_some(())
    });
    kept.iter()
        .for_each(|record| writer.push(record.clone()).unwrap());
    writer.finish().unwrap();

    let run = open_folder(&path).unwrap();
    assert_eq!(
        assert_is_a_prefix(&script, &run),
        script.cuts.last().unwrap().end_ns
    );
    let run = run.read();
    let gaps: Vec<_> = query::overview(&run)
        .gaps
        .iter()
        .map(|gap| (gap.to_ns, gap.lost_snapshots))
        .collect();
    assert_eq!(
        (run.is_complete(), gaps),
        (true, vec![(script.cuts[1].end_ns, 2)])
    );
    assert_eq!(
        run.model.history.coarse(Default::default()).len(),
        script.cuts.len()
    );
    let at = |cut: usize| {
        let scope = Scope {
            to_ns: Some(script.cuts[cut].end_ns),
            ..Scope::default()
        };
        query::heap::sites(&run, &scope, &SitesQuery::default()).unwrap()
    };
    assert!(at(0).coverage.unwrap().notes[0].contains("gap"));
    assert_eq!(
        [1, 2].map(|cut| at(cut).total.unwrap().live_bytes()),
        [72, 73]
    );
}
