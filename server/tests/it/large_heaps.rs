//! The past of a heap whose recording lists the blocks that were reclaimed between its checkpoints.

use crate::queries::{TIGHT, info, saved_and_opened};
use crate::script::{STEP_NS, Script};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{BlockOrder, BlocksQuery, Record, Scope};
use heapline_server::query;
use heapline_server::run::{self, Run, RunWriter, Spacing, Target};
use std::fs::{self, File};
use std::path::Path;

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/v1-reclaimed.heapline"
);

/// A checkpoint after every second chunk of records, and a restart point after every ninth.
const SPACING: Spacing = Spacing {
    restart_bytes: 36 << 10,
    ..TIGHT
};

/// Blocks of two pools come and go at random, in addresses that are used again. At the end all are freed.
fn turning_over(seed: u64) -> Script {
    // The fixture depends on these rolls, so they are no library's.
    let (mut state, mut live) = (seed, Vec::new());
    let mut roll = |sides: usize| {
        state = state * 48_271 % 0x7fff_ffff;
        state as usize % sides
    };
    let mut text = String::from("alloc first 8 game::main pool=gpu;");
    for step in 0..150 {
        if step < 120 && (live.len() < 6 || roll(2) == 0) {
            let pool = if step % 7 == 0 { "pool=gpu" } else { "" };
            text += &format!(
                "alloc b{step} {} game::main>game::f{} {pool};",
                1 + step,
                step % 3
            );
            live.push(step);
        } else if !live.is_empty() {
            text += &format!("free b{};", live.swap_remove(roll(live.len())));
        }
        text += if step % 3 == 0 { "frame;" } else { "" };
    }
    Script::new(1, &(text + "end"))
}

fn push(mut writer: RunWriter, records: &[Record]) -> RunWriter {
    writer.spacing = SPACING;
    records
        .iter()
        .for_each(|record| writer.push(record.clone()).unwrap());
    writer
}

fn record(records: &[Record], target: Target) -> RunWriter {
    push(RunWriter::create(info(records), target), records)
}

fn folder(path: &Path) -> Target {
    Target::Folder {
        path: path.into(),
        segment_bytes: 1 << 20,
    }
}

/// The blocks that the run lists at `asked_ns` must be those that the script had at `script_ns`.
#[track_caller]
fn assert_blocks(script: &Script, script_ns: u64, run: &Run, asked_ns: u64) {
    for pool in ["", "gpu"] {
        let scope = Scope {
            to_ns: Some(asked_ns),
            pool: pool.into(),
            ..Scope::default()
        };
        let all = BlocksQuery {
            order: BlockOrder::Address.into(),
            limit: 1000,
            ..BlocksQuery::default()
        };
        let listed = query::heap::blocks(&run.read(), &scope, &all)
            .unwrap()
            .blocks;
        let live = script
            .blocks_of(pool)
            .filter(|block| block.is_live_at(script_ns));
        let mut live = Vec::from_iter(live.map(|block| (block.address, block.size)));
        live.sort_unstable();
        assert_eq!(
            Vec::from_iter(listed.into_iter().map(|row| (row.address, row.size))),
            Vec::from_iter(
                live.iter()
                    .map(|(address, size)| (format!("{address:#x}"), *size))
            ),
            "{pool:?} at {asked_ns}"
        );
    }
}

#[track_caller]
fn assert_every_cut(script: &Script, run: &Run) {
    let end_ns = run.read().model.position.time_ns;
    for cut in script.cuts.iter().filter(|cut| cut.end_ns <= end_ns) {
        assert_blocks(script, cut.end_ns, run, cut.end_ns);
    }
}

struct Chunk {
    channel: String,
    time_ns: u64,
    /// Where in the file its compressed content begins.
    place: usize,
}

fn chunks(bytes: &[u8]) -> Vec<Chunk> {
    let messages = mcap::MessageStream::new(bytes).unwrap();
    // A chunk names its compression, and then has the length of its content. The first holds only the schema.
    let named = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\x04\0\0\0zstd"));
    let chunk = |(message, at): (mcap::Message, usize)| Chunk {
        channel: message.channel.topic.clone(),
        time_ns: message.log_time,
        place: at + 16,
    };
    messages
        .map(Result::unwrap)
        .zip(named.skip(1))
        .map(chunk)
        .collect()
}

#[test]
fn every_cut_has_its_blocks_while_the_run_goes_on_and_once_it_is_saved() {
    let script = turning_over(1);
    let mut writer = record(&script.records[..1], Target::Temporary);
    for records in script.records[1..].chunks(19) {
        writer = push(writer, records);
        if writer.run().read().model.position.time_ns > 0 {
            assert_every_cut(&script, writer.run());
            assert_every_cut(&script, &saved_and_opened(writer.run()));
        }
    }
}

