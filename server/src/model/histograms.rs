//! Each site's sizes and lifetimes since the run began.

use super::bucket_rows;
use heapline_proto::columns::{cell, from_deltas, to_deltas};
use heapline_proto::size_bucket;
use heapline_proto::v1::{Buckets, SiteHistograms};
use std::collections::VecDeque;

/// Up to here, the bounds of size buckets are the powers of two alone.
const PLAIN_SIZES: u64 = 8 << 20;
const LEAST_MERGED: usize = 4096;
const NO_EXTREMES: (u64, u64) = (u64::MAX, 0);

/// A bucket of sizes or times: twice the logarithm of its bound, rounded up, plus one if the bound is a power
/// of two. That takes no search for each of millions of blocks.
#[derive(Clone, Copy)]
pub struct Bucket(u8);

impl Bucket {
    pub const COUNT: usize = 129;

    pub fn all() -> impl Iterator<Item = Self> {
        (1..Self::COUNT as u8).map(Self)
    }

    pub fn of_time(nanoseconds: u64) -> Self {
        Self((2 * (64 - nanoseconds.saturating_sub(1).leading_zeros()) + 1).min(128) as u8)
    }

    pub fn of_size(size: u64) -> Self {
        let power = Self::of_time(size);
        if size <= PLAIN_SIZES || size_bucket(size).is_power_of_two() { power } else { Self(power.0 & !1) }
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn up_to(self) -> u64 {
        let logarithm = self.0 / 2;
        if self.0 % 2 == 1 { 1 << logarithm } else { size_bucket((1 << (logarithm - 1)) + 1) }
    }
}

#[derive(Default)]
pub struct Histograms {
    pub sizes: Counts,
    pub lifetimes: Counts,
    /// By site: the smallest and the largest size.
    extremes: Vec<(u64, u64)>,
    /// The latest additions. They answer for the recent past, since a large heap has few restart points.
    recent: VecDeque<Addition>,
    recent_rows: usize,
    /// The time of the last addition that is not kept.
    forgotten_ns: u64,
}

pub struct Addition {
    time_ns: u64,
    pub sizes: Counts,
    pub lifetimes: Counts,
    /// The sites whose extremes changed, and what they were before.
    extremes: Vec<(u32, (u64, u64))>,
}

impl Addition {
    /// The room that it takes.
    fn rows(&self) -> usize {
        self.sizes.rows.len() + self.lifetimes.rows.len() + 2 * self.extremes.len() + 1
    }
}

/// New rows are appended, and merged once there are many. Looking each one up would miss the cache.
#[derive(Clone, Default)]
pub struct Counts {
    rows: Vec<Row>,
    /// How many rows the last merge left.
    merged: usize,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Row {
    /// The site, and in the lowest byte the bucket.
    key: u32,
    count: u64,
}

impl Histograms {
    fn extremes(&self) -> impl Iterator<Item = (u32, (u64, u64))> {
        (0..).zip(self.extremes.iter().copied()).filter(|&(_, sizes)| sizes != NO_EXTREMES)
    }

    /// What has been added after this time, newest first, unless some is forgotten.
    pub fn added_since(&self, time_ns: u64) -> Option<impl Iterator<Item = &Addition> + Clone> {
        let later = self.recent.iter().rev().take_while(move |addition| addition.time_ns > time_ns);
        (time_ns >= self.forgotten_ns).then_some(later)
    }

    /// The smallest and the largest size of each site that had them before these additions.
    pub fn extremes_before<'a>(
        &self,
        later: impl Iterator<Item = &'a Addition>,
    ) -> impl Iterator<Item = (u32, (u64, u64))> {
        let mut extremes = self.extremes.clone();
        later
            .flat_map(|addition| addition.extremes.iter().rev())
            .for_each(|&(site, old)| extremes[site as usize] = old);
        (0..).zip(extremes).filter(|&(_, sizes)| sizes != NO_EXTREMES)
    }

    /// About how many buckets are in use.
    pub(crate) fn rows(&self) -> usize {
        self.sizes.merged + self.lifetimes.merged
    }

