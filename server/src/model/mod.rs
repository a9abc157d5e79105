//! What a stream of records adds up to. Nothing here does I/O.
//!
//! Invariants: a record is checked whole before any of it is applied, and the model's size follows the
//! live heap and the tables, never the length of the run.

mod blind_spots;
mod check;
mod copy_on_write;
mod definitions;
pub mod heap;
mod heap_periods;
pub mod program;
mod resident;
mod scans;
pub mod time;

pub use blind_spots::is_launcher;
pub use check::BadRecord;
pub use copy_on_write::CopyOnWrite;
pub(crate) use definitions::Defined;
pub use resident::{Moment, Moments};
pub use scans::{HeapScan, Holding, MAX_SCAN_ROOTS, MAX_SCAN_ROWS, Scans, Unreachable, is_lost};

use heap::{
    Block, Histograms, History, Ledger, LiveSet, Rates, Reclaimed, Trends, block_rows, position,
};
use heapline_proto::columns::from_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    Baseline, BlindSpot, Census, Checkpoint, Ending, Figure, HeapMode, LiveBlocks, PoolChange,
    PoolTotals, Position, Record, ResidentReading, RunInfo, Snapshot, Status,
};
use parking_lot::Mutex;
use program::{BlameRules, Code, PoolId, SitePaths, Tables};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_WARNINGS: usize = 200;
/// Recent histogram rows are kept apart, one for each live block or else this many.
const LEAST_RECENT_ROWS: usize = 64;

/// A clone is cheap, and stays as it is.
#[derive(Clone, Default)]
pub struct Model {
    pub info: RunInfo,
    pub tables: Tables,
    pub code: CopyOnWrite<Code>,
    pub position: Position,

    pub ledger: Arc<Ledger>,
    pub blocks: BTreeMap<PoolId, CopyOnWrite<LiveSet>>,
    /// When `blocks` became whole, after a baseline or a restart point.
    blocks_since_ns: u64,
    /// `None` if nobody has asked for them, or if they are not all known.
    pub reclaimed: Option<CopyOnWrite<Reclaimed>>,
    pub histograms: CopyOnWrite<Histograms>,
    pub history: CopyOnWrite<History>,
    pub rates: CopyOnWrite<Rates>,
    pub trends: CopyOnWrite<Trends>,
    pub resident: CopyOnWrite<Moments<ResidentReading>>,
    pub censuses: CopyOnWrite<Moments<Census>>,
    pub scans: CopyOnWrite<Scans>,
    pub status: Option<Status>,
    pub ending: Option<Ending>,
    pub warnings: Vec<String>,
    reported_blind_spots: Vec<BlindSpot>,
    pub thinned_until_ns: u64,
    pub blame_rules: Arc<BlameRules>,
    ownership: Arc<Mutex<program::ownership::KeptOwnership>>,
    /// The sites' paths, without and with the runtime's frames.
    paths: Arc<[Mutex<Arc<SitePaths>>; 2]>,
    labels: Arc<Mutex<program::labels::Labels>>,
    stack_keys: Arc<Mutex<program::identity::KeptKeys>>,
}

impl Model {
    pub fn new(mut info: RunInfo) -> Self {
        heapline_proto::secrets::blank(&mut info.command);
        Self {
            info,
            ..Self::default()
        }
    }

    /// Checks and applies a record. Returns whether it belongs in the run's detail, in which case any
    /// blocks and histograms that had nothing to apply to have been taken out of it.
    pub(crate) fn accept(&mut self, record: &mut Record) -> Result<bool, BadRecord> {
        match &mut record.kind {
            None => {}
            Some(Kind::Scan(scan)) => self.scans.add(std::mem::take(scan), &self.tables)?,
            Some(Kind::Run(info)) => {
                let own = &mut self.info;
                own.missing.retain(|figure| info.missing.contains(figure));
                own.tree_processes = own.tree_processes.max(info.tree_processes);
            }
            Some(Kind::Tables(tables)) => self.add_tables(tables)?,
            Some(Kind::Symbols(symbols)) => {
                self.code.add_symbols(&symbols.symbols, &self.tables)?;
                symbols
                    .warnings
                    .iter()
                    .for_each(|warning| self.warn(warning));
            }
            Some(Kind::Warning(warning)) => self.warn(warning),
            Some(Kind::BlindSpot(spot)) => self.add_blind_spot(spot),
            Some(Kind::Status(status)) => self.status = Some(status.clone()),
            Some(Kind::Ending(ending)) => self.ending = Some(ending.clone()),
            Some(Kind::Snapshot(snapshot)) => return self.accept_snapshot(snapshot),
            Some(Kind::Baseline(baseline)) => return self.accept_baseline(baseline),
            Some(Kind::LiveBlocks(share)) => return self.accept_live_blocks(share),
            Some(Kind::End(_)) => return Ok(!std::mem::replace(&mut self.position.ended, true)),
        }
        Ok(false)
    }

