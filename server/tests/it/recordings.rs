//! Files that are cut, damaged or from the future.

use crate::queries::{TIGHT, info};
use crate::script::{Script, records};
use heapline_proto::v1::{BlocksQuery, Scope, SitesQuery};
use heapline_proto::wire;
use heapline_server::load::Loader;
use heapline_server::query;
use heapline_server::run::{Run, RunWriter, Target};
use heapline_server::symbols::Symbolizer;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;

fn growing() -> Script {
    let steps: String =
        (0..12).map(|block| format!("alloc b{block} {} main>grow{}; frame;", block + 1, block % 3)).collect();
    Script::new(1, &(steps + "end"))
}

pub fn recording_of(script: &Script) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = RunWriter::create(info(&script.records), Target::File(file.path().into()));
    writer.spacing = TIGHT;
    script.records.iter().for_each(|record| writer.push(record.clone()).unwrap());
    writer.finish().unwrap();
    std::fs::read(file.path()).unwrap()
}

fn dump_of(script: &Script) -> Vec<u8> {
    let messages = script.records.iter().map(|record| wire::pack(&wire::encode(record.clone())));
    let framed = messages.flat_map(|message| [(message.len() as u32).to_le_bytes().into(), message]);
    [wire::DUMP_MAGIC.to_vec()].into_iter().chain(framed).flatten().collect()
}

fn load(bytes: &[u8]) -> anyhow::Result<Arc<Run>> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Loader::new(&Symbolizer::new(Vec::new())).load_file(file, "test.heapline")
}

/// The run must be the script as of one of its cuts. Returns that cut's time.
fn assert_is_a_prefix(script: &Script, run: &Run) -> u64 {
    let run = run.read();
    let time_ns = run.model.position.time_ns;
    assert!(time_ns == 0 || script.cuts.iter().any(|cut| cut.end_ns == time_ns));
    let by_site =
        query::sites(&run, &Scope::default(), &SitesQuery::default()).unwrap().total.unwrap().live_bytes();
    let by_block = query::blocks(&run, &Scope::default(), &BlocksQuery::default()).unwrap().bytes;
    assert_eq!(
        [by_site as u64, by_block, run.model.totals(0).live_bytes],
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
        for length in
            (2..whole.len()).filter(|length| length % 13 == 0 || whole.len() - length < 40 || *length < 40)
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
        assert!(times.is_sorted() && times.iter().collect::<BTreeSet<_>>().len() >= 6, "{times:?}");
    }
}

#[test]
fn a_damaged_byte_never_gives_a_wrong_figure() {
    let script = growing();
    let whole = recording_of(&script);
    let mut noticed = 0;
    // Each chunk names its compression, and so does its entry in the index. The first holds only the schema.
    let framing =
        whole.windows(4).enumerate().filter(|(_, window)| window == b"zstd").map(|(place, _)| place);
    let framing: Vec<usize> = framing.collect();
    for place in (framing[1] - 50..framing[framing.len() / 2] + 200).step_by(11) {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x55;
        if let Ok(run) = load(&bytes) {
            let is_short = assert_is_a_prefix(&script, &run) < script.cuts.last().unwrap().end_ns;
            assert!(!(is_short && run.read().is_complete()), "byte {place}");
            noticed += usize::from(
                run.read().model.warnings.iter().any(|warning| warning.contains("damaged at byte")),
            );
        }
    }
    assert!(noticed > 0);
}

#[test]
fn a_newer_format_is_refused_with_advice() {
    let mut bytes = recording_of(&growing());
    let version = bytes.windows(10).position(|window| window == b"heapline/1").unwrap() + 9;
    bytes[version] = b'2';
    let message = format!("{:#}", load(&bytes).err().unwrap());
    assert!(
        message.contains("test.heapline") && message.contains("version 2") && message.contains("upgrade"),
        "{message}"
    );
}

#[test]
fn a_recording_is_mcap_that_others_can_read() {
    let bytes = recording_of(&growing());
    let summary = mcap::Summary::read(&bytes).unwrap().unwrap();
    assert_eq!(
        summary.schemas.values().map(|schema| schema.name.as_str()).collect::<Vec<_>>(),
        ["heapline.v1.Entry"]
    );
    let messages: Vec<_> = mcap::MessageStream::new(&bytes).unwrap().map(Result::unwrap).collect();
    let entries = messages
        .iter()
        .map(|message| <heapline_proto::v1::Entry as prost::Message>::decode(&*message.data).unwrap());
    // Twelve frames, a last snapshot and the end.
    assert_eq!(entries.map(|entry| entry.records.len()).sum::<usize>(), 14);
    assert_eq!(summary.chunk_indexes.len(), messages.len() + 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_and_the_present_goes_on() {
    let records = records("alloc a 64 main; cut; alloc b 8 main; cut; alloc c 1 main; end");
    let mut writer = RunWriter::create(info(&records), Target::File("/dev/full".into()));
    records.into_iter().for_each(|record| writer.push(record).unwrap());
    let run = Arc::clone(writer.run());
    assert_eq!(writer.finish().unwrap_err().kind(), std::io::ErrorKind::StorageFull);

    let run = run.read();
    assert!(query::overview(&run).warnings[0].contains("No space left"));
    assert_eq!(query::blocks(&run, &Scope::default(), &BlocksQuery::default()).unwrap().bytes, 73);
    let past =
        query::sites(&run, &Scope { to_ns: Some(4_000_000), ..Scope::default() }, &SitesQuery::default());
    assert!(past.unwrap().coverage.unwrap().notes[0].contains("the disk could not be written"));
}
