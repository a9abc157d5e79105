//! Each site's sizes and lifetimes, by bucket.
//!
//! A site has a byte for each common bucket, which costs no lookup. Carries and rare buckets go to a map.

use heapline_proto::{
    columns::to_deltas,
    lifetime_bucket, size_bucket,
    v1::{Buckets, SiteHistograms},
};
use rustc_hash::FxHashMap;

/// Up to 32 KiB.
const NEAR_SIZES: usize = 16;
/// From 16 ns to 134 ms.
const NEAR_LIFETIMES: usize = 24;
const SHORTEST_LIFETIME_POWER: usize = 4;

/// The part that is kept with the site.
#[derive(Clone, Copy, Default)]
pub(super) struct Near {
    smallest: u64,
    /// One more than the largest size, so that 0 means that there has been none.
    size_limit: u64,
    sizes: [u8; NEAR_SIZES],
    lifetimes: [u8; NEAR_LIFETIMES],
    extremes_changed: bool,
}

/// Counts by site and upper bound. They are signed, since a block can be moved to another site.
#[derive(Default)]
struct Counts {
    recent: FxHashMap<(u32, u64), i64>,
    reported: FxHashMap<(u32, u64), u64>,
}

#[derive(Default)]
pub(super) struct Histograms {
    sizes: Counts,
    lifetimes: Counts,
}

/// The power of two that bounds `value`'s bucket.
#[inline(always)]
fn power(value: u64) -> usize {
    (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize
}

impl Histograms {
    #[inline(always)]
    pub fn count_size(&mut self, site: u32, near: &mut Near, size: u64) {
        if size < near.smallest || size >= near.size_limit {
            near.smallest = if near.size_limit == 0 { size } else { near.smallest.min(size) };
            near.size_limit = near.size_limit.max(size + 1);
            near.extremes_changed = true;
        }
        self.sizes.count(near.sizes.get_mut(power(size)), || (site, size_bucket(size)));
    }

    pub fn count_sizes(&mut self, site: u32, size: u64, count: u64) {
        self.sizes.add((site, size_bucket(size)), count as i64);
    }

    pub fn count_lifetimes(&mut self, site: u32, lifetime_ns: u64, count: u64) {
        self.lifetimes.add((site, lifetime_bucket(lifetime_ns)), count as i64);
    }

    pub fn uncount_size(&mut self, site: u32, size: u64) {
        self.sizes.add((site, size_bucket(size)), -1);
    }

    #[inline(always)]
    pub fn count_lifetime(&mut self, site: u32, near: &mut Near, lifetime_ns: u64) {
        let byte = near.lifetimes.get_mut(power(lifetime_ns).wrapping_sub(SHORTEST_LIFETIME_POWER));
        self.lifetimes.count(byte, || (site, lifetime_bucket(lifetime_ns)));
    }

    /// Begins to take the counts since the last report. Give it the sites active since, in order.
    pub fn report(&mut self) -> Report<'_> {
        Report { histograms: self, sizes: Vec::new(), lifetimes: Vec::new(), extremes: Vec::new() }
    }

    /// All that has been reported, given every site that has allocated, in order.
    pub fn reported<'a>(&self, sites: impl Iterator<Item = (u32, &'a Near)>) -> SiteHistograms {
        let rows = |counts: &Counts| {
            counts.reported.iter().map(|(&bucket, &count)| (bucket, count as i64)).collect()
        };
        let extremes: Vec<_> = sites.map(|(site, near)| near.extremes(site)).collect();
        encode(&combine(rows(&self.sizes)), &combine(rows(&self.lifetimes)), &extremes)
    }
}

type Row = ((u32, u64), i64);

pub(super) struct Report<'a> {
    histograms: &'a mut Histograms,
    sizes: Vec<Row>,
    lifetimes: Vec<Row>,
    extremes: Vec<(u32, u64, u64)>,
}

impl Report<'_> {
    pub fn take_from(&mut self, site: u32, near: &mut Near, has_allocated: bool) {
        let take = |bytes: &mut [u8], first_power: usize, rows: &mut Vec<Row>| {
            for (byte, power) in bytes.iter_mut().zip(first_power..).filter(|(byte, _)| **byte != 0) {
                rows.push(((site, 1 << power), std::mem::take(byte).into()));
            }
        };
        take(&mut near.sizes, 0, &mut self.sizes);
        take(&mut near.lifetimes, SHORTEST_LIFETIME_POWER, &mut self.lifetimes);
        if has_allocated && std::mem::take(&mut near.extremes_changed) {
            self.extremes.push(near.extremes(site));
        }
    }

    pub fn finish(self) -> SiteHistograms {
        let Histograms { sizes, lifetimes } = self.histograms;
        encode(&sizes.report(self.sizes), &lifetimes.report(self.lifetimes), &self.extremes)
    }
}

impl Near {
    fn extremes(&self, site: u32) -> (u32, u64, u64) {
        (site, self.smallest, self.size_limit.saturating_sub(1))
    }
}

impl Counts {
    #[inline(always)]
    fn count(&mut self, byte: Option<&mut u8>, bucket: impl FnOnce() -> (u32, u64)) {
        match byte {
            Some(byte) => {
                *byte = byte.wrapping_add(1);
                if *byte == 0 {
                    self.add(bucket(), 256);
                }
            }
            None => self.add(bucket(), 1),
        }
    }

    #[cold]
    fn add(&mut self, bucket: (u32, u64), count: i64) {
        *self.recent.entry(bucket).or_default() += count;
    }

    fn report(&mut self, mut rows: Vec<Row>) -> Vec<Row> {
        rows.extend(std::mem::take(&mut self.recent));
        let rows = combine(rows);
        for &(bucket, count) in &rows {
            *self.reported.entry(bucket).or_default() += count as u64;
        }
        rows
    }
}

/// One row for each bucket that is not empty, in order.
fn combine(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|&(bucket, _)| bucket);
    rows.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        kept.1 += if is_same { next.1 } else { 0 };
        is_same
    });
    rows.retain(|&(_, count)| count > 0);
    rows
}

fn encode(sizes: &[Row], lifetimes: &[Row], extremes: &[(u32, u64, u64)]) -> SiteHistograms {
    let buckets = |rows: &[Row]| Buckets {
        site_delta: to_deltas(rows.iter().map(|&((site, _), _)| site)),
        up_to: rows.iter().map(|&((_, up_to), _)| up_to).collect(),
        count: rows.iter().map(|&(_, count)| count as u64).collect(),
    };
    SiteHistograms {
        sizes: Some(buckets(sizes)),
        lifetimes: Some(buckets(lifetimes)),
        site_delta: to_deltas(extremes.iter().map(|&(site, ..)| site)),
        smallest: extremes.iter().map(|&(_, smallest, _)| smallest).collect(),
        largest: extremes.iter().map(|&(.., largest)| largest).collect(),
    }
}
