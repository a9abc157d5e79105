//! Writes one recording file.

use super::{FORMAT_VERSION, LABEL_OPCODE, PROFILE, label_checksum};
use heapline_proto::RECORDING_SCHEMA;
use heapline_proto::v1::{Content, Label};
use mcap::records::MessageHeader;
use mcap::write::NoSeek;
use mcap::{Compression, McapError, WriteOptions};
use prost::Message;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const ZSTD_LEVEL: u32 = 3;

pub(crate) struct ChunkWriter<W: Write> {
    mcap: mcap::Writer<NoSeek<BufWriter<Counted<W>>>>,
    written: Arc<AtomicU64>,
    /// By `Content`, from 1.
    channels: Vec<u16>,
    start_unix_ns: u64,
    labels: u32,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(output: W, start_unix_ns: u64) -> io::Result<Self> {
        let written = Arc::new(AtomicU64::new(0));
        let mut mcap = WriteOptions::new()
            .profile(format!("{PROFILE}{FORMAT_VERSION}"))
            .library(concat!("heapline ", env!("CARGO_PKG_VERSION")))
            .compression(Some(Compression::Zstd))
            .compression_level(ZSTD_LEVEL)
            .compression_threads(0)
            .chunk_size(None)
            .disable_seeking(true)
            .calculate_data_section_crc(false)
            .create(NoSeek::new(BufWriter::new(Counted { output, written: Arc::clone(&written) })))
            .map_err(io_error)?;
        let schema = mcap.add_schema("heapline.v1.Entry", "protobuf", RECORDING_SCHEMA).map_err(io_error)?;
        let channels = (1..).map_while(|number| Content::try_from(number).ok()).map(|content| {
            let topic = content.as_str_name().trim_start_matches("CONTENT_").to_lowercase();
            mcap.add_channel(schema, &topic, "protobuf", &BTreeMap::new()).map_err(io_error)
        });
        let channels = channels.collect::<io::Result<_>>()?;
        mcap.flush().map_err(io_error)?;
        Ok(Self { mcap, written, channels, start_unix_ns, labels: 0 })
    }

    /// Hands an encoded `Entry` to the operating system, and returns where in the file its chunk is.
    pub fn write(&mut self, label: &Label, entry: &[u8]) -> io::Result<Range<u64>> {
        let start = self.len();
        let time = self.start_unix_ns.saturating_add(label.time_ns);
        let channel_id = self.channels[label.content as usize - 1];
        let header = MessageHeader { channel_id, sequence: 0, log_time: time, publish_time: time };
        self.mcap.write_to_known_channel(&header, entry).map_err(io_error)?;
        let mut body = label.encode_to_vec();
        body.extend(label_checksum(&body, self.labels));
        self.labels += 1;
        self.mcap.write_private_record(LABEL_OPCODE, &body, Default::default()).map_err(io_error)?;
        self.mcap.flush().map_err(io_error)?;
        Ok(start..self.len())
    }

    pub fn len(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// Adds MCAP's index and footer.
    pub fn finish(mut self) -> io::Result<()> {
        self.mcap.finish().map_err(io_error)?;
        self.mcap.into_inner().flush()
    }

    /// Stops without a footer, which marks the file as cut short.
    pub fn abandon(self) {
        drop(self.mcap.into_inner());
    }
}

fn io_error(error: McapError) -> io::Error {
    match error {
        McapError::Io(error) => error,
        other => io::Error::other(other),
    }
}

struct Counted<W> {
    output: W,
    written: Arc<AtomicU64>,
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.output.write(bytes)?;
        self.written.fetch_add(count as u64, Relaxed);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
