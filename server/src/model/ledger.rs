//! Every site's totals as of one cut.

use super::Tables;
use super::check::{self, BadRecord};
use heapline_proto::columns::{cell, from_deltas, sparse, to_deltas};
use heapline_proto::v1::{Baseline, Checkpoint, PeakReach, PoolBaseline, PoolTotals, SiteChanges, Snapshot};
use std::collections::BTreeMap;

/// Signed, because the difference of two profiles can be imported.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SiteTotals {
    pub allocations: i64,
    pub allocated_bytes: i64,
    pub live_blocks: i64,
    pub live_bytes: i64,
    pub temporaries: i64,
    pub reallocs: i64,
    /// What the site held at its pool's peak, if `stamp` is not older than the peak. Otherwise it has not
    /// changed since. That way a new peak costs nothing for the sites that stood still.
    at_peak: i64,
    stamp: u64,
}

#[derive(Clone, Default)]
pub struct PoolLedger {
    pub totals: PoolTotals,
    pub peak_reaches: Vec<PeakReach>,
    peak_stamp: u64,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub next_snapshot: u64,
    pub time_ns: u64,
    pub frames: u64,
    pub pools: BTreeMap<u32, PoolLedger>,
    sites: Vec<SiteTotals>,
}

impl Ledger {
    pub fn site(&self, site: u32) -> SiteTotals {
        self.sites.get(site as usize).copied().unwrap_or_default()
    }

    /// One more than the highest site that has done anything.
    pub fn site_count(&self) -> usize {
        self.sites.len()
    }

    /// What a site of this pool held at the pool's peak.
    pub fn held_at_peak(&self, site: &SiteTotals, pool: u32) -> i64 {
        if site.stamp >= self.peak_stamp(pool) { site.at_peak } else { site.live_bytes }
    }

    /// Applies the snapshot if it is the next one.
    pub(crate) fn apply(&mut self, snapshot: &Snapshot, tables: &Tables) {
        if snapshot.number != self.next_snapshot {
            return;
        }
        self.next_snapshot += 1;
        self.time_ns = snapshot.end_ns;
        self.frames = snapshot.frame + u64::from(snapshot.ends_frame);
        let now = self.next_snapshot;
        for change in &snapshot.pools {
            let totals = change.totals.unwrap_or_default();
            let pool = self.pools.entry(totals.pool).or_default();
            pool.totals = totals;
            if change.new_peak {
                pool.peak_stamp = now;
                pool.peak_reaches.clear();
            }
            let room = tables.sites.len().saturating_sub(pool.peak_reaches.len());
            pool.peak_reaches.extend(change.peak_reaches.iter().take(room));
        }
        let Some(changes) = &snapshot.sites else { return };
        for (row, id) in from_deltas(&changes.site_delta).enumerate() {
            let peak_stamp = self.peak_stamp(tables.sites[id as usize].pool);
            let site = self.site_mut(id);
            if site.stamp < peak_stamp {
                site.at_peak = site.live_bytes;
            }
            site.add(changes, row);
            site.stamp = now;
            if peak_stamp == now {
                site.at_peak = site.live_bytes.wrapping_add(cell(&changes.peak_excess_bytes, row));
            }
        }
    }

    pub(crate) fn from_baseline(baseline: &Baseline) -> Self {
        let pool = |pool: &PoolBaseline| {
            let totals = pool.totals.unwrap_or_default();
            (totals.pool, PoolLedger { totals, peak_reaches: pool.peak_reaches.clone(), peak_stamp: 0 })
        };
        let mut ledger = Self {
            next_snapshot: baseline.snapshot + 1,
            time_ns: baseline.time_ns,
            frames: baseline.frames,
            pools: baseline.pools.iter().map(pool).collect(),
            sites: Vec::new(),
        };
        if let Some(changes) = &baseline.sites {
            ledger.sites.reserve(from_deltas(&changes.site_delta).last().unwrap_or(0) as usize + 1);
            for (row, id) in from_deltas(&changes.site_delta).enumerate() {
                let site = ledger.site_mut(id);
                site.add(changes, row);
                site.at_peak = site.live_bytes.wrapping_add(cell(&changes.peak_excess_bytes, row));
            }
        }
        ledger
    }

    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, tables: &Tables) -> Result<Self, BadRecord> {
        let Some(baseline) = &checkpoint.ledger else { return Ok(Self::default()) };
        check::baseline(baseline, tables).map(|()| Self::from_baseline(baseline))
    }

    /// `None` before the first cut.
    pub(crate) fn to_baseline(&self, tables: &Tables) -> Option<Baseline> {
        let used: Vec<(u32, &SiteTotals)> =
            (0..).zip(&self.sites).filter(|(_, site)| **site != SiteTotals::default()).collect();
        let signed = |field: fn(&SiteTotals) -> i64| used.iter().map(move |(_, site)| field(site));
        let unsigned = |field| sparse(signed(field).map(i64::cast_unsigned));
        let excess = |&(id, site): &(u32, &SiteTotals)| {
            self.held_at_peak(site, tables.sites[id as usize].pool).wrapping_sub(site.live_bytes)
        };
        let pool = |pool: &PoolLedger| PoolBaseline {
            totals: Some(pool.totals),
            peak_reaches: pool.peak_reaches.clone(),
        };
        Some(Baseline {
            snapshot: self.next_snapshot.checked_sub(1)?,
            time_ns: self.time_ns,
            frames: self.frames,
            pools: self.pools.values().map(pool).collect(),
            sites: Some(SiteChanges {
                site_delta: to_deltas(used.iter().map(|&(id, _)| id)),
                allocations: unsigned(|site| site.allocations),
                allocated_bytes: unsigned(|site| site.allocated_bytes),
                live_blocks_change: sparse(signed(|site| site.live_blocks)),
                live_bytes_change: sparse(signed(|site| site.live_bytes)),
                temporaries: unsigned(|site| site.temporaries),
                reallocs: unsigned(|site| site.reallocs),
                peak_excess_bytes: sparse(used.iter().map(excess)),
            }),
            histograms: None,
        })
    }

    fn peak_stamp(&self, pool: u32) -> u64 {
        self.pools.get(&pool).map_or(0, |pool| pool.peak_stamp)
    }

    fn site_mut(&mut self, site: u32) -> &mut SiteTotals {
        if site as usize >= self.sites.len() {
            self.sites.resize(site as usize + 1, SiteTotals::default());
        }
        &mut self.sites[site as usize]
    }
}

impl SiteTotals {
    fn add(&mut self, changes: &SiteChanges, row: usize) {
        self.allocations = self.allocations.wrapping_add_unsigned(cell(&changes.allocations, row));
        self.allocated_bytes =
            self.allocated_bytes.wrapping_add_unsigned(cell(&changes.allocated_bytes, row));
        self.live_blocks = self.live_blocks.wrapping_add(cell(&changes.live_blocks_change, row));
        self.live_bytes = self.live_bytes.wrapping_add(cell(&changes.live_bytes_change, row));
        self.temporaries = self.temporaries.wrapping_add_unsigned(cell(&changes.temporaries, row));
        self.reallocs = self.reallocs.wrapping_add_unsigned(cell(&changes.reallocs, row));
    }
}
