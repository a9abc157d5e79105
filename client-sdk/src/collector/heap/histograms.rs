//! Each site's sizes and lifetimes, by bucket.
//!
//! A site has a byte for each common bucket, which costs no lookup. Carries and rare buckets go to a map.

use heapline_proto::{
    lifetime_bucket, size_bucket,
    spread::{BucketRows, SpreadWriter},
    v1::{SiteHistograms, SiteSpread},
};
use rustc_hash::FxHashMap;

/// How many buckets of sizes a site keeps by itself: those up to 32 KiB.
const NEAR_SIZES: usize = 16;
/// How many buckets of lifetimes a site keeps by itself: those from 16 ns to 134 ms.
const NEAR_LIFETIMES: usize = 24;
const SHORTEST_LIFETIME_POWER: usize = 4;

/// The smallest and largest of some sizes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Extremes {
    smallest: u64,
    /// One more than the largest size, so that 0 means that there has been none.
    size_limit: u64,
}

/// The low bytes of a site's counts since the run began.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct NearCounts {
    sizes: [u8; NEAR_SIZES],
    lifetimes: [u8; NEAR_LIFETIMES],
}

/// The part of a site's histograms that is kept with the site.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Near {
    /// Since the last cut.
    pub extremes: Extremes,
    pub counts: NearCounts,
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

impl Extremes {
    #[inline(always)]
    pub fn widen(&mut self, other: Self) {
        if self.size_limit == 0 {
            *self = other;
        } else if other.size_limit != 0 {
            self.smallest = self.smallest.min(other.smallest);
            self.size_limit = self.size_limit.max(other.size_limit);
        }
    }

    fn bounds(self) -> (u64, u64) {
        (self.smallest, self.size_limit.saturating_sub(1))
    }
}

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
        if size < near.extremes.smallest || size >= near.extremes.size_limit {
            near.extremes.widen(Extremes {
                smallest: size,
                size_limit: size + 1,
            });
        }
        self.sizes
            .count(near.counts.sizes.get_mut(power(size)), || {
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
        match near.counts.sizes.get_mut(power(size)) {
            Some(byte @ 1..) => *byte -= 1,
            _ => self.sizes.add((site, size_bucket(size)), -1),
        }
    }

    #[inline(always)]
    pub fn count_lifetime(&mut self, site: u32, near: &mut Near, lifetime_ns: u64) {
        let byte = near
            .counts
            .lifetimes
            .get_mut(power(lifetime_ns).wrapping_sub(SHORTEST_LIFETIME_POWER));
        self.lifetimes
            .count(byte, || (site, lifetime_bucket(lifetime_ns)));
    }

    /// Ends a snapshot in which this many sites changed.
    pub fn cut(&mut self, sites: usize) -> CutHistograms {
        CutHistograms {
            sizes: self.sizes.cut(),
            lifetimes: self.lifetimes.cut(),
            writer: SpreadWriter::with_capacity(sites.next_power_of_two()),
        }
    }

    /// Everything up to the last cut, given every site in order, with its extremes since the run began.
    pub fn whole(
        &self,
        sites: impl Iterator<Item = (u32, NearCounts, Extremes)>,
    ) -> SiteHistograms {
        let [mut sizes, mut lifetimes] = [&self.sizes, &self.lifetimes]
            .map(|far| (Merger::new(&far.reported), BucketRows::default()));
        let (mut histograms, mut last) = (SiteHistograms::default(), 0);
        let none = NearCounts::default();
        for (site, near, extremes) in sites {
            for &(up_to, count) in sizes.0.buckets(site, 0, &none.sizes, &near.sizes) {
                sizes.1.push(site, up_to, count);
            }
            for &(up_to, count) in lifetimes.0.buckets(
                site,
                SHORTEST_LIFETIME_POWER,
                &none.lifetimes,
                &near.lifetimes,
            ) {
                lifetimes.1.push(site, up_to, count);
            }
            let (smallest, largest) = extremes.bounds();
            histograms
                .site_delta
                .push(site - std::mem::replace(&mut last, site));
            histograms.smallest.push(smallest);
            histograms.largest.push(largest);
        }
        SiteHistograms {
            sizes: Some(sizes.1.columns),
            lifetimes: Some(lifetimes.1.columns),
            ..histograms
        }
    }
}

