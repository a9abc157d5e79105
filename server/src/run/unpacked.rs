//! The chunks of records and the checkpoints that were read last, in any run. One range's questions all read the same ones.

use crate::store::{Chunk, Segment};
use parking_lot::Mutex;
use prost::bytes::Bytes;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

const MAX_BYTES: usize = 40 << 20;
const MAX_CHUNKS: usize = 256;

/// Oldest first.
static RECENT: Mutex<VecDeque<Unpacked>> = Mutex::new(VecDeque::new());

struct Unpacked {
    /// Weak, so that a deleted file is closed.
    segment: Weak<Segment>,
    offset: u64,
    bytes: Bytes,
}

/// Like [`Chunk::bytes`].
pub(super) fn bytes(chunk: &Chunk) -> io::Result<Bytes> {
    let segment = Arc::downgrade(&chunk.segment);
    let is_it = |known: &Unpacked| known.offset == chunk.offset && known.segment.ptr_eq(&segment);
    let known = RECENT
        .lock()
        .iter()
        .find(|known| is_it(known))
        .map(|known| known.bytes.clone());
    let bytes = known.map_or_else(|| chunk.bytes(), Ok)?;

    let mut recent = RECENT.lock();
    recent.retain(|known| !is_it(known) && known.segment.strong_count() > 0);
    recent.push_back(Unpacked {
        segment,
        offset: chunk.offset,
        bytes: bytes.clone(),
    });
    let mut held: usize = recent.iter().map(|known| known.bytes.len()).sum();
    while held > MAX_BYTES || recent.len() > MAX_CHUNKS {
        held -= recent.pop_front().map_or(0, |oldest| oldest.bytes.len());
    }
    Ok(bytes)
}
