//! Folds allocations and frees into the heap's part of each snapshot.

use crate::formats::import::input::{Result, bad};
use heapline_proto::columns::{sparse, to_deltas};
use heapline_proto::size_bucket;
use heapline_proto::spread::SpreadWriter;
use heapline_proto::v1::{self, PoolTotals, Snapshot};
use rustc_hash::FxHashMap;

/// A site's change during one snapshot.
#[derive(Clone, Copy, Default)]
pub(in crate::formats) struct ImportedFigures {
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub live_blocks: i64,
    pub live_bytes: i64,
    pub temporaries: u64,
    pub reallocs: u64,
}

#[derive(Clone, Default)]
struct SiteState {
    change: ImportedFigures,
    active: bool,
    live_bytes: i64,
    /// What the site held at peak number `peak_seen`, noted only when it next changed.
    at_peak: i64,
    peak_seen: u64,
    peak_reached: u64,
    /// The smallest and largest size since the last cut.
    sizes: Option<(u64, u64)>,
}

#[derive(Default)]
pub(in crate::formats) struct Heap {
    /// By site id.
    sites: Vec<SiteState>,
    active: Vec<u32>,
    allocations: u64,
    allocated_bytes: u64,
    live_blocks: i64,
    live_bytes: i64,
    peak_bytes: i64,
    /// How many times the peak has risen.
    peak: u64,
    new_peak: bool,
    reaches: Vec<v1::PeakReach>,
    high_bytes: i64,
    low_bytes: i64,
    sizes: FxHashMap<(u32, u64), u64>,
}

impl Heap {
    pub fn allocate(&mut self, site: u32, size: u64, is_realloc: bool, time_ns: u64) -> Result<()> {
        let figures = ImportedFigures {
            allocations: 1,
            allocated_bytes: size,
            live_blocks: 1,
            live_bytes: size as i64,
            temporaries: 0,
            reallocs: is_realloc.into(),
        };
        self.add(site, figures)?;
        *self.sizes.entry((site, size_bucket(size))).or_default() += 1;
        self.note_peak();
        let state = &mut self.sites[site as usize];
        state.sizes = Some(state.sizes.map_or((size, size), |(least, most)| {
            (least.min(size), most.max(size))
        }));
        if self.live_bytes == self.peak_bytes && state.peak_reached != self.peak {
            state.peak_reached = self.peak;
            self.reaches.push(v1::PeakReach { time_ns, site });
        }
        Ok(())
    }

    /// The block must have been allocated.
    pub fn free(&mut self, site: u32, size: u64, is_temporary: bool) -> Result<()> {
        let (live_bytes, temporaries) = (-(size as i64), is_temporary.into());
        self.add(
            site,
            ImportedFigures {
                live_blocks: -1,
                live_bytes,
                temporaries,
                ..ImportedFigures::default()
            },
        )
    }

    /// Adds a site's figures, for formats that hold totals instead of events.
    pub fn add(&mut self, site: u32, figures: ImportedFigures) -> Result<()> {
        if self.try_add(site, figures).is_none() {
            bad!("the heap's totals do not fit in 63 bits");
        }
        self.high_bytes = self.high_bytes.max(self.live_bytes);
        self.low_bytes = self.low_bytes.min(self.live_bytes);
        Ok(())
    }

    /// Goes straight to a heap in which these sites hold these bytes, and the others nothing.
    pub fn hold(&mut self, sites: impl IntoIterator<Item = (u32, i64)>) -> Result<()> {
        let (high_bytes, low_bytes) = (self.high_bytes, self.low_bytes);
        let held = (0..)
            .zip(&self.sites)
            .filter(|(_, state)| state.live_bytes != 0);
        let releases: Vec<_> = held
            .map(|(site, state)| (site, -state.live_bytes))
            .collect();
        for (site, live_bytes) in releases.into_iter().chain(sites) {
            let figures = ImportedFigures {
                live_bytes,
                ..ImportedFigures::default()
            };
            self.add(site, figures)?;
        }
        self.high_bytes = high_bytes.max(self.live_bytes);
        self.low_bytes = low_bytes.min(self.live_bytes);
        self.note_peak();
        Ok(())
    }

    /// Makes the present the peak, if it is higher.
    pub fn note_peak(&mut self) {
        if self.live_bytes > self.peak_bytes {
            (self.peak_bytes, self.new_peak) = (self.live_bytes, true);
            self.peak += 1;
            self.reaches.clear();
        }
    }

