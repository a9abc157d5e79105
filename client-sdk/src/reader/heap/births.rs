//! One epoch's new blocks. They are kept in columns, which become the snapshot's, so that a large epoch is not in
//! memory twice.

use super::radix;
use crate::ledger::Recorded;
use heapline_proto::{columns::to_deltas, v1::Blocks};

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

    /// Leaves one block at each address. There are two only if a free went unseen, or if the program
    /// died in a realloc, whose old block is among the `resized` and gives way.
    pub fn tidy(&mut self, resized: &[(u64, Recorded)]) {
        let mut kept = 0;
        for at in 0..self.addresses.len() {
            let (address, block) = (self.addresses[at], self.blocks[at]);
            if kept == 0 || self.addresses[kept - 1] != address {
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
