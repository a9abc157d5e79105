//! One pool's live blocks, by address.
//!
//! Changes arrive sorted and questions read every block, so the blocks lie in short sorted vectors.

use super::check::{self, BadRecord};
use super::{Tables, block_rows};
use heapline_proto::columns::{cell, from_deltas, sparse, to_deltas};
use heapline_proto::v1::{Blocks, StoredBlocks};
use std::collections::BTreeMap;

const LEAF: usize = 128;

/// Packed, to save four bytes of padding in each of millions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// The end of the snapshot that it was born in, or a closer time where a baseline gave one.
    pub born_ns: u64,
    pub site: u32,
}

#[derive(Default)]
pub struct LiveSet {
    /// Keyed by the highest address that each may hold. None is empty.
    leaves: BTreeMap<u64, Vec<Block>>,
    len: usize,
}

impl LiveSet {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// By ascending address.
    pub fn leaves(&self) -> impl Iterator<Item = &[Block]> {
        self.leaves.values().map(Vec::as_slice)
    }

    /// Takes ascending addresses, and passes over unknown ones.
    pub(super) fn remove(&mut self, addresses: impl Iterator<Item = u64>) {
        let mut addresses = addresses.peekable();
        while let Some(&first) = addresses.peek() {
            let Some((&bound, leaf)) = self.leaves.range_mut(first..).next() else { return };
            let mut read = leaf.partition_point(|block| block.address < first);
            let mut write = read;
            while let Some(address) = addresses.next_if(|&address| address <= bound) {
                while read < leaf.len() && leaf[read].address < address {
                    leaf[write] = leaf[read];
                    (read, write) = (read + 1, write + 1);
                }
                read += usize::from(read < leaf.len() && leaf[read].address == address);
            }
            leaf.drain(write..read);
            self.len -= read - write;
            if leaf.is_empty() {
                self.leaves.remove(&bound);
            } else if leaf.len() < leaf.capacity() / 4 {
                leaf.shrink_to(leaf.len() * 2);
            }
        }
    }

    /// Takes blocks by ascending address. One that is already there is replaced.
    pub(crate) fn insert(&mut self, blocks: impl Iterator<Item = Block>) {
        let (mut blocks, mut new) = (blocks.peekable(), Vec::new());
        while let Some(&Block { address, .. }) = blocks.peek() {
            let (bound, leaf) = match self.leaves.range_mut(address..).next() {
                Some((&bound, leaf)) => (bound, leaf),
                None => (u64::MAX, self.leaves.entry(u64::MAX).or_default()),
            };
            new.clear();
            new.extend(std::iter::from_fn(|| blocks.next_if(|block| block.address <= bound)).take(64 * LEAF));
            self.len -= leaf.len();
            merge(leaf, &new);
            self.len += leaf.len();
            if leaf.len() > 2 * LEAF {
                let whole = std::mem::take(leaf);
                let (pieces, last) = whole.split_at((whole.len() / LEAF - 1) * LEAF);
                *leaf = last.to_vec();
                self.leaves
                    .extend(pieces.chunks(LEAF).map(|piece| (piece[LEAF - 1].address, piece.to_vec())));
            }
        }
    }

    /// The set in shares of about `size` blocks.
    pub(crate) fn to_stored(&self, pool: u32, size: usize) -> impl Iterator<Item = StoredBlocks> {
        let mut blocks = self.leaves().flatten();
        std::iter::from_fn(move || {
            let share: Vec<Block> = blocks.by_ref().take(size).copied().collect();
            let mut births: Vec<u64> = share.iter().map(|block| block.born_ns).collect();
            births.dedup();
            births.sort_unstable();
            births.dedup();
            let birth = |block: &Block| births.partition_point(|&time| time < block.born_ns) as u32;
            (!share.is_empty()).then(|| StoredBlocks {
                pool,
                blocks: Some(Blocks {
                    address_delta: to_deltas(share.iter().map(|block| block.address)),
                    size: share.iter().map(|block| block.size).collect(),
                    site: share.iter().map(|block| block.site).collect(),
                }),
                birth: sparse(share.iter().map(birth)),
                birth_ns_delta: to_deltas(births.iter().copied()),
            })
        })
    }

    /// The blocks of a share that [`Self::to_stored`] made.
    pub(crate) fn stored_blocks(share: &StoredBlocks, tables: &Tables) -> Result<Vec<Block>, BadRecord> {
        let Some(blocks) = &share.blocks else { return Ok(Vec::new()) };
        check::blocks(blocks, share.pool, tables)?;
        let births: Vec<u64> = from_deltas(&share.birth_ns_delta).collect();
        Ok(block_rows(blocks, |row| cell(&births, cell(&share.birth, row) as usize)).collect())
    }
}

/// Merges from the back, so that no block moves twice.
fn merge(leaf: &mut Vec<Block>, new: &[Block]) {
    let mut unmoved = leaf.len();
    leaf.extend_from_slice(new);
    let mut doubled = false;
    for (before, block) in new.iter().enumerate().rev() {
        let mut place = unmoved;
        while place > 0 && leaf[place - 1].address >= block.address {
            place -= 1;
        }
        if place < unmoved {
            doubled |= leaf[place].address == block.address;
            leaf.copy_within(place..unmoved, place + before + 1);
            unmoved = place;
        }
        leaf[place + before] = *block;
    }
    if doubled {
        leaf.dedup_by_key(|block| block.address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_a_map(steps in vec((btree_set(0..2000u64, 0..900), btree_set(0..2000u64, 0..700)), 1..8)) {
            let (mut set, mut map) = (LiveSet::default(), BTreeMap::new());
            for (born_ns, (freed, born)) in (0..).zip(steps) {
                let born = born.iter().map(|&address| Block { address, born_ns, ..Block::default() });
                set.remove(freed.iter().copied());
                set.insert(born.clone());
                map.retain(|address, _| !freed.contains(address));
                map.extend(born.map(|block| (block.address, block)));
                prop_assert!(set.leaves().flatten().eq(map.values()));
                prop_assert_eq!(set.len(), map.len());
            }
        }
    }
}
