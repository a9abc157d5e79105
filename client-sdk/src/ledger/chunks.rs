//! Hands out the ledger's memory. The first chunk of a segment has a tag for each of the others, which says what it
//! holds and for which epoch. So a reader follows no links, and nobody frees a chunk: it expires.

use super::Ledger;
use crate::guest::lock;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

pub(crate) const CHUNK_WORDS: usize = 512;
const SEGMENT_CHUNKS: usize = CHUNK_WORDS / 2;
pub(crate) const SEGMENT_WORDS: usize = SEGMENT_CHUNKS * CHUNK_WORDS;
/// 2 GiB, which is a hundred million blocks that no reader has heard of.
pub(super) const MAX_SEGMENTS: usize = 2048;
/// So many segments keep their pages, whatever their use.
const KEPT_SEGMENTS: usize = 4;
const KIND_BITS: u32 = 3;
/// The epoch of a chunk that never expires.
pub(crate) const PERMANENT: u64 = u64::MAX >> KIND_BITS;

pub(crate) type Chunk = [AtomicU64; CHUNK_WORDS];
pub(super) type Segment = [Chunk; SEGMENT_CHUNKS];
pub(crate) type ChunkId = u32;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    /// Nothing for the reader, or nothing yet.
    Reserved,
    Seats,
    Journal,
    Log,
    /// Rows and levels.
    Sheet,
    Births,
    Reclaims,
}

const KINDS: [Kind; 7] = [
    Kind::Reserved,
    Kind::Seats,
    Kind::Journal,
    Kind::Log,
    Kind::Sheet,
    Kind::Births,
    Kind::Reclaims,
];

/// A chunk as a reader finds it.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    pub epoch: u64,
    pub kind: Kind,
    /// Orders the chunks of one kind and epoch.
    pub rank: u64,
    pub id: ChunkId,
    pub words: &'static Chunk,
}

impl Listed {
    /// Whether the other is of the same kind, and lies right behind this one.
    pub fn is_before(&self, other: &Self) -> bool {
        self.kind == other.kind && self.id + 1 == other.id
    }
}

#[inline]
fn tag(epoch: u64, kind: Kind) -> u64 {
    epoch << KIND_BITS | kind as u64
}

impl Ledger {
    pub(super) fn reserve_header(&self, bytes: usize) {
        for segment in self.segments().take(1) {
            for tag_word in &segment[0][1..=bytes.div_ceil(size_of::<Chunk>())] {
                tag_word.store(tag(PERMANENT, Kind::Reserved), Relaxed);
            }
        }
    }

