//! A listener that does no more than `stream.proto` says. The tests' names are numbers.

use super::model::{Block, Figures, Site, SiteFigures};
use heapline_proto::{
    columns::{cell, from_deltas},
    spread,
    v1::{Baseline, Blocks, PoolTotals, SiteChanges, SiteHistograms, Snapshot, record::Kind},
};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Pool {
    pub figures: Figures,
    pub totals: PoolTotals,
    /// Size and site by address.
    pub blocks: BTreeMap<u64, (u64, Site)>,
    /// How many blocks have outlived their snapshots.
    pub survivors: usize,
}

impl Pool {
    /// Holds the blocks, sites and totals against the model's.
    #[track_caller]
    pub fn assert_has(&self, live: impl Iterator<Item = Block>, model: &Figures) {
        let live: BTreeMap<_, _> = live
            .map(|block| (block.address, (block.size, block.site)))
            .collect();
        assert_eq!(self.blocks, live);
        assert!(self.figures.sites.keys().eq(model.sites.keys()));
        for (site, figures) in &model.sites {
            assert_eq!(&self.figures.sites[site], figures, "{site:?}");
        }
        let sum = |figure: fn(&SiteFigures) -> u64| model.sites.values().map(figure).sum::<u64>();
        let PoolTotals {
            allocations,
            allocated_bytes,
            live_blocks,
            ..
        } = self.totals;
        assert_eq!(
            [allocations, allocated_bytes, live_blocks],
            [
                sum(|site| site.allocations),
                sum(|site| site.allocated_bytes),
                sum(|site| site.live_blocks as u64)
            ]
        );
    }
}

#[derive(Default)]
pub struct Listener {
    pub pools: BTreeMap<u32, Pool>,
    pub frames: u64,
    /// By thread: the blocks and bytes that each zone allocated, in the order of their ends.
    pub zones: BTreeMap<u64, Vec<(u64, u64)>>,
    pub has_lost_snapshots: bool,
    names: Vec<u32>,
    /// The pool of each site, and the rest of it.
    sites: Vec<(u32, Site)>,
    end_ns: u64,
    next_snapshot: u64,
    has_gap: bool,
    awaits_blocks: bool,
}

impl Listener {
    pub fn is_in_step(&self) -> bool {
        !self.has_gap && !self.awaits_blocks
    }

    pub fn hear(&mut self, record: Kind) {
        match record {
            Kind::Tables(tables) => {
                self.names
                    .extend(tables.names.iter().map(|name| name.parse().unwrap_or(0)));
                let sites = tables.sites.unwrap();
                for row in 0..sites.stack.len() {
                    let [pool, tag, type_name] = [&sites.pool, &sites.tag, &sites.type_name]
                        .map(|ids| self.name(cell(ids, row)));
                    self.sites.push((pool, (tag, type_name)));
                }
            }
            Kind::Snapshot(snapshot) => self.snapshot(snapshot),
            Kind::Baseline(baseline) => self.baseline(baseline),
            Kind::LiveBlocks(share) => {
                assert!(self.awaits_blocks && !self.has_gap);
                assert_eq!(share.snapshot + 1, self.next_snapshot);
                self.add_blocks(share.pool, &share.blocks.unwrap());
                self.awaits_blocks = !share.last;
            }
            other => panic!("{other:?}"),
        }
    }

    fn name(&self, id: u32) -> u32 {
        id.checked_sub(1)
            .map_or(0, |index| self.names[index as usize])
    }

    fn pool(&mut self, id: u32) -> &mut Pool {
        self.pools.entry(self.name(id)).or_default()
    }

    fn site(&mut self, id: u32) -> (&mut Figures, Site) {
        let (pool, site) = self.sites[id as usize - 1];
        (&mut self.pools.entry(pool).or_default().figures, site)
    }

    fn site_figures(&mut self, id: u32) -> &mut SiteFigures {
        let (figures, site) = self.site(id);
        figures.sites.entry(site).or_default()
    }

    fn reach(&mut self, id: u32) {
        // A peak that is still to be amended may have none.
        if id != 0 {
            let (figures, site) = self.site(id);
            figures.peak.reach(site);
        }
    }

