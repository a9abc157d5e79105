//! The blocks by address, and the way from a word to the block that it points into.

use crate::ledger::Recorded;
use std::ops::Range;

/// Programs keep tags in the bits of a pointer that no address has.
const ADDRESS_BITS: u64 = (1 << 47) - 1;
/// Blocks that start further apart than this are in different tables of the directory.
const CLUSTER_GAP: u64 = 1 << 20;
/// The directory has a flag for each stretch of addresses of this power of two, and so many flags, which wrap around.
const STRETCH_BITS: u32 = 18;
const STRETCHES: u64 = 1 << 16;

/// Ascending. A block that the run does not know has site 0.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(super) starts: Vec<u64>,
    pub(super) records: Vec<Recorded>,
}

impl Blocks {
    pub fn with_capacity(count: usize) -> Self {
        Self {
            starts: Vec::with_capacity(count),
            records: Vec::with_capacity(count),
        }
    }

    pub fn push(&mut self, address: u64, block: Recorded) {
        if self.starts.last().is_none_or(|&last| last < address) && address <= ADDRESS_BITS {
            self.starts.push(address);
            self.records.push(block);
        }
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(u64) -> bool) {
        let mut starts = self.starts.iter();
        (self.records).retain(|_| starts.next().is_some_and(|&start| is_kept(start)));
        self.starts.retain(|&start| is_kept(start));
    }

    pub(super) fn addresses(&self, index: usize) -> Range<u64> {
        self.starts[index]..self.starts[index] + self.records[index].size()
    }

    /// The indexes of the blocks that have any of these addresses.
    pub(super) fn within(&self, addresses: &Range<u64>) -> Range<usize> {
        let [first, end] = [addresses.start, addresses.end]
            .map(|at| self.starts.partition_point(|&start| start < at));
        first - usize::from(first > 0 && self.addresses(first - 1).end > addresses.start)..end
    }

    /// The stretches of these addresses that are in no block, each with the index of the block before it, if any.
    pub(super) fn gaps(
        &self,
        addresses: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, Option<usize>)> {
        let (blocks, mut from) = (self.within(&addresses), addresses.start);
        (blocks.start..=blocks.end).filter_map(move |next| {
            let block = if next < blocks.end {
                self.addresses(next)
            } else {
                addresses.end..addresses.end
            };
            let gap = from..block.start;
            from = from.max(block.end);
            (!gap.is_empty()).then(|| (gap, (next > blocks.start).then(|| next - 1)))
        })
    }

    pub(super) fn merge(&mut self, others: Self) {
        let mut own = self.len();
        self.starts.reserve_exact(others.len());
        self.records.reserve_exact(others.len());
        self.starts.extend(&others.starts);
        self.records.extend(&others.records);
        for (earlier, (&start, &record)) in
            others.starts.iter().zip(&others.records).enumerate().rev()
        {
            let later = self.starts[..own]
                .iter()
                .rev()
                .take_while(|&&other| other > start)
                .count();
            let moved = own - later..own;
            own = moved.start;
            self.starts.copy_within(moved.clone(), own + earlier + 1);
            self.records.copy_within(moved, own + earlier + 1);
            (self.starts[own + earlier], self.records[own + earlier]) = (start, record);
        }
    }

    pub(super) fn without_addresses(self) -> Vec<Recorded> {
        self.records
    }

    /// Where the program `uses_slack`, it may also point a little past a block's size.
    pub(super) fn directory(&self, uses_slack: bool) -> Directory<'_> {
        let (mut clusters, mut slots, mut first) = (Vec::new(), Vec::new(), 0);
        for starts in self.starts.chunk_by(|a, b| b - a <= CLUSTER_GAP) {
            let (start, span) = (starts[0], starts[starts.len() - 1] - starts[0]);
            // About four blocks to a slot, whose starts share a cache line or two.
            let shift = (4 * span / starts.len() as u64).max(1).ilog2();
            let (base, mut below) = (slots.len(), 0);
            for slot in 0..=(span >> shift) + 1 {
                below += starts[below..]
                    .iter()
                    .take_while(|&&at| (at - start) >> shift < slot)
                    .count();
                slots.push((first + below) as u32);
            }
            clusters.push(Cluster {
                start,
                shift,
                slots: base..slots.len() - 1,
            });
            first += starts.len();
        }
        let last = self.len().checked_sub(1).map(|last| self.addresses(last));
        let mut inhabited = vec![false; STRETCHES as usize];
        for block in (0..self.len()).map(|index| self.addresses(index)) {
            let last = block.end + slack_of(block.end - block.start);
            let stretches = block.start >> STRETCH_BITS..(last >> STRETCH_BITS) + 1;
            for stretch in stretches.take(STRETCHES as usize) {
                inhabited[(stretch % STRETCHES) as usize] = true;
            }
        }
        Directory {
            blocks: self,
            inhabited,
            span: last.map_or(0..0, |last| {
                self.starts[0]..last.end + slack_of(last.end - last.start) + 1
            }),
            clusters,
            slots,
            uses_slack,
        }
    }
}

