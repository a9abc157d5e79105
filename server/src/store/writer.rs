//! Writes one recording file.
//!
//! The `mcap` crate's writer sets up a compressor for each chunk, cannot take a chunk that is already
//! compressed, and always repeats the schema at the end. So the few records that we need are laid out here.

use super::records::{COMPRESSION, op};
use super::{FORMAT_VERSION, LABEL_OPCODE, MAGIC, MESSAGE_HEAD, PROFILE, Packed, label_checksum};
use heapline_proto::RECORDING_SCHEMA;
use heapline_proto::v1::{Content, Label};
use prost::Message;
use prost::bytes::BufMut;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

const SCHEMA_ID: u16 = 1;

/// A smaller file gets no MCAP summary. It would be much of the file, and other tools can scan so little.
const SUMMARY_FROM_BYTES: u64 = 1 << 20;

/// Dropping it leaves the file without a footer, which marks it as cut short.
pub(crate) struct ChunkWriter<W: Write> {
    output: W,
    length: u64,
    start_unix_ns: u64,
    labels: u32,
    /// For the summary.
    chunk_indexes: Vec<u8>,
    messages_by_channel: BTreeMap<u16, u64>,
    times: Option<(u64, u64)>,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(output: W, start_unix_ns: u64) -> io::Result<Self> {
        let mut bytes = MAGIC.to_vec();
        record(&mut bytes, op::HEADER, |body| {
            text(body, format!("{PROFILE}{FORMAT_VERSION}"));
            text(body, concat!("heapline ", env!("CARGO_PKG_VERSION")));
        });
        let (chunk_indexes, messages_by_channel, times) = Default::default();
        let mut writer = Self {
            output,
            length: 0,
            start_unix_ns,
            labels: 0,
            chunk_indexes,
            messages_by_channel,
            times,
        };
        writer.add_chunk(&mut bytes, &Packed::new(&[&schema_and_channels()])?, None);
        writer.append(&bytes).map(|_| writer)
    }

    /// Hands an encoded `Entry` to the operating system, and returns where in the file its chunk is.
    pub fn write(&mut self, label: &Label, entry: &[u8]) -> io::Result<Range<u64>> {
        let mut head = Vec::with_capacity(MESSAGE_HEAD);
        head.put_u8(op::MESSAGE);
        head.put_u64_le((MESSAGE_HEAD - super::RECORD_HEAD as usize + entry.len()) as u64);
        head.put_u16_le(label.content as u16);
        // The sequence number, then when it was logged and when published.
        head.put_u32_le(0);
        head.put_u64_le(self.time_of(label));
        head.put_u64_le(self.time_of(label));
        self.write_packed(label, &Packed::new(&[&head, entry])?)
    }