    fn baseline(&mut self, baseline: Baseline) {
        self.has_lost_snapshots |= self.next_snapshot <= baseline.snapshot;
        (self.next_snapshot, self.has_gap, self.awaits_blocks) =
            (baseline.snapshot + 1, false, true);
        self.pools.clear();
        self.frames = baseline.frames;
        let sites = baseline.sites.unwrap();
        self.change_sites(&sites);
        self.count(&baseline.histograms.unwrap());
        for pool in baseline.pools {
            let totals = pool.totals.unwrap();
            self.pool(totals.pool).totals = totals;
            self.begin_peak(totals, &sites);
            pool.peak_reaches
                .iter()
                .for_each(|reach| self.reach(reach.site));
        }
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        assert!(snapshot.number >= self.next_snapshot);
        assert!(self.end_ns <= snapshot.start_ns && snapshot.start_ns < snapshot.end_ns);
        self.has_gap |= snapshot.number > self.next_snapshot;
        self.has_lost_snapshots |= self.has_gap;
        (self.next_snapshot, self.end_ns) = (snapshot.number + 1, snapshot.end_ns);
        self.frames = snapshot.frame + u64::from(snapshot.ends_frame);
        for (lane, zones) in snapshot
            .lanes
            .iter()
            .filter_map(|lane| Some((lane.id, lane.zones.as_ref()?)))
        {
            let allocated = |row| {
                (
                    cell(&zones.allocations, row),
                    cell(&zones.allocated_bytes, row),
                )
            };
            self.zones
                .entry(lane)
                .or_default()
                .extend((0..zones.zone.len()).map(allocated));
        }
        let Some(sites) = snapshot.sites.as_ref().filter(|_| !self.has_gap) else {
            return;
        };
        self.change_sites(sites);
        self.count(&spread::histograms(&snapshot).unwrap());
        for change in &snapshot.pools {
            let (totals, awaits_blocks) = (change.totals.unwrap(), self.awaits_blocks);
            let pool = self.pool(totals.pool);
            let before = std::mem::replace(&mut pool.totals, totals).live_bytes;
            assert!(change.low_bytes <= before.min(totals.live_bytes));
            assert!(
                (before.max(totals.live_bytes)..=totals.peak_bytes).contains(&change.high_bytes)
            );
            for address in from_deltas(&change.reclaim_address_delta) {
                assert!(pool.blocks.remove(&address).is_some() || awaits_blocks);
            }
            let survivors = change.survivors.as_ref().unwrap();
            pool.survivors += survivors.size.len();
            self.add_blocks(totals.pool, survivors);
            if change.new_peak {
                self.begin_peak(totals, sites);
            }
            change
                .peak_reaches
                .iter()
                .for_each(|reach| self.reach(reach.site));
            let figures = &self.pool(totals.pool).figures;
            assert_eq!(figures.live_bytes(), totals.live_bytes);
            assert_eq!(
                figures.peak.held.values().sum::<i64>(),
                totals.peak_bytes as i64
            );
            assert!(figures.peak.held.values().all(|&bytes| bytes > 0));
        }
    }

    fn add_blocks(&mut self, pool: u32, blocks: &Blocks) {
        for (row, address) in from_deltas(&blocks.address_delta).enumerate() {
            let block = (blocks.size[row], self.site(blocks.site[row]).1);
            assert_eq!(self.pool(pool).blocks.insert(address, block), None);
        }
    }

    fn change_sites(&mut self, changes: &SiteChanges) {
        for (row, site) in from_deltas(&changes.site_delta).enumerate() {
            let figures = self.site_figures(site);
            figures.allocations += cell(&changes.allocations, row);
            figures.allocated_bytes += cell(&changes.allocated_bytes, row);
            figures.live_blocks += cell(&changes.live_blocks_change, row);
            figures.live_bytes += cell(&changes.live_bytes_change, row);
            figures.temporaries += cell(&changes.temporaries, row);
            figures.reallocs += cell(&changes.reallocs, row);
        }
    }

    fn begin_peak(&mut self, totals: PoolTotals, changes: &SiteChanges) {
        let mut held = self.pool(totals.pool).figures.held_now();
        for (row, id) in from_deltas(&changes.site_delta).enumerate() {
            let (pool, site) = self.sites[id as usize - 1];
            if pool == self.name(totals.pool) {
                *held.entry(site).or_default() += cell(&changes.peak_excess_bytes, row);
            }
        }
        held.retain(|_, bytes| *bytes != 0);
        let peak = &mut self.pool(totals.pool).figures.peak;
        (peak.bytes, peak.held, peak.reached_by) = (totals.peak_bytes, held, Vec::new());
    }

    fn count(&mut self, histograms: &SiteHistograms) {
        let [sizes, lifetimes] =
            [&histograms.sizes, &histograms.lifetimes].map(|buckets| buckets.as_ref().unwrap());
        for (row, site) in from_deltas(&sizes.site_delta).enumerate() {
            *self
                .site_figures(site)
                .sizes
                .entry(sizes.up_to[row])
                .or_default() += sizes.count[row];
        }
        for (row, site) in from_deltas(&lifetimes.site_delta).enumerate() {
            self.site_figures(site).lifetimes_counted += lifetimes.count[row];
        }
        for (row, site) in from_deltas(&histograms.site_delta).enumerate() {
            self.site_figures(site)
                .widen(histograms.smallest[row], histograms.largest[row]);
        }
    }
}
