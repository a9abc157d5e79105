//! Ends epochs without stopping a thread.
//!
//! A thread says in its seat which epoch it is about to write to, and then checks that this is still the open one. A
//! reader waits until no seat names the epoch that it wants. Each event belongs to the epoch that its thread saw, and
//! a thread never sees an earlier one than the causes of its event did, so no cut shows a free without its allocation.
//!
//! The thread has no fence between its store and its load, which would cost as much as all the rest. The reader makes
//! up for that by letting [`GRACE`] pass between seeing an epoch closed and looking at the seats. That holds on x86-64.
//! Other processors promise no such time, and there the store and the load are ordered, which Arm does without a fence.

use super::Waiting;
use crate::platform;
use std::{
    sync::atomic::{
        AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
        compiler_fence, fence,
    },
    time::Duration,
};

/// The most epochs that can wait for the reader.
const WAITING: u64 = 512;
/// In the gate: the run is over, and the other bits are its last epoch.
const ENDED: u64 = 1 << 63;
/// In a seat: the thread has left, but may come back to amend its last event.
const LINGERING: u64 = 1 << 63;

#[repr(C, align(128))]
pub(crate) struct Cuts {
    /// The open epoch, counted from 1. Every event reads it, so it has its cache line to itself.
    gate: AtomicU64,
    apart: [AtomicU64; 15],
    /// The last epoch that has been read.
    read: AtomicU64,
    /// The frames that have ended without a cut since the last that had one.
    merged_frames: AtomicU64,
    end_stamp: AtomicU64,
    /// By epoch: its number, once the rest is written; its stamp; and its frames.
    notes: [[AtomicU64; 3]; WAITING as usize],
}

/// How an epoch ended.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cut {
    pub stamp: u64,
    pub ends_frame: bool,
    /// Earlier frames that got no cut of their own, because the reader was behind.
    pub merged_frames: u64,
}

/// The epoch that one thread is writing to, or 0; that thread's pointer; and what it waits for.
#[repr(C, align(128))]
pub(crate) struct Seat(AtomicU64, pub AtomicU64, pub Waiting);

impl Seat {
    pub const GRACE: Duration = Duration::from_micros(300);

    #[inline]
    pub fn leave(&self) {
        self.0.store(0, Release);
    }

    /// Whether the thread is still in the epoch, and has recorded nothing else since it entered.
    #[inline]
    pub fn is_in(&self, epoch: u64) -> bool {
        self.0.load(Relaxed) == epoch
    }

    /// Whether the thread is in the middle of an event.
    #[allow(dead_code, reason = "only the tuned path scans")]
    pub fn is_taken(&self) -> bool {
        (1..LINGERING).contains(&self.0.load(Acquire))
    }

    /// Leaves, but keeps the reader out of the epoch for a moment.
    pub fn linger(&self, epoch: u64) {
        self.0.store(epoch | LINGERING, Release);
    }

    /// Enters again after [`Self::linger`], unless the reader has gone on or the thread has recorded something else.
    pub fn come_back(&self, epoch: u64) -> bool {
        self.0
            .compare_exchange(epoch | LINGERING, epoch, Acquire, Relaxed)
            .is_ok()
    }

    /// The epoch that the reader must keep out of. It does not wait for a thread that lingers before `patient_from`.
    pub fn occupied(&self, patient_from: u64) -> Option<u64> {
        if !platform::stores_show_soon() {
            fence(SeqCst);
        }
        let dismiss =
            |seat: u64| (seat & LINGERING != 0 && seat & !LINGERING < patient_from).then_some(0);
        let seat = self.0.try_update(AcqRel, Acquire, dismiss).err()?;
        (seat != 0).then_some(seat & !LINGERING)
    }
}

impl Cuts {
    pub(super) fn begin(&self) {
        self.gate.store(1, Release);
    }

    /// Takes the seat, and tells whether `epoch` is the open one. If not, [`Self::enter_open`] must follow.
    #[inline]
    pub fn enter(&self, seat: &Seat, epoch: u64) -> bool {
        if !platform::stores_show_soon() {
            seat.0.store(epoch, SeqCst);
            return self.gate.load(SeqCst) == epoch;
        }
        seat.0.store(epoch, Relaxed);
        compiler_fence(SeqCst);
        self.gate.load(Acquire) == epoch
    }

    /// Takes the seat in whichever epoch is open; `None` once the run is over.
    pub fn enter_open(&self, seat: &Seat) -> Option<u64> {
        loop {
            let (epoch, false) = self.open_epoch() else {
                seat.leave();
                return None;
            };
            if self.enter(seat, epoch) {
                return Some(epoch);
            }
        }
    }

    /// The open epoch, or else the last, and whether the run is over. The memory of a past run reads as zeros.
    pub fn open_epoch(&self) -> (u64, bool) {
        let gate = self.gate.load(Acquire);
        (gate & !ENDED, gate & ENDED != 0 || gate == 0)
    }

    pub fn read_until(&self) -> u64 {
        self.read.load(Acquire)
    }

    /// How many closed epochs the reader has yet to read.
    pub fn waiting(&self) -> u64 {
        self.open_epoch().0.saturating_sub(self.read_until() + 1)
    }

    pub fn is_full(&self) -> bool {
        self.waiting() + 1 >= WAITING
    }

    /// Closes the open epoch, unless too many are waiting. A thread of the program must have taken its seat, which
    /// keeps the reader from missing the note. The clock is read afterwards, so that it is later than every event's.
    pub fn cut(&self, ends_frame: bool, stamp: impl FnOnce() -> u64) -> bool {
        let read = self.read_until();
        let next = |gate: u64| (gate != 0 && gate.wrapping_sub(read) < WAITING).then_some(gate + 1);
        let Ok(epoch) = self.gate.try_update(AcqRel, Acquire, next) else {
            return false;
        };
        let merged = if ends_frame {
            self.merged_frames.swap(0, Relaxed)
        } else {
            0
        };
        let note = &self.notes[(epoch % WAITING) as usize];
        note[1].store(stamp(), Relaxed);
        note[2].store(merged << 1 | u64::from(ends_frame), Relaxed);
        note[0].store(epoch, Release);
        true
    }

    /// Counts a frame that could not be cut.
    pub fn merge_frame(&self) {
        self.merged_frames.fetch_add(1, Relaxed);
    }

    /// How a closed epoch ended; `None` if its thread never got to say.
    pub fn note(&self, epoch: u64) -> Option<Cut> {
        let note = &self.notes[(epoch % WAITING) as usize];
        (note[0].load(Acquire) == epoch).then(|| {
            let frames = note[2].load(Relaxed);
            Cut {
                stamp: note[1].load(Relaxed),
                ends_frame: frames & 1 != 0,
                merged_frames: frames >> 1,
            }
        })
    }

    /// The epoch's chunks may be used again.
    pub fn mark_read(&self, epoch: u64) {
        self.read.store(epoch, Release);
    }

    /// Ends the run. An event that another thread is in the middle of is as good as after the end.
    pub fn end(&self, stamp: u64) {
        self.end_stamp.store(stamp, Relaxed);
        self.gate.fetch_or(ENDED, AcqRel);
    }

    /// The cut of the last epoch. Its stamp is 0 if the program died.
    pub fn last(&self) -> Cut {
        Cut {
            stamp: self.end_stamp.load(Relaxed),
            ends_frame: false,
            merged_frames: self.merged_frames.load(Relaxed),
        }
    }

    /// Whether `open` can be the open epoch after `read`.
    pub fn is_plausible(read: u64, open: u64) -> bool {
        (1..=WAITING).contains(&open.wrapping_sub(read))
    }
}
