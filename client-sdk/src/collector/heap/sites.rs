//! The figures of each site.

use super::{
    block::Block,
    histograms::{Extremes, Histograms, Near, NearCounts},
    ids::IdSet,
    report::NoOpenChanges,
};
use crate::platform;
use heapline_proto::{
    columns::{sparse, to_deltas},
    v1::{SiteChanges, SiteHistograms, SiteSpread},
};

/// How many sites ahead a cut prefetches.
const LOOK_AHEAD: usize = 16;

#[derive(Clone, Copy, Default)]
struct Counters {
    allocations: u64,
    allocated_bytes: u64,
    live_blocks: u64,
    live_bytes: u64,
    temporaries: u64,
    reallocs: u64,
}

/// One site's figures, in two cache lines.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Site {
    counters: Counters,
    /// The pool's peak when the site last changed. If the peak is higher now, the site held then what it holds
    /// now; otherwise it held `held_at_peak`. So a new peak costs nothing here, however many sites there are.
    peak_seen: u64,
    held_at_peak: u64,
    histograms: Near,
    /// One more than the site's index in [`Sites::at_cut`]; 0 if it has not changed since the last cut.
    change: u32,
    /// An index into the pools.
    pool: u32,
}

const _: () = assert!(size_of::<Site>() == 128);

/// A pool as its sites need to know it.
#[derive(Clone, Copy)]
pub(super) struct PoolPeak {
    pub index: usize,
    pub bytes: u64,
}

/// A site's extremes before an allocation that may yet move to another site.
#[derive(Clone, Copy, Default)]
pub(super) struct SizesBefore {
    allocations: u64,
    extremes: Extremes,
}

#[derive(Default)]
pub(super) struct Sites {
    sites: Vec<Site>,
    /// Up to the last cut. They go by id, like `sites`, but are needed less often.
    extremes: Vec<Extremes>,
    reached_peak: Vec<bool>,
    /// The sites that have changed since the last cut, and their figures at that cut.
    changed: IdSet,
    at_cut: Vec<(Counters, NearCounts)>,
    histograms: Histograms,
}

impl Site {
    fn held_at(&self, peak: u64) -> u64 {
        if self.peak_seen == peak {
            self.held_at_peak
        } else {
            self.counters.live_bytes
        }
    }
}

impl Sites {
    #[inline(always)]
    pub fn prefetch(&self, id: u32) {
        let site = self.sites.as_ptr().wrapping_add(id as usize);
        platform::prefetch(site);
        platform::prefetch(site.wrapping_byte_add(64));
    }

    /// One more than the highest id so far.
    #[inline(always)]
    pub fn limit(&self) -> usize {
        self.sites.len()
    }

    /// Readies a site for a change, which must not be made without this.
    #[inline(always)]
    fn touch(&mut self, id: u32, pool: PoolPeak) -> (&mut Site, &mut Histograms) {
        if self
            .sites
            .get(id as usize)
            .is_none_or(|site| site.change == 0)
        {
            self.enter_snapshot(id, pool.index);
        }
        let site = &mut self.sites[id as usize];
        if site.peak_seen != pool.bytes {
            (site.peak_seen, site.held_at_peak) = (pool.bytes, site.counters.live_bytes);
        }
        (site, &mut self.histograms)
    }

    #[cold]
    fn enter_snapshot(&mut self, id: u32, pool: usize) {
        let length = id as usize + 1;
        if self.sites.len() < length {
            self.sites.resize(length, Site::default());
            self.extremes.resize(length, Extremes::default());
            self.reached_peak.resize(length, false);
            self.changed.grow(length);
        }
        let site = &mut self.sites[id as usize];
        self.at_cut.push((site.counters, site.histograms.counts));
        (site.pool, site.change) = (pool as u32, self.at_cut.len() as u32);
        self.changed.insert(id);
    }

