//! Writes and reads a snapshot's histograms in the compact form of [`SiteSpread`].

use crate::columns::{cell, from_deltas, sparse};
use crate::v1::{Buckets, SiteChanges, SiteHistograms, SiteSpread, Snapshot};
use crate::{DECIMAL_BOUNDS, size_bucket};
use std::borrow::Cow;

/// The number of the first bucket whose bound is not a power of two.
const FIRST_DECIMAL: u64 = 65;

/// Takes the rows of a snapshot's `SiteChanges`, in order.
#[derive(Default)]
pub struct SpreadWriter(SiteSpread);

impl SpreadWriter {
    pub fn with_capacity(rows: usize) -> Self {
        Self(SiteSpread {
            size_range: Vec::with_capacity(rows),
            lifetimes: Vec::with_capacity(2 * rows),
            ..SiteSpread::default()
        })
    }

    /// Every row needs this, even one without allocations. A bucket is its bound and a count above 0.
    #[inline]
    pub fn sizes(&mut self, (smallest, largest): (u64, u64), buckets: &[(u64, u64)]) {
        let range = match buckets {
            [] | [(_, 1)] => 0,
            _ => largest.saturating_sub(smallest),
        };
        self.0.size_range.push(range);
        if range > 0 {
            self.0.smallest.push(smallest);
            write(buckets, &mut self.0.sizes);
        }
    }

    #[inline]
    pub fn lifetimes(&mut self, buckets: &[(u64, u64)]) {
        write(buckets, &mut self.0.lifetimes);
    }

    pub fn finish(self) -> SiteSpread {
        SiteSpread {
            size_range: sparse(self.0.size_range),
            ..self.0
        }
    }
}

#[inline]
fn write(buckets: &[(u64, u64)], out: &mut Vec<u64>) {
    let Some((&(last, _), others)) = buckets.split_last() else {
        return;
    };
    for &(up_to, count) in others {
        out.extend([2 * number_of(up_to) + 1, count]);
    }
    out.push(2 * number_of(last));
}

/// The number of the bucket with this bound.
#[inline]
pub fn number_of(up_to: u64) -> u64 {
    if up_to.is_power_of_two() {
        return up_to.trailing_zeros().into();
    }
    let decimal = DECIMAL_BOUNDS.iter().position(|&bound| bound == up_to);
    decimal.map_or(u64::BITS.into(), |at| FIRST_DECIMAL + at as u64)
}

#[inline]
pub fn bound_of(number: u64) -> u64 {
    match number.checked_sub(FIRST_DECIMAL) {
        None => 1u64.checked_shl(number as u32),
        Some(at) => DECIMAL_BOUNDS.get(at as usize).copied(),
    }
    .unwrap_or(u64::MAX)
}

/// What a snapshot adds to the histograms, in whichever form it came. The extremes of a `spread` are those of this
/// snapshot alone.
pub fn histograms(snapshot: &Snapshot) -> Option<Cow<'_, SiteHistograms>> {
    match (&snapshot.spread, &snapshot.sites) {
        (Some(spread), Some(sites)) => Some(Cow::Owned(expand(spread, sites))),
        _ => snapshot.histograms.as_ref().map(Cow::Borrowed),
    }
}

/// Lists that are cut short give too few counts, which a reader sees from the totals.
fn expand(spread: &SiteSpread, sites: &SiteChanges) -> SiteHistograms {
    let [mut smallest_sizes, mut size_list, mut lifetime_list] =
        [&spread.smallest, &spread.sizes, &spread.lifetimes].map(|list| list.iter().copied());
    let (mut sizes, mut lifetimes) = (BucketRows::default(), BucketRows::default());
    let (mut histograms, mut last_site) = (SiteHistograms::default(), 0);
    for (row, site) in from_deltas(&sites.site_delta).enumerate() {
        let allocations = cell(&sites.allocations, row);
        let frees = allocations.wrapping_sub(cell(&sites.live_blocks_change, row) as u64);
        if frees > 0 {
            lifetimes.read(site, frees, &mut lifetime_list);
        }
        let Some(mean) = cell(&sites.allocated_bytes, row).checked_div(allocations) else {
            continue;
        };
        let range = cell(&spread.size_range, row);
        let smallest = if range == 0 {
            sizes.push(site, size_bucket(mean), allocations);
            mean
        } else {
            sizes.read(site, allocations, &mut size_list);
            smallest_sizes.next().unwrap_or(0)
        };
        let delta = site.wrapping_sub(std::mem::replace(&mut last_site, site));
        histograms.site_delta.push(delta);
        histograms.smallest.push(smallest);
        histograms.largest.push(smallest.saturating_add(range));
    }
    SiteHistograms {
        sizes: Some(sizes.columns),
        lifetimes: Some(lifetimes.columns),
        ..histograms
    }
}

/// Fills [`Buckets`], by ascending site.
#[derive(Default)]
pub struct BucketRows {
    pub columns: Buckets,
    last_site: u32,
}

impl BucketRows {
    #[inline]
    pub fn push(&mut self, site: u32, up_to: u64, count: u64) {
        let delta = site.wrapping_sub(std::mem::replace(&mut self.last_site, site));
        self.columns.site_delta.push(delta);
        self.columns.up_to.push(up_to);
        self.columns.count.push(count);
    }

    fn read(&mut self, site: u32, mut rest: u64, list: &mut impl Iterator<Item = u64>) {
        while let Some(code) = list.next() {
            if code % 2 == 0 {
                return self.push(site, bound_of(code / 2), rest);
            }
            let count = list.next().unwrap_or(0).min(rest);
            rest -= count;
            self.push(site, bound_of(code / 2), count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bucket_has_a_number() {
        let powers = (0..64).map(|shift| 1 << shift);
        for up_to in powers.chain(DECIMAL_BOUNDS).chain([u64::MAX]) {
            assert_eq!(bound_of(number_of(up_to)), up_to);
        }
    }
}
