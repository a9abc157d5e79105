//! A hash table of blocks by address, in which a block keeps its place for life.
//!
//! Neighbours in the program's heap are neighbours among the buckets, so the table stays in the cache wherever
//! the program does. Collisions are chained, which spares dense heaps the long runs of open addressing.

use super::{block::Block, vacancies::Vacancies};
use crate::platform;

/// Where a block lies. Place 0 stays empty, and ends each chain.
pub(super) type Place = u32;

const PAGE_NODES: usize = 256;
/// The bits of an address that choose among the adjacent buckets of its region.
const REGION_MASK: u64 = 0xfff0;
/// A small table has this many buckets for each place, so that few blocks collide. A large one has 4/3 to 8/3.
const SPREAD: usize = 8;
const ROOMY_BUCKETS: usize = 1 << 19;

#[derive(Clone, Copy, Default)]
struct Node {
    block: Block,
    /// The next place in the bucket's chain.
    next: Place,
}

pub(super) struct Table {
    /// The first place of each chain. Their number is a power of two.
    buckets: Box<[Place]>,
    /// Leaves as many bits of a hash as it takes to choose a bucket.
    shift: u32,
    /// The places, in pages, so that growing moves nothing.
    pages: Vec<Box<[Node; PAGE_NODES]>>,
    vacancies: Vacancies,
}

impl Default for Table {
    fn default() -> Self {
        let mut table = Self {
            buckets: Box::default(),
            shift: 0,
            pages: Vec::new(),
            vacancies: Vacancies::default(),
        };
        table.add_page();
        table
    }
}

impl Table {
    pub fn places(&self) -> Place {
        (self.pages.len() * PAGE_NODES) as Place
    }

    #[inline(always)]
    fn node(&self, place: Place) -> &Node {
        &self.pages[place as usize / PAGE_NODES][place as usize % PAGE_NODES]
    }

    #[inline(always)]
    fn node_mut(&mut self, place: Place) -> &mut Node {
        &mut self.pages[place as usize / PAGE_NODES][place as usize % PAGE_NODES]
    }

    /// The block at `place`, or else the last one that was there.
    #[inline(always)]
    pub fn at(&self, place: Place) -> Block {
        self.node(place).block
    }

    #[inline(always)]
    fn bucket(&self, address: u64) -> usize {
        // The golden ratio spreads regions that follow each other evenly, which collides less than chance would.
        let region = (address & !REGION_MASK)
            .rotate_right(16)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (region >> self.shift).wrapping_add((address & REGION_MASK) >> 4) as usize
            & (self.buckets.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, address: u64) {
        platform::prefetch(self.buckets.as_ptr().wrapping_add(self.bucket(address)));
    }

    /// Fetches the first block in the address's bucket.
    #[inline(always)]
    pub fn prefetch_block(&self, address: u64) {
        let node = self.node(self.buckets[self.bucket(address)]);
        platform::prefetch(node);
        platform::prefetch(&raw const node.next);
    }

    /// The site of the first block in the address's bucket.
    #[inline(always)]
    pub fn likely_site(&self, address: u64) -> u32 {
        self.at(self.buckets[self.bucket(address)]).site()
    }

    /// Adds a block whose address is not in the table. Returns its place, and what was there last.
    #[inline(always)]
    pub fn insert(&mut self, block: Block) -> (Place, Block) {
        let place = self.vacancies.take().unwrap_or_else(|| self.grow());
        let next = std::mem::replace(&mut self.buckets[self.bucket(block.address())], place);
        let node = self.node_mut(place);
        platform::prefetch(std::ptr::from_ref(node).wrapping_add(8));
        (place, std::mem::replace(node, Node { block, next }).block)
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let bucket = self.bucket(address);
        let (mut before, mut place) = (0, self.buckets[bucket]);
        while place != 0 {
            let node = self.node_mut(place);
            let Node { block, next } = *node;
            if block.address() == address {
                node.block.end();
                self.vacancies.give_back(place);
                *(if before == 0 {
                    &mut self.buckets[bucket]
                } else {
                    &mut self.node_mut(before).next
                }) = next;
                return Some(block);
            }
            (before, place) = (place, next);
        }
        None
    }

    /// Puts `new`, which has the same address, in the place of `old`. False if that is gone.
    pub fn replace(&mut self, old: Block, new: Block) -> bool {
        let first = self.buckets[self.bucket(old.address())];
        let chain = std::iter::successors(Some(first), |&place| Some(self.node(place).next));
        let found = chain
            .take_while(|&place| place != 0)
            .find(|&place| self.at(place) == old);
        found
            .map(|place| self.node_mut(place).block = new)
            .is_some()
    }

    #[cold]
    fn grow(&mut self) -> Place {
        self.add_page();
        self.vacancies.take().expect("a new page has vacancies")
    }

    /// Adds a page of places. No place may be vacant.
    fn add_page(&mut self) {
        let used = self.places().max(1);
        self.pages.push(Box::new([Node::default(); PAGE_NODES]));
        self.vacancies.extend(used, self.places());
        if self.buckets.len() != self.buckets_wanted() {
            self.rechain(used);
        }
    }

    fn buckets_wanted(&self) -> usize {
        let places = self.places() as usize;
        (SPREAD * places)
            .min(ROOMY_BUCKETS)
            .max(places * 4 / 3)
            .next_power_of_two()
    }

    /// Makes the buckets anew. Every place before `used` must have a block.
    fn rechain(&mut self, used: Place) {
        // The old buckets go first, so that both never take memory at once.
        self.buckets = Box::default();
        self.buckets = vec![0; self.buckets_wanted()].into();
        self.shift = u64::BITS - self.buckets.len().ilog2();
        for place in 1..used {
            self.prefetch_bucket(self.at((place + 16).min(used - 1)).address());
            let bucket = self.bucket(self.at(place).address());
            self.node_mut(place).next = std::mem::replace(&mut self.buckets[bucket], place);
        }
    }

    /// Moves the blocks to the first places, and gives the rest back.
    pub fn compact(&mut self) {
        let mut used = 1;
        for place in 1..self.places() {
            let block = self.at(place);
            if block.is_live() {
                self.node_mut(used).block = block;
                used += 1;
            }
        }
        self.pages.truncate((used as usize).div_ceil(PAGE_NODES));
        (used..self.places()).for_each(|place| *self.node_mut(place) = Node::default());
        self.vacancies = Vacancies::default();
        self.vacancies.extend(used, self.places());
        self.rechain(used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use std::collections::BTreeMap;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_a_map(
            stride in prop::sample::select(vec![1, 8, 48, 4096, 1 << 16, 1 << 52]),
            phases in vec((vec(0..2000u64, 0..2000), any::<bool>(), any::<bool>()), 1..8),
        ) {
            let (mut table, mut map) = (Table::default(), BTreeMap::new());
            for (born_ns, (numbers, inserts, compacts)) in (0..).zip(phases) {
                for address in numbers.into_iter().map(|number| number * stride) {
                    prop_assert_eq!(table.remove(address).map(Block::born_ns), map.remove(&address));
                    if inserts {
                        table.insert(Block::new(address, 0, 1, born_ns));
                        map.insert(address, born_ns);
                    }
                }
                if compacts {
                    table.compact();
                    prop_assert!(table.places() as usize <= map.len() + PAGE_NODES);
                }
                let live = (0..table.places()).map(|place| table.at(place)).filter(|block| block.is_live());
                let mut live: Vec<_> = live.map(|block| (block.address(), block.born_ns())).collect();
                live.sort_unstable();
                prop_assert_eq!(live, Vec::from_iter(map.clone()));
            }
        }
    }
}
