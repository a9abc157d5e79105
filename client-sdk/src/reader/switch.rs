//! Changes how the heap is recorded while the program runs, and remembers which blocks each mode has covered.

use crate::{
    ledger::{Controls, HeapMode},
    monotonic,
};
use heapline_proto::v1::{self, HeapCommand, HeapPeriod};
use std::sync::atomic::Ordering::Relaxed;

/// Each status has all the periods, so their number is bounded.
const MAX_PERIODS: usize = 1024;

pub(super) struct Switch {
    mode: HeapMode,
    sample_bytes: u64,
    sees_heap: bool,
    /// The mode to change to, and from when on.
    next: Option<(HeapMode, u64)>,
    /// Likewise, after that.
    back: Option<(HeapMode, u64)>,
    /// The last epoch of the mode before, until it has been read.
    last_epoch: Option<u64>,
    periods: Vec<HeapPeriod>,
}

impl Switch {
    pub fn new(controls: &Controls) -> Self {
        let (mode, sample_bytes) = (controls.heap().mode(), controls.sample_bytes.load(Relaxed));
        let mut switch = Self {
            mode,
            sample_bytes,
            sees_heap: controls.sees_heap.load(Relaxed) != 0,
            next: None,
            back: None,
            last_epoch: None,
            periods: Vec::new(),
        };
        switch.begin_period(0);
        switch
    }

    /// How far apart the heap's samples are at first: 0 if it is exact, and `None` if it is off.
    pub fn first_sample_bytes(&self) -> Option<u64> {
        let first = self.periods[0];
        (first.mode() != v1::HeapMode::Off).then_some(first.sample_bytes)
    }

    pub fn periods(&self) -> &[HeapPeriod] {
        &self.periods
    }

    pub fn is_possible(&self) -> bool {
        self.sees_heap && self.periods.len() + 2 <= MAX_PERIODS
    }

    pub fn ask(&mut self, command: HeapCommand) {
        let mode = match command.mode() {
            v1::HeapMode::Off => HeapMode::Off,
            v1::HeapMode::Sampled => HeapMode::Sampled,
            v1::HeapMode::Exact => HeapMode::Exact,
            v1::HeapMode::Unspecified => return,
        };
        if self.is_possible() {
            let lasting = self.back.or(self.next).map_or(self.mode, |(mode, _)| mode);
            self.next = Some((mode, 0));
            self.back = (command.duration_ns > 0).then(|| {
                (
                    lasting,
                    monotonic::now_ns().saturating_add(command.duration_ns),
                )
            });
        }
    }

    /// Makes a change that is due, together with a `cut`, which gives the epoch that it has closed. Returns whether
    /// the heap now records less than it did at first.
    pub fn apply(&mut self, controls: &Controls, cut: impl FnOnce() -> u64) -> bool {
        let is_due = |&mut (_, from_ns): &mut (HeapMode, u64)| {
            self.last_epoch.is_none() && from_ns <= monotonic::now_ns()
        };
        let Some((mode, _)) = self.next.take_if(is_due) else {
            return false;
        };
        self.next = self.back.take();
        let before = std::mem::replace(&mut self.mode, mode);
        if before == mode {
            return false;
        }
        // The blocks born between the two steps fall in the period that records more. In a sampled one, each exact
        // block would be taken for thousands.
        if before == HeapMode::Exact || mode == HeapMode::Off {
            controls.set_heap(mode);
        }
        self.last_epoch = Some(cut());
        controls.set_heap(mode);
        mode == HeapMode::Off || mode == HeapMode::Sampled && self.first_sample_bytes() == Some(0)
    }

    /// An epoch has ended at this time. Returns whether a period has too.
    pub fn pass(&mut self, epoch: u64, end_ns: u64) -> bool {
        self.last_epoch
            .take_if(|last| *last <= epoch)
            .map(|_| self.begin_period(end_ns))
            .is_some()
    }

    fn begin_period(&mut self, from_ns: u64) {
        let (mode, sample_bytes) = match self.mode {
            HeapMode::Off => (v1::HeapMode::Off, 0),
            HeapMode::Sampled => (v1::HeapMode::Sampled, self.sample_bytes),
            HeapMode::Exact => (v1::HeapMode::Exact, 0),
        };
        self.periods.push(HeapPeriod {
            from_ns,
            mode: mode.into(),
            sample_bytes,
        });
    }
}