    fn segments(&self) -> impl Iterator<Item = &'static Segment> {
        self.segments.iter().map_while(|slot| slot.get().copied())
    }

    /// A chunk of zeros. It takes no lock unless the ledger has to grow, and prefers low ids, so that few pages are
    /// ever touched.
    #[inline(never)]
    pub fn take_chunk(
        &self,
        epoch: u64,
        kind: Kind,
        rank: u64,
    ) -> Option<(ChunkId, &'static Chunk)> {
        let read = self.header.cuts.read_until();
        let search = self.search.load(Relaxed);
        let mut id = if search >> 32 == read & 0xffff_ffff {
            search as u32 as usize
        } else {
            0
        };
        loop {
            let (index, first) = (id / SEGMENT_CHUNKS, (id % SEGMENT_CHUNKS).max(1));
            let segment = match self.segments.get(index)?.get() {
                Some(segment) => segment,
                None => self.grow(index)?,
            };
            let (tags, ranks) = segment[0].split_at(SEGMENT_CHUNKS);
            let claim = |old: u64| (old >> KIND_BITS <= read).then_some(tag(epoch, Kind::Reserved));
            if let Some(at) = (first..SEGMENT_CHUNKS)
                .find(|&at| tags[at].try_update(AcqRel, Relaxed, claim).is_ok())
            {
                id = index * SEGMENT_CHUNKS + at;
                self.search.store(read << 32 | (id as u64 + 1), Relaxed);
                // Not with `memset`, in which ThreadSanitizer would see a race with the chunk's last owner.
                segment[at].iter().for_each(|word| word.store(0, Relaxed));
                ranks[at].store(rank, Relaxed);
                tags[at].store(tag(epoch, kind), Release);
                if epoch != PERMANENT {
                    self.header.pace.count_taken(kind);
                }
                return Some((id as ChunkId, &segment[at]));
            }
            id = (index + 1) * SEGMENT_CHUNKS;
        }
    }

    /// The chunk and its rank, if it is still the one that was taken for this purpose. What it held before that is then
    /// out of sight.
    #[inline]
    pub(super) fn chunk_if(
        &self,
        id: ChunkId,
        epoch: u64,
        kind: Kind,
    ) -> Option<(&'static Chunk, u64)> {
        let segment = self.segments.get(id as usize / SEGMENT_CHUNKS)?.get()?;
        let at = id as usize % SEGMENT_CHUNKS;
        (segment[0][at].load(Acquire) == tag(epoch, kind))
            .then(|| (&segment[at], segment[0][SEGMENT_CHUNKS + at].load(Relaxed)))
    }

    /// The chunks that have not expired.
    pub fn chunks_after(&self, read: u64) -> impl Iterator<Item = Listed> {
        self.segments()
            .enumerate()
            .flat_map(move |(index, segment)| {
                (1..SEGMENT_CHUNKS).filter_map(move |at| {
                    let tag =
                        Some(segment[0][at].load(Acquire)).filter(|tag| tag >> KIND_BITS > read)?;
                    Some(Listed {
                        epoch: tag >> KIND_BITS,
                        kind: *KINDS.get(tag as usize % (1 << KIND_BITS))?,
                        rank: segment[0][SEGMENT_CHUNKS + at].load(Relaxed),
                        id: (index * SEGMENT_CHUNKS + at) as ChunkId,
                        words: &segment[at],
                    })
                })
            })
    }

    /// Gives back the pages of chunks that have been read, and [follow](Listed::is_before) each other.
    pub fn discard(&self, chunks: &[Listed]) {
        let words = || {
            let first = chunks.first()?.id as usize;
            let segment = self.segments.get(first / SEGMENT_CHUNKS)?.get()?;
            segment[first % SEGMENT_CHUNKS..].get(..chunks.len())
        };
        words().inspect(|words| lock(&self.source).discard(words.as_flattened()));
    }

    /// The memory that chunks have been written to.
    pub fn touched_bytes(&self) -> u64 {
        let touched = |segment: &Segment| {
            segment[0][..SEGMENT_CHUNKS]
                .iter()
                .filter(|tag| tag.load(Relaxed) != 0)
                .count()
                + 1
        };
        (self.segments().map(touched).sum::<usize>() * size_of::<Chunk>()) as u64
    }

    /// Gives back the pages of the segments that no epoch after `idle_since`, which has been read, has used.
    pub fn trim(&self, idle_since: u64) {
        for segment in self.segments().skip(KEPT_SEGMENTS) {
            let tags = &segment[0][1..SEGMENT_CHUNKS];
            if tags.iter().all(|tag| tag.load(Relaxed) == 0) {
                continue;
            }
            let hold = |old: u64| {
                (old >> KIND_BITS <= idle_since).then_some(tag(PERMANENT, Kind::Reserved))
            };
            let held = tags
                .iter()
                .take_while(|tag| tag.try_update(AcqRel, Relaxed, hold).is_ok())
                .count();
            if held == tags.len() {
                lock(&self.source).discard(segment[1..].as_flattened());
            }
            let expired = if held == tags.len() {
                0
            } else {
                tag(idle_since, Kind::Reserved)
            };
            tags[..held]
                .iter()
                .for_each(|tag| tag.store(expired, Release));
        }
    }
}
