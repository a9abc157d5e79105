//! The figures of each site.

use super::{
    baseline::Totals,
    ids::IdSet,
    pool::{NewPeak, Pool, is_later},
};
use crate::{
    ledger::{Recorded, Row, lifetime_ticks},
    platform,
    reader::timebase::Timebase,
};
use heapline_proto::{
    columns::{sparse, to_deltas},
    lifetime_bucket,
    spread::{self, SpreadWriter},
    v1::{SiteChanges, SiteSpread, Snapshot},
};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Default)]
struct Site {
    live_bytes: u64,
    /// What the site held at its pool's peak of this number. At a later one, it held what it holds now.
    held_bytes: u64,
    peak: u32,
    /// One more than the site's index in [`Sites::open`]; 0 if it has not changed in this epoch.
    open: u32,
    /// An index into the pools.
    pool: u16,
    /// One more than the power of two that bounds the last lifetime that was measured.
    lifetime: u8,
}

/// A site's row in a snapshot.
#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub temporaries: u64,
    pub reallocs: u64,
    pub smallest: u64,
    pub largest: u64,
}

/// What a site has done in the epoch that is being read. Sums wrap, and some are signed.
#[derive(Clone, Copy, Default)]
struct Open {
    change: Change,
    /// The blocks and bytes that survive.
    survivors: (u64, u64),
    /// The net change by the rows, and the part of it that came after the latest peak that they have seen.
    net_bytes: u64,
    after_peak_bytes: u64,
    peak: Option<u32>,
    /// Lists in [`Sites::buckets`]: of sizes, of the reclaims' lifetimes, and of the lifetimes that were measured.
    lists: [u32; 3],
}

/// A bucket's bound, its count, and one more than the index of the next.
type Link = (u64, u64, u32);

pub(super) struct Sites {
    /// By id.
    sites: Vec<Site>,
    changed: IdSet,
    /// The ids of the changed sites, in order, once they are settled.
    settled: Vec<u32>,
    open: Vec<Open>,
    buckets: Vec<Link>,
    sample_bytes: u64,
    pub totals: Option<Totals>,
}

/// Adds to a wrapping sum.
fn add(sum: &mut u64, amount: u64) {
    *sum = sum.wrapping_add(amount);
}

#[inline(always)]
fn count_in(buckets: &mut Vec<Link>, list: &mut u32, up_to: u64, count: u64) {
    let mut next = *list;
    while let Some((bound, sum, after)) = buckets.get_mut((next as usize).wrapping_sub(1)) {
        if *bound == up_to {
            return *sum = sum.saturating_add(count);
        }
        next = *after;
    }
    buckets.push((up_to, count, *list));
    *list = buckets.len() as u32;
}

fn listed(buckets: &[Link], list: u32) -> impl Iterator<Item = (u64, u64)> + Clone {
    let link = |number: u32| buckets.get((number as usize).wrapping_sub(1));
    std::iter::successors(link(list), move |&&(.., next)| link(next))
        .map(|&(up_to, count, _)| (up_to, count))
}

impl Sites {
    pub fn new(sample_bytes: u64, keeps_totals: bool) -> Self {
        Self {
            sites: vec![Site::default()],
            changed: IdSet::default(),
            settled: Vec::new(),
            open: Vec::new(),
            buckets: Vec::new(),
            sample_bytes,
            totals: keeps_totals.then(Totals::default),
        }
    }

    pub fn count(&self) -> usize {
        self.sites.len() - 1
    }

    pub fn add(&mut self, pool: usize) {
        self.sites.push(Site {
            pool: pool as u16,
            ..Site::default()
        });
        self.changed.grow(self.sites.len());
    }

    #[inline(always)]
    pub fn pool_of(&self, id: u32) -> usize {
        self.sites[id as usize].pool.into()
    }

    /// With many sites nearly every one is a cache miss, and those should overlap.
    #[inline(always)]
    pub fn prefetch(&self, id: u32) {
        platform::prefetch(self.sites.as_ptr().wrapping_add(id as usize));
    }

