//! One open file, and the chunks in it.

use super::records::{self, op};
use super::{MESSAGE_HEAD, Packed, RECORD_HEAD, damaged};
use crate::platform;
use heapline_proto::decode::merge_entry;
use heapline_proto::v1::{Content, Entry, Label};
use prost::bytes::Bytes;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Held open, so that whoever has one of its chunks can read it even after the file is deleted.
pub(crate) struct Segment {
    /// Empty outside a run's folder.
    pub path: PathBuf,
    file: File,
}

impl Segment {
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        Ok(Self::new(path.into(), File::open(path)?))
    }

    pub fn create(path: &Path) -> io::Result<Arc<Self>> {
        Ok(Self::new(
            path.into(),
            crate::platform::private::create(path)?,
        ))
    }

    pub fn new(path: PathBuf, file: File) -> Arc<Self> {
        Arc::new(Self { path, file })
    }

    pub fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub(super) fn read_at(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        Cursor {
            segment: self,
            offset,
        }
        .read_exact(&mut bytes)
        .map(|()| bytes)
    }

    /// Somewhere to write that fills a new file from its start.
    pub fn appender(self: &Arc<Self>) -> Box<dyn Write + Send> {
        Box::new(Cursor {
            segment: Arc::clone(self),
            offset: 0,
        })
    }
}

/// A place of one's own in a segment, so that a slow reader never holds up the writer.
struct Cursor<S> {
    segment: S,
    offset: u64,
}

impl Read for Cursor<&Segment> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        platform::read_at(&self.segment.file, bytes, self.offset)
            .inspect(|&count| self.offset += count as u64)
    }
}

impl Write for Cursor<Arc<Segment>> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        platform::write_at(&self.segment.file, bytes, self.offset)
            .inspect(|&count| self.offset += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Chunk {
    pub segment: Arc<Segment>,
    pub label: Label,
    /// Of its MCAP record.
    pub offset: u64,
    /// At least the record's.
    pub length: u64,
}

impl Chunk {
    pub fn is(&self, content: Content) -> bool {
        self.label.content == content as i32
    }

    pub fn entry(&self) -> io::Result<Entry> {
        let mut entry = Entry::default();
        merge_entry(&mut entry, &self.bytes()?)
            .map(|()| entry)
            .map_err(|error| self.damage(error))
    }

    /// The encoded [`Entry`].
    pub fn bytes(&self) -> io::Result<Bytes> {
        self.unpack(&self.packed()?)
    }

    /// Its checksum has not been checked.
    pub fn packed(&self) -> io::Result<Packed> {
        let record = Bytes::from(self.segment.read_at(self.offset, self.length)?);
        let body = record.get(RECORD_HEAD as usize..).unwrap_or_default();
        let chunk =
            records::zstd_chunk(body).ok_or_else(|| self.damage("it is not a whole zstd chunk"))?;
        Ok(Packed {
            compressed: record.slice_ref(chunk.compressed),
            size: chunk.size,
            checksum: chunk.checksum,
        })
    }

    pub fn unpack(&self, packed: &Packed) -> io::Result<Bytes> {
        let bytes = packed.content().map_err(|error| self.damage(error))?;
        if bytes.len() < MESSAGE_HEAD || bytes[0] != op::MESSAGE {
            return Err(self.damage("the chunk does not hold a message"));
        }
        Ok(Bytes::from(bytes).slice(MESSAGE_HEAD..))
    }

    pub fn damage(&self, cause: impl std::fmt::Display) -> io::Error {
        damaged(format!(
            "the recording is damaged at byte {}: {cause}",
            self.offset
        ))
    }
}