    /// Checks a record that was read back from a file.
    pub(crate) fn check(&self, record: &Record) -> Result<(), BadRecord> {
        match &record.kind {
            Some(Kind::Snapshot(snapshot)) => check::snapshot(snapshot, &self.tables),
            Some(Kind::Baseline(baseline)) => check::baseline(baseline, &self.tables),
            Some(Kind::LiveBlocks(share)) => check::live_blocks(share, &self.tables),
            _ => Ok(()),
        }
    }

    pub fn warn(&mut self, warning: &str) {
        let warning = &warning[..warning.floor_char_boundary(2000)];
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.iter().any(|known| known == warning)
        {
            self.warnings.push(warning.to_owned());
        }
    }

    /// Whether the producer supplies this figure for the pool.
    pub fn has(&self, figure: Figure, pool: PoolId) -> bool {
        // The description of a run whose heap has been switched is only that of its first period.
        if !self.heap_periods(pool).is_empty() {
            return figure != Figure::Temporaries
                || self.stretches_in(HeapMode::Exact).next().is_some();
        }
        let whole = match figure {
            Figure::AllocationCounts | Figure::AllocatedBytes => Figure::Allocations,
            Figure::LiveBlocks | Figure::LiveBytes => Figure::Live,
            other => other,
        };
        let about_heap =
            pool == PoolId::HEAP && !matches!(figure, Figure::Time | Figure::ZoneAllocations);
        !self.info.missing().any(|missing| {
            missing == figure || missing == whole || (missing == Figure::Heap && about_heap)
        })
    }

    /// Whether snapshots were lost and no baseline has made up for them yet.
    pub fn in_gap(&self) -> bool {
        self.ledger.next_snapshot != self.position.next_snapshot
    }

    /// The latest, even in a gap.
    pub fn totals(&self, pool: PoolId) -> PoolTotals {
        position::totals(&self.position, pool)
    }

    pub fn live_blocks(&self) -> usize {
        self.blocks.values().map(|live| live.len()).sum()
    }

    /// A pool's blocks that were live at this cut or have been born since, if they are all in memory.
    pub fn blocks_since(&self, pool: PoolId, time_ns: u64) -> Option<Vec<&[Block]>> {
        let is_past = time_ns < self.ledger.time_ns;
        if is_past && (self.position.blocks_due || time_ns < self.blocks_since_ns) {
            return None;
        }
        self.blocks.get(&pool).map_or(Some(Vec::new()), |live| {
            Some(live.since(time_ns)?.collect())
        })
    }

    /// Lists anew, from this checkpoint on, which of its blocks are freed.
    pub(crate) fn watch_reclaims(&mut self) {
        let Position {
            time_ns,
            blocks_due,
            ..
        } = self.position;
        self.reclaimed = (!blocks_due).then(|| Reclaimed::since(time_ns).into());
    }

    /// Adds what every checkpoint has to what only some do.
    pub(crate) fn checkpoint(&self, rest: Checkpoint) -> Checkpoint {
        Checkpoint {
            ledger: self.ledger.to_baseline(&self.tables),
            position: Some(self.position.clone()),
            histograms: self.histograms.by_pool(&self.tables),
            ..rest
        }
    }

    pub(crate) fn restore(&mut self, checkpoint: Checkpoint) -> Result<(), BadRecord> {
        self.ledger = Arc::new(Ledger::from_checkpoint(&checkpoint, &self.tables)?);
        self.resident.restore(&checkpoint.resident, &self.tables)?;
        self.censuses.restore(&checkpoint.censuses, &self.tables)?;
        self.position = checkpoint.position.unwrap_or_default();
        self.blocks_since_ns = self.position.time_ns;
        self.watch_reclaims();
        self.histograms.forget_until(self.ledger.time_ns);
        self.position
            .pools
            .iter()
            .try_for_each(|totals| check::pool(totals.pool, &self.tables))
    }

    fn add_tables(&mut self, tables: &heapline_proto::v1::Tables) -> Result<(), BadRecord> {
        self.tables.extend(tables)?;
        if !self.code.covers(&self.tables) {
            self.code.cover(&self.tables);
        }
        Ok(())
    }

