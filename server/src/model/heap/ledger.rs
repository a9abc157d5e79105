//! Every site's totals as of one cut.

use super::site_rows;
use crate::model::check::{self, BadRecord};
use crate::model::program::{PoolId, SiteId, Table, Tables};
use heapline_proto::columns::cell;
use heapline_proto::v1::{
    Baseline, Checkpoint, PeakReach, PoolBaseline, PoolTotals, SiteChanges, Snapshot,
};
use std::collections::BTreeMap;
use std::hint::{black_box, select_unpredictable};

/// Signed, because the difference of two profiles can be imported. It fills one cache line.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(align(64))]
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
    pub pools: BTreeMap<PoolId, PoolLedger>,
    sites: Table<SiteId, SiteTotals>,
}

impl Ledger {
    pub fn site(&self, site: SiteId) -> SiteTotals {
        self.sites.get(site).copied().unwrap_or_default()
    }

    /// One more than the highest site that has done anything.
    pub fn site_count(&self) -> usize {
        self.sites.len()
    }

    /// Up to the highest that has done anything.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> + Clone + use<> {
        self.sites.ids()
    }

    /// What a site of this pool held at the pool's peak.
    pub fn held_at_peak(&self, site: &SiteTotals, pool: PoolId) -> i64 {
        if site.stamp >= self.peak_stamp(pool) {
            site.at_peak
        } else {
            site.live_bytes
        }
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
            let pool = self.pools.entry(PoolId(totals.pool)).or_default();
            pool.totals = totals;
            if change.new_peak {
                pool.peak_stamp = now;
                pool.peak_reaches.clear();
            }
            let room = tables.sites.len().saturating_sub(pool.peak_reaches.len());
            pool.peak_reaches
                .extend(change.peak_reaches.iter().take(room));
        }
        let Some(changes) = &snapshot.sites else {
            return;
        };
        // A short loop has many of these loads under way at once, and the long one then finds them cached.
        let mut id = 0u32;
        black_box(changes.site_delta.iter().fold(0, |sum, &delta| {
            id = id.wrapping_add(delta);
            sum ^ self.sites.get(SiteId(id)).map_or(0, |site| site.stamp)
        }));
        let heap_stamp = self.peak_stamp(PoolId::HEAP);
        for (row, id) in site_rows(&changes.site_delta).enumerate() {
            let pool = tables.pool_of(id);
            let peak_stamp = if pool == PoolId::HEAP {
                heap_stamp
            } else {
                self.peak_stamp(pool)
            };
            let site = self.site_mut(id);
            // A branch here would wait for memory, row after row.
            site.at_peak =
                select_unpredictable(site.stamp < peak_stamp, site.live_bytes, site.at_peak);
            site.add(changes, row);
            site.stamp = now;
            if peak_stamp == now {
                site.at_peak = site
                    .live_bytes
                    .wrapping_add(cell(&changes.peak_excess_bytes, row));
            }
        }
    }

    pub(crate) fn from_baseline(baseline: &Baseline) -> Self {
        let pool = |pool: &PoolBaseline| {
            let totals = pool.totals.unwrap_or_default();
            (
                PoolId(totals.pool),
                PoolLedger {
                    totals,
                    peak_reaches: pool.peak_reaches.clone(),
                    peak_stamp: 0,
                },
            )
        };
        let mut ledger = Self {
            next_snapshot: baseline.snapshot + 1,
            time_ns: baseline.time_ns,
            frames: baseline.frames,
            pools: baseline.pools.iter().map(pool).collect(),
            sites: Table::default(),
        };
        if let Some(changes) = &baseline.sites {
            ledger.site_mut(SiteId(changes.site_delta.iter().sum()));
            for (row, id) in site_rows(&changes.site_delta).enumerate() {
                let site = ledger.site_mut(id);
                site.add(changes, row);
                site.at_peak = site
                    .live_bytes
                    .wrapping_add(cell(&changes.peak_excess_bytes, row));
            }
        }
        ledger
    }

    pub(crate) fn from_checkpoint(
        checkpoint: &Checkpoint,
        tables: &Tables,
    ) -> Result<Self, BadRecord> {
        let Some(baseline) = &checkpoint.ledger else {
            return Ok(Self::default());
        };
        check::baseline(baseline, tables).map(|()| Self::from_baseline(baseline))
    }

    /// `None` before the first cut.
    pub(crate) fn to_baseline(&self, tables: &Tables) -> Option<Baseline> {
        // In one pass, since the sites may not fit in the cache.
        let (mut sites, mut last) = (SiteChanges::default(), 0);
        for (id, site) in self
            .sites
            .iter()
            .filter(|(_, site)| **site != SiteTotals::default())
        {
            let row = sites.site_delta.len();
            sites
                .site_delta
                .push(id.0 - std::mem::replace(&mut last, id.0));
            set(
                &mut sites.allocations,
                row,
                site.allocations.cast_unsigned(),
            );
            set(
                &mut sites.allocated_bytes,
                row,
                site.allocated_bytes.cast_unsigned(),
            );
            set(&mut sites.live_blocks_change, row, site.live_blocks);
            set(&mut sites.live_bytes_change, row, site.live_bytes);
            set(
                &mut sites.temporaries,
                row,
                site.temporaries.cast_unsigned(),
            );
            set(&mut sites.reallocs, row, site.reallocs.cast_unsigned());
            let held = self.held_at_peak(site, tables.pool_of(id));
            set(
                &mut sites.peak_excess_bytes,
                row,
                held.wrapping_sub(site.live_bytes),
            );
        }
        let pool = |pool: &PoolLedger| PoolBaseline {
            totals: Some(pool.totals),
            peak_reaches: pool.peak_reaches.clone(),
        };
        Some(Baseline {
            snapshot: self.next_snapshot.checked_sub(1)?,
            time_ns: self.time_ns,
            frames: self.frames,
            pools: self.pools.values().map(pool).collect(),
            sites: Some(sites),
            ..Baseline::default()
        })
    }

    fn peak_stamp(&self, pool: PoolId) -> u64 {
        self.pools.get(&pool).map_or(0, |pool| pool.peak_stamp)
    }

    fn site_mut(&mut self, site: SiteId) -> &mut SiteTotals {
        self.sites.reach(site, SiteTotals::default())
    }
}