    #[inline(always)]
    fn touch(&mut self, id: u32) -> (&mut Open, &mut Vec<Link>) {
        let site = &mut self.sites[id as usize];
        if site.open == 0 {
            self.open.push(Open {
                change: Change {
                    smallest: u64::MAX,
                    ..Change::default()
                },
                ..Open::default()
            });
            site.open = self.open.len() as u32;
            self.changed.insert(id);
        }
        (&mut self.open[site.open as usize - 1], &mut self.buckets)
    }

    pub fn read_row(&mut self, id: u32, bucket: u32, row: &Row, timebase: &Timebase) {
        if row.is_blank() {
            return;
        }
        let [allocations, allocated, freed, before_peak] = [
            &row.allocations,
            &row.allocated_bytes,
            &row.freed_bytes,
            &row.before_peak,
        ]
        .map(|word| word.load(Relaxed));
        let (up_to, (open, buckets)) = (spread::bound_of(bucket.into()), self.touch(id));
        let change = &mut open.change;
        add(
            &mut change.temporaries,
            row.temporaries.load(Relaxed).into(),
        );
        if let Some(mean) = allocated.checked_div(allocations) {
            add(&mut change.allocations, allocations);
            add(&mut change.allocated_bytes, allocated);
            add(&mut change.reallocs, row.reallocs.load(Relaxed).into());
            let extreme = |size: u32| u64::from(size) << Row::coarseness(bucket);
            let (smallest, largest) = match (row.smallest.load(Relaxed), row.largest.load(Relaxed))
            {
                (smallest, largest) if smallest < largest => (extreme(smallest), extreme(largest)),
                _ => (mean, mean),
            };
            (change.smallest, change.largest) =
                (change.smallest.min(smallest), change.largest.max(largest));
            count_in(buckets, &mut open.lists[0], up_to, allocations);
        }
        if let code @ 1.. = row.lifetime.load(Relaxed) as u8 {
            let lifetime_ns = timebase.duration_ns(lifetime_ticks(code));
            count_in(
                buckets,
                &mut open.lists[2],
                lifetime_bucket(lifetime_ns),
                allocations.max(freed / up_to).max(1),
            );
        }
        let (net, peak) = (allocated.wrapping_sub(freed), row.peak.load(Relaxed));
        add(&mut open.net_bytes, net);
        if open.peak.is_none_or(|latest| is_later(peak, latest)) {
            (open.peak, open.after_peak_bytes) = (Some(peak), 0);
        }
        if open.peak == Some(peak) {
            add(&mut open.after_peak_bytes, net.wrapping_sub(before_peak));
        }
    }

    #[inline(always)]
    pub fn count_survivor(&mut self, block: Recorded) {
        let count = block.count(self.sample_bytes);
        let (
            Open {
                change, survivors, ..
            },
            _,
        ) = self.touch(block.site());
        for (blocks, bytes) in [
            (&mut change.live_blocks, &mut change.live_bytes),
            (&mut survivors.0, &mut survivors.1),
        ] {
            add(blocks, count);
            add(bytes, block.size().wrapping_mul(count));
        }
    }

    #[inline(always)]
    pub fn count_reclaim(&mut self, block: Recorded, lifetime_ns: u64) {
        let count = block.count(self.sample_bytes);
        let (Open { change, lists, .. }, buckets) = self.touch(block.site());
        add(&mut change.live_blocks, count.wrapping_neg());
        add(
            &mut change.live_bytes,
            block.size().wrapping_mul(count).wrapping_neg(),
        );
        count_in(buckets, &mut lists[1], lifetime_bucket(lifetime_ns), count);
    }

    #[inline(always)]
    fn settled_open(&self, at: usize) -> Option<&Open> {
        let site = self.sites.get(*self.settled.get(at)? as usize)?;
        self.open.get((site.open as usize).wrapping_sub(1))
    }

