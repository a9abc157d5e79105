//! The past, rebuilt from the nearest checkpoint and the records after it.

use super::RunState;
use crate::model::heap::Ledger;
use crate::model::program::PoolId;
use crate::parallel::in_order;
use crate::store::{Chunk, damaged};
use heapline_proto::decode::merge_entry;
use heapline_proto::parts::{self, Parts};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Content, Entry, Point, Record, Snapshot};
use lru::LruCache;
use parking_lot::Mutex;
use std::io;
use std::num::NonZeroUsize;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

const CACHED_LEDGERS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// The totals at recently asked times, shared by all views of a run.
#[derive(Clone)]
pub(super) struct PastLedgers(Arc<Mutex<LruCache<u64, Arc<Ledger>>>>);

impl Default for PastLedgers {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(CACHED_LEDGERS))))
    }
}

impl RunState {
    /// Every site's totals at the last cut, up to this time, for which they are known.
    pub fn ledger_at(&self, time_ns: u64) -> io::Result<Arc<Ledger>> {
        if time_ns >= self.model.ledger.time_ns {
            return Ok(Arc::clone(&self.model.ledger));
        }
        let PastLedgers(cache) = &self.past_ledgers;
        if let Some(ledger) = cache.lock().get(&time_ns) {
            return Ok(Arc::clone(ledger));
        }
        let ledger = Arc::new(self.rebuild_ledger(time_ns)?);
        cache.lock().put(time_ns, Arc::clone(&ledger));
        Ok(ledger)
    }

