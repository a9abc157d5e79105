//! Each site's sizes and lifetimes since the run began.

use super::bucket_rows;
use heapline_proto::columns::{cell, from_deltas, to_deltas};
use heapline_proto::size_bucket;
use heapline_proto::v1::{Buckets, SiteHistograms};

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
    /// The smallest and the largest size of each site that has them.
    pub fn extremes(&self) -> impl Iterator<Item = (u32, (u64, u64))> {
        (0..).zip(self.extremes.iter().copied()).filter(|&(_, sizes)| sizes != NO_EXTREMES)
    }

    /// About how many buckets are in use.
    pub(crate) fn rows(&self) -> usize {
        self.sizes.merged + self.lifetimes.merged
    }

    pub(crate) fn add(&mut self, counts: &SiteHistograms) {
        self.sizes.add(&counts.sizes, Bucket::of_size);
        self.lifetimes.add(&counts.lifetimes, Bucket::of_time);
        for (row, site) in from_deltas(&counts.site_delta).enumerate() {
            if site as usize >= self.extremes.len() {
                self.extremes.resize(site as usize + 1, NO_EXTREMES);
            }
            self.extremes[site as usize] = (cell(&counts.smallest, row), cell(&counts.largest, row));
        }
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

    fn add(&mut self, buckets: &Option<Buckets>, bucket: impl Fn(u64) -> Bucket) {
        bucket_rows(buckets).for_each(|(site, up_to, count)| {
            self.rows.push(Row { key: site << 8 | u32::from(bucket(up_to).0), count });
        });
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
        (0..23).for_each(|_| histograms.add(&counts));
        assert!(histograms.sizes.rows().count() < 6000);
        let count = sizes.count.iter().map(|count| 23 * count).collect();
        assert_eq!(histograms.to_message().sizes, Some(Buckets { count, ..sizes }));
    }
}