    #[inline(always)]
    fn prefetch_open(&self, at: usize) {
        if let Some(open) = self.settled_open(at) {
            let start = std::ptr::from_ref(open).cast::<u8>();
            for offset in [0, 64, size_of::<Open>() - 1] {
                platform::prefetch(start.wrapping_add(offset));
            }
        }
    }

    #[inline(always)]
    fn prefetch_lists(&self, at: usize) {
        for &list in self.settled_open(at).iter().flat_map(|open| &open.lists) {
            platform::prefetch(
                self.buckets
                    .as_ptr()
                    .wrapping_add(list as usize)
                    .wrapping_sub(1),
            );
        }
    }

    /// Adds the sites' changes to their pools. Returns whether there are any.
    pub fn settle(&mut self, pools: &mut [Pool]) -> bool {
        self.settled = self.changed.take();
        for (at, &id) in self.settled.iter().enumerate() {
            self.prefetch_open(at + 12);
            let site = &mut self.sites[id as usize];
            let (open, pool) = (
                &mut self.open[site.open as usize - 1],
                &mut pools[usize::from(site.pool)],
            );
            let change = &mut open.change;
            // A thread that is in the middle of an event at the end may have written the block after we read the row.
            change.allocations = change.allocations.max(open.survivors.0);
            change.allocated_bytes = change.allocated_bytes.max(open.survivors.1);
            let before_peak = open
                .net_bytes
                .wrapping_sub(if open.peak == Some(pool.peak) {
                    open.after_peak_bytes
                } else {
                    0
                });
            if std::mem::replace(&mut site.peak, pool.peak) != pool.peak {
                site.held_bytes = site.live_bytes;
            }
            add(&mut site.held_bytes, before_peak);
            add(&mut site.live_bytes, change.live_bytes);
            add(&mut pool.held_bytes, before_peak);
            add(&mut pool.totals.allocations, change.allocations);
            add(&mut pool.totals.allocated_bytes, change.allocated_bytes);
            add(&mut pool.totals.live_blocks, change.live_blocks);
            add(&mut pool.totals.live_bytes, change.live_bytes);
            pool.open.has_changed = true;
        }
        !self.settled.is_empty()
    }

    /// A peak of an earlier epoch has turned out higher, so the sites that have changed since need their rows again.
    #[cold]
    fn list_amended(&mut self, pools: &[Pool]) {
        for id in 1..self.sites.len() as u32 {
            let site = self.sites[id as usize];
            let pool = &pools[usize::from(site.pool)];
            if pool.open.new_peak == Some(NewPeak::Amended)
                && site.peak == pool.peak
                && site.held_bytes != site.live_bytes
            {
                self.touch(id);
            }
        }
        self.settled.extend(self.changed.take());
        self.settled.sort_unstable();
    }

    /// Ends a snapshot, once the pools have.
    pub fn cut(&mut self, pools: &[Pool], snapshot: &Snapshot) -> (SiteChanges, SiteSpread) {
        if pools
            .iter()
            .any(|pool| pool.open.new_peak == Some(NewPeak::Amended))
        {
            self.list_amended(pools);
        }
        let (mut rows, mut spread) = (
            Rows::with_capacity(self.settled.len()),
            SpreadWriter::with_capacity(self.settled.len()),
        );
        let (mut sizes, mut lifetimes) = (Vec::new(), Vec::new());
        let guessed_lifetime = lifetime_bucket((snapshot.end_ns - snapshot.start_ns) / 4);
        for (at, &id) in self.settled.iter().enumerate() {
            self.prefetch_open(at + 12);
            self.prefetch_lists(at + 4);
            let site = &mut self.sites[id as usize];
            let (open, pool) = (
                &self.open[std::mem::take(&mut site.open) as usize - 1],
                &pools[usize::from(site.pool)],
            );
            let held = match pool.open.new_peak {
                Some(NewPeak::Passed | NewPeak::Amended) => site.held_bytes,
                _ => site.live_bytes,
            };
            rows.push(id, &open.change, held.wrapping_sub(site.live_bytes));
            sizes.clear();
            sizes.extend(listed(&self.buckets, open.lists[0]));
            sizes.sort_unstable();
            spread.sizes((open.change.smallest, open.change.largest), &sizes);
            lifetimes.clear();
            lifetimes.extend(listed(&self.buckets, open.lists[1]));
            let young = open.change.allocations - open.survivors.0;
            share_out(
                young,
                listed(&self.buckets, open.lists[2]),
                &mut site.lifetime,
                guessed_lifetime,
                &mut lifetimes,
            );
            spread.lifetimes(&lifetimes);
            if let Some(totals) = &mut self.totals {
                totals.add(id, &open.change, held, pool, [&sizes, &lifetimes]);
            }
        }
        self.open.clear();
        self.buckets.clear();
        (rows.finish(), spread.finish())
    }
}

