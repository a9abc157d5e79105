//! Each site's sizes and lifetimes since the run began.

use super::site_rows;
use super::{Bucket, BucketCounts, bucket_rows};
use crate::model::program::{PoolId, SiteId, Table, Tables};
use crate::model::{BadRecord, check};
use heapline_proto::columns::{cell, to_deltas};
use heapline_proto::v1::{Buckets, PoolHistograms, SiteHistograms};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

const LEAST_MERGED: usize = 4096;
const NO_EXTREMES: (u64, u64) = (u64::MAX, 0);

#[derive(Clone, Default)]
pub struct Histograms {
    sizes: Counts,
    lifetimes: Counts,
    /// The smallest and the largest size.
    extremes: Table<SiteId, (u64, u64)>,
    /// The latest additions. They answer for the recent past, since a large heap has few restart points.
    recent: VecDeque<Arc<Addition>>,
    recent_rows: usize,
    /// The time of the last addition that is not kept.
    forgotten_ns: u64,
}

struct Addition {
    time_ns: u64,
    sizes: Counts,
    lifetimes: Counts,
    /// The sites whose extremes changed, and what they were before.
    extremes: Vec<(SiteId, (u64, u64))>,
}

impl Addition {
    /// The room that it takes.
    fn rows(&self) -> usize {
        self.sizes.rows.len() + self.lifetimes.rows.len() + 2 * self.extremes.len() + 1
    }
}

/// New rows are appended, and merged once there are many. Looking each one up would miss the cache.
#[derive(Clone, Default)]
struct Counts {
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
    fn extremes(&self) -> impl Iterator<Item = (SiteId, (u64, u64))> {
        self.extremes
            .iter()
            .map(|(site, &sizes)| (site, sizes))
            .filter(|&(_, sizes)| sizes != NO_EXTREMES)
    }

    /// What has been added after this time, newest first, unless some is forgotten.
    fn added_since(&self, time_ns: u64) -> Option<impl Iterator<Item = &Addition> + Clone> {
        let later = self
            .recent
            .iter()
            .rev()
            .map(Arc::as_ref)
            .take_while(move |addition| addition.time_ns > time_ns);
        (time_ns >= self.forgotten_ns).then_some(later)
    }

    /// The sizes and lifetimes of the included sites until a cut, unless some of what came later is forgotten.
    pub fn tallies_until(
        &self,
        time_ns: u64,
        included: &Table<SiteId, bool>,
    ) -> Option<[BucketCounts; 2]> {
        let (later, mut tallies) = (self.added_since(time_ns)?, <[BucketCounts; 2]>::default());
        let undone = later
            .clone()
            .map(|addition| ([&addition.sizes, &addition.lifetimes], u64::MAX));
        for (counts, sign) in undone.chain([([&self.sizes, &self.lifetimes], 1)]) {
            for (tally, counts) in tallies.iter_mut().zip(counts) {
                let rows = counts.rows().filter(|row| included[row.0]);
                rows.for_each(|(_, bucket, count)| {
                    tally.count(bucket, count.wrapping_mul(sign), 0)
                });
            }
        }
        let mut extremes = self.extremes.clone();
        later
            .flat_map(|addition| addition.extremes.iter().rev())
            .for_each(|&(site, old)| extremes[site] = old);
        extremes
            .iter()
            .filter(|row| included[row.0])
            .for_each(|row| tallies[0].widen(*row.1));
        Some(tallies)
    }

    pub(crate) fn by_pool(&self, tables: &Tables) -> Vec<PoolHistograms> {
        let mut pools = BTreeMap::<PoolId, [BucketCounts; 2]>::new();
        let pool_of = |row: &Row| tables.pool_of(SiteId(row.key >> 8));
        for (index, counts) in [&self.sizes, &self.lifetimes].into_iter().enumerate() {
            for rows in counts.rows.chunk_by(|a, b| pool_of(a) == pool_of(b)) {
                let tally = &mut pools.entry(pool_of(&rows[0])).or_default()[index];
                rows.iter()
                    .for_each(|row| tally.count(Bucket(row.key as u8), row.count, 0));
            }
        }
        self.extremes().for_each(|(site, sizes)| {
            pools.entry(tables.pool_of(site)).or_default()[0].widen(sizes)
        });
        pools
            .iter()
            .map(|(&pool, tallies)| BucketCounts::to_stored(pool, tallies))
            .collect()
    }

