//! Quantiles of durations: exact while every value is at hand, and within 1.6% from summaries.

use heapline_proto::v1::Durations;
use rustc_hash::FxHashMap;

/// Each power of two is split into 2^this buckets.
const PRECISION_BITS: u32 = 5;

#[derive(Default)]
pub(crate) struct Distribution {
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    values: Vec<u64>,
    buckets: FxHashMap<u32, u64>,
}

pub(crate) struct Quantiles {
    pub median_ns: u64,
    pub p99_ns: u64,
    pub approximate: bool,
}

impl Distribution {
    pub fn add(&mut self, duration_ns: u64) {
        self.widen(1, duration_ns, duration_ns, duration_ns);
        self.values.push(duration_ns);
    }

    pub fn add_stored(&mut self, stored: &Durations) {
        let mut count = 0u64;
        for (&bucket, &in_bucket) in stored.bucket.iter().zip(&stored.count) {
            self.add_to_bucket(bucket, in_bucket);
            count = count.saturating_add(in_bucket);
        }
        self.widen(count, stored.total_ns, stored.min_ns, stored.max_ns);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.widen(other.count, other.total_ns, other.min_ns, other.max_ns);
        self.values.extend(&other.values);
        other
            .buckets
            .iter()
            .for_each(|(&bucket, &count)| self.add_to_bucket(bucket, count));
    }

    pub fn into_stored(mut self) -> Durations {
        let (bucket, count) = self.sorted_buckets().into_iter().unzip();
        Durations {
            total_ns: self.total_ns,
            min_ns: self.min_ns,
            max_ns: self.max_ns,
            bucket,
            count,
        }
    }

    /// By nearest rank: the smallest value that at least that share of the values do not exceed.
    pub fn quantiles(&mut self) -> Quantiles {
        let ranks = [self.count.div_ceil(2), self.count - self.count / 100];
        let approximate = !self.buckets.is_empty();
        let [median_ns, p99_ns] = if approximate {
            let buckets = self.sorted_buckets();
            ranks.map(|rank| self.estimate(&buckets, rank))
        } else {
            let mut select = |index| *self.values.select_nth_unstable(index as usize).1;
            ranks.map(|rank| rank.checked_sub(1).map_or(0, &mut select))
        };
        Quantiles {
            median_ns,
            p99_ns,
            approximate,
        }
    }

    fn estimate(&self, buckets: &[(u32, u64)], rank: u64) -> u64 {
        let mut seen = 0u64;
        let holder = buckets.iter().find(|(_, count)| {
            seen = seen.saturating_add(*count);
            seen >= rank
        });
        match holder {
            Some(&(bucket, _)) if rank < self.count => {
                middle_of(bucket).max(self.min_ns).min(self.max_ns)
            }
            _ => self.max_ns,
        }
    }

    fn widen(&mut self, count: u64, total_ns: u64, min_ns: u64, max_ns: u64) {
        if count > 0 {
            self.min_ns = if self.count == 0 {
                min_ns
            } else {
                self.min_ns.min(min_ns)
            };
            self.max_ns = self.max_ns.max(max_ns);
            self.count = self.count.saturating_add(count);
            self.total_ns = self.total_ns.saturating_add(total_ns);
        }
    }

    fn add_to_bucket(&mut self, bucket: u32, count: u64) {
        let total = self.buckets.entry(bucket).or_default();
        *total = total.saturating_add(count);
    }

    fn sorted_buckets(&mut self) -> Vec<(u32, u64)> {
        std::mem::take(&mut self.values)
            .into_iter()
            .for_each(|value| self.add_to_bucket(bucket_of(value), 1));
        let mut buckets: Vec<_> = self
            .buckets
            .iter()
            .map(|(&bucket, &count)| (bucket, count))
            .collect();
        buckets.sort_unstable();
        buckets
    }
}

fn bucket_of(value: u64) -> u32 {
    let shift = (value | 1).ilog2().saturating_sub(PRECISION_BITS);
    (shift << PRECISION_BITS) + (value >> shift) as u32
}

fn middle_of(bucket: u32) -> u64 {
    let shift = (bucket >> PRECISION_BITS)
        .saturating_sub(1)
        .min(63 - PRECISION_BITS);
    let lowest = u64::from(bucket - (shift << PRECISION_BITS)) << shift;
    lowest + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buckets_middle_is_near_all_its_values() {
        let values = (0..200).chain(
            (6..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + (1 << (bit - 3))]),
        );
        for value in values.chain([u64::MAX]) {
            assert!(
                middle_of(bucket_of(value)).abs_diff(value) <= value / 64,
                "{value}"
            );
        }
    }

    #[test]
    fn quantiles_are_by_nearest_rank() {
        let mut distribution = Distribution::default();
        (1..=200)
            .rev()
            .for_each(|value| distribution.add(value * 1000));
        let exact = distribution.quantiles();
        assert_eq!(
            (exact.median_ns, exact.p99_ns, exact.approximate),
            (100_000, 198_000, false)
        );
    }
}
