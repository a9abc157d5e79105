//! Reads all rings as one sequence, in which no event comes before its cause.
//!
//! A drain looks at the rings twice. What the first look finds is due. An event's causes were published before
//! it was stamped, so the second look finds every cause of anything stamped no later than the last due
//! event. Those are merged by stamp, and the rest wait. Our own clock plays no part, so a clock that jumps
//! cannot hold events back.

use crate::rings::{Packed, Reader, Rings};
use std::{cmp::Reverse, collections::BinaryHeap};

/// Events are handed on this many at a time.
const BATCH: usize = 64;

pub(super) trait Sink {
    /// Called before any event of the rings that are new.
    fn expect_rings(&mut self, count: usize);
    fn fold(&mut self, events: &[Merged]);
}

#[derive(Clone, Copy, Default)]
pub(super) struct Merged {
    pub ring: usize,
    pub stamp: u64,
    pub event: Packed,
}

pub(crate) struct Merge {
    rings: &'static Rings,
    readers: Vec<Reader>,
    due: Vec<u64>,
    visible: Vec<u64>,
    horizon: u64,
    /// The next stamp of each ring that has events to give.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    batch: [Merged; BATCH],
    batched: usize,
}

impl Merge {
    pub fn new(rings: &'static Rings) -> Self {
        Self {
            rings,
            readers: Vec::new(),
            due: Vec::new(),
            visible: Vec::new(),
            horizon: 0,
            heads: BinaryHeap::new(),
            batch: [Merged::default(); BATCH],
            batched: 0,
        }
    }

    /// The first look at the rings: marks what has been published as due.
    pub(super) fn mark_due(&mut self) {
        self.rings.adopt_new(&mut self.readers);
        self.due.clear();
        self.due.extend(self.readers.iter().map(Reader::published));
        let last_stamps = self
            .readers
            .iter()
            .zip(&self.due)
            .filter_map(|(reader, &due)| reader.last_stamp(due));
        self.horizon = last_stamps.max().unwrap_or(0);
    }

    /// The second look at the rings, and the merge. Returns how many events there were.
    pub(super) fn drain(&mut self, sink: &mut impl Sink) -> u64 {
        self.rings.adopt_new(&mut self.readers);
        sink.expect_rings(self.readers.len());
        self.due.resize(self.readers.len(), 0);
        self.visible.clear();
        self.visible
            .extend(self.readers.iter().map(Reader::published));
        let before = self.total_read();
        for (ring, reader) in self.readers.iter_mut().enumerate() {
            if reader.position() < self.visible[ring] {
                self.heads.push(Reverse((reader.next_stamp(), ring)));
            }
        }
        let mut current = self.heads.pop();
        while let Some(Reverse((stamp, ring))) = current {
            let turn_ends = self
                .heads
                .peek()
                .map_or(u64::MAX, |Reverse((stamp, _))| *stamp);
            current = match (
                self.take_turn(ring, stamp, turn_ends, sink),
                self.heads.peek_mut(),
            ) {
                (Some(stamp), Some(mut earliest)) => {
                    Some(std::mem::replace(&mut *earliest, Reverse((stamp, ring))))
                }
                (_, earliest) => earliest.map(std::collections::binary_heap::PeekMut::pop),
            };
        }
        sink.fold(&self.batch[..std::mem::take(&mut self.batched)]);
        self.total_read() - before
    }

    /// Folds one ring's events up to the stamp `turn_ends`. Returns its next stamp, if it has more to give.
    #[inline(always)]
    fn take_turn(
        &mut self,
        ring: usize,
        mut stamp: u64,
        turn_ends: u64,
        sink: &mut impl Sink,
    ) -> Option<u64> {
        let (reader, due, visible) = (&mut self.readers[ring], self.due[ring], self.visible[ring]);
        while stamp <= turn_ends {
            let (end, last_stamp) = match reader.position() {
                position if position < due => (due, turn_ends),
                _ if stamp > self.horizon => return None,
                _ => (visible, turn_ends.min(self.horizon)),
            };
            let room = (BATCH - self.batched).min((end - reader.position()) as usize);
            let places = &mut self.batch[self.batched..][..room];
            self.batched += reader.take(places, last_stamp, |stamp, event| Merged {
                ring,
                stamp,
                event,
            });
            if self.batched == BATCH {
                sink.fold(&self.batch[..std::mem::take(&mut self.batched)]);
            }
            if reader.position() == visible {
                return None;
            }
            stamp = reader.next_stamp();
        }
        Some(stamp)
    }

    fn total_read(&self) -> u64 {
        self.readers.iter().map(Reader::position).sum()
    }
}
