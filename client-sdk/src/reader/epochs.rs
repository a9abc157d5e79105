//! Decides when to cut, and which epochs can be read.

use super::timebase::Timebase;
use crate::{
    clock,
    ledger::{Cuts, Damage, Ledger, Listed, Seat},
};
use std::{ops::Range, time::Duration};

/// Without a frame, a snapshot ends after this long.
const SNAPSHOT_NS: u64 = 50_000_000;
/// A snapshot costs by its rows and surviving blocks, which grow far more slowly than its length does. So one that has
/// filled more than this many chunks lasts longer in proportion, which keeps the reader near a hundredth of a core. The
/// run's first ones stay short, so that naming the stacks can begin.
const BRISK_CHUNKS: u64 = 32;
const LONGEST_SNAPSHOT_NS: u64 = 500_000_000;
/// Making a snapshot takes about 40 bytes for each of its blocks, so one in the program ends early with this many chunks
/// of them. With a quarter of that, a parser's trees outlive their snapshots and the reader costs six times as much.
const CROWDED_CHUNKS: u64 = 2048;
/// How long the reader sleeps while frames are coming, and otherwise.
const BUSY_NAP: Duration = Duration::from_millis(4);
const IDLE_NAP: Duration = Duration::from_millis(17);
const BLOCKED_NAP: Duration = Duration::from_millis(1);
/// How long a cut waits for the type of a pool's block, which cannot be changed once it is reported.
const TYPE_WAIT_NS: u64 = 5_000_000;
/// While a thread that stands still keeps the reader waiting, the clock makes no more cuts than this.
const MAX_CLOCK_CUTS: u64 = 64;
/// How often the pages of idle chunks are given back.
const TRIM_NS: u64 = 2_000_000_000;

#[derive(Default)]
pub(super) struct Epochs {
    read: u64,
    /// The epochs before this one were seen to be closed at this time.
    closed: (u64, u64),
    /// The open epoch, when it began, and whether with the end of a frame.
    open: (u64, u64, bool),
    /// When the ledger was last trimmed, and what had been read by then.
    trimmed: (u64, u64),
}

/// What can be read now.
pub(super) struct Due {
    pub epochs: Range<u64>,
    /// Theirs, in order.
    pub chunks: Vec<Listed>,
    /// They end the run.
    pub is_last: bool,
}

impl Epochs {
    pub fn read(&self) -> u64 {
        self.read
    }

    /// Whether the open epoch began with the end of a frame.
    pub fn has_frames(&self) -> bool {
        self.open.2
    }

    pub fn due(
        &mut self,
        ledger: &Ledger,
        is_dead: bool,
        timebase: &Timebase,
    ) -> Result<Due, Damage> {
        let (open, has_ended) = ledger.header.cuts.open_epoch();
        if !Cuts::is_plausible(self.read, open) {
            return Err(Damage("the count of epochs is out of step"));
        }
        let (first, is_last) = (self.read + 1, has_ended || is_dead);
        let (closed, since_ns) = self.closed;
        let waited_ns = timebase.now_ns().saturating_sub(since_ns);
        let end = if is_last {
            open + 1
        } else if first < closed && waited_ns >= Seat::GRACE.as_nanos() as u64 {
            ledger.follow_growth()?;
            let patient_from = if waited_ns < TYPE_WAIT_NS { 0 } else { closed };
            // A seat in an epoch that has been read is on its way to the open one.
            ledger
                .seats()
                .filter_map(|seat| seat.occupied(patient_from))
                .filter(|&epoch| epoch >= first)
                .fold(closed, u64::min)
        } else {
            first
        };
        let mut chunks = Vec::new();
        if end > first {
            ledger.follow_growth()?;
            chunks.extend(
                ledger
                    .chunks_after(self.read)
                    .filter(|chunk| chunk.epoch < end),
            );
            chunks.sort_unstable_by_key(|chunk| (chunk.epoch, chunk.kind, chunk.rank, chunk.id));
        }
        Ok(Due {
            epochs: first..end,
            chunks,
            is_last,
        })
    }

    /// The epoch has been read, and its chunks may be used again.
    pub fn finish(&mut self, ledger: &Ledger, epoch: u64, chunks: &[Listed]) {
        self.read = epoch;
        ledger.header.cuts.mark_read(epoch);
        let kinds = chunks.iter().map(|chunk| chunk.kind);
        ledger.header.pace.count_read(kinds);
    }

    /// Closes the open epoch if it can, and returns it.
    pub fn cut(&mut self, ledger: &Ledger, timebase: &Timebase) -> u64 {
        let (cuts, uses_cycles) = (&ledger.header.cuts, timebase.uses_cycles());
        let (open, _) = cuts.open_epoch();
        cuts.cut(false, || clock::ordered_stamp(uses_cycles));
        open
    }

    /// Returns how long the reader may sleep. One that `is_inside` the program must be sparing with memory.
    pub fn cut_if_due(
        &mut self,
        ledger: &Ledger,
        timebase: &Timebase,
        is_inside: bool,
    ) -> Duration {
        let (cuts, pace) = (&ledger.header.cuts, &ledger.header.pace);
        let (open, now_ns) = (cuts.open_epoch().0, timebase.present_ns());
        if open > self.open.0 {
            let note = cuts.note(open - 1);
            let since_ns = note.map_or(if open == 1 { 0 } else { now_ns }, |cut| {
                timebase.time_ns(cut.stamp)
            });
            self.open = (open, since_ns, note.is_some_and(|cut| cut.ends_frame));
        }
        let (_, since_ns, has_frames) = self.open;
        let length_ns = (pace.heap_chunks().saturating_mul(SNAPSHOT_NS) / BRISK_CHUNKS)
            .min(LONGEST_SNAPSHOT_NS)
            .min(2 * since_ns)
            .max(SNAPSHOT_NS);
        let (left_ns, waiting) = (
            (since_ns + length_ns).saturating_sub(now_ns),
            open.saturating_sub(self.read + 1),
        );
        let is_crowded = is_inside && pace.block_chunks() >= CROWDED_CHUNKS;
        let is_cutting = left_ns == 0 && waiting < MAX_CLOCK_CUTS
            || waiting == 0 && (pace.wants_cut() || is_crowded);
        if is_cutting {
            self.open = (self.cut(ledger, timebase).saturating_add(1), now_ns, false);
        }
        if self.read + 1 < self.closed.0 {
            let is_in_grace =
                now_ns.saturating_sub(self.closed.1) < 2 * Seat::GRACE.as_nanos() as u64;
            return if is_in_grace {
                Seat::GRACE
            } else {
                BLOCKED_NAP
            };
        }
        pace.beat();
        self.closed = (cuts.open_epoch().0, timebase.present_ns());
        if now_ns >= self.trimmed.0 + TRIM_NS {
            ledger.trim(std::mem::replace(&mut self.trimmed, (now_ns, self.read)).1);
        }
        if is_cutting || waiting > 1 && (pace.wants_cut() || waiting > MAX_CLOCK_CUTS) {
            Seat::GRACE
        } else if has_frames || waiting > 0 {
            BUSY_NAP
        } else {
            IDLE_NAP.min(Duration::from_nanos(left_ns))
        }
    }
}
