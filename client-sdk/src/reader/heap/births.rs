//! One epoch's new blocks. They are kept in columns, which become the snapshot's, so that a large epoch is not in
//! memory twice.

use super::radix;
use crate::ledger::Recorded;
use heapline_proto::{columns::to_deltas, v1::Blocks};

/// Each thread can leave a few freed blocks at one address. Only damage makes it more.
const MAX_AT_ONE_ADDRESS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Births {
    pub addresses: Vec<u64>,
    pub blocks: Vec<Recorded>,
}

impl Births {
    pub fn reserve(&mut self, count: usize) {
        self.addresses.reserve(count);
        self.blocks.reserve(count);
    }

    #[inline(always)]
    pub fn push(&mut self, address: u64, block: Recorded) {
        self.addresses.push(address);
        self.blocks.push(block);
    }

    pub fn sort(&mut self, scratch: &mut Vec<u64>) {
        radix::sort_with(&mut self.addresses, &mut self.blocks, scratch);
    }

    /// Marks a block as gone, and tells whether it is here. They must be sorted.
    pub fn strike(&mut self, address: u64, block: Recorded) -> bool {
        let first = self.addresses.partition_point(|&other| other < address);
        let mut there = self.addresses[first..]
            .iter()
            .zip(&mut self.blocks[first..])
            .take_while(|(other, _)| **other == address)
            .take(MAX_AT_ONE_ADDRESS);
        let found = there.find(|(_, other)| **other == block);
        found.map(|(_, block)| std::mem::take(block)).is_some()
    }

    /// Drops the struck blocks, and leaves one at each address. There are two only if a free went unseen, or if the
    /// program died in a realloc, whose old block is among the `resized` and gives way.
    pub fn tidy(&mut self, resized: &[(u64, Recorded)]) {
        let mut kept = 0;
        for at in 0..self.addresses.len() {
            let (address, block) = (self.addresses[at], self.blocks[at]);
            if block == Recorded::default() {
            } else if kept == 0 || self.addresses[kept - 1] != address {
                (self.addresses[kept], self.blocks[kept]) = (address, block);
                kept += 1;
            } else if resized.contains(&(address, self.blocks[kept - 1])) {
                self.blocks[kept - 1] = block;
            }
        }
        self.addresses.truncate(kept);
        self.blocks.truncate(kept);
    }

    pub fn into_survivors(self) -> Blocks {
        Blocks {
            address_delta: to_deltas(self.addresses),
            site: self.blocks.iter().map(|block| block.site()).collect(),
            size: self.blocks.into_iter().map(Recorded::size).collect(),
        }
    }
}
