//! The live blocks and per-site figures of the heap and of the program's own pools.
//!
//! What is live follows from the blocks alone, so a site's live bytes always agree with its blocks. The rows add what
//! came and went within the epoch.

mod baseline;
mod births;
mod ids;
mod live;
mod pool;
mod radix;
mod roster;
mod sites;

pub(crate) use baseline::ShareCursor;

use super::{catalog::Catalog, dictionary::Dictionary, timebase::Timebase, watch::Figures};
use crate::ledger::{BlockRecord, Damage, Kind, Ledger, Level, Listed, Row, view};
use heapline_proto::{HEAP_POOL, MAX_POOLS, v1::Snapshot};
use pool::Pool;
use rustc_hash::FxHashMap;
use sites::Sites;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// With so many in one epoch, their records' pages go back as they are read, so that the program has them only once.
const MANY_BLOCKS: usize = if cfg!(test) { 1024 } else { 1 << 17 };

pub(super) struct Heap {
    /// The heap comes first.
    pools: Vec<Pool>,
    pool_indexes: FxHashMap<u32, usize>,
    sites: Sites,
    /// Room for sorting.
    scratch: Vec<u64>,
    /// What the program has allocated while it had us ignore it.
    ignored_bytes: u64,
}

/// What one thread did to the heap in one epoch.
pub(super) struct ThreadLevel {
    pub seat: u32,
    /// Blocks and bytes.
    pub allocated: [u64; 2],
    pub cost_ticks: u64,
    pub dropped_events: u64,
}

impl Heap {
    /// Only a heap that `is_inside` the program can give baselines.
    pub fn new(sample_bytes: u64, is_inside: bool) -> Self {
        Self {
            pools: vec![Pool::new(HEAP_POOL)],
            pool_indexes: FxHashMap::from_iter([(HEAP_POOL, 0)]),
            sites: Sites::new(sample_bytes, is_inside),
            scratch: Vec::new(),
            ignored_bytes: 0,
        }
    }

    /// The blocks and bytes that the heap has handed out since the run began.
    pub fn allocated(&self) -> [u64; 2] {
        let totals = self.pools[0].totals;
        [totals.allocations, totals.allocated_bytes]
    }

    pub fn recorded(&self, mappings_pool: Option<u32>) -> Figures {
        let heap = self.pools[0].totals;
        let mut figures = Figures {
            heap_peak_bytes: heap.peak_bytes,
            live_blocks: heap.live_blocks,
            declared_bytes: self.ignored_bytes,
            mapped_peak_bytes: 0,
        };
        for totals in self.pools[1..].iter().map(|pool| pool.totals) {
            if Some(totals.pool) == mappings_pool {
                figures.mapped_peak_bytes = totals.peak_bytes;
            } else {
                figures.declared_bytes = figures.declared_bytes.saturating_add(totals.peak_bytes);
            }
        }
        figures
    }

    /// Takes note of the catalog's new sites, and of their pools.
    pub fn learn_sites(&mut self, catalog: &Catalog) -> Result<(), Damage> {
        for (_, labels) in &catalog.sites()[self.sites.count()..] {
            let index = *self.pool_indexes.entry(labels.pool).or_insert_with(|| {
                self.pools.push(Pool::new(labels.pool));
                self.pools.len() - 1
            });
            self.sites.add(
                Some(index)
                    .filter(|&index| index < MAX_POOLS)
                    .ok_or(Damage("too many pools"))?,
            );
        }
        Ok(())
    }

    /// Puts one epoch's changes in its snapshot.
    pub fn cut(
        &mut self,
        ledger: &Ledger,
        chunks: &[Listed],
        snapshot: &mut Snapshot,
        dictionary: &Dictionary,
        timebase: &Timebase,
    ) -> Result<Vec<ThreadLevel>, Damage> {
        let mut levels = Vec::new();
        // Growing them bit by bit would leave as much again behind.
        let room = |kind| {
            let of_kind = chunks.iter().filter(|chunk| chunk.kind == kind);
            of_kind
                .map(|chunk| view::<BlockRecord>(chunk.words).len())
                .sum::<usize>()
        };
        let (births, reclaims) = (room(Kind::Births), room(Kind::Reclaims));
        self.pools[0].births.reserve(births);
        self.pools[0].reclaims.reserve(reclaims + Level::FREED);
        if self.scratch.len() > 16 * births.max(reclaims).max(4096) {
            self.scratch = Vec::new();
        }
        let is_inside = self.sites.totals.is_some();
        let is_sparing = is_inside && births + reclaims >= MANY_BLOCKS;
        for run in chunks.chunk_by(Listed::is_before) {
            for chunk in run {
                match chunk.kind {
                    Kind::Sheet => {
                        self.read_sheet(ledger, chunk, dictionary, timebase, &mut levels)?
                    }
                    Kind::Births | Kind::Reclaims => self.read_blocks(chunk, dictionary)?,
                    _ => {}
                }
            }
            if is_sparing && matches!(run[0].kind, Kind::Births | Kind::Reclaims) {
                ledger.discard(run);
            }
        }
        // A birth or a free is taken to be in the middle of its snapshot.
        let middle_ns = snapshot.start_ns + (snapshot.end_ns - snapshot.start_ns).div_ceil(2);
        for pool in &mut self.pools {
            pool.apply_blocks(middle_ns, &mut self.scratch, &mut self.sites);
        }
        if self.sites.settle(&mut self.pools) {
            snapshot.pools = self
                .pools
                .iter_mut()
                .filter_map(|pool| pool.cut(snapshot.start_ns..snapshot.end_ns, timebase))
                .collect();
            (snapshot.sites, snapshot.spread) = Some(self.sites.cut(&self.pools, snapshot)).unzip();
        }
        self.pools.iter_mut().for_each(Pool::open_next);
        Ok(levels)
    }