    #[inline(always)]
    pub fn allocate(&mut self, id: u32, size: u64, is_realloc: bool, pool: PoolPeak) {
        let (site, histograms) = self.touch(id, pool);
        let counters = &mut site.counters;
        counters.allocations += 1;
        counters.allocated_bytes = counters.allocated_bytes.wrapping_add(size);
        counters.live_blocks += 1;
        counters.live_bytes += size;
        counters.reallocs += u64::from(is_realloc);
        histograms.count_size(id, &mut site.histograms, size);
    }

    #[inline(always)]
    pub fn free(&mut self, block: Block, time_ns: u64, is_temporary: bool, pool: PoolPeak) {
        let (site, histograms) = self.touch(block.site(), pool);
        site.counters.live_blocks -= 1;
        site.counters.live_bytes -= block.size();
        site.counters.temporaries += u64::from(is_temporary);
        histograms.count_lifetime(
            block.site(),
            &mut site.histograms,
            time_ns.saturating_sub(block.born_ns()),
        );
    }

    /// Counts allocations like that of `block`, which is itself counted as usual.
    pub fn allocate_many(&mut self, block: Block, count: u64, is_realloc: bool, pool: PoolPeak) {
        let (Site { counters, .. }, histograms) = self.touch(block.site(), pool);
        counters.allocations += count;
        counters.allocated_bytes = counters.allocated_bytes.wrapping_add(count * block.size());
        counters.live_blocks += count;
        counters.live_bytes += count * block.size();
        counters.reallocs += count * u64::from(is_realloc);
        histograms.count_sizes(block.site(), block.size(), count);
    }

    pub fn free_many(&mut self, block: Block, count: u64, time_ns: u64, pool: PoolPeak) {
        let (Site { counters, .. }, histograms) = self.touch(block.site(), pool);
        counters.live_blocks -= count;
        counters.live_bytes -= count * block.size();
        histograms.count_lifetimes(block.site(), time_ns.saturating_sub(block.born_ns()), count);
    }

    /// Makes it as if `block`, born in this snapshot, had been allocated at the site `to`.
    pub fn reassign(
        &mut self,
        block: Block,
        to: u32,
        is_realloc: bool,
        was_in_peak: bool,
        pool: PoolPeak,
    ) {
        let (size, peak_share) = (block.size(), if was_in_peak { block.size() } else { 0 });
        let (site, histograms) = self.touch(block.site(), pool);
        let counters = &mut site.counters;
        counters.allocations -= 1;
        counters.allocated_bytes = counters.allocated_bytes.wrapping_sub(size);
        counters.live_blocks -= 1;
        counters.live_bytes -= size;
        counters.reallocs -= u64::from(is_realloc);
        site.held_at_peak -= peak_share;
        histograms.uncount_size(block.site(), &mut site.histograms, size);
        self.allocate(to, size, is_realloc, pool);
        self.sites[to as usize].held_at_peak += peak_share;
    }

    pub fn sizes_before(&self, id: u32) -> SizesBefore {
        self.sites
            .get(id as usize)
            .map_or_else(SizesBefore::default, |site| SizesBefore {
                allocations: site.counters.allocations,
                extremes: site.histograms.extremes,
            })
    }

    /// Takes a block that has moved away out of the site's extremes, unless another has come since.
    pub fn restore_sizes(&mut self, id: u32, before: SizesBefore) {
        let site = &mut self.sites[id as usize];
        if site.counters.allocations == before.allocations {
            site.histograms.extremes = before.extremes;
        }
    }

    /// Whether the site is on its pool's list of those that reached the peak. Returns what it was before.
    #[inline(always)]
    pub fn set_reached_peak(&mut self, id: u32, reached: bool) -> bool {
        std::mem::replace(&mut self.reached_peak[id as usize], reached)
    }

