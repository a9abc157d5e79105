//! A chunk's content, compressed.

use super::damaged;
use parking_lot::Mutex;
use prost::bytes::Bytes;
use std::io::{self, Read};
use zstd::bulk::Compressor;

/// The most that a chunk may hold once decompressed.
const MAX_CHUNK_BYTES: u64 = 1 << 30;

/// A chunk's size is only a claim, so a larger one gets its room as the data comes.
const BELIEVED_BYTES: u64 = 64 << 20;

/// Level 3 takes twice the time, and makes the stream's columns about a tenth smaller.
const ZSTD_LEVEL: i32 = 1;

/// Setting one up takes longer than compressing a small chunk, so a few are shared by all runs.
static IDLE: Mutex<Vec<(Compressor, Vec<u8>)>> = Mutex::new(Vec::new());
const MAX_IDLE: usize = 4;
const MAX_IDLE_BUFFER_BYTES: usize = 4 << 20;

pub(crate) struct Packed {
    pub(super) compressed: Bytes,
    /// The size and the checksum are those of the unpacked content.
    pub size: u64,
    pub(super) checksum: u32,
}

impl Packed {
    /// The content is these parts, joined.
    pub(super) fn new(parts: &[&[u8]]) -> io::Result<Self> {
        let (mut compressor, mut content) = IDLE.lock().pop().unwrap_or_default();
        parts
            .iter()
            .for_each(|part| content.extend_from_slice(part));
        compressor.set_compression_level(ZSTD_LEVEL)?;
        let compressed = compressor.compress(&content)?.into();
        let packed = Self {
            compressed,
            size: content.len() as u64,
            checksum: crc32fast::hash(&content),
        };
        content.clear();
        content.shrink_to(MAX_IDLE_BUFFER_BYTES);
        let mut idle = IDLE.lock();
        if idle.len() < MAX_IDLE {
            idle.push((compressor, content));
        }
        Ok(packed)
    }

    pub(super) fn content(&self) -> io::Result<Vec<u8>> {
        if self.size > MAX_CHUNK_BYTES {
            return Err(damaged("the chunk is over 1 GiB"));
        }
        let content = if self.size <= BELIEVED_BYTES {
            zstd::bulk::decompress(&self.compressed, self.size as usize)?
        } else {
            let mut content = Vec::new();
            zstd::Decoder::with_buffer(&*self.compressed)?
                .take(self.size)
                .read_to_end(&mut content)?;
            content
        };
        if crc32fast::hash(&content) == self.checksum {
            Ok(content)
        } else {
            Err(damaged("wrong checksum"))
        }
    }
}