    fn read_sheet(
        &mut self,
        ledger: &Ledger,
        chunk: &Listed,
        dictionary: &Dictionary,
        timebase: &Timebase,
        levels: &mut Vec<ThreadLevel>,
    ) -> Result<(), Damage> {
        let mut words = &chunk.words[..];
        // Some of these are parts of levels, which does no harm.
        for row in view::<Row>(words) {
            if let Ok(site) = dictionary.site(Row::split_key(row.key.load(Relaxed)).0) {
                self.sites.prefetch(site);
            }
        }
        while let Some(row) = view::<Row>(words).first() {
            let bytes = match row.key.load(Acquire) {
                0 => break,
                Level::MARK => {
                    let level = view::<Level>(words)
                        .first()
                        .ok_or(Damage("a level is cut short"))?;
                    self.read_level(level, dictionary, levels);
                    self.settle_freed(ledger, chunk.epoch, level);
                    size_of::<Level>()
                }
                key => {
                    let (site, bucket) = Row::split_key(key);
                    let site = dictionary.site(site)?;
                    self.pools[self.sites.pool_of(site)].read_row(site, row);
                    self.sites.read_row(site, bucket, row, timebase);
                    size_of::<Row>()
                }
            };
            words = &words[bytes / 8..];
        }
        Ok(())
    }

    fn read_level(
        &mut self,
        level: &Level,
        dictionary: &Dictionary,
        levels: &mut Vec<ThreadLevel>,
    ) {
        let Some(&index) = dictionary
            .known_name(level.pool.load(Relaxed))
            .and_then(|pool| self.pool_indexes.get(&pool))
        else {
            return;
        };
        let riser = dictionary.site(level.rise_site.load(Relaxed) as u32).ok();
        self.pools[index].read_level(
            level,
            riser.filter(|&site| self.sites.pool_of(site) == index),
        );
        if index == 0 {
            let resized = level.resized.get().and_then(|(address, block)| {
                Some((address, block.at_site(dictionary.site(block.site()).ok()?)))
            });
            self.pools[0].open.resized.extend(resized);
            self.ignored_bytes = self
                .ignored_bytes
                .saturating_add(level.ignored_bytes.load(Relaxed));
            levels.push(ThreadLevel {
                seat: level.seat.load(Relaxed),
                allocated: [
                    level.allocations.load(Relaxed),
                    level.allocated_bytes.load(Relaxed),
                ],
                cost_ticks: level.cost_ticks.load(Relaxed),
                dropped_events: level.dropped_events.load(Relaxed),
            });
        }
    }

    /// Finishes the frees that a thread has left waiting. The epoch's births are read afterwards.
    fn settle_freed(&mut self, ledger: &Ledger, epoch: u64, level: &Level) {
        for (freed, place) in level.freed.iter().zip(&level.freed_places) {
            let Some((address, block)) = freed.get() else {
                continue;
            };
            match ledger.birth_at(epoch, place.load(Relaxed)) {
                Some((record, _)) if record.has(address, block) => record.vacate(),
                _ => self.pools[0].reclaims.push(address),
            }
        }
    }

    fn read_blocks(&mut self, chunk: &Listed, dictionary: &Dictionary) -> Result<(), Damage> {
        let has_pools = self.pools.len() > 1;
        for (address, block) in view::<BlockRecord>(chunk.words)
            .iter()
            .filter_map(BlockRecord::get)
        {
            let site = dictionary.site(block.site())?;
            let pool = &mut self.pools[if has_pools {
                self.sites.pool_of(site)
            } else {
                0
            }];
            match chunk.kind {
                Kind::Births => pool.births.push(address, block.at_site(site)),
                _ => pool.reclaims.push(address),
            }
        }
        Ok(())
    }
}
