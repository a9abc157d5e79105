//! The chunks of records and the checkpoints that were read last, in any run. One range's questions all read the same ones.

use crate::store::{Chunk, Segment};
use lru::LruCache;
use parking_lot::Mutex;
use prost::bytes::Bytes;
use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Weak};

const MAX_BYTES: usize = 40 << 20;
const MAX_CHUNKS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// By the address of a chunk's segment, and its offset there.
static RECENT: LazyLock<Mutex<LruCache<(usize, u64), Unpacked>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(MAX_CHUNKS)));

struct Unpacked {
    /// Keeps the segment's address from being used again, but not its file open.
    _segment: Weak<Segment>,
    bytes: Bytes,
}

/// Like [`Chunk::bytes`].
pub(super) fn bytes(chunk: &Chunk) -> io::Result<Bytes> {
    let key = (Arc::as_ptr(&chunk.segment).addr(), chunk.offset);
    if let Some(known) = RECENT.lock().get(&key) {
        return Ok(known.bytes.clone());
    }
    let bytes = chunk.bytes()?;
    let mut recent = RECENT.lock();
    recent.put(
        key,
        Unpacked {
            _segment: Arc::downgrade(&chunk.segment),
            bytes: bytes.clone(),
        },
    );
    let mut held: usize = recent.iter().map(|(_, known)| known.bytes.len()).sum();
    while held > MAX_BYTES {
        held -= recent
            .pop_lru()
            .map_or(held, |(_, oldest)| oldest.bytes.len());
    }
    Ok(bytes)
}
