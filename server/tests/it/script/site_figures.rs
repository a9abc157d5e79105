//! Each site's changes and histograms between two times of a script.

use super::{Block, Script};
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::{Buckets, SiteChanges, SiteHistograms, SiteSpread};
use heapline_proto::{lifetime_bucket, size_bucket};
use std::collections::{BTreeMap, BTreeSet, HashMap};

impl Script {
    pub(super) fn site_changes(&self, start_ns: u64, end_ns: u64) -> SiteChanges {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        let active = self
            .blocks
            .iter()
            .filter(|block| during(block.born_ns) || during(block.freed_ns));
        let sites: BTreeSet<u32> = active.map(|block| block.site).collect();
        let column = |value: &dyn Fn(&Block) -> i64| -> Vec<i64> {
            sites
                .iter()
                .map(|&site| {
                    self.blocks
                        .iter()
                        .filter(|block| block.site == site)
                        .map(value)
                        .sum()
                })
                .collect()
        };
        let unsigned = |value: &dyn Fn(&Block) -> i64| {
            column(value).into_iter().map(|sum| sum as u64).collect()
        };
        let born = |block: &Block| i64::from(during(block.born_ns));
        let live = |block: &Block, time_ns| i64::from(block.is_live_at(time_ns));
        let peaks: HashMap<&str, u64> = (self
            .sites
            .iter()
            .map(|site| site.pool.as_str())
            .collect::<BTreeSet<_>>()
            .into_iter())
        .map(|pool| {
            (
                pool,
                self.peak(pool, end_ns)
                    .1
                    .first()
                    .map_or(0, |reach| reach.time_ns),
            )
        })
        .collect();
        let excess = |block: &Block| {
            let peak_ns = peaks[self.site(block.site).pool.as_str()];
            i64::from(during(peak_ns))
                * (live(block, peak_ns) - live(block, end_ns))
                * block.size as i64
        };
        SiteChanges {
            site_delta: to_deltas(sites.iter().copied()),
            allocations: unsigned(&born),
            allocated_bytes: unsigned(&|block| born(block) * block.size as i64),
            live_blocks_change: column(&|block| live(block, end_ns) - live(block, start_ns)),
            live_bytes_change: column(&|block| {
                (live(block, end_ns) - live(block, start_ns)) * block.size as i64
            }),
            temporaries: unsigned(&|block| i64::from(block.is_temporary && during(block.freed_ns))),
            reallocs: unsigned(&|block| born(block) * i64::from(block.is_realloc)),
            peak_excess_bytes: column(&excess),
        }
    }

    pub(super) fn spread(&self, start_ns: u64, end_ns: u64) -> SiteSpread {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        let mut spread = SiteSpread::default();
        for site in 1..=self.sites.len() as u32 {
            let blocks = || self.blocks.iter().filter(move |block| block.site == site);
            let sizes = || {
                blocks()
                    .filter(|block| during(block.born_ns))
                    .map(|block| block.size)
            };
            let freed = || blocks().filter(|block| during(block.freed_ns));
            if sizes().count() + freed().count() == 0 {
                continue;
            }
            let [smallest, largest] = [sizes().min(), sizes().max()].map(Option::unwrap_or_default);
            spread.size_range.push(largest - smallest);
            if largest > smallest {
                spread.smallest.push(smallest);
                spread.sizes.extend(bucket_list(sizes().map(size_bucket)));
            }
            let lifetimes = freed().map(|block| lifetime_bucket(block.freed_ns - block.born_ns));
            spread.lifetimes.extend(bucket_list(lifetimes));
        }
        spread
    }

    pub(super) fn histograms(&self, start_ns: u64, end_ns: u64) -> SiteHistograms {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        let born = || self.blocks.iter().filter(|block| during(block.born_ns));
        let freed = self.blocks.iter().filter(|block| during(block.freed_ns));
        let sites: BTreeSet<u32> = born().map(|block| block.site).collect();
        let sizes = |&site: &u32| {
            self.blocks
                .iter()
                .filter(move |block| block.site == site && block.born_ns <= end_ns)
                .map(|block| block.size)
        };
        SiteHistograms {
            sizes: Some(buckets(
                born().map(|block| (block.site, size_bucket(block.size))),
            )),
            lifetimes: Some(buckets(freed.map(|block| {
                (block.site, lifetime_bucket(block.freed_ns - block.born_ns))
            }))),
            site_delta: to_deltas(sites.iter().copied()),
            smallest: sites.iter().filter_map(|site| sizes(site).min()).collect(),
            largest: sites.iter().filter_map(|site| sizes(site).max()).collect(),
        }
    }
}

fn buckets(rows: impl Iterator<Item = (u32, u64)>) -> Buckets {
    let mut counts = BTreeMap::<_, u64>::new();
    rows.for_each(|row| *counts.entry(row).or_default() += 1);
    Buckets {
        site_delta: to_deltas(counts.keys().map(|key| key.0)),
        up_to: counts.keys().map(|key| key.1).collect(),
        count: counts.into_values().collect(),
    }
}

/// A histogram as `SiteSpread` writes it, from each value's bound.
fn bucket_list(bounds: impl Iterator<Item = u64>) -> Vec<u64> {
    let counts = buckets(bounds.map(|bound| (0, bound)));
    let number = |bound: u64| match [10 << 20, 100 << 20, 10 << 30, 100 << 30, 10 << 40]
        .binary_search(&bound)
    {
        Ok(at) => 65 + at as u64,
        Err(_) => bound.ilog2().into(),
    };
    let rows = counts.up_to.into_iter().zip(counts.count);
    let mut list: Vec<u64> = rows
        .flat_map(|(bound, count)| [2 * number(bound) + 1, count])
        .collect();
    list.pop();
    if let Some(last) = list.last_mut() {
        *last -= 1;
    }
    list
}
