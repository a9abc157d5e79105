//! Each site's sizes and lifetimes since the run began.

use super::bucket_rows;
use heapline_proto::columns::{cell, from_deltas, to_deltas};
use heapline_proto::v1::{Buckets, SiteHistograms};
use heapline_proto::{lifetime_bucket, size_bucket};

#[derive(Default)]
pub struct Histograms {
    sites: Vec<Spread>,
    rows: usize,
}

/// The buckets are bounds and counts, by ascending bound.
#[derive(Default)]
pub struct Spread {
    pub sizes: Vec<(u64, u64)>,
    pub lifetimes: Vec<(u64, u64)>,
    /// The smallest and the largest size.
    pub extremes: Option<(u64, u64)>,
}

impl Histograms {
    /// By site.
    pub fn sites(&self) -> &[Spread] {
        &self.sites
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn add(&mut self, counts: &SiteHistograms) {
        for (site, up_to, count) in bucket_rows(&counts.sizes) {
            self.rows += add_count(&mut self.site_mut(site).sizes, size_bucket(up_to), count);
        }
        for (site, up_to, count) in bucket_rows(&counts.lifetimes) {
            self.rows += add_count(&mut self.site_mut(site).lifetimes, lifetime_bucket(up_to), count);
        }
        for (row, site) in from_deltas(&counts.site_delta).enumerate() {
            self.site_mut(site).extremes = Some((cell(&counts.smallest, row), cell(&counts.largest, row)));
        }
    }

    pub(crate) fn to_message(&self) -> SiteHistograms {
        let buckets = |field: fn(&Spread) -> &[(u64, u64)]| {
            let rows =
                || (0..).zip(&self.sites).flat_map(|(id, site)| field(site).iter().map(move |row| (id, row)));
            Some(Buckets {
                site_delta: to_deltas(rows().map(|(site, _)| site)),
                up_to: rows().map(|(_, bucket)| bucket.0).collect(),
                count: rows().map(|(_, bucket)| bucket.1).collect(),
            })
        };
        let extremes = || (0..).zip(&self.sites).filter_map(|(id, site)| Some((id, site.extremes?)));
        SiteHistograms {
            sizes: buckets(|site| &site.sizes),
            lifetimes: buckets(|site| &site.lifetimes),
            site_delta: to_deltas(extremes().map(|(site, _)| site)),
            smallest: extremes().map(|(_, sizes)| sizes.0).collect(),
            largest: extremes().map(|(_, sizes)| sizes.1).collect(),
        }
    }

    fn site_mut(&mut self, site: u32) -> &mut Spread {
        if site as usize >= self.sites.len() {
            self.sites.resize_with(site as usize + 1, Spread::default);
        }
        &mut self.sites[site as usize]
    }
}

/// Returns how many buckets were added.
fn add_count(buckets: &mut Vec<(u64, u64)>, up_to: u64, count: u64) -> usize {
    match buckets.binary_search_by_key(&up_to, |bucket| bucket.0) {
        Ok(index) => {
            buckets[index].1 = buckets[index].1.wrapping_add(count);
            0
        }
        Err(index) => {
            buckets.insert(index, (up_to, count));
            1
        }
    }
}
