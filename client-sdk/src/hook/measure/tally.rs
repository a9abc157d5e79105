//! The blocks of one measurement, and their figures by stack.

use super::Context;
use crate::stack::mix;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many blocks the open tallies hold, by a hash of the address. Most frees of other work need no lock.
static HELD: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; _];

fn held(address: usize) -> &'static AtomicU32 {
    &HELD[mix(0, address as u64) as usize % HELD.len()]
}

pub(super) fn may_hold(address: usize) -> bool {
    held(address).load(Relaxed) != 0
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub size: u64,
    pub stack: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// Bytes and blocks.
    pub at_peak: [u64; 2],
    pub live: [u64; 2],
}

/// Each stack's figures. Those at the peak are of one moment, so all add up.
pub(crate) type Outcome = Vec<(u32, Figures)>;

#[derive(Default)]
struct Row {
    figures: Figures,
    /// The peak for which `at_peak` was last copied. A row that has not changed since a peak still holds what it did.
    peak_bytes: u64,
}

impl Row {
    fn catch_up(&mut self, peak_bytes: u64) -> &mut Figures {
        if std::mem::replace(&mut self.peak_bytes, peak_bytes) != peak_bytes {
            self.figures.at_peak = self.figures.live;
        }
        &mut self.figures
    }
}

pub(super) struct Tally {
    pub id: Context,
    pub contexts: FxHashSet<Context>,
    pub is_of_all_threads: bool,
    blocks: FxHashMap<usize, Block>,
    rows: FxHashMap<u32, Row>,
    live_bytes: u64,
    peak_bytes: u64,
}

impl Tally {
    pub fn new(id: Context, is_of_all_threads: bool) -> Self {
        Self {
            id,
            contexts: FxHashSet::from_iter([id]),
            is_of_all_threads,
            blocks: FxHashMap::default(),
            rows: FxHashMap::default(),
            live_bytes: 0,
            peak_bytes: 0,
        }
    }

    fn row(&mut self, stack: u32) -> &mut Figures {
        let row = self.rows.entry(stack).or_default();
        row.catch_up(self.peak_bytes)
    }

    pub fn allocated(&mut self, address: usize, block: Block) {
        let row = self.row(block.stack);
        row.allocations += 1;
        row.allocated_bytes += block.size;
        self.hold(address, block);
    }

    pub fn hold(&mut self, address: usize, block: Block) {
        // A block that was here has been freed out of our sight, as by C's `free`.
        self.freed(address);
        self.blocks.insert(address, block);
        held(address).fetch_add(1, Relaxed);
        let [bytes, blocks] = &mut self.row(block.stack).live;
        (*bytes, *blocks) = (*bytes + block.size, *blocks + 1);
        self.live_bytes += block.size;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
    }

    pub fn freed(&mut self, address: usize) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        held(address).fetch_sub(1, Relaxed);
        let [bytes, blocks] = &mut self.row(block.stack).live;
        (*bytes, *blocks) = (*bytes - block.size, *blocks - 1);
        self.live_bytes -= block.size;
        Some(block)
    }

    pub fn close(self) -> Outcome {
        for &address in self.blocks.keys() {
            held(address).fetch_sub(1, Relaxed);
        }
        let rows = self.rows.into_iter();
        Vec::from_iter(rows.map(|(stack, mut row)| (stack, *row.catch_up(self.peak_bytes))))
    }
}
