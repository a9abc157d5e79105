//! Copies a stretch of a run into a run of its own.
//!
//! The copy is what a server that had joined late would hold: times and totals still count from the start.

use crate::model::Defined;
use crate::model::heap::{Block, Ledger, shares};
use crate::model::time::Interval;
use crate::run::{Run, RunState, RunWriter, Target};
use anyhow::Result;
use heapline_proto::parts::Parts;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{CounterValue, End, LiveBlocks, PlotKind, RunInfo, Snapshot, Symbols};
use std::ops::ControlFlow;
use std::sync::Arc;

const ROWS_PER_RECORD: usize = 1 << 16;

impl RunState {
    /// The snapshots after the cut of `from`, up to and including that of `to`.
    pub fn clip(&self, from: &Ledger, to: &Ledger) -> Result<Arc<Run>> {
        let id = crate::model::program::new_run_id();
        let mut writer = RunWriter::create(
            RunInfo {
                id,
                tree_id: String::new(),
                tree_processes: 0,
                ..self.model.info.clone()
            },
            Target::Temporary,
        );
        let mut push = |kind: Kind| Ok(writer.push(kind.into())?);
        self.copy_definitions(from.time_ns, to.time_ns, &mut push)?;
        self.copy_state(from, &mut push)?;

        let numbers = from.next_snapshot..to.next_snapshot;
        let mut late_counts = self.late_counts(from, to)?;
        let first = self
            .index
            .chunks
            .partition_point(|chunk| chunk.label.next_snapshot < numbers.start);
        let (mut copied, mut next) = (Ok(()), numbers.start);
        self.read_records(
            first,
            Parts::ALL,
            &|snapshot| numbers.contains(&snapshot.number),
            |mut record| {
                let number = match &mut record {
                    Kind::Snapshot(snapshot) => {
                        snapshot
                            .counters
                            .retain(|counter| counter.gauge || counter.frame >= from.frames);
                        if snapshot.number + 1 == numbers.end {
                            snapshot.counters.append(&mut late_counts);
                        }
                        snapshot.number
                    }
                    Kind::Baseline(baseline) => baseline.snapshot,
                    Kind::LiveBlocks(share) => share.snapshot,
                    _ => return ControlFlow::Continue(()),
                };
                if numbers.contains(&number) {
                    if let Kind::Snapshot(snapshot) = &record
                        && number > next
                    {
                        copied = self.copy_state_before(snapshot, &mut push);
                    }
                    if copied.is_ok() {
                        copied = push(record);
                    }
                    next = next.max(number + 1);
                }
                if copied.is_ok() && number < numbers.end {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            },
        )?;
        copied?;
        if next < numbers.end {
            self.copy_state(to, &mut push)?;
        }

        let [from_s, to_s] = [from, to].map(|ledger| ledger.time_ns as f64 / 1e9);
        push(Kind::Warning(format!(
            "This is the part from {from_s:.3} s to {to_s:.3} s of a run. Heap totals count from the run's start."
        )))?;
        // A budget must not be passed by a part of a run.
        if self.is_complete() && to.next_snapshot == self.model.position.next_snapshot {
            push(Kind::End(End {}))?;
            self.model
                .ending
                .clone()
                .map(Kind::Ending)
                .into_iter()
                .try_for_each(&mut push)?;
        }
        let run = Arc::clone(writer.run());
        writer.finish()?;
        Ok(run)
    }

    /// What was counted in the frames between two cuts, but published after them.
    fn late_counts(&self, from: &Ledger, to: &Ledger) -> Result<Vec<CounterValue>> {
        let mut late = Vec::new();
        let last_instant = Interval::new(to.time_ns.saturating_sub(1), to.time_ns);
        self.time().for_each_snapshot(last_instant, |snapshot| {
            let is_late = |counter: &&CounterValue| {
                snapshot.number >= to.next_snapshot
                    && !counter.gauge
                    && (from.frames..to.frames).contains(&counter.frame)
            };
            late.extend(snapshot.counters.iter().filter(is_late));
            Ok(())
        })?;
        Ok(late)
    }

    fn copy_definitions(
        &self,
        from_ns: u64,
        until_ns: u64,
        push: &mut impl FnMut(Kind) -> Result<()>,
    ) -> Result<()> {
        let mut definitions = self.model.definitions_since(&Defined::default());
        if let Some(status) = &mut definitions.status {
            status
                .heap_periods
                .retain(|period| period.from_ns < until_ns);
        }
        // The last scan before the stretch still applies at its start.
        let first_scan = self.model.scans.at(from_ns).map_or(0, |scan| scan.number);
        (definitions.scans).retain(|scan| scan.number >= first_scan && scan.time_ns <= until_ns);
        let (tables, status) = (
            definitions.tables.map(Kind::Tables),
            definitions.status.map(Kind::Status),
        );
        tables
            .into_iter()
            .chain(status)
            .chain(definitions.warnings.into_iter().map(Kind::Warning))
            .chain(definitions.blind_spots.into_iter().map(Kind::BlindSpot))
            .chain(definitions.scans.into_iter().map(Kind::Scan))
            .try_for_each(&mut *push)?;
        let symbol = |&location: &u32| super::symbol(&self.model, location);
        let locations: Vec<u32> = (1..self.model.tables.locations.len() as u32).collect();
        locations.chunks(ROWS_PER_RECORD).try_for_each(|locations| {
            push(Kind::Symbols(Symbols {
                symbols: locations.iter().map(symbol).collect(),
                warnings: Vec::new(),
            }))
        })
    }

    /// Where snapshots were thinned or lost with the disk, only a checkpoint knows the sites, and no record says them.
    fn copy_state_before(
        &self,
        snapshot: &Snapshot,
        push: &mut impl FnMut(Kind) -> Result<()>,
    ) -> Result<()> {
        let before = self.ledger_at(snapshot.start_ns)?;
        if before.next_snapshot == snapshot.number {
            self.copy_state(&before, push)?;
        }
        Ok(())
    }

    /// A baseline and its live blocks, unless the cut is the start of the run.
    fn copy_state(&self, at: &Ledger, push: &mut impl FnMut(Kind) -> Result<()>) -> Result<()> {
        let Some(mut baseline) = at.to_baseline(&self.model.tables) else {
            return Ok(());
        };
        baseline.histograms = Some(self.histograms_until(at.time_ns)?);
        let held = self
            .time()
            .held_values(Interval::new(at.time_ns, at.time_ns + 1))?;
        let gauges = held
            .into_iter()
            .filter(|((kind, _), _)| *kind == PlotKind::Gauge);
        baseline.gauges = gauges
            .map(|((_, name), point)| (name.0, point.last))
            .collect();
        baseline.resident = self.model.resident.at(at.time_ns).cloned();
        let snapshot = baseline.snapshot;
        push(Kind::Baseline(baseline))?;

        let mut all_known = at.time_ns >= self.model.thinned_until_ns;
        for &pool in at.pools.keys() {
            let keep = |live: &mut Vec<Block>, block: &Block| live.push(*block);
            let (parts, known) =
                self.blocks_at((pool, at.time_ns), 0..=u64::MAX, |_| true, Vec::new, keep)?;
            let mut live = parts.concat();
            all_known &= known;
            live.sort_unstable_by_key(|block| block.address);
            for share in live.chunks(ROWS_PER_RECORD) {
                let born_us = share.iter().map(|block| block.born_ns / 1000).collect();
                push(Kind::LiveBlocks(LiveBlocks {
                    snapshot,
                    pool: pool.0,
                    blocks: Some(shares::columns(share)),
                    born_us,
                    last: false,
                }))?;
            }
        }
        push(Kind::LiveBlocks(LiveBlocks {
            snapshot,
            last: all_known,
            ..LiveBlocks::default()
        }))
    }
}
