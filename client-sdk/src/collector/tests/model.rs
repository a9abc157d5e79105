//! The figures of a heap, worked out in the plainest way.

use heapline_proto::size_bucket;
use std::collections::BTreeMap;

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
    pub smallest_and_largest: (u64, u64),
}

#[derive(Debug, Default, PartialEq)]
pub struct Peak {
    pub bytes: u64,
    pub held: BTreeMap<u32, i64>,
    pub reached_by: Vec<u32>,
}

/// What the model knows, and what a reader should.
#[derive(Debug, Default)]
pub struct Figures {
    pub sites: BTreeMap<u32, SiteFigures>,
    /// Size and site by address.
    pub blocks: BTreeMap<u64, (u64, u32)>,
    pub peak: Peak,
    pub frames: u64,
}

impl Figures {
    pub fn allocate(&mut self, address: u64, size: u64, site: u32, is_realloc: bool) {
        assert_eq!(self.blocks.insert(address, (size, site)), None);
        let figures = self.sites.entry(site).or_insert(SiteFigures {
            smallest_and_largest: (size, size),
            ..SiteFigures::default()
        });
        figures.allocations += 1;
        figures.allocated_bytes += size;
        figures.live_blocks += 1;
        figures.live_bytes += size as i64;
        figures.reallocs += u64::from(is_realloc);
        *figures.sizes.entry(size_bucket(size)).or_default() += 1;
        let (smallest, largest) = figures.smallest_and_largest;
        figures.smallest_and_largest = (smallest.min(size), largest.max(size));

        let live = self.blocks.values().map(|&(size, _)| size).sum();
        if live > self.peak.bytes {
            self.peak = Peak {
                bytes: live,
                held: self.held_now(),
                reached_by: Vec::new(),
            };
        }
        if live == self.peak.bytes && !self.peak.reached_by.contains(&site) {
            self.peak.reached_by.push(site);
        }
    }

    pub fn free(&mut self, address: u64, is_temporary: bool) {
        let Some((size, site)) = self.blocks.remove(&address) else {
            return;
        };
        let figures = self.sites.get_mut(&site).unwrap();
        figures.live_blocks -= 1;
        figures.live_bytes -= size as i64;
        figures.temporaries += u64::from(is_temporary);
        figures.lifetimes_counted += 1;
    }

    pub fn held_now(&self) -> BTreeMap<u32, i64> {
        self.sites
            .iter()
            .map(|(&site, figures)| (site, figures.live_bytes))
            .filter(|&(_, bytes)| bytes != 0)
            .collect()
    }
}
