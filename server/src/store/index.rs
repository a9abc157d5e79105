//! Finds a run's chunks.

use super::records::{self, op};
use super::{
    Chunk, FORMAT_VERSION, LABEL_OPCODE, MAGIC, PROFILE, RECORD_HEAD, Segment, damaged,
    label_checksum,
};
use heapline_proto::v1::{Content, Label};
use prost::Message;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// Headers and labels are far shorter.
const MAX_SMALL_RECORD: u64 = 1 << 16;

pub(crate) struct Scan {
    pub chunks: Vec<Chunk>,
    /// Its writer closed it, and nothing has been cut off.
    pub whole: bool,
}

/// Lists a file's chunks by hopping from label to label, as far as they are whole.
pub(crate) fn scan(segment: &Arc<Segment>) -> io::Result<Scan> {
    let end = segment.len()?;
    let mut scan = Scan {
        chunks: Vec::new(),
        whole: false,
    };
    let (mut at, mut chunk, mut labels) = (MAGIC.len() as u64, None, 0);
    let mut chunk_records = 0;
    while at + RECORD_HEAD <= end {
        let head = segment.read_at(at, RECORD_HEAD)?;
        let length = u64::from_le_bytes(head[1..].try_into().map_err(damaged)?);
        let Some(next) = (at + RECORD_HEAD)
            .checked_add(length)
            .filter(|&next| next <= end)
        else {
            break;
        };
        let body = || segment.read_at(at + RECORD_HEAD, length.min(MAX_SMALL_RECORD));
        match head[0] {
            // A crash can leave zeros where the data never arrived.
            0 => break,
            opcode if at == MAGIC.len() as u64 => check_header(opcode, &body()?)?,
            op::CHUNK => (chunk, chunk_records) = (Some((at, next - at)), chunk_records + 1),
            LABEL_OPCODE => {
                let (Some(label), Some((offset, length))) =
                    (read_label(&body()?, labels), chunk.take())
                else {
                    break;
                };
                labels += 1;
                if label.content() != Content::Unspecified {
                    scan.chunks.push(Chunk {
                        segment: Arc::clone(segment),
                        label,
                        offset,
                        length,
                    });
                }
            }
            op::FOOTER => {
                // The first chunk is the schema, which has no label. A segment may hold nothing else.
                scan.whole = (chunk.is_none() || chunk_records == 1)
                    && segment
                        .read_at(next, MAGIC.len() as u64)
                        .is_ok_and(|tail| tail == MAGIC);
                break;
            }
            _ => {}
        }
        at = next;
    }
    Ok(scan)
}

fn read_label(body: &[u8], labels_before: u32) -> Option<Label> {
    let (label, checksum) = body.split_last_chunk()?;
    Label::decode(label)
        .ok()
        .filter(|_| *checksum == label_checksum(label, labels_before))
}

fn check_header(opcode: u8, body: &[u8]) -> io::Result<()> {
    let Some(profile) = records::profile(body).filter(|_| opcode == op::HEADER) else {
        return Err(damaged("the recording's header is damaged"));
    };
    match profile
        .strip_prefix(PROFILE)
        .and_then(|version| version.parse::<u32>().ok())
    {
        None => Err(damaged(
            "this is an MCAP file, but not a Heapline recording",
        )),
        Some(version) if version > FORMAT_VERSION => Err(damaged(format!(
            "the recording has format version {version}, and this Heapline reads up to version \
             {FORMAT_VERSION}; upgrade Heapline to open it"
        ))),
        Some(_) => Ok(()),
    }
}

/// A run's chunks in the order that they were written, over all its segments.
#[derive(Clone, Default)]
pub(crate) struct Index {
    pub chunks: Vec<Chunk>,
}

impl Index {
    /// How many chunks were written by this time.
    pub fn count_until(&self, time_ns: u64) -> usize {
        self.chunks
            .partition_point(|chunk| chunk.label.time_ns <= time_ns)
    }

    /// The last checkpoint among the first `count` chunks.
    pub fn checkpoint_within(&self, count: usize) -> Option<usize> {
        self.chunks[..count]
            .iter()
            .rposition(|chunk| chunk.is(Content::Checkpoint))
    }

    /// The chunks of the last restart point among the first `count`: blocks, histograms, checkpoint.
    pub fn restart_within(&self, count: usize) -> Option<Range<usize>> {
        let chunks = &self.chunks[..count];
        let together = |a: &Chunk, b: &Chunk| Arc::ptr_eq(&a.segment, &b.segment);
        let histograms = chunks.windows(2).rposition(|pair| {
            pair[0].is(Content::Histograms)
                && pair[1].is(Content::Checkpoint)
                && together(&pair[0], &pair[1])
        })?;
        let is_share =
            |chunk: &&Chunk| chunk.is(Content::Blocks) && together(chunk, &chunks[histograms]);
        Some(
            histograms
                - chunks[..histograms]
                    .iter()
                    .rev()
                    .take_while(is_share)
                    .count()..histograms + 2,
        )
    }

    /// Forgets restart points that a crash left unfinished, so that a copy cannot join one to the next.
    pub fn drop_unfinished_restarts(chunks: &mut Vec<Chunk>) {
        while chunks
            .last()
            .is_some_and(|chunk| chunk.is(Content::Blocks) || chunk.is(Content::Histograms))
        {
            chunks.pop();
        }
    }
}