#[test]
fn a_cut_is_not_replayed_from_the_restart_point_before_it() {
    let (script, file) = (turning_over(2), tempfile::NamedTempFile::new().unwrap());
    record(&script.records, Target::File(file.path().into()))
        .finish()
        .unwrap();
    let mut bytes = fs::read(&file).unwrap();
    let chunks = chunks(&bytes);
    let restart = chunks
        .iter()
        .position(|chunk| chunk.channel == "histograms")
        .unwrap();
    let shares = chunks[..restart]
        .iter()
        .filter(|chunk| chunk.channel == "blocks");
    shares.for_each(|share| bytes[share.place] ^= 0x55);
    fs::write(&file, bytes).unwrap();

    let run = run::open_file(File::open(&file).unwrap(), &|_, _| {}).unwrap();
    let later = script
        .cuts
        .iter()
        .filter(|cut| cut.end_ns >= chunks[restart].time_ns);
    later.for_each(|cut| assert_blocks(&script, cut.end_ns, &run, cut.end_ns));
    let scope = Scope {
        to_ns: Some(chunks[restart].time_ns - 5 * STEP_NS),
        ..Scope::default()
    };
    let earlier = query::heap::blocks(&run.read(), &scope, &BlocksQuery::default());
    assert!(earlier.unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_crash_within_a_list_of_reclaimed_blocks_loses_none() {
    let (script, file) = (turning_over(3), tempfile::NamedTempFile::new().unwrap());
    record(&script.records, Target::File(file.path().into()))
        .finish()
        .unwrap();
    let bytes = fs::read(&file).unwrap();
    let chunks = chunks(&bytes);
    let after_a_share = chunks
        .windows(2)
        .filter(|pair| pair[0].channel == "reclaimed");
    let places = Vec::from_iter(after_a_share.map(|pair| pair[1].place).take(8));
    assert_eq!(places.len(), 8);
    for place in places {
        let data = tempfile::tempdir().unwrap();
        fs::write(data.path().join("00000001.heapline"), &bytes[..place]).unwrap();
        let resumed =
            RunWriter::resume(run::open_folder(data.path()).unwrap(), folder(data.path()));
        push(resumed, &script.records[1..]).finish().unwrap();
        assert_every_cut(&script, &run::open_folder(data.path()).unwrap());
    }
}

#[test]
fn cuts_may_share_an_instant_with_a_checkpoint() {
    let script = turning_over(4);
    let coarse = |time_ns: u64| time_ns.next_multiple_of(7 * STEP_NS);
    let mut records = script.records.clone();
    for record in &mut records {
        if let Some(Kind::Snapshot(snapshot)) = &mut record.kind {
            for time_ns in [
                &mut snapshot.start_ns,
                &mut snapshot.end_ns,
                &mut snapshot.frame_start_ns,
            ] {
                *time_ns = coarse(*time_ns);
            }
        }
    }
    let writer = record(&records, Target::Temporary);
    for together in script
        .cuts
        .chunk_by(|a, b| coarse(a.end_ns) == coarse(b.end_ns))
    {
        let end_ns = together.last().unwrap().end_ns;
        assert_blocks(&script, end_ns, writer.run(), coarse(end_ns));
    }
}

#[test]
#[ignore = "run it once, before the format's release"]
fn write_the_fixture_with_reclaimed_blocks() {
    assert!(!Path::new(FIXTURE).exists());
    record(&turning_over(5).records, Target::File(FIXTURE.into()))
        .finish()
        .unwrap();
}

#[test]
fn the_first_lists_of_reclaimed_blocks_are_read() {
    let chunks = chunks(&fs::read(FIXTURE).unwrap());
    for channel in ["reclaimed", "interim_histograms"] {
        assert!(chunks.iter().any(|chunk| chunk.channel == channel));
    }
    let run = run::open_file(File::open(FIXTURE).unwrap(), &|_, _| {}).unwrap();
    assert!(run.read().is_complete());
    let script = turning_over(5);
    assert_every_cut(&script, &run);
    for cut in script.cuts.iter().step_by(9) {
        let scope = Scope {
            from_ns: Some(cut.end_ns / 2),
            to_ns: Some(cut.end_ns),
            search: "f1".into(),
            ..Scope::default()
        };
        crate::naive::check(&script, &run.read(), &scope);
    }
}