    /// Keeps up to `room` rows of the latest additions apart.
    pub(crate) fn add(&mut self, counts: &SiteHistograms, time_ns: u64, room: usize) {
        let mut addition = Addition {
            time_ns,
            sizes: Counts::new(&counts.sizes, Bucket::of_size),
            lifetimes: Counts::new(&counts.lifetimes, Bucket::of_time),
            extremes: Vec::with_capacity(counts.site_delta.len()),
        };
        self.sizes.add(&addition.sizes);
        self.lifetimes.add(&addition.lifetimes);
        for (row, site) in from_deltas(&counts.site_delta).enumerate() {
            if site as usize >= self.extremes.len() {
                self.extremes.resize(site as usize + 1, NO_EXTREMES);
            }
            let new = (cell(&counts.smallest, row), cell(&counts.largest, row));
            addition.extremes.push((site, std::mem::replace(&mut self.extremes[site as usize], new)));
        }
        self.recent_rows += addition.rows();
        self.recent.push_back(addition);
        while let Some(oldest) = self.recent.pop_front_if(|_| self.recent_rows > room) {
            self.recent_rows -= oldest.rows();
            self.forgotten_ns = oldest.time_ns;
        }
    }

    /// Drops what it knows of the time before this.
    pub(super) fn forget_until(&mut self, time_ns: u64) {
        (self.recent, self.recent_rows, self.forgotten_ns) = (VecDeque::new(), 0, time_ns);
    }

    pub(crate) fn to_message(&self) -> SiteHistograms {
        SiteHistograms {
            sizes: Some(self.sizes.clone().into_message()),
            lifetimes: Some(self.lifetimes.clone().into_message()),
            site_delta: to_deltas(self.extremes().map(|(site, _)| site)),
            smallest: self.extremes().map(|(_, sizes)| sizes.0).collect(),
            largest: self.extremes().map(|(_, sizes)| sizes.1).collect(),
        }
    }
}

impl Counts {
    /// A site, a bucket and a count. The same bucket of a site may have several rows.
    pub fn rows(&self) -> impl Iterator<Item = (u32, Bucket, u64)> {
        self.rows.iter().map(|&Row { key, count }| (key >> 8, Bucket(key as u8), count))
    }

    fn new(buckets: &Option<Buckets>, bucket: impl Fn(u64) -> Bucket) -> Self {
        let mut rows = Vec::with_capacity(buckets.as_ref().map_or(0, |buckets| buckets.site_delta.len()));
        bucket_rows(buckets).for_each(|(site, up_to, count)| {
            rows.push(Row { key: site << 8 | u32::from(bucket(up_to).0), count });
        });
        Self { rows, merged: 0 }
    }

    fn add(&mut self, more: &Self) {
        self.rows.extend_from_slice(&more.rows);
        if self.rows.len() - self.merged > (self.merged / 2).max(LEAST_MERGED) {
            self.merge();
        }
    }

    fn merge(&mut self) {
        // The stable sort is the one that makes use of sorted stretches.
        self.rows.sort_by_key(|row| row.key);
        self.rows.dedup_by(|next, kept| {
            let is_same = next.key == kept.key;
            kept.count = kept.count.wrapping_add(if is_same { next.count } else { 0 });
            is_same
        });
        self.merged = self.rows.len();
    }

    fn into_message(mut self) -> Buckets {
        self.merge();
        Buckets {
            site_delta: to_deltas(self.rows().map(|row| row.0)),
            up_to: self.rows().map(|row| row.1.up_to()).collect(),
            count: self.rows().map(|row| row.2).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heapline_proto::lifetime_bucket;

    #[test]
    fn buckets_have_the_schemas_bounds() {
        let bounds = (0..64).flat_map(|shift| [1u64, 5, 25].map(|odd| odd.saturating_mul(1 << shift)));
        for value in bounds.flat_map(|bound| [bound - 1, bound, bound.saturating_add(1)]) {
            assert_eq!(Bucket::of_size(value).up_to(), size_bucket(value), "{value}");
            assert_eq!(Bucket::of_time(value).up_to(), lifetime_bucket(value), "{value}");
        }
    }

    #[test]
    fn merging_keeps_every_count() {
        let mut histograms = Histograms::default();
        let sizes = Buckets { site_delta: vec![1; 1000], up_to: vec![64; 1000], count: (1..=1000).collect() };
        let counts = SiteHistograms { sizes: Some(sizes.clone()), ..SiteHistograms::default() };
        (0..23).for_each(|time_ns| histograms.add(&counts, time_ns, 2500));
        assert_eq!(
            [19, 20, 22].map(|time_ns| histograms.added_since(time_ns).map(Iterator::count)),
            [None, Some(2), Some(0)]
        );
        assert!(histograms.sizes.rows().count() < 6000);
        let count = sizes.count.iter().map(|count| 23 * count).collect();
        assert_eq!(histograms.to_message().sizes, Some(Buckets { count, ..sizes }));
    }
}