    /// The time of the first cut, from this time on, for which [`Self::ledger_at`] has totals. There may be none yet.
    pub fn known_cut_after(&self, time_ns: u64) -> io::Result<u64> {
        if time_ns == 0 || time_ns >= self.model.ledger.time_ns {
            return Ok(time_ns);
        }
        let time_ns = self.model.gap_at(time_ns).map_or(time_ns, |gap| gap.to_ns);
        let first = self
            .index
            .chunks
            .partition_point(|chunk| chunk.label.time_ns < time_ns);
        let mut cut_ns = self.model.ledger.time_ns;
        if time_ns <= self.model.thinned_until_ns {
            let mut kept = self.index.chunks[first..]
                .iter()
                .filter(|chunk| chunk.is(Content::Checkpoint));
            let is_known = |&time_ns: &u64| {
                self.model
                    .gap_at(time_ns)
                    .is_none_or(|gap| gap.to_ns == time_ns)
            };
            return match kept.next().map(|chunk| chunk.label.time_ns) {
                Some(kept_ns) if !is_known(&kept_ns) => self.known_cut_after(kept_ns),
                kept_ns => Ok(kept_ns.unwrap_or(cut_ns)),
            };
        }
        if self.model.gap_at(time_ns).is_some() {
            return Ok(time_ns);
        }
        self.read_records(first, Parts::NONE, &|_| false, |record| match record {
            Kind::Snapshot(snapshot) if snapshot.end_ns >= time_ns => {
                cut_ns = snapshot.end_ns;
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        })?;
        Ok(cut_ns)
    }

    fn rebuild_ledger(&self, time_ns: u64) -> io::Result<Ledger> {
        let tables = &self.model.tables;
        let checkpoint = self
            .index
            .checkpoint_within(self.index.count_until(time_ns));
        let mut ledger = Ledger::default();
        if let Some(chunk) = checkpoint.map(|at| &self.index.chunks[at]) {
            let mut entry = Entry::default();
            merge_entry(&mut entry, &super::unpacked::bytes(chunk)?)
                .map_err(|error| chunk.damage(error))?;
            let checkpoint = entry.checkpoint.unwrap_or_default();
            ledger = Ledger::from_checkpoint(&checkpoint, tables)
                .map_err(|error| chunk.damage(error))?;
        }
        self.replay(
            checkpoint.unwrap_or(0),
            time_ns,
            Parts {
                sites: true,
                ..Parts::NONE
            },
            |record| match record {
                Kind::Snapshot(snapshot) => ledger.apply(&snapshot, tables),
                Kind::Baseline(baseline) => ledger = Ledger::from_baseline(&baseline),
                _ => {}
            },
        )?;
        Ok(ledger)
    }

    /// Visits, in order, the snapshots that ended within these times and have not been thinned.
    pub(crate) fn snapshots(
        &self,
        times: RangeInclusive<u64>,
        parts: Parts,
        mut visit: impl FnMut(&Snapshot),
    ) -> io::Result<()> {
        let first = self
            .index
            .chunks
            .partition_point(|chunk| chunk.label.time_ns < *times.start());
        self.visit_records(first, times, parts, |record| {
            if let Kind::Snapshot(snapshot) = record {
                visit(&snapshot);
            }
        })
    }

    /// Visits a pool's finest points that ended within these times, in order.
    pub fn points(
        &self,
        pool: PoolId,
        times: RangeInclusive<u64>,
        mut visit: impl FnMut(&Point),
    ) -> io::Result<()> {
        let mut visit_all = |points: &[Point]| {
            points
                .iter()
                .filter(|point| times.contains(&point.end_ns))
                .for_each(&mut visit)
        };
        let first = self
            .index
            .chunks
            .partition_point(|chunk| chunk.label.time_ns < *times.start());
        for chunk in self.index.chunks[first..]
            .iter()
            .filter(|chunk| chunk.is(Content::History))
        {
            self.interest.check()?;
            chunk
                .entry()?
                .history
                .iter()
                .filter(|saved| PoolId(saved.pool) == pool)
                .for_each(|saved| visit_all(&saved.points));
            if chunk.label.time_ns > *times.end() {
                return Ok(());
            }
        }
        visit_all(self.model.history.unsaved(pool));
        Ok(())
    }

    pub(crate) fn replay(
        &self,
        first_chunk: usize,
        time_ns: u64,
        parts: Parts,
        visit: impl FnMut(Kind),
    ) -> io::Result<()> {
        if time_ns < self.model.thinned_until_ns {
            return Ok(());
        }
        self.visit_records(first_chunk, 0..=time_ns, parts, visit)
    }

    /// Other threads unpack the chunks meanwhile.
    fn visit_records(
        &self,
        first_chunk: usize,
        times: RangeInclusive<u64>,
        parts: Parts,
        mut visit: impl FnMut(Kind),
    ) -> io::Result<()> {
        let decode = |&chunk: &_| self.records_within(chunk, times.clone(), parts);
        let take = |records: Vec<Kind>| {
            records.into_iter().for_each(&mut visit);
            ControlFlow::Continue(())
        };
        in_order(&self.record_chunks(first_chunk, *times.end()), decode, take).map(drop)
    }

    /// Those from `first` on that may hold records up to this time. `None` stands for the unwritten ones.
    pub(crate) fn record_chunks(&self, first: usize, time_ns: u64) -> Vec<Option<&Chunk>> {
        let (whole, later) = self.index.chunks.split_at(self.index.count_until(time_ns));
        let is_records = |chunk: &&Chunk| chunk.is(Content::Records);
        whole
            .iter()
            .skip(first)
            .filter(is_records)
            .map(Some)
            .chain([later.iter().find(is_records)])
            .collect()
    }

    /// A chunk's records up to its first cut after these times, without the snapshots before them.
    pub(crate) fn records_within(
        &self,
        chunk: Option<&Chunk>,
        times: RangeInclusive<u64>,
        parts: Parts,
    ) -> io::Result<Vec<Kind>> {
        let (mut records, time_ns) = (Vec::new(), *times.end());
        let wanted = |snapshot: &Snapshot| times.contains(&snapshot.end_ns);
        let _ = self.read_chunk(chunk, parts, &wanted, &mut |record| match record {
            Kind::Snapshot(snapshot) if snapshot.end_ns > time_ns => ControlFlow::Break(()),
            Kind::Baseline(baseline) if baseline.time_ns > time_ns => ControlFlow::Break(()),
            Kind::Snapshot(snapshot) if !wanted(&snapshot) => ControlFlow::Continue(()),
            record => {
                records.push(record);
                ControlFlow::Continue(())
            }
        })?;
        Ok(records)
    }

    pub(crate) fn read_records(
        &self,
        first_chunk: usize,
        parts: Parts,
        wanted: &dyn Fn(&Snapshot) -> bool,
        mut visit: impl FnMut(Kind) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let chunks = self.index.chunks[first_chunk..]
            .iter()
            .filter(|chunk| chunk.is(Content::Records));
        for chunk in chunks.map(Some).chain([None]) {
            if self
                .read_chunk(chunk, parts, wanted, &mut visit)?
                .is_break()
            {
                break;
            }
        }
        Ok(())
    }

    /// With no chunk, reads the records that are not yet in one.
    fn read_chunk(
        &self,
        chunk: Option<&Chunk>,
        parts: Parts,
        wanted: &dyn Fn(&Snapshot) -> bool,
        visit: &mut dyn FnMut(Kind) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let stored = chunk.map(super::unpacked::bytes).transpose()?;
        for record in parts::records(stored.as_deref().unwrap_or(&self.unwritten), parts, wanted) {
            self.interest.check()?;
            let record: Record = record?;
            self.model
                .check(&record)
                .map_err(|error| damaged(format!("the recording is damaged: {error}")))?;
            if record.kind.is_some_and(|kind| visit(kind).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
