//! The figures of a pool, worked out in the plainest way.

use heapline_proto::size_bucket;
use std::collections::BTreeMap;

/// A site's tag and type.
pub type Site = (u32, u32);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SiteFigures {
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub live_blocks: i64,
    pub live_bytes: i64,
    pub temporaries: u64,
    pub reallocs: u64,
    pub sizes: BTreeMap<u64, u64>,
    pub lifetimes_counted: u64,
    pub smallest_and_largest: Option<(u64, u64)>,
}

impl SiteFigures {
    pub fn widen(&mut self, smallest: u64, largest: u64) {
        let before = self.smallest_and_largest.unwrap_or((smallest, largest));
        self.smallest_and_largest = Some((before.0.min(smallest), before.1.max(largest)));
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Peak {
    pub bytes: u64,
    pub held: BTreeMap<Site, i64>,
    pub reached_by: Vec<Site>,
}

impl Peak {
    pub fn reach(&mut self, site: Site) {
        if !self.reached_by.contains(&site) {
            self.reached_by.push(site);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    pub site: Site,
    /// How many blocks it stands for.
    pub count: u64,
}

/// What the model knows, and what a listener should.
#[derive(Debug, Default)]
pub struct Figures {
    pub sites: BTreeMap<Site, SiteFigures>,
    pub peak: Peak,
}

impl Figures {
    pub fn allocate(
        &mut self,
        Block {
            size, site, count, ..
        }: Block,
        is_realloc: bool,
    ) {
        let figures = self.sites.entry(site).or_default();
        figures.allocations += count;
        figures.allocated_bytes += size * count;
        figures.live_blocks += count as i64;
        figures.live_bytes += (size * count) as i64;
        figures.reallocs += u64::from(is_realloc) * count;
        *figures.sizes.entry(size_bucket(size)).or_default() += count;
        figures.widen(size, size);

        let live = self.live_bytes();
        if live > self.peak.bytes {
            self.peak = Peak {
                bytes: live,
                held: self.held_now(),
                reached_by: Vec::new(),
            };
        }
        if live == self.peak.bytes && size > 0 {
            self.peak.reach(site);
        }
    }

    pub fn free(
        &mut self,
        Block {
            size, site, count, ..
        }: Block,
        is_temporary: bool,
    ) {
        let figures = self.sites.get_mut(&site).unwrap();
        figures.live_blocks -= count as i64;
        figures.live_bytes -= (size * count) as i64;
        figures.temporaries += u64::from(is_temporary);
        figures.lifetimes_counted += count;
    }

    pub fn live_bytes(&self) -> u64 {
        self.sites.values().map(|site| site.live_bytes).sum::<i64>() as u64
    }

    pub fn held_now(&self) -> BTreeMap<Site, i64> {
        let held = self
            .sites
            .iter()
            .map(|(&site, figures)| (site, figures.live_bytes));
        held.filter(|&(_, bytes)| bytes != 0).collect()
    }
}