    /// Ends a snapshot. `new_peaks` has, for each pool, its peak if that rose.
    pub fn cut(&mut self, new_peaks: &[Option<u64>]) -> (SiteChanges, SiteSpread) {
        let changed = self.changed.take();
        let mut rows = Rows::new(&changed, new_peaks);
        let mut histograms = self.histograms.cut(changed.len());
        for (row, &id) in changed.iter().enumerate() {
            let ahead = changed.get(row + LOOK_AHEAD).copied().unwrap_or(0);
            self.prefetch(ahead);
            platform::prefetch(self.extremes.as_ptr().wrapping_add(ahead as usize));
            let site = &mut self.sites[id as usize];
            let (counters, counts) = &self.at_cut[std::mem::take(&mut site.change) as usize - 1];
            rows.push(site, counters);
            histograms.push(id, counts, &site.histograms);
            self.extremes[id as usize].widen(std::mem::take(&mut site.histograms.extremes));
        }
        self.at_cut.clear();
        (rows.finish(), histograms.finish())
    }

    /// Everything since the run began.
    pub fn baseline(
        &self,
        peaks: &[Option<u64>],
        _: &NoOpenChanges,
    ) -> (SiteChanges, SiteHistograms) {
        let used = || {
            (0..)
                .zip(&self.sites)
                .filter(|(_, site)| site.counters.allocations > 0)
        };
        let mut rows = Rows::new(&used().map(|(id, _)| id).collect::<Vec<_>>(), peaks);
        used().for_each(|(_, site)| rows.push(site, &Counters::default()));
        (
            rows.finish(),
            self.histograms.whole(
                used().map(|(id, site)| (id, site.histograms.counts, self.extremes[id as usize])),
            ),
        )
    }
}

/// Fills the columns of [`SiteChanges`].
struct Rows<'a> {
    changes: SiteChanges,
    peaks: &'a [Option<u64>],
}

impl<'a> Rows<'a> {
    fn new(ids: &[u32], peaks: &'a [Option<u64>]) -> Self {
        // The next cut is then likely to get the same memory.
        let room = ids.len().next_power_of_two();
        let changes = SiteChanges {
            site_delta: to_deltas(ids.iter().copied()),
            allocations: Vec::with_capacity(room),
            allocated_bytes: Vec::with_capacity(room),
            live_blocks_change: Vec::with_capacity(room),
            live_bytes_change: Vec::with_capacity(room),
            temporaries: Vec::with_capacity(room),
            reallocs: Vec::with_capacity(room),
            peak_excess_bytes: Vec::with_capacity(room),
        };
        Self { changes, peaks }
    }

    #[inline(always)]
    fn push(&mut self, site: &Site, before: &Counters) {
        let (changes, now) = (&mut self.changes, &site.counters);
        let held = self.peaks[site.pool as usize].map_or(now.live_bytes, |peak| site.held_at(peak));
        changes
            .allocations
            .push(now.allocations - before.allocations);
        changes
            .allocated_bytes
            .push(now.allocated_bytes.wrapping_sub(before.allocated_bytes));
        changes
            .live_blocks_change
            .push(now.live_blocks.wrapping_sub(before.live_blocks) as i64);
        changes
            .live_bytes_change
            .push(now.live_bytes.wrapping_sub(before.live_bytes) as i64);
        changes
            .temporaries
            .push(now.temporaries - before.temporaries);
        changes.reallocs.push(now.reallocs - before.reallocs);
        changes
            .peak_excess_bytes
            .push(held.wrapping_sub(now.live_bytes) as i64);
    }

    fn finish(self) -> SiteChanges {
        let changes = self.changes;
        SiteChanges {
            live_blocks_change: sparse(changes.live_blocks_change),
            live_bytes_change: sparse(changes.live_bytes_change),
            temporaries: sparse(changes.temporaries),
            reallocs: sparse(changes.reallocs),
            peak_excess_bytes: sparse(changes.peak_excess_bytes),
            ..changes
        }
    }
}
