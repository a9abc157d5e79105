//! Counts by size or by time, in buckets.

use super::bucket_rows;
use super::site_rows;
use crate::model::program::{PoolId, SiteId, Table};
use heapline_proto::columns::cell;
use heapline_proto::size_bucket;
use heapline_proto::v1::{Histogram, HistogramBucket, PoolHistograms, SiteHistograms};
use std::collections::BTreeMap;

/// Up to here, the bounds of size buckets are the powers of two alone.
const PLAIN_SIZES: u64 = 8 << 20;

/// A bucket of sizes or times: twice the logarithm of its bound, rounded up, plus one if the bound is a power
/// of two. That takes no search for each of millions of blocks.
#[derive(Clone, Copy)]
pub struct Bucket(pub(crate) u8);

impl Bucket {
    const COUNT: usize = 129;

    fn all() -> impl Iterator<Item = Self> {
        (1..Self::COUNT as u8).map(Self)
    }

    #[inline]
    pub fn of_time(nanoseconds: u64) -> Self {
        Self((2 * (64 - nanoseconds.saturating_sub(1).leading_zeros()) + 1).min(128) as u8)
    }

    #[inline]
    pub fn of_size(size: u64) -> Self {
        let power = Self::of_time(size);
        if size <= PLAIN_SIZES || size_bucket(size).is_power_of_two() {
            power
        } else {
            Self(power.0 & !1)
        }
    }

    fn index(self) -> usize {
        self.0.into()
    }

    pub fn up_to(self) -> u64 {
        let logarithm = self.0 / 2;
        if self.0 % 2 == 1 {
            1 << logarithm
        } else {
            size_bucket((1 << (logarithm - 1)) + 1)
        }
    }
}

#[derive(Clone)]
pub struct BucketCounts {
    /// A count and bytes, by [`Bucket`].
    buckets: [[u64; 2]; Bucket::COUNT],
    /// The smallest is above the largest while there is none.
    extremes: (u64, u64),
}

impl Default for BucketCounts {
    fn default() -> Self {
        Self {
            buckets: [[0; 2]; Bucket::COUNT],
            extremes: (u64::MAX, 0),
        }
    }
}

impl BucketCounts {
    #[inline]
    pub fn count(&mut self, bucket: Bucket, count: u64, bytes: u64) {
        let sums = &mut self.buckets[bucket.index()];
        *sums = [sums[0].wrapping_add(count), sums[1].wrapping_add(bytes)];
    }

    /// Counts sizes that are in the bucket with this bound.
    #[inline]
    pub fn count_sizes(&mut self, up_to: u64, count: u64) {
        self.count(Bucket::of_size(up_to), count, 0);
    }

    /// Counts blocks in the bucket of times that ends at `up_to`.
    #[inline]
    pub fn count_times(&mut self, up_to: u64, count: u64) {
        self.count(Bucket::of_time(up_to), count, 0);
    }

    #[inline]
    pub fn widen(&mut self, (smallest, largest): (u64, u64)) {
        if smallest < self.extremes.0 || largest > self.extremes.1 {
            self.extremes = (self.extremes.0.min(smallest), self.extremes.1.max(largest));
        }
    }

    fn used(&self) -> impl Iterator<Item = (Bucket, [u64; 2])> {
        Bucket::all()
            .map(|bucket| (bucket, self.buckets[bucket.index()]))
            .filter(|(_, sums)| sums[0] != 0)
    }

    pub fn plus(mut self, other: &Self) -> Self {
        other
            .used()
            .for_each(|(bucket, [count, bytes])| self.count(bucket, count, bytes));
        self.widen(other.extremes);
        self
    }

    /// Leaves the extremes.
    pub fn take_away(&mut self, earlier: &Self) {
        earlier
            .used()
            .for_each(|(bucket, [count, _])| self.count(bucket, count.wrapping_neg(), 0));
    }

    /// Adds the sizes and lifetimes of the included sites.
    pub fn add_counts(
        [sizes, lifetimes]: &mut [Self; 2],
        counts: &SiteHistograms,
        included: &Table<SiteId, bool>,
    ) {
        let rows = |buckets| bucket_rows(buckets).filter(|row| included[row.0]);
        rows(&counts.sizes).for_each(|(_, up_to, count)| sizes.count_sizes(up_to, count));
        rows(&counts.lifetimes).for_each(|(_, up_to, count)| lifetimes.count_times(up_to, count));
        for (row, _) in site_rows(&counts.site_delta)
            .enumerate()
            .filter(|row| included[row.1])
        {
            sizes.widen((cell(&counts.smallest, row), cell(&counts.largest, row)));
        }
    }

