//! Where a ledger's segments come from, and the typed views of their words.
#![allow(unsafe_code)]

use super::{BlockRecord, CHUNK_WORDS, Header, Level, Row, SEGMENT_WORDS, Seat, chunks::Segment};
use crate::{arena::Arena, platform::shared::SharedMemory};
use std::{slice, sync::atomic::AtomicU64};

pub(crate) enum Source {
    /// For a reader in this process.
    Private(Arena),
    #[cfg_attr(not(tuned), allow(dead_code))]
    Shared(SharedMemory),
}

impl Source {
    /// The segment with this index. Each is asked for once, in order, and stays mapped for as long as the source lives.
    pub(super) fn segment(&mut self, index: usize) -> Option<&'static Segment> {
        let words = match self {
            Self::Private(arena) => arena.take(SEGMENT_WORDS),
            Self::Shared(memory) => memory.map(index, SEGMENT_WORDS),
        }?;
        words.as_chunks::<CHUNK_WORDS>().0.try_into().ok()
    }

    pub(super) fn discard(&self, words: &'static [AtomicU64]) {
        match self {
            Self::Private(_) => Arena::discard(words),
            Self::Shared(memory) => memory.discard(words),
        }
    }

    pub(super) fn release(&mut self) {
        match self {
            Self::Private(arena) => arena.release(),
            Self::Shared(memory) => memory.release(),
        }
    }
}

/// A record that can be laid over the ledger's words.
///
/// # Safety
/// It is `repr(C)`, a whole number of words long, and made of nothing but atomic integers and padding.
pub(crate) unsafe trait Record {}

// SAFETY: see the definition of each, and of its fields.
unsafe impl Record for Header {}
// SAFETY: likewise.
unsafe impl Record for Seat {}
// SAFETY: likewise.
unsafe impl Record for Row {}
// SAFETY: likewise.
unsafe impl Record for Level {}
// SAFETY: likewise.
unsafe impl Record for BlockRecord {}

/// As many records as the words hold; none if they are not aligned for it.
#[inline]
pub(crate) fn view<T: Record>(words: &[AtomicU64]) -> &[T] {
    let start = words.as_ptr().cast::<T>();
    if !start.is_aligned() {
        return &[];
    }
    // SAFETY: the memory is aligned and this long, any bits make a `T`, and all of it may change behind a reference.
    unsafe { slice::from_raw_parts(start, size_of_val(words) / size_of::<T>()) }
}