    /// Likewise for a chunk that another recording of this run holds under the same label.
    pub fn write_packed(&mut self, label: &Label, packed: &Packed) -> io::Result<Range<u64>> {
        let mut bytes = Vec::with_capacity(packed.compressed.len() + 256);
        self.add_chunk(
            &mut bytes,
            packed,
            Some((label.content as u16, self.time_of(label))),
        );
        let label = label.encode_to_vec();
        record(&mut bytes, LABEL_OPCODE, |body| {
            body.put_slice(&label);
            body.put_slice(&label_checksum(&label, self.labels));
        });
        self.labels += 1;
        self.append(&bytes)
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// Adds MCAP's summary and footer. A checksum or an offset of 0 means that there is none.
    pub fn finish(mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        record(&mut bytes, op::DATA_END, |body| body.put_u32_le(0));
        let mut summary_start = 0;
        if self.length >= SUMMARY_FROM_BYTES {
            summary_start = self.length + bytes.len() as u64;
            bytes.extend(schema_and_channels());
            record(&mut bytes, op::STATISTICS, |body| self.statistics(body));
            bytes.append(&mut self.chunk_indexes);
        }
        record(&mut bytes, op::FOOTER, |body| {
            body.put_u64_le(summary_start);
            body.put_bytes(0, 8 + 4);
        });
        bytes.put_slice(MAGIC);
        self.append(&bytes).map(drop)
    }

    fn time_of(&self, label: &Label) -> u64 {
        self.start_unix_ns.saturating_add(label.time_ns)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.output
            .write_all(bytes)
            .and_then(|()| self.output.flush())?;
        self.length += bytes.len() as u64;
        Ok(self.length - bytes.len() as u64..self.length)
    }

    /// `bytes` are appended next. `message` is the channel and time of the chunk's one message.
    fn add_chunk(&mut self, bytes: &mut Vec<u8>, packed: &Packed, message: Option<(u16, u64)>) {
        let (start, time) = (
            self.length + bytes.len() as u64,
            message.map_or(0, |(_, time)| time),
        );
        let compressed_size = packed.compressed.len() as u64;
        record(bytes, op::CHUNK, |body| {
            [time, time, packed.size]
                .into_iter()
                .for_each(|number| body.put_u64_le(number));
            body.put_u32_le(packed.checksum);
            text(body, COMPRESSION);
            body.put_u64_le(compressed_size);
            body.put_slice(&packed.compressed);
        });
        let Some((channel, _)) = message else { return };
        let end = self.length + bytes.len() as u64;
        record(bytes, op::MESSAGE_INDEX, |body| {
            body.put_u16_le(channel);
            text(body, [time, 0].map(u64::to_le_bytes).as_flattened());
        });
        record(&mut self.chunk_indexes, op::CHUNK_INDEX, |body| {
            [time, time, start, end - start]
                .into_iter()
                .for_each(|number| body.put_u64_le(number));
            by_channel(body, &BTreeMap::from([(channel, end)]));
            body.put_u64_le(self.length + bytes.len() as u64 - end);
            text(body, COMPRESSION);
            body.put_u64_le(compressed_size);
            body.put_u64_le(packed.size);
        });
        *self.messages_by_channel.entry(channel).or_default() += 1;
        self.times = Some(self.times.map_or((time, time), |(first, last)| {
            (first.min(time), last.max(time))
        }));
    }

    fn statistics(&self, body: &mut Vec<u8>) {
        let (first, last) = self.times.unwrap_or_default();
        body.put_u64_le(self.labels.into());
        body.put_u16_le(1);
        // Channels, attachments, metadata and chunks.
        [contents().count() as u32, 0, 0, self.labels + 1]
            .into_iter()
            .for_each(|n| body.put_u32_le(n));
        body.put_u64_le(first);
        body.put_u64_le(last);
        by_channel(body, &self.messages_by_channel);
    }
}

/// Each has the channel of its own number.
fn contents() -> impl Iterator<Item = Content> {
    (1..).map_while(|number| Content::try_from(number).ok())
}

fn schema_and_channels() -> Vec<u8> {
    let mut bytes = Vec::new();
    record(&mut bytes, op::SCHEMA, |body| {
        body.put_u16_le(SCHEMA_ID);
        text(body, "heapline.v1.Entry");
        text(body, "protobuf");
        text(body, RECORDING_SCHEMA);
    });
    for content in contents() {
        record(&mut bytes, op::CHANNEL, |body| {
            body.put_u16_le(content as u16);
            body.put_u16_le(SCHEMA_ID);
            text(
                body,
                content
                    .as_str_name()
                    .trim_start_matches("CONTENT_")
                    .to_lowercase(),
            );
            text(body, "protobuf");
            // No metadata.
            text(body, "");
        });
    }
    bytes
}

fn record(bytes: &mut Vec<u8>, opcode: u8, body: impl FnOnce(&mut Vec<u8>)) {
    bytes.put_u8(opcode);
    bytes.put_u64_le(0);
    let start = bytes.len();
    body(bytes);
    let length = (bytes.len() - start) as u64;
    bytes[start - 8..start].copy_from_slice(&length.to_le_bytes());
}

/// MCAP writes texts, lists and maps alike, behind their length in bytes.
fn text(body: &mut Vec<u8>, content: impl AsRef<[u8]>) {
    body.put_u32_le(content.as_ref().len() as u32);
    body.put_slice(content.as_ref());
}

fn by_channel(body: &mut Vec<u8>, numbers: &BTreeMap<u16, u64>) {
    let entry = |(channel, number): (&u16, &u64)| {
        [&channel.to_le_bytes()[..], &number.to_le_bytes()].concat()
    };
    text(body, numbers.iter().flat_map(entry).collect::<Vec<u8>>());
}