    /// Takes a pool's sizes and lifetimes.
    pub(crate) fn to_stored(pool: PoolId, tallies: &[Self; 2]) -> PoolHistograms {
        let [sizes, lifetimes] = tallies.each_ref().map(|tally| {
            tally
                .used()
                .map(|(bucket, sums)| (bucket.up_to(), sums[0]))
                .collect()
        });
        let (smallest, largest) = tallies[0].extremes().unzip();
        PoolHistograms {
            pool: pool.0,
            sizes,
            lifetimes,
            smallest,
            largest,
        }
    }

    pub fn from_stored(stored: &PoolHistograms) -> [Self; 2] {
        let [mut sizes, mut lifetimes] = <[Self; 2]>::default();
        stored
            .sizes
            .iter()
            .for_each(|(&up_to, &count)| sizes.count_sizes(up_to, count));
        stored
            .lifetimes
            .iter()
            .for_each(|(&up_to, &count)| lifetimes.count_times(up_to, count));
        stored
            .smallest
            .zip(stored.largest)
            .into_iter()
            .for_each(|extremes| sizes.widen(extremes));
        [sizes, lifetimes]
    }

    pub fn total(&self) -> u64 {
        self.used()
            .fold(0, |total, (_, sums)| total.wrapping_add(sums[0]))
    }

    /// The extremes, narrowed to the size buckets in use. No size lies outside them.
    pub fn size_limits(&self) -> Option<(u64, u64)> {
        let (smallest, largest) = self.extremes()?;
        let (lowest, highest) = (self.used().next()?.0.up_to(), self.used().last()?.0.up_to());
        let below = Bucket::all()
            .map(Bucket::up_to)
            .filter(|&bound| bound < lowest)
            .max();
        Some((
            smallest.max(below.map_or(0, |bound| bound + 1)),
            largest.min(highest),
        ))
    }

    pub fn set_extremes(&mut self, extremes: Option<(u64, u64)>) {
        self.extremes = extremes.unwrap_or(Self::default().extremes);
    }

    pub fn extremes(&self) -> Option<(u64, u64)> {
        Some(self.extremes).filter(|(smallest, largest)| smallest <= largest)
    }

    pub fn histogram(&self, bounds: &[u64], with_bytes: bool) -> Histogram {
        let mut merged = BTreeMap::new();
        for (bucket, [count, bytes]) in self.used() {
            let place = bounds.partition_point(|&bound| bound < bucket.up_to());
            let from = place.checked_sub(1).map_or(0, |lower| bounds[lower] + 1);
            let up_to = bounds.get(place).copied().unwrap_or(u64::MAX);
            let sum = merged.entry(up_to).or_insert(HistogramBucket {
                from,
                up_to,
                count: 0,
                bytes: None,
            });
            sum.count = sum.count.wrapping_add(count);
            sum.bytes = with_bytes.then(|| sum.bytes.unwrap_or(0).wrapping_add(bytes));
        }
        let bytes = self.used().map(|(_, sums)| sums[1]);
        let (smallest, largest) = self.extremes().unzip();
        Histogram {
            buckets: merged.into_values().collect(),
            count: self.total(),
            bytes: with_bytes.then(|| bytes.fold(0, u64::wrapping_add)),
            smallest,
            largest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heapline_proto::lifetime_bucket;

    #[test]
    fn buckets_have_the_schemas_bounds() {
        let bounds =
            (0..64).flat_map(|shift| [1u64, 5, 25].map(|odd| odd.saturating_mul(1 << shift)));
        for value in bounds.flat_map(|bound| [bound - 1, bound, bound.saturating_add(1)]) {
            assert_eq!(
                Bucket::of_size(value).up_to(),
                size_bucket(value),
                "{value}"
            );
            assert_eq!(
                Bucket::of_time(value).up_to(),
                lifetime_bucket(value),
                "{value}"
            );
        }
    }
}
