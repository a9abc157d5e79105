//! The memory in which the program's threads keep their books, and from which a reader makes snapshots.
//!
//! It holds numbers and never pointers, so it can be shared with another process. Time is divided into epochs. In each,
//! a thread takes chunks for what it does; once the epoch has been cut and read, they are free again. While nobody
//! reads, an epoch just goes on, and its chunks follow the live heap and the sites, not the number of events.

mod chunks;
mod controls;
mod cuts;
mod journal;
mod log;
mod memory;
mod pace;
mod places;
mod records;
mod scanning;
mod waiting;

pub(crate) use chunks::{CHUNK_WORDS, Chunk, Kind, Listed, PERMANENT, SEGMENT_WORDS};
pub(crate) use controls::{Controls, HeapMode};
pub(crate) use cuts::{Cut, Cuts, Seat};
pub(crate) use journal::{Entry, JournalReader};
pub(crate) use log::{Event, Labels, MAX_FRAMES_AT_ONCE};
pub(crate) use memory::{Source, view};
pub(crate) use places::{CHUNK_RECORDS, PLACE_BITS, Place};
pub(crate) use records::{
    BlockRecord, Level, Recorded, Row, SITE_BITS, lifetime_code, lifetime_ticks,
};
#[cfg(traces)]
pub(crate) use scanning::Exiting;
#[cfg(tuned)]
pub(crate) use waiting::Call;
pub(crate) use waiting::{Awaited, Errand, LONG_WAIT_NS, WaitMode, Waiting, Whereabouts};

use crate::{guest::lock, own_code};
use std::sync::{
    Mutex, OnceLock,
    atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// Names this layout. Only the same version of the SDK can read a ledger.
#[cfg(tuned)]
pub(crate) const LAYOUT: &str = concat!(env!("CARGO_PKG_VERSION"), "-3");

/// Why a ledger cannot be read on.
#[derive(Debug, PartialEq)]
pub struct Damage(pub(crate) &'static str);

impl std::fmt::Display for Damage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "the profiler's records in the program's memory are damaged ({})",
            self.0
        )
    }
}

impl std::error::Error for Damage {}

impl Damage {
    /// As a blind spot gives it.
    pub(crate) fn reason(&self) -> String {
        format!(
            "The run ends early, because {self}. The program may have written to memory that is not its own."
        )
    }
}

/// The start of the ledger.
#[repr(C)]
pub(crate) struct Header {
    pub cuts: cuts::Cuts,
    pub controls: Controls,
    pub pace: pace::Pace,
    pub facts: Facts,
    pub scanning: scanning::Scanning,
    segments: AtomicU64,
    journal: journal::Extent,
}

/// What only the program can know, and the reader needs.
#[repr(C, align(128))]
pub(crate) struct Facts {
    /// Whether stamps are the cycle counter's, and not nanoseconds.
    pub uses_cycles: AtomicU64,
    pub start_stamp: AtomicU64,
    pub start_ns: AtomicU64,
    /// The first and last address of the SDK's own heap, and how much of it is in use.
    pub own_heap: [AtomicU64; 2],
    pub own_heap_bytes: AtomicU64,
    /// Allocations and frees that went unrecorded for want of memory.
    pub missed_events: AtomicU64,
    /// Calls of the hook that never returned.
    pub abandoned_events: AtomicU64,
    /// The id of the pool that holds the anonymous mappings, once there is one.
    pub mappings_pool: AtomicU64,
    pub has_python_arenas: AtomicU64,
    pub anonymous_bytes_at_start: AtomicU64,
    /// The peak of the largest child, if it ended during the run. This and the next are set at the end.
    pub largest_child_bytes: AtomicU64,
    pub may_have_running_fork: AtomicU64,
    /// The first and last address of the hooks that time waits, whose frames no stack shows.
    pub wait_hooks: [AtomicU64; 2],
    pub dropped_waits: AtomicU64,
    /// The thread that last ended a frame.
    pub frame_thread: AtomicU64,
    /// The reader's last word: one more than the bytes that the heap allocated in the run.
    pub receipt: AtomicU64,
}

pub(crate) struct Ledger {
    pub header: &'static Header,
    segments: Box<[OnceLock<&'static chunks::Segment>; chunks::MAX_SEGMENTS]>,
    /// Gives further segments. Its lock is held while one is added.
    source: Mutex<Source>,
    /// Where the search for a free chunk goes on, and the count of read epochs for which that holds.
    search: AtomicU64,
    journal: Mutex<journal::Cursor>,
}

impl Ledger {
    /// An empty ledger, or `None` for want of memory.
    pub fn create(source: Source) -> Option<Self> {
        let ledger = Self::open(source)?;
        ledger.reserve_header(size_of::<Header>());
        ledger.header.segments.store(1, Release);
        ledger.header.cuts.begin();
        Some(ledger)
    }

    /// The ledger that another process has made.
    pub fn open(mut source: Source) -> Option<Self> {
        let first = source.segment(0)?;
        let segments: Box<[_]> = (0..chunks::MAX_SEGMENTS).map(|_| OnceLock::new()).collect();
        segments[0].get_or_init(|| first);
        Some(Self {
            header: view(first[1..].as_flattened()).first()?,
            segments: segments.try_into().ok()?,
            source: Mutex::new(source),
            search: AtomicU64::new(0),
            journal: Mutex::default(),
        })
    }

    /// Makes the segments that the program has added visible to a reader in another process.
    pub fn follow_growth(&self) -> Result<(), Damage> {
        let count = self.header.segments.load(Acquire) as usize;
        let slots = self
            .segments
            .get(..count)
            .ok_or(Damage("too many segments"))?;
        for (index, slot) in slots
            .iter()
            .enumerate()
            .filter(|(_, slot)| slot.get().is_none())
        {
            let segment = lock(&self.source)
                .segment(index)
                .ok_or(Damage("a segment cannot be mapped"))?;
            slot.get_or_init(|| segment);
        }
        Ok(())
    }

    #[cold]
    fn grow(&self, index: usize) -> Option<&'static chunks::Segment> {
        let _own = own_code::scope();
        let (slot, mut source) = (self.segments.get(index)?, lock(&self.source));
        if slot.get().is_none() {
            let segment = source.segment(index)?;
            slot.get_or_init(|| segment);
            self.header.segments.fetch_max(index as u64 + 1, Release);
        }
        slot.get().copied()
    }

    /// All the seats that there are so far, taken or not.
    pub fn seats(&self) -> impl Iterator<Item = &'static Seat> {
        self.chunks_after(PERMANENT - 1)
            .filter(|chunk| chunk.kind == Kind::Seats)
            .flat_map(|chunk| view::<Seat>(chunk.words))
    }

    /// Counts an allocation or a free that could not be recorded.
    #[cold]
    pub fn note_missed(&self) {
        self.header.facts.missed_events.fetch_add(1, Relaxed);
    }

    /// Gives the memory back once the run is over. A thread that is still writing then writes to no effect.
    pub fn release(&self) {
        lock(&self.source).release();
    }
}
