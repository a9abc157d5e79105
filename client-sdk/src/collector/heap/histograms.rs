//! Each site's sizes and lifetimes, by bucket.
//!
//! A site has a byte for each common bucket, which costs no lookup. Carries and rare buckets go to a map.

use heapline_proto::{
    lifetime_bucket, size_bucket,
    v1::{Buckets, SiteHistograms},
};
use rustc_hash::FxHashMap;

/// How many buckets of sizes a site keeps by itself: those up to 32 KiB.
const NEAR_SIZES: usize = 16;
/// How many buckets of lifetimes a site keeps by itself: those from 16 ns to 134 ms.
const NEAR_LIFETIMES: usize = 24;
const SHORTEST_LIFETIME_POWER: usize = 4;

/// The part of a site's histograms that is kept with the site.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Near {
    smallest: u64,
    /// One more than the largest size, so that 0 means that there has been none.
    size_limit: u64,
    sizes: [u8; NEAR_SIZES],
    lifetimes: [u8; NEAR_LIFETIMES],
}

/// A site and the upper bound of one of its buckets.
type Bucket = (u32, u64);

/// The counts that do not fit with their sites. They are signed, since a block can be moved to another site.
#[derive(Default)]
struct FarCounts {
    recent: FxHashMap<Bucket, i64>,
    reported: FxHashMap<Bucket, i64>,
}

#[derive(Default)]
pub(super) struct Histograms {
    sizes: FarCounts,
    lifetimes: FarCounts,
}

/// A site, with its near part as a reader has it and as it is.
pub(super) type Change = (u32, Near, Near);

/// The power of two that bounds `value`'s bucket. It is only roughly right beyond 2^52.
#[inline(always)]
fn power(value: u64) -> usize {
    // The exponent of a float is quicker to get than the leading zeros are without newer instructions.
    let odd = (value.saturating_sub(1) << 1 | 1) as i64;
    ((odd as f64).to_bits() >> 52) as usize - 1023
}

impl Histograms {
    #[inline(always)]
    pub fn count_size(&mut self, site: u32, near: &mut Near, size: u64) {
        if size < near.smallest || size >= near.size_limit {
            near.smallest = if near.size_limit == 0 {
                size
            } else {
                near.smallest.min(size)
            };
            near.size_limit = near.size_limit.max(size + 1);
        }
        self.sizes.count(near.sizes.get_mut(power(size)), || {
            (site, size_bucket(size))
        });
    }

    pub fn count_sizes(&mut self, site: u32, size: u64, count: u64) {
        self.sizes.add((site, size_bucket(size)), count as i64);
    }

    pub fn count_lifetimes(&mut self, site: u32, lifetime_ns: u64, count: u64) {
        self.lifetimes
            .add((site, lifetime_bucket(lifetime_ns)), count as i64);
    }

    pub fn uncount_size(&mut self, site: u32, near: &mut Near, size: u64) {
        match near.sizes.get_mut(power(size)) {
            Some(byte @ 1..) => *byte -= 1,
            _ => self.sizes.add((site, size_bucket(size)), -1),
        }
    }

    #[inline(always)]
    pub fn count_lifetime(&mut self, site: u32, near: &mut Near, lifetime_ns: u64) {
        let byte = near
            .lifetimes
            .get_mut(power(lifetime_ns).wrapping_sub(SHORTEST_LIFETIME_POWER));
        self.lifetimes
            .count(byte, || (site, lifetime_bucket(lifetime_ns)));
    }

    /// The counts since the last report, given the sites that have been active since, in order.
    pub fn report(&mut self, sites: impl Iterator<Item = Change>) -> SiteHistograms {
        let report = encode(sites, &self.sizes.recent, &self.lifetimes.recent);
        for FarCounts { recent, reported } in [&mut self.sizes, &mut self.lifetimes] {
            for (bucket, count) in std::mem::take(recent) {
                *reported.entry(bucket).or_default() += count;
            }
        }
        report
    }

    /// All that has been reported, given every site, in order.
    pub fn reported(&self, sites: impl Iterator<Item = (u32, Near)>) -> SiteHistograms {
        encode(
            sites.map(|(site, near)| (site, Near::default(), near)),
            &self.sizes.reported,
            &self.lifetimes.reported,
        )
    }
}