/// Adds the blocks that were born and freed in one epoch to the histogram, in the proportions of those that were
/// timed. If none was, they are like the site's `last`, or else a guess.
fn share_out(
    blocks: u64,
    timed: impl Iterator<Item = (u64, u64)> + Clone,
    last: &mut u8,
    guess: u64,
    histogram: &mut Vec<(u64, u64)>,
) {
    let (mut left, mut weight_left) = (
        blocks,
        timed
            .clone()
            .map(|(_, weight)| u128::from(weight))
            .sum::<u128>(),
    );
    for (up_to, weight) in timed {
        let count = (u128::from(left) * u128::from(weight) / weight_left) as u64;
        (left, weight_left, *last) = (
            left - count,
            weight_left - u128::from(weight),
            up_to.ilog2() as u8 + 1,
        );
        histogram.push((up_to, count));
    }
    histogram.push((last.checked_sub(1).map_or(guess, |power| 1 << power), left));
    histogram.retain(|&(_, count)| count > 0);
    histogram.sort_unstable();
    histogram.dedup_by(|(up_to, count), (kept, sum)| {
        (up_to == kept)
            .then(|| *sum = sum.saturating_add(*count))
            .is_some()
    });
}

/// Fills the columns of [`SiteChanges`].
pub(super) struct Rows(SiteChanges);

impl Rows {
    pub fn with_capacity(rows: usize) -> Self {
        Self(SiteChanges {
            site_delta: Vec::with_capacity(rows),
            allocations: Vec::with_capacity(rows),
            allocated_bytes: Vec::with_capacity(rows),
            live_blocks_change: Vec::with_capacity(rows),
            live_bytes_change: Vec::with_capacity(rows),
            temporaries: Vec::with_capacity(rows),
            reallocs: Vec::with_capacity(rows),
            peak_excess_bytes: Vec::with_capacity(rows),
        })
    }

    #[inline(always)]
    pub fn push(&mut self, id: u32, change: &Change, peak_excess: u64) {
        let columns = &mut self.0;
        columns.site_delta.push(id);
        columns.allocations.push(change.allocations);
        columns.allocated_bytes.push(change.allocated_bytes);
        columns
            .live_blocks_change
            .push(change.live_blocks.cast_signed());
        columns
            .live_bytes_change
            .push(change.live_bytes.cast_signed());
        columns.temporaries.push(change.temporaries);
        columns.reallocs.push(change.reallocs);
        columns.peak_excess_bytes.push(peak_excess.cast_signed());
    }

    pub fn finish(self) -> SiteChanges {
        let columns = self.0;
        SiteChanges {
            site_delta: to_deltas(columns.site_delta),
            live_blocks_change: sparse(columns.live_blocks_change),
            live_bytes_change: sparse(columns.live_bytes_change),
            temporaries: sparse(columns.temporaries),
            reallocs: sparse(columns.reallocs),
            peak_excess_bytes: sparse(columns.peak_excess_bytes),
            ..columns
        }
    }
}
