//! A short stretch of live blocks, sorted by address.

use super::Block;
use std::ops::Deref;
use std::sync::Arc;

/// Clones share their blocks until one changes, so a question about a large heap keeps only the leaves that
/// change meanwhile. The blocks lie right behind the count of sharers: `Arc<Vec>` would miss the cache twice.
#[derive(Clone, Default)]
pub(super) struct Leaf {
    room: Arc<[Block]>,
    len: usize,
}

impl Deref for Leaf {
    type Target = [Block];

    fn deref(&self) -> &[Block] {
        &self.room[..self.len]
    }
}

impl Leaf {
    pub fn new(blocks: &[Block]) -> Self {
        Self {
            room: blocks.into(),
            len: blocks.len(),
        }
    }

    /// Takes ascending addresses, passes over unknown ones, and gives `freed` the blocks that go.
    pub fn remove(&mut self, mut addresses: &[u64], mut freed: impl FnMut(&[Block])) {
        let blocks = &mut Arc::make_mut(&mut self.room)[..self.len];
        let below = |blocks: &[Block], address| {
            blocks
                .iter()
                .take_while(|block| block.address < address)
                .count()
        };
        let mut read = addresses.first().map_or(0, |&first| below(blocks, first));
        let mut write = read;
        while let Some(&address) = addresses.first() {
            let kept = below(&blocks[read..], address);
            blocks.copy_within(read..read + kept, write);
            (read, write) = (read + kept, write + kept);
            let pairs = blocks[read..].iter().zip(addresses);
            let gone = pairs
                .take_while(|&(block, &address)| block.address == address)
                .count();
            freed(&blocks[read..read + gone]);
            read += gone;
            addresses = &addresses[gone.max(1)..];
        }
        blocks.copy_within(read.., write);
        self.len -= read - write;
        if 0 < self.len && self.len < self.room.len() / 4 {
            self.move_out(self.len);
        }
    }

    /// Takes blocks by ascending address. One that is already there is replaced.
    pub fn insert(&mut self, new: &[Block]) {
        let total = self.len + new.len();
        if total > self.room.len() {
            self.move_out(new.len() + self.len / 4);
        }
        self.len = merge(&mut Arc::make_mut(&mut self.room)[..total], new);
    }

    /// Moves to a room with so many places to spare.
    fn move_out(&mut self, spare: usize) {
        let blanks = std::iter::repeat_n(Block::default(), spare);
        self.room = self.iter().copied().chain(blanks).collect();
    }
}

/// Merges `new` into `blocks`, which end in as many spare places, and returns how many blocks there are then.
/// It works from the back, a stretch at a time, so that no block moves twice.
pub(super) fn merge(blocks: &mut [Block], mut new: &[Block]) -> usize {
    let (mut unmoved, mut doubled) = (blocks.len() - new.len(), false);
    while let Some(&Block { address, .. }) = new.last() {
        let place = blocks[..unmoved]
            .iter()
            .rposition(|old| old.address < address)
            .map_or(0, |old| old + 1);
        doubled |= place < unmoved && blocks[place].address == address;
        blocks.copy_within(place..unmoved, place + new.len());
        unmoved = place;
        let rest = match blocks[..unmoved].last() {
            Some(old) if new[0].address <= old.address => new
                .iter()
                .rposition(|new| new.address <= old.address)
                .map_or(0, |rest| rest + 1),
            _ => 0,
        };
        blocks[unmoved + rest..unmoved + new.len()].copy_from_slice(&new[rest..]);
        new = &new[..rest];
    }
    if !doubled {
        return blocks.len();
    }
    let mut distinct = blocks.to_vec();
    distinct.dedup_by_key(|block| block.address);
    blocks[..distinct.len()].copy_from_slice(&distinct);
    distinct.len()
}
