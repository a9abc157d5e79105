//! One pool, of which the heap is the first: its blocks, its totals and its peak.

use super::{
    block::{Block, Identity},
    blocks::LiveBlocks,
    sites::{PoolPeak, Sites},
    table::Place,
};
use heapline_proto::{
    blocks_per_sample,
    v1::{PeakReach, PoolBaseline, PoolChange, PoolTotals},
};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub(super) struct Pool {
    index: usize,
    pub totals: PoolTotals,
    pub blocks: LiveBlocks,
    /// Unless this is 0, the blocks are a sample, and each also stands for others like it.
    pub sample_bytes: u64,
    /// All that the program has allocated while it had us ignore it.
    pub ignored_bytes: u64,
    /// The addresses to spare, during a mark phase.
    pub marked: Option<FxHashSet<u64>>,
    reaches: Vec<PeakReach>,
    /// The totals at the last cut. This field and those below are about the open snapshot.
    at_cut: PoolTotals,
    high_bytes: u64,
    low_bytes: u64,
    reaches_reported: usize,
}

impl Pool {
    pub fn new(index: usize, id: u32) -> Self {
        let totals = PoolTotals {
            pool: id,
            ..PoolTotals::default()
        };
        Self {
            index,
            totals,
            at_cut: totals,
            ..Self::default()
        }
    }

    #[inline(always)]
    fn peak(&self) -> PoolPeak {
        PoolPeak {
            index: self.index,
            bytes: self.totals.peak_bytes,
        }
    }

    /// Returns how many blocks this one stands for.
    #[inline(always)]
    pub fn allocate(&mut self, sites: &mut Sites, block: Block, is_realloc: bool) -> u64 {
        if let Some(never_freed) = self.blocks.remove(block.address()) {
            self.count_missed_free(sites, never_freed, block.born_ns());
        }
        self.blocks.insert(block);
        let unseen = if self.sample_bytes == 0 {
            0
        } else {
            self.allocate_unseen(sites, block, is_realloc)
        };
        sites.allocate(block.site(), block.size(), is_realloc, self.peak());
        let totals = &mut self.totals;
        totals.allocations += 1;
        totals.allocated_bytes = totals.allocated_bytes.wrapping_add(block.size());
        totals.live_blocks += 1;
        totals.live_bytes += block.size();
        self.high_bytes = self.high_bytes.max(totals.live_bytes);
        if totals.live_bytes >= totals.peak_bytes {
            self.reach_peak(
                sites,
                PeakReach {
                    time_ns: block.born_ns(),
                    site: block.site(),
                },
            );
        }
        1 + unseen
    }

    #[cold]
    pub fn count_ignored(&mut self, size: u64) {
        let bytes = size.saturating_mul(blocks_per_sample(self.sample_bytes, size));
        self.ignored_bytes = self.ignored_bytes.saturating_add(bytes);
    }

    /// Frees a block whose address was handed out again without a word, as an arena may do.
    #[cold]
    fn count_missed_free(&mut self, sites: &mut Sites, block: Block, time_ns: u64) {
        self.count_free(sites, block, time_ns, false);
    }

    /// Counts the other blocks that a sampled one stands for, and returns their number.
    #[cold]
    fn allocate_unseen(&mut self, sites: &mut Sites, sample: Block, is_realloc: bool) -> u64 {
        let count = blocks_per_sample(self.sample_bytes, sample.size()) - 1;
        sites.allocate_many(sample, count, is_realloc, self.peak());
        self.totals.allocations += count;
        self.totals.allocated_bytes = self
            .totals
            .allocated_bytes
            .wrapping_add(count * sample.size());
        self.totals.live_blocks += count;
        self.totals.live_bytes += count * sample.size();
        count
    }

    #[cold]
    fn free_unseen(&mut self, sites: &mut Sites, sample: Block, time_ns: u64) {
        let count = blocks_per_sample(self.sample_bytes, sample.size()) - 1;
        sites.free_many(sample, count, time_ns, self.peak());
        self.totals.live_blocks -= count;
        self.totals.live_bytes -= count * sample.size();
    }