/// The most that a common allocator adds to a size.
pub(super) fn slack_of(size: u64) -> u64 {
    size / 4 + 40
}

struct Cluster {
    start: u64,
    shift: u32,
    slots: Range<usize>,
}

pub(super) struct Directory<'a> {
    pub blocks: &'a Blocks,
    span: Range<u64>,
    /// The stretches that a block may be in. A garbage collector's heap is full of pointers into the others.
    inhabited: Vec<bool>,
    clusters: Vec<Cluster>,
    /// For each stretch of a cluster, and for its end, how many blocks start before it.
    slots: Vec<u32>,
    uses_slack: bool,
}

/// Where a word points.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub block: u32,
    pub offset: u64,
}

impl Directory<'_> {
    /// The address in a word, unless it is far from all blocks.
    #[inline(always)]
    pub fn candidate(&self, word: u64) -> Option<u64> {
        let address = word & ADDRESS_BITS;
        let is_inhabited = self.inhabited[((address >> STRETCH_BITS) % STRETCHES) as usize];
        // One branch that is rarely taken, where two would be as good as random.
        (is_inhabited & (address.wrapping_sub(self.span.start) < self.span.end - self.span.start))
            .then_some(address)
    }

    /// The first and last index, plus one, that the block at or before a candidate may have.
    #[inline(always)]
    pub fn narrow(&self, address: u64) -> [u32; 2] {
        let cluster = &self.clusters[self.clusters.partition_point(|it| it.start <= address) - 1];
        let slot = ((address - cluster.start) >> cluster.shift) as usize;
        let slot = cluster.slots.start + slot.min(cluster.slots.len() - 1);
        [self.slots[slot], self.slots[slot + 1]]
    }

    /// Has the processor fetch what [`Self::settle`] will read.
    #[inline(always)]
    pub fn prefetch(&self, [first, _]: [u32; 2]) {
        crate::platform::prefetch(self.blocks.starts.as_ptr().wrapping_add(first as usize));
        crate::platform::prefetch(self.blocks.records.as_ptr().wrapping_add(first as usize));
    }

    /// A pointer just past a block counts too, since C lets a program keep only that.
    #[inline(always)]
    pub fn settle(&self, address: u64, [first, end]: [u32; 2]) -> Option<Target> {
        let nearby = &self.blocks.starts[first as usize..end as usize];
        let block = first as usize + nearby.partition_point(|&start| start <= address) - 1;
        let (offset, size) = (
            address - self.blocks.starts[block],
            self.blocks.records[block].size(),
        );
        (offset <= size || self.uses_slack && offset <= size + slack_of(size)).then_some(Target {
            block: block as u32,
            offset,
        })
    }

    #[inline(always)]
    pub fn find(&self, word: u64) -> Option<Target> {
        let address = self.candidate(word)?;
        self.settle(address, self.narrow(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_word_finds_the_block_that_a_search_of_all_would(
            layout in vec((select(vec![0, 8, 16, 5000, 3 << 20]), select(vec![0u64, 8, 24, 4096, 2 << 20]), any::<bool>()), 0..60),
        ) {
            let (mut all, mut blocks, mut others, mut next) = (Vec::new(), Blocks::default(), Blocks::default(), 4096);
            for (gap, size, is_merged_in) in layout {
                let list = if is_merged_in { &mut others } else { &mut blocks };
                list.push(next + gap, Recorded::new(1, size, false));
                all.push(next + gap..=next + gap + size);
                next += gap + size.max(8);
            }
            blocks.merge(others);
            let directory = blocks.directory(false);
            let edges = all.iter().flat_map(|block| [*block.start(), *block.end()]);
            for address in edges.flat_map(|edge| edge - 1..=edge + 1) {
                let expected = all.iter().rposition(|block| block.contains(&address));
                for tag in [0, 0xfff8 << 48] {
                    prop_assert_eq!(directory.find(address | tag).map(|it| it.block as usize), expected);
                }
            }
        }
    }
}
