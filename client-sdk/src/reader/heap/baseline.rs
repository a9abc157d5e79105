//! Everything since the run began, for a listener that has missed snapshots.

use super::{
    Heap,
    pool::Pool,
    sites::{Change, Rows},
};
use heapline_proto::{
    columns::to_deltas,
    spread::{self, BucketRows},
    v1::{Baseline, Blocks, LiveBlocks, PoolBaseline, SiteHistograms},
};
use rustc_hash::FxHashMap;

const SHARE_BLOCKS: usize = if cfg!(test) { 4 } else { 1 << 17 };

#[derive(Default)]
pub(super) struct Totals {
    /// By id.
    sites: Vec<Total>,
    /// Of sizes and of lifetimes: the counts by site and bucket's number.
    histograms: [FxHashMap<(u32, u8), u64>; 2],
}

#[derive(Clone, Copy, Default)]
struct Total {
    sums: Change,
    /// What the site held at its pool's peak, unless that has risen since this snapshot of the pool's.
    held_bytes: u64,
    changed_in: u64,
}

impl Total {
    fn held_at_peak(&self, pool: &Pool) -> u64 {
        if self.changed_in >= pool.risen_in {
            self.held_bytes
        } else {
            self.sums.live_bytes
        }
    }
}

impl Totals {
    /// `held_bytes` counts if the pool has a new peak.
    pub fn add(
        &mut self,
        id: u32,
        change: &Change,
        held_bytes: u64,
        pool: &Pool,
        histograms: [&[(u64, u64)]; 2],
    ) {
        self.sites
            .resize(self.sites.len().max(id as usize + 1), Total::default());
        let total = &mut self.sites[id as usize];
        total.held_bytes = if pool.open.new_peak.is_some() {
            held_bytes
        } else {
            total.held_at_peak(pool)
        };
        total.changed_in = pool.snapshot();
        let sums = total.sums;
        total.sums = Change {
            allocations: sums.allocations.wrapping_add(change.allocations),
            allocated_bytes: sums.allocated_bytes.wrapping_add(change.allocated_bytes),
            live_blocks: sums.live_blocks.wrapping_add(change.live_blocks),
            live_bytes: sums.live_bytes.wrapping_add(change.live_bytes),
            temporaries: sums.temporaries.wrapping_add(change.temporaries),
            reallocs: sums.reallocs.wrapping_add(change.reallocs),
            smallest: if sums.allocations == 0 {
                change.smallest
            } else {
                sums.smallest.min(change.smallest)
            },
            largest: sums.largest.max(change.largest),
        };
        for (counts, buckets) in self.histograms.iter_mut().zip(histograms) {
            for &(up_to, count) in buckets {
                let sum = counts
                    .entry((id, spread::number_of(up_to) as u8))
                    .or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
}

/// How far the live blocks behind a baseline have been handed out.
pub(crate) struct ShareCursor {
    /// For each pool that there was: blocks born after this time belong to later snapshots.
    last_births_us: Vec<Option<u64>>,
    pool: usize,
    address: u64,
}

impl Heap {
    pub fn fill_baseline(&self, baseline: &mut Baseline) -> Option<ShareCursor> {
        let totals = self.sites.totals.as_ref()?;
        let used: Vec<_> = (0..)
            .zip(&totals.sites)
            .filter(|(_, total)| total.sums.allocations > 0)
            .collect();
        let mut rows = Rows::with_capacity(used.len());
        for &(id, total) in &used {
            let held = total.held_at_peak(&self.pools[self.sites.pool_of(id)]);
            rows.push(id, &total.sums, held.wrapping_sub(total.sums.live_bytes));
        }
        let [sizes, lifetimes] = totals.histograms.each_ref().map(|counts| {
            let mut buckets: Vec<_> = counts
                .iter()
                .map(|(&(site, number), &count)| (site, spread::bound_of(number.into()), count))
                .collect();
            buckets.sort_unstable();
            let mut rows = BucketRows::default();
            buckets
                .into_iter()
                .for_each(|(site, up_to, count)| rows.push(site, up_to, count));
            Some(rows.columns)
        });
        baseline.sites = Some(rows.finish());
        baseline.histograms = Some(SiteHistograms {
            sizes,
            lifetimes,
            site_delta: to_deltas(used.iter().map(|&(id, _)| id)),
            smallest: used.iter().map(|(_, total)| total.sums.smallest).collect(),
            largest: used.iter().map(|(_, total)| total.sums.largest).collect(),
        });
        baseline.pools = self
            .pools
            .iter()
            .map(|pool| PoolBaseline {
                totals: Some(pool.totals),
                peak_reaches: pool.reaches.clone(),
            })
            .collect();
        Some(ShareCursor {
            last_births_us: self
                .pools
                .iter()
                .map(|pool| pool.roster.last_birth_us())
                .collect(),
            pool: 0,
            address: 0,
        })
    }

    /// The next share of a baseline's blocks, as of the cut that has just ended the snapshot with this number.
    pub fn share(&self, cursor: &mut ShareCursor, snapshot: u64) -> LiveBlocks {
        let pool = &self.pools[cursor.pool];
        let last_birth_us = cursor.last_births_us.get(cursor.pool).copied().flatten();
        let mut blocks = pool
            .roster
            .from(cursor.address)
            .filter(|live| Some(live.born_us) <= last_birth_us);
        let share: Vec<_> = blocks.by_ref().take(SHARE_BLOCKS).collect();
        (cursor.pool, cursor.address) = blocks
            .next()
            .map_or((cursor.pool + 1, 0), |next| (cursor.pool, next.address));
        LiveBlocks {
            snapshot,
            pool: pool.totals.pool,
            blocks: Some(Blocks {
                address_delta: to_deltas(share.iter().map(|live| live.address)),
                size: share.iter().map(|live| live.block.size()).collect(),
                site: share.iter().map(|live| live.block.site()).collect(),
            }),
            born_us: share.iter().map(|live| live.born_us).collect(),
            last: cursor.pool == self.pools.len(),
        }
    }
}