    fn reach_peak(&mut self, sites: &mut Sites, reach: PeakReach) {
        if self.totals.live_bytes > self.totals.peak_bytes {
            self.totals.peak_bytes = self.totals.live_bytes;
            self.reaches_reported = 0;
            for earlier in self.reaches.drain(..) {
                sites.set_reached_peak(earlier.site, false);
            }
        }
        if !sites.set_reached_peak(reach.site, true) {
            self.reaches.push(reach);
        }
    }

    /// `newest` is the block that the freeing thread allocated with its last event, if it did.
    #[inline(always)]
    pub fn free(
        &mut self,
        sites: &mut Sites,
        address: u64,
        time_ns: u64,
        newest: Identity,
    ) -> Option<Block> {
        let block = self.blocks.remove(address)?;
        self.count_free(sites, block, time_ns, newest == block.into());
        Some(block)
    }

    #[inline(always)]
    fn count_free(&mut self, sites: &mut Sites, block: Block, time_ns: u64, is_temporary: bool) {
        if self.sample_bytes != 0 {
            self.free_unseen(sites, block, time_ns);
        }
        sites.free(block, time_ns, is_temporary, self.peak());
        self.totals.live_blocks -= 1;
        self.totals.live_bytes -= block.size();
        self.low_bytes = self.low_bytes.min(self.totals.live_bytes);
    }

    pub fn free_all_but(&mut self, sites: &mut Sites, spared: &FxHashSet<u64>, time_ns: u64) {
        let addresses = self
            .blocks
            .within(0..Place::MAX)
            .map(|(_, block)| block.address());
        let doomed: Vec<u64> = addresses
            .filter(|address| !spared.contains(address))
            .collect();
        for address in doomed {
            self.free(sites, address, time_ns, Identity::default());
        }
    }

    /// Moves `block` to another site, unless it is gone or has been reported. `peak_before` was the peak
    /// before it was allocated.
    pub fn reassign(
        &mut self,
        sites: &mut Sites,
        block: Block,
        site: u32,
        is_realloc: bool,
        peak_before: u64,
    ) -> Option<Block> {
        let moved = Block::new(block.address(), block.size(), site, block.born_ns());
        if !self.blocks.is_young(block) || !self.blocks.table.replace(block, moved) {
            return None;
        }
        sites.reassign(
            block,
            site,
            is_realloc,
            self.totals.peak_bytes > peak_before,
            self.peak(),
        );
        let own_reach = PeakReach {
            time_ns: block.born_ns(),
            site: block.site(),
        };
        if let Some(at) = self.reaches[self.reaches_reported..]
            .iter()
            .rposition(|reach| *reach == own_reach)
        {
            sites.set_reached_peak(block.site(), false);
            if sites.set_reached_peak(site, true) {
                self.reaches.remove(self.reaches_reported + at);
            } else {
                self.reaches[self.reaches_reported + at].site = site;
            }
        }
        Some(moved)
    }

    /// Ends a snapshot. `None` if nothing happened in it.
    pub fn cut(&mut self, end_ns: u64) -> Option<PoolChange> {
        if self.totals == self.at_cut {
            return None;
        }
        let (reclaim_address_delta, survivors) = self.blocks.cut(end_ns);
        let change = PoolChange {
            totals: Some(self.totals),
            high_bytes: self.high_bytes,
            low_bytes: self.low_bytes,
            reclaim_address_delta,
            survivors: Some(survivors),
            new_peak: self.totals.peak_bytes > self.at_cut.peak_bytes,
            peak_reaches: self.reaches[self.reaches_reported..].to_vec(),
        };
        self.at_cut = self.totals;
        (self.high_bytes, self.low_bytes) = (self.totals.live_bytes, self.totals.live_bytes);
        self.reaches_reported = self.reaches.len();
        Some(change)
    }

    pub fn baseline(&self) -> PoolBaseline {
        PoolBaseline {
            totals: Some(self.totals),
            peak_reaches: self.reaches.clone(),
        }
    }
}