impl FarCounts {
    fn cut(&mut self) -> Merger {
        let merger = Merger::new(&self.recent);
        for (bucket, count) in std::mem::take(&mut self.recent) {
            *self.reported.entry(bucket).or_default() += count;
        }
        merger
    }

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

/// Makes a snapshot's histograms from the sites that changed, in order.
pub(super) struct CutHistograms {
    sizes: Merger,
    lifetimes: Merger,
    writer: SpreadWriter,
}

impl CutHistograms {
    #[inline(always)]
    pub fn push(&mut self, site: u32, before: &NearCounts, now: &Near) {
        let sizes = self
            .sizes
            .buckets(site, 0, &before.sizes, &now.counts.sizes);
        self.writer.sizes(now.extremes.bounds(), sizes);
        self.writer.lifetimes(self.lifetimes.buckets(
            site,
            SHORTEST_LIFETIME_POWER,
            &before.lifetimes,
            &now.counts.lifetimes,
        ));
    }

    pub fn finish(self) -> SiteSpread {
        self.writer.finish()
    }
}

/// Merges the changes of the sites' bytes with the far counts.
struct Merger {
    /// The far counts still to come, the first one last.
    far: Vec<(Bucket, i64)>,
    buckets: Vec<(u64, u64)>,
}

impl Merger {
    fn new(far: &FxHashMap<Bucket, i64>) -> Self {
        let mut far: Vec<_> = far
            .iter()
            .map(|(&bucket, &count)| (bucket, count))
            .collect();
        far.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            far,
            buckets: Vec::new(),
        }
    }

    /// The bound and count of each bucket in use. Sites must come in order.
    #[inline(always)]
    fn buckets<const N: usize>(
        &mut self,
        site: u32,
        first_power: usize,
        before: &[u8; N],
        now: &[u8; N],
    ) -> &[(u64, u64)] {
        self.buckets.clear();
        let mut changed = (0..N).fold(0u32, |bits, at| {
            bits | u32::from(before[at] != now[at]) << at
        });
        while changed != 0 {
            let at = changed.trailing_zeros() as usize;
            changed &= changed - 1;
            let bucket = (site, 1 << (first_power + at));
            self.take_far_before(bucket);
            let carried = self
                .far
                .pop_if(|(other, _)| *other == bucket)
                .map_or(0, |(_, count)| count);
            self.push(
                bucket.1,
                carried + i64::from(now[at]) - i64::from(before[at]),
            );
        }
        self.take_far_before((site + 1, 0));
        &self.buckets
    }

    #[inline(always)]
    fn take_far_before(&mut self, bucket: Bucket) {
        while let Some(((_, up_to), count)) = self.far.pop_if(|(other, _)| *other < bucket) {
            self.push(up_to, count);
        }
    }

    #[inline(always)]
    fn push(&mut self, up_to: u64, count: i64) {
        if count > 0 {
            self.buckets.push((up_to, count as u64));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heapline_proto::columns::from_deltas;
    use heapline_proto::v1::{Buckets, SiteChanges, Snapshot};
    use std::collections::BTreeMap;

    fn add(counts: &mut BTreeMap<Bucket, u64>, buckets: Option<Buckets>) {
        let buckets = buckets.unwrap();
        let rows = from_deltas(&buckets.site_delta)
            .zip(buckets.up_to)
            .zip(buckets.count);
        rows.for_each(|(bucket, count)| *counts.entry(bucket).or_default() += count);
    }

    #[test]
    fn cuts_add_up_across_carries_and_rare_buckets() {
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
            let mut cut = histograms.cut(2);
            (0..2).for_each(|site| cut.push(site as u32, &before[site].counts, &near[site]));
            let snapshot = Snapshot {
                sites: Some(SiteChanges {
                    site_delta: vec![0, 1],
                    allocations: vec![u64::from(rounds) * 40; 2],
                    ..SiteChanges::default()
                }),
                spread: Some(cut.finish()),
                ..Snapshot::default()
            };
            let report = heapline_proto::spread::histograms(&snapshot)
                .unwrap()
                .into_owned();
            add(&mut reported[0], report.sizes);
            add(&mut reported[1], report.lifetimes);
            assert_eq!(reported, expected);
        }
        let baseline = histograms.whole(
            (0..)
                .zip(near)
                .map(|(site, near)| (site, near.counts, near.extremes)),
        );
        add(&mut whole[0], baseline.sizes);
        add(&mut whole[1], baseline.lifetimes);
        assert_eq!(whole, expected);
    }
}