    pub(crate) fn from_stored(stored: &SiteHistograms, tables: &Tables) -> Result<Self, BadRecord> {
        let mut histograms = Self::default();
        check::histograms(stored, tables).map(|()| histograms.add(stored, 0, 0))?;
        Ok(histograms)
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
            extremes: Vec::new(),
        };
        self.sizes.add(&addition.sizes);
        self.lifetimes.add(&addition.lifetimes);
        for (row, site) in site_rows(&counts.site_delta).enumerate() {
            let extremes = self.extremes.reach(site, NO_EXTREMES);
            let new = (
                extremes.0.min(cell(&counts.smallest, row)),
                extremes.1.max(cell(&counts.largest, row)),
            );
            if new != *extremes {
                addition
                    .extremes
                    .push((site, std::mem::replace(extremes, new)));
            }
        }
        self.recent_rows += addition.rows();
        self.recent.push_back(Arc::new(addition));
        while let Some(oldest) = self.recent.pop_front_if(|_| self.recent_rows > room) {
            self.recent_rows -= oldest.rows();
            self.forgotten_ns = oldest.time_ns;
        }
    }

    /// Drops what it knows of the time before this.
    pub(crate) fn forget_until(&mut self, time_ns: u64) {
        (self.recent, self.recent_rows, self.forgotten_ns) = (VecDeque::new(), 0, time_ns);
    }

    pub(crate) fn to_message(&self) -> SiteHistograms {
        SiteHistograms {
            sizes: Some(self.sizes.clone().into_message()),
            lifetimes: Some(self.lifetimes.clone().into_message()),
            site_delta: to_deltas(self.extremes().map(|(site, _)| site.0)),
            smallest: self.extremes().map(|(_, sizes)| sizes.0).collect(),
            largest: self.extremes().map(|(_, sizes)| sizes.1).collect(),
        }
    }
}

impl Counts {
    /// A site, a bucket and a count. The same bucket of a site may have several rows.
    fn rows(&self) -> impl Iterator<Item = (SiteId, Bucket, u64)> {
        self.rows
            .iter()
            .map(|&Row { key, count }| (SiteId(key >> 8), Bucket(key as u8), count))
    }

    fn new(buckets: &Option<Buckets>, bucket: impl Fn(u64) -> Bucket) -> Self {
        let mut rows = Vec::with_capacity(
            buckets
                .as_ref()
                .map_or(0, |buckets| buckets.site_delta.len()),
        );
        bucket_rows(buckets).for_each(|(site, up_to, count)| {
            rows.push(Row {
                key: site.0 << 8 | u32::from(bucket(up_to).0),
                count,
            });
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
            kept.count = kept
                .count
                .wrapping_add(if is_same { next.count } else { 0 });
            is_same
        });
        self.merged = self.rows.len();
    }

    fn into_message(mut self) -> Buckets {
        self.merge();
        Buckets {
            site_delta: to_deltas(self.rows().map(|row| row.0.0)),
            up_to: self.rows().map(|row| row.1.up_to()).collect(),
            count: self.rows().map(|row| row.2).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_every_count() {
        let mut histograms = Histograms::default();
        let sizes = Buckets {
            site_delta: vec![1; 1000],
            up_to: vec![64; 1000],
            count: (1..=1000).collect(),
        };
        let counts = SiteHistograms {
            sizes: Some(sizes.clone()),
            ..SiteHistograms::default()
        };
        (0..23).for_each(|time_ns| histograms.add(&counts, time_ns, 2500));
        assert_eq!(
            [19, 20, 22].map(|time_ns| histograms.added_since(time_ns).map(Iterator::count)),
            [None, Some(2), Some(0)]
        );
        assert!(histograms.sizes.rows().count() < 6000);
        let count = sizes.count.iter().map(|count| 23 * count).collect();
        assert_eq!(
            histograms.to_message().sizes,
            Some(Buckets { count, ..sizes })
        );
    }
}