impl FarCounts {
    #[inline(always)]
    fn count(&mut self, byte: Option<&mut u8>, bucket: impl FnOnce() -> Bucket) {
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
    fn add(&mut self, bucket: Bucket, count: i64) {
        *self.recent.entry(bucket).or_default() += count;
    }
}

/// Makes both histograms in one pass, since the sites may not fit in the cache.
fn encode(
    sites: impl Iterator<Item = Change>,
    far_sizes: &FxHashMap<Bucket, i64>,
    far_lifetimes: &FxHashMap<Bucket, i64>,
) -> SiteHistograms {
    let (mut sizes, mut lifetimes) = (Rows::new(far_sizes), Rows::new(far_lifetimes));
    let (mut histograms, mut last) = (SiteHistograms::default(), 0);
    for (site, before, now) in sites {
        sizes.add(site, 0, &before.sizes, &now.sizes);
        lifetimes.add(
            site,
            SHORTEST_LIFETIME_POWER,
            &before.lifetimes,
            &now.lifetimes,
        );
        if (before.smallest, before.size_limit) != (now.smallest, now.size_limit) {
            histograms
                .site_delta
                .push(site - std::mem::replace(&mut last, site));
            histograms.smallest.push(now.smallest);
            histograms.largest.push(now.size_limit - 1);
        }
    }
    SiteHistograms {
        sizes: Some(sizes.finish()),
        lifetimes: Some(lifetimes.finish()),
        ..histograms
    }
}

/// Merges the changes of the sites' bytes with the far counts.
struct Rows {
    columns: Buckets,
    last_site: u32,
    /// The far counts still to come, the first one last.
    far: Vec<(Bucket, i64)>,
}

impl Rows {
    fn new(far: &FxHashMap<Bucket, i64>) -> Self {
        let mut far: Vec<_> = far
            .iter()
            .map(|(&bucket, &count)| (bucket, count))
            .collect();
        far.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            columns: Buckets::default(),
            last_site: 0,
            far,
        }
    }

    #[inline(always)]
    fn add<const N: usize>(
        &mut self,
        site: u32,
        first_power: usize,
        before: &[u8; N],
        now: &[u8; N],
    ) {
        let mut changed = (0..N).fold(0u32, |bits, at| {
            bits | u32::from(before[at] != now[at]) << at
        });
        while changed != 0 {
            let at = changed.trailing_zeros() as usize;
            changed &= changed - 1;
            let bucket = (site, 1 << (first_power + at));
            while let Some((earlier, count)) = self.far.pop_if(|(other, _)| *other < bucket) {
                self.push(earlier, count);
            }
            let carried = self
                .far
                .pop_if(|(other, _)| *other == bucket)
                .map_or(0, |(_, count)| count);
            self.push(bucket, carried + i64::from(now[at]) - i64::from(before[at]));
        }
    }

    #[inline(always)]
    fn push(&mut self, (site, up_to): Bucket, count: i64) {
        if count > 0 {
            self.columns
                .site_delta
                .push(site - std::mem::replace(&mut self.last_site, site));
            self.columns.up_to.push(up_to);
            self.columns.count.push(count as u64);
        }
    }

    fn finish(mut self) -> Buckets {
        while let Some((bucket, count)) = self.far.pop() {
            self.push(bucket, count);
        }
        self.columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heapline_proto::columns::from_deltas;
    use std::collections::BTreeMap;

    fn add(counts: &mut BTreeMap<Bucket, u64>, buckets: Option<Buckets>) {
        let buckets = buckets.unwrap();
        let rows = from_deltas(&buckets.site_delta)
            .zip(buckets.up_to)
            .zip(buckets.count);
        rows.for_each(|(bucket, count)| *counts.entry(bucket).or_default() += count);
    }

    #[test]
    fn reports_add_up_across_carries_and_rare_buckets() {
        let (mut histograms, mut near) = (Histograms::default(), [Near::default(); 2]);
        let [mut expected, mut reported, mut whole]: [[BTreeMap<_, _>; 2]; 3] = Default::default();
        for rounds in [1, 255, 256, 3, 700] {
            let before = near;
            for (site, value) in
                (0..rounds * 80).map(|at| (at % 2, (1 << (at / 2 % 40)) + u64::from(rounds % 2)))
            {
                histograms.count_size(site, &mut near[site as usize], value);
                histograms.count_lifetime(site, &mut near[site as usize], value);
                *expected[0].entry((site, size_bucket(value))).or_default() += 1;
                *expected[1]
                    .entry((site, lifetime_bucket(value)))
                    .or_default() += 1;
            }
            let report = histograms.report(
                [0, 1]
                    .map(|site| (site as u32, before[site], near[site]))
                    .into_iter(),
            );
            add(&mut reported[0], report.sizes);
            add(&mut reported[1], report.lifetimes);
            assert_eq!(reported, expected);
        }
        let baseline = histograms.reported((0..).zip(near));
        add(&mut whole[0], baseline.sizes);
        add(&mut whole[1], baseline.lifetimes);
        assert_eq!(whole, expected);
    }
}
