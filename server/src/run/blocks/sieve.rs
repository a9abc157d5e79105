//! Passes on the blocks that count, a batch at a time.

use crate::model::heap::Block;

const BATCH: usize = 256;

/// Blocks lie by address, so whether the next was born in a range is anybody's guess, and a branch on that would
/// cost more than the rest of the work.
pub(super) struct Sieve<'a, T, A> {
    sum: T,
    add: &'a A,
    batch: [Block; BATCH],
    len: usize,
}

impl<'a, T, A: Fn(&mut T, &Block)> Sieve<'a, T, A> {
    pub fn new(sum: T, add: &'a A) -> Self {
        Self {
            sum,
            add,
            batch: [Block::default(); BATCH],
            len: 0,
        }
    }

    #[inline(always)]
    pub fn offer(&mut self, block: Block, counts: bool) {
        self.batch[self.len] = block;
        self.len += usize::from(counts);
        if self.len == BATCH {
            self.add_batch();
        }
    }

    pub fn finish(mut self) -> T {
        self.add_batch();
        self.sum
    }

    #[inline(never)]
    fn add_batch(&mut self) {
        for block in &self.batch[..std::mem::take(&mut self.len)] {
            (*self.add)(&mut self.sum, block);
        }
    }
}