    /// The changes since the last cut. They are in `pools[0]`, which is absent if there were none.
    pub fn cut(&mut self) -> Snapshot {
        if self.active.is_empty() {
            return Snapshot::default();
        }
        let mut active = std::mem::take(&mut self.active);
        active.sort_unstable();
        let pool = v1::PoolChange {
            totals: Some(PoolTotals {
                pool: heapline_proto::HEAP_POOL,
                allocations: self.allocations,
                allocated_bytes: self.allocated_bytes,
                live_blocks: self.live_blocks.max(0) as u64,
                live_bytes: self.live_bytes.max(0) as u64,
                peak_bytes: self.peak_bytes as u64,
            }),
            high_bytes: self.high_bytes.max(0) as u64,
            low_bytes: self.low_bytes.max(0) as u64,
            new_peak: self.new_peak,
            peak_reaches: std::mem::take(&mut self.reaches),
            ..v1::PoolChange::default()
        };
        let (sites, spread) = (Some(self.site_changes(&active)), self.spread(&active));
        for site in active {
            let state = &mut self.sites[site as usize];
            (state.change, state.active) = Default::default();
        }
        (self.high_bytes, self.low_bytes, self.new_peak) =
            (self.live_bytes, self.live_bytes, false);
        Snapshot {
            pools: vec![pool],
            sites,
            spread,
            ..Snapshot::default()
        }
    }

    fn try_add(&mut self, site: u32, figures: ImportedFigures) -> Option<()> {
        if self.sites.len() <= site as usize {
            self.sites.resize(site as usize + 1, SiteState::default());
        }
        let state = &mut self.sites[site as usize];
        if !std::mem::replace(&mut state.active, true) {
            self.active.push(site);
        }
        if state.peak_seen != self.peak {
            (state.peak_seen, state.at_peak) = (self.peak, state.live_bytes);
        }
        let sum = |total: u64, more| {
            total
                .checked_add(more)
                .filter(|&sum| sum <= i64::MAX as u64)
        };
        self.allocations = sum(self.allocations, figures.allocations)?;
        self.allocated_bytes = sum(self.allocated_bytes, figures.allocated_bytes)?;
        self.live_blocks = self.live_blocks.checked_add(figures.live_blocks)?;
        self.live_bytes = self.live_bytes.checked_add(figures.live_bytes)?;
        state.live_bytes = state.live_bytes.checked_add(figures.live_bytes)?;
        let change = &mut state.change;
        change.allocations += figures.allocations;
        change.allocated_bytes += figures.allocated_bytes;
        change.live_blocks = change.live_blocks.checked_add(figures.live_blocks)?;
        change.live_bytes = change.live_bytes.checked_add(figures.live_bytes)?;
        change.temporaries += figures.temporaries;
        change.reallocs += figures.reallocs;
        Some(())
    }

    fn site_changes(&self, active: &[u32]) -> v1::SiteChanges {
        let states = || active.iter().map(|&site| &self.sites[site as usize]);
        let excess = |state: &SiteState| match self.new_peak && state.peak_seen == self.peak {
            true => state.at_peak - state.live_bytes,
            false => 0,
        };
        v1::SiteChanges {
            site_delta: to_deltas(active.iter().copied()),
            allocations: sparse(states().map(|state| state.change.allocations)),
            allocated_bytes: sparse(states().map(|state| state.change.allocated_bytes)),
            live_blocks_change: sparse(states().map(|state| state.change.live_blocks)),
            live_bytes_change: sparse(states().map(|state| state.change.live_bytes)),
            temporaries: sparse(states().map(|state| state.change.temporaries)),
            reallocs: sparse(states().map(|state| state.change.reallocs)),
            peak_excess_bytes: sparse(states().map(excess)),
        }
    }

    fn spread(&mut self, active: &[u32]) -> Option<v1::SiteSpread> {
        let mut counts: Vec<_> = std::mem::take(&mut self.sizes).into_iter().collect();
        counts.sort_unstable();
        (!counts.is_empty()).then(|| {
            let (mut rest, mut buckets) = (counts.into_iter().peekable(), Vec::new());
            let mut writer = SpreadWriter::default();
            for &site in active {
                buckets.clear();
                while let Some(((_, up_to), count)) = rest.next_if(|row| row.0.0 == site) {
                    buckets.push((up_to, count));
                }
                writer.sizes(
                    self.sites[site as usize].sizes.take().unwrap_or_default(),
                    &buckets,
                );
            }
            writer.finish()
        })
    }
}
