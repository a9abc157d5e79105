//! One pool's live blocks, by address.
//!
//! Changes arrive sorted and questions read every block, so the blocks lie in short sorted vectors.

use super::leaf::{Leaf, merge};
use crate::model::program::SiteId;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

const LEAF: usize = 128;
/// Changes are unpacked this many at a time, so that they stay in the cache.
const BATCH: usize = 2048;

/// Packed, to save four bytes of padding in each of millions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// The end of the snapshot that it was born in, or a closer time where a baseline gave one.
    pub born_ns: u64,
    pub site: SiteId,
}

#[derive(Clone, Default)]
pub struct LiveSet {
    /// Keyed by the highest address that each may hold. None is empty.
    leaves: BTreeMap<u64, Leaf>,
    len: usize,
    /// The blocks that the latest cuts freed, up to half as many as are live. They answer for the recent past,
    /// which for a large heap would take long to read back.
    freed: VecDeque<(u64, Arc<Vec<Block>>)>,
    freed_len: usize,
    /// The last cut whose freed blocks are not kept.
    forgotten_ns: u64,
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
        self.leaves.values().map(|leaf| &**leaf)
    }

    /// The blocks that were live at this time or have been born since, unless some are forgotten.
    pub fn since(&self, time_ns: u64) -> Option<impl Iterator<Item = &[Block]>> {
        let freed = self
            .freed
            .iter()
            .rev()
            .take_while(move |freed| freed.0 > time_ns);
        (time_ns >= self.forgotten_ns)
            .then(|| self.leaves().chain(freed.map(|freed| freed.1.as_slice())))
    }

    /// Takes ascending addresses, passes over unknown ones, and shows `watch` the blocks that go.
    pub(crate) fn remove(
        &mut self,
        addresses: impl ExactSizeIterator<Item = u64>,
        time_ns: u64,
        mut watch: impl FnMut(&[Block]),
    ) {
        let count = addresses.len();
        if count == 0 {
            return;
        }
        let room = self.len.saturating_sub(count) / 2;
        let mut freed = (count <= room).then(|| Vec::with_capacity(count));
        let mut keep = |gone: &[Block]| {
            watch(gone);
            if let Some(freed) = &mut freed {
                freed.extend_from_slice(gone);
            }
        };
        in_batches(addresses, |addresses| {
            self.remove_batch(addresses, &mut keep)
        });
        let Some(freed) = freed else {
            (self.freed, self.freed_len, self.forgotten_ns) = (VecDeque::new(), 0, time_ns);
            return;
        };
        self.freed_len += freed.capacity();
        self.freed.push_back((time_ns, Arc::new(freed)));
        while let Some((time_ns, oldest)) = self.freed.pop_front_if(|_| self.freed_len > room) {
            self.freed_len -= oldest.capacity();
            self.forgotten_ns = time_ns;
        }
    }

    fn remove_batch(&mut self, mut addresses: &[u64], mut freed: impl FnMut(&[Block])) {
        while let Some(&first) = addresses.first() {
            let Some((&bound, leaf)) = self.leaves.range_mut(first..).next() else {
                return;
            };
            let own;
            (own, addresses) = addresses.split_at(
                addresses
                    .iter()
                    .take_while(|&&address| address <= bound)
                    .count(),
            );
            self.len -= leaf.len();
            leaf.remove(own, &mut freed);
            self.len += leaf.len();
            if leaf.is_empty() {
                self.leaves.remove(&bound);
            }
        }
    }

    /// Takes blocks by ascending address. One that is already there is replaced.
    pub(crate) fn insert(&mut self, blocks: impl ExactSizeIterator<Item = Block>) {
        let mut whole = Vec::new();
        in_batches(blocks, |blocks| self.insert_batch(blocks, &mut whole));
    }

    fn insert_batch(&mut self, mut blocks: &[Block], whole: &mut Vec<Block>) {
        while let Some(&Block { address, .. }) = blocks.first() {
            let (bound, leaf) = match self.leaves.range_mut(address..).next() {
                Some((&bound, leaf)) => (bound, leaf),
                None => (u64::MAX, self.leaves.entry(u64::MAX).or_default()),
            };
            let new;
            (new, blocks) = blocks.split_at(blocks.partition_point(|block| block.address <= bound));
            self.len -= leaf.len();
            if leaf.len() + new.len() < 2 * LEAF {
                leaf.insert(new);
                self.len += leaf.len();
            } else {
                whole.clear();
                whole.extend_from_slice(leaf);
                whole.extend_from_slice(new);
                let count = merge(whole, new);
                whole.truncate(count);
                self.len += whole.len();
                let (pieces, last) = whole.split_at((whole.len() / LEAF - 1) * LEAF);
                *leaf = Leaf::new(last);
                self.leaves.extend(
                    pieces
                        .chunks(LEAF)
                        .map(|piece| (piece[LEAF - 1].address, Leaf::new(piece))),
                );
            }
        }
    }
}

fn in_batches<T>(mut items: impl ExactSizeIterator<Item = T>, mut take: impl FnMut(&[T])) {
    let mut batch = Vec::new();
    while items.len() > 0 {
        batch.clear();
        batch.extend(
            (0..items.len().min(BATCH)).map(|_| items.next().expect("the length is exact")),
        );
        take(&batch);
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
                let earlier = set.clone();
                set.remove(freed.iter().copied(), born_ns, |_| {});
                set.insert(born.clone());
                prop_assert!(earlier.leaves().flatten().eq(map.values()));
                map.retain(|address, _| !freed.contains(address));
                map.extend(born.map(|block| (block.address, block)));
                prop_assert!(set.leaves().flatten().eq(map.values()));
                prop_assert_eq!(set.len(), map.len());
            }
        }
    }

    #[test]
    fn remembers_as_much_of_the_past_as_half_the_heap() {
        let block = |address, born_ns| Block {
            address,
            born_ns,
            ..Block::default()
        };
        let mut set = LiveSet::default();
        set.insert((0..5000u32).map(|address| block(address.into(), 0)));
        // Each cut replaces the same thousand blocks.
        let replaced = || (0..1000u32).map(|index| 5 * u64::from(index));
        for time_ns in 1..=4 {
            set.remove(replaced(), time_ns, |_| {});
            set.insert(replaced().map(|address| block(address, time_ns)));
        }
        assert!(set.since(1).is_none());
        for time_ns in 2..=4 {
            let mut then: Vec<Block> = set.since(time_ns).unwrap().flatten().copied().collect();
            then.retain(|block| block.born_ns <= time_ns);
            then.sort();
            let born_ns = |address| if address % 5 == 0 { time_ns } else { 0 };
            assert!(
                then.into_iter()
                    .eq((0..5000).map(|address| block(address, born_ns(address))))
            );
        }
    }
}
