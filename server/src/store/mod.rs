//! Recording files: MCAP, written and read one labelled chunk at a time.
//!
//! Invariants: files are only appended to, and a chunk that was read is whole and matches its checksum.

mod index;
mod packed;
mod records;
mod segment;
mod writer;

pub(crate) use index::{Index, scan};
pub(crate) use packed::Packed;
pub(crate) use segment::{Chunk, Segment};
pub(crate) use writer::ChunkWriter;

/// The first bytes of a recording.
pub(crate) const MAGIC: &[u8] = b"\x89MCAP0\r\n";

/// The MCAP profile is this and the format's version.
const PROFILE: &str = "heapline/";
const FORMAT_VERSION: u32 = 1;

const LABEL_OPCODE: u8 = 0x80;

/// An MCAP record starts with its opcode and its length.
const RECORD_HEAD: u64 = 9;

/// The length of an MCAP message record before its data.
const MESSAGE_HEAD: usize = RECORD_HEAD as usize + 22;

/// Follows each encoded label. It starts from the number of labels before, so a skipped chunk shows too.
fn label_checksum(label: &[u8], labels_before: u32) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(labels_before);
    hasher.update(label);
    hasher.finalize().to_le_bytes()
}

pub(crate) fn damaged(cause: impl ToString) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, cause.to_string())
}