    fn accept_snapshot(&mut self, snapshot: &mut Snapshot) -> Result<bool, BadRecord> {
        if snapshot.number < self.position.next_snapshot {
            return Ok(false);
        }
        check::snapshot(snapshot, &self.tables)?;
        check::follows(
            snapshot.end_ns,
            snapshot.pools.iter().flat_map(|pool| &pool.totals),
            &self.position,
        )?;

        let attached = snapshot.number == self.ledger.next_snapshot;
        if !attached {
            let in_gap = self.in_gap();
            position::extend_gap(&mut self.position, in_gap, snapshot.number, snapshot.end_ns);
        }
        for (pool, point) in position::advance(&mut self.position, snapshot, attached, &self.tables)
        {
            self.history.add(pool, point);
        }
        self.rates.add(snapshot);
        if let Some(reading) = &snapshot.resident {
            self.resident.add(reading);
        }
        if let Some(census) = &snapshot.census {
            self.censuses.add(census);
        }
        if !attached {
            (snapshot.histograms, snapshot.spread) = (None, None);
            for pool in &mut snapshot.pools {
                pool.reclaim_address_delta.clear();
                pool.survivors = None;
            }
            return Ok(true);
        }

        Arc::make_mut(&mut self.ledger).apply(snapshot, &self.tables);
        self.trends.add(snapshot, &self.ledger, &self.position);
        if let Some(histograms) = heapline_proto::spread::histograms(snapshot) {
            let room = self.live_blocks().max(LEAST_RECENT_ROWS);
            self.histograms.add(&histograms, snapshot.end_ns, room);
        }
        self.change_blocks(snapshot);
        Ok(true)
    }

    fn change_blocks(&mut self, snapshot: &Snapshot) {
        let end_ns = snapshot.end_ns;
        // Blocks that are born in the checkpoint's own instant could not be told from those that it has.
        self.reclaimed.take_if(|reclaimed| reclaimed.covers(end_ns));
        let changes_blocks = |change: &&PoolChange| {
            change.survivors.is_some() || !change.reclaim_address_delta.is_empty()
        };
        for change in snapshot.pools.iter().filter(changes_blocks) {
            let pool = PoolId(change.totals.unwrap_or_default().pool);
            let (live, mut old) = (self.blocks.entry(pool).or_default(), Vec::new());
            live.remove(from_deltas(&change.reclaim_address_delta), end_ns, |gone| {
                if let Some(reclaimed) = &self.reclaimed {
                    old.extend(gone.iter().filter(|block| reclaimed.covers(block.born_ns)));
                }
            });
            if let Some(reclaimed) = &mut self.reclaimed {
                reclaimed.add(pool, &old);
            }
            change
                .survivors
                .iter()
                .for_each(|blocks| live.insert(block_rows(blocks, |_| end_ns)));
        }
    }

    fn accept_baseline(&mut self, baseline: &Baseline) -> Result<bool, BadRecord> {
        check::baseline(baseline, &self.tables)?;
        let next_snapshot = baseline.snapshot + 1;
        if next_snapshot < self.position.next_snapshot {
            let whole = !self.in_gap() && !self.position.blocks_due;
            return if whole {
                Ok(false)
            } else {
                Err(BadRecord::Backwards)
            };
        }
        check::follows(
            baseline.time_ns,
            baseline.pools.iter().flat_map(|pool| &pool.totals),
            &self.position,
        )?;
        if next_snapshot > self.position.next_snapshot {
            let in_gap = self.in_gap();
            position::extend_gap(&mut self.position, in_gap, next_snapshot, baseline.time_ns);
        }
        position::jump(&mut self.position, baseline);
        if let Some(reading) = &baseline.resident {
            self.resident.add(reading);
        }
        let before = std::mem::replace(&mut self.ledger, Arc::new(Ledger::from_baseline(baseline)));
        self.trends.jump(&before, &self.ledger);
        self.histograms = CopyOnWrite::default();
        if let Some(histograms) = &baseline.histograms {
            self.histograms.add(histograms, 0, 0);
        }
        self.histograms.forget_until(baseline.time_ns);
        self.blocks.clear();
        self.reclaimed = None;
        Ok(true)
    }

    fn accept_live_blocks(&mut self, share: &LiveBlocks) -> Result<bool, BadRecord> {
        check::live_blocks(share, &self.tables)?;
        if !self.position.blocks_due || self.in_gap() {
            return Ok(false);
        }
        shared_blocks(share).into_iter().for_each(|new| {
            self.blocks
                .entry(PoolId(share.pool))
                .or_default()
                .insert(new)
        });
        self.blocks_since_ns = self.position.time_ns;
        self.position.blocks_due = !share.last;
        Ok(true)
    }
}

pub(crate) fn shared_blocks(share: &LiveBlocks) -> Option<impl ExactSizeIterator<Item = Block>> {
    let born_ns = |row| heapline_proto::columns::cell(&share.born_us, row).saturating_mul(1000);
    share
        .blocks
        .as_ref()
        .map(move |blocks| block_rows(blocks, born_ns))
}
