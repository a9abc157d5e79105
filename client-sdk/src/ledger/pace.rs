//! Keeps zones and frames, which do not cancel as the heap's events do, from outrunning the reader.
//!
//! A thread waits only while the reader is seen to be working. Otherwise it gives up time detail, which is counted.

use super::{Kind, Ledger};
use crate::{monotonic, own_code, platform::doorbell};
use std::{
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

/// A reader that has got nowhere for this long is stopped or dead.
const SILENCE_NS: u64 = 500_000_000;
/// The logs may take 4 MiB, beside a chunk for each thread.
const LOG_CHUNKS: u64 = 1024;
/// With this many, the reader is woken and cuts early.
const EAGER_LOG_CHUNKS: u64 = 192;
/// Beyond this many chunks in all, only a few frames may wait for the reader.
const FRAME_CHUNKS: u64 = 2048;
const FEW_FRAMES: u64 = 8;
/// The reader is woken after so many chunks of blocks, to see whether the epoch is getting too large for it.
const BLOCK_CHUNKS_A_WAKE: u64 = 512;
const POLL: Duration = Duration::from_micros(100);

#[repr(C, align(128))]
pub(crate) struct Pace {
    /// Chunks so far: of all kinds, of logs, and of blocks.
    taken: [AtomicU64; 3],
    read: [AtomicU64; 3],
    pub seats: AtomicU64,
    /// When the reader last got somewhere, or had nothing to do.
    heartbeat_ns: AtomicU64,
    pub waited_ns: AtomicU64,
    doorbell: AtomicU32,
}

impl Pace {
    pub(super) fn count_taken(&self, kind: Kind) {
        self.taken[0].fetch_add(1, Relaxed);
        let (which, every) = match kind {
            Kind::Log => (1, EAGER_LOG_CHUNKS),
            Kind::Births | Kind::Reclaims => (2, BLOCK_CHUNKS_A_WAKE),
            _ => return,
        };
        if (self.taken[which].fetch_add(1, Relaxed) + 1).is_multiple_of(every) {
            self.wake_reader();
        }
    }

    pub fn count_read(&self, kinds: impl Iterator<Item = Kind>) {
        let mut counts = [0; 3];
        for kind in kinds {
            counts[0] += 1;
            counts[1] += u64::from(kind == Kind::Log);
            counts[2] += u64::from(matches!(kind, Kind::Births | Kind::Reclaims));
        }
        for (read, count) in self.read.iter().zip(counts) {
            read.fetch_add(count, Relaxed);
        }
        self.beat();
    }

    fn unread(&self, which: usize) -> u64 {
        self.taken[which]
            .load(Relaxed)
            .saturating_sub(self.read[which].load(Relaxed))
    }

    /// The unread chunks of the heap's records, beyond the few that any thread takes.
    pub fn heap_chunks(&self) -> u64 {
        self.unread(0)
            .saturating_sub(self.unread(1))
            .saturating_sub(self.seats.load(Relaxed).saturating_mul(3))
    }

    /// The unread chunks of births and reclaims, beyond the two that any thread takes.
    pub fn block_chunks(&self) -> u64 {
        self.unread(2)
            .saturating_sub(self.seats.load(Relaxed).saturating_mul(2))
    }

    pub fn wants_cut(&self) -> bool {
        self.unread(1) >= EAGER_LOG_CHUNKS
    }

    pub fn beat(&self) {
        self.heartbeat_ns.store(monotonic::now_ns(), Relaxed);
    }

    pub fn reader_is_working(&self) -> bool {
        monotonic::now_ns() < self.heartbeat_ns.load(Relaxed).saturating_add(SILENCE_NS)
    }

    pub fn wake_reader(&self) {
        self.doorbell.fetch_add(1, Release);
        doorbell::ring(&self.doorbell);
    }

    /// What to pass to [`Self::nap`], taken before looking for work.
    pub fn rings(&self) -> u32 {
        self.doorbell.load(Acquire)
    }

    /// Where the reader sleeps, unless it has been woken since it saw `rings`.
    pub fn nap(&self, rings: u32, limit: Duration) {
        doorbell::wait(&self.doorbell, rings, limit);
    }

    /// Waits for as long as the reader is working, and tells whether `is_done`. The thread must have left its seat.
    #[cold]
    pub fn wait_until(&self, is_done: impl Fn() -> bool) -> bool {
        if self.reader_is_working() {
            let _own = own_code::scope();
            self.wake_reader();
            while !is_done() && self.reader_is_working() {
                std::thread::sleep(POLL);
            }
        }
        is_done()
    }
}

impl Ledger {
    /// Whether a thread that has left its seat may go on to take a chunk for time data.
    pub fn makes_room_for_log(&self) -> bool {
        let pace = &self.header.pace;
        self.makes_room(|| pace.unread(1) < LOG_CHUNKS + pace.seats.load(Relaxed))
    }

    /// Waits may take half of the room, which leaves the rest to zones.
    #[cfg(tuned)]
    pub fn has_room_for_waits(&self) -> bool {
        let pace = &self.header.pace;
        pace.unread(1) < LOG_CHUNKS / 2 + pace.seats.load(Relaxed)
    }

    /// Whether a thread that has left its seat may go on to cut.
    pub fn makes_room_for_frame(&self) -> bool {
        let (cuts, pace) = (&self.header.cuts, &self.header.pace);
        self.makes_room(|| {
            !cuts.is_full() && (cuts.waiting() < FEW_FRAMES || pace.unread(0) < FRAME_CHUNKS)
        })
    }

    fn makes_room(&self, has_room: impl Fn() -> bool) -> bool {
        has_room() || {
            let (pace, since_ns) = (&self.header.pace, monotonic::now_ns());
            let is_working = pace.reader_is_working();
            pace.wait_until(|| has_room() || self.header.cuts.open_epoch().1);
            if is_working {
                pace.waited_ns
                    .fetch_add(monotonic::now_ns() - since_ns, Relaxed);
            }
            has_room()
        }
    }
}