/// Fills a column row by row, leaving it empty while it has only zeros.
fn set<T: Copy + Default + PartialEq>(column: &mut Vec<T>, row: usize, value: T) {
    if column.is_empty() {
        if value == T::default() {
            return;
        }
        column.resize(row, T::default());
    }
    column.push(value);
}

impl SiteTotals {
    /// Adds those of the same site in another process, but for what it held at a peak.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.allocations = self.allocations.wrapping_add(other.allocations);
        self.allocated_bytes = self.allocated_bytes.wrapping_add(other.allocated_bytes);
        self.live_blocks = self.live_blocks.wrapping_add(other.live_blocks);
        self.live_bytes = self.live_bytes.wrapping_add(other.live_bytes);
        self.temporaries = self.temporaries.wrapping_add(other.temporaries);
        self.reallocs = self.reallocs.wrapping_add(other.reallocs);
    }

    #[inline]
    fn add(&mut self, changes: &SiteChanges, row: usize) {
        self.allocations = self
            .allocations
            .wrapping_add_unsigned(cell(&changes.allocations, row));
        self.allocated_bytes = self
            .allocated_bytes
            .wrapping_add_unsigned(cell(&changes.allocated_bytes, row));
        self.live_blocks = self
            .live_blocks
            .wrapping_add(cell(&changes.live_blocks_change, row));
        self.live_bytes = self
            .live_bytes
            .wrapping_add(cell(&changes.live_bytes_change, row));
        self.temporaries = self
            .temporaries
            .wrapping_add_unsigned(cell(&changes.temporaries, row));
        self.reallocs = self
            .reallocs
            .wrapping_add_unsigned(cell(&changes.reallocs, row));
    }
}
