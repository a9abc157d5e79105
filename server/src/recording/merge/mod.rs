//! Sums the heaps of a process tree into one run, so that any question about sites can be asked of the whole tree.
//!
//! Equal stacks become one site. What a process held at its end stays live, as its leaks, but counts towards the peak
//! only while the process was alive. The sum has no blocks, zones or samples.

mod peak;
mod scans;
mod tables;

use crate::model::heap::{Ledger, SiteTotals};
use crate::model::program::{PoolId, SiteId};
use crate::run::{Run, RunState, RunWriter, Target};
use anyhow::{Context, Result};
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    End, Figure, PeakReach, PoolChange, PoolTotals, RunInfo, Scan, SiteChanges, Snapshot,
};
use std::collections::BTreeSet;
use std::sync::Arc;
use tables::{Ids, MergedTables};

/// One process's run, in the tree's time and with the sum's ids.
struct Member<'a> {
    run: &'a RunState,
    start_ns: u64,
    ids: Ids,
}

/// When each run began, counted from the start of the earliest, and when the last ended.
pub fn tree_times(runs: &[&RunState]) -> (Vec<u64>, u64) {
    let starts = || runs.iter().map(|run| run.model.info.start_unix_ns);
    let first = starts().min().unwrap_or(0);
    let starts = Vec::from_iter(starts().map(|start| start - first));
    let ends = runs
        .iter()
        .zip(&starts)
        .map(|(run, start)| start.saturating_add(run.model.position.time_ns));
    let end_ns = ends.max().unwrap_or(0);
    (starts, end_ns)
}

/// The sum has a cut at each of these times, the first of which starts a range, and at its end. Its peak is the highest
/// after `peak_from_ns`.
pub fn merge(runs: &[&RunState], cuts_ns: &[u64], peak_from_ns: u64) -> Result<Arc<Run>> {
    let first = runs.first().context("the tree has no runs")?;
    let ((starts, end_ns), mut tables) = (tree_times(runs), MergedTables::default());
    let members = runs.iter().zip(starts).map(|(&run, start_ns)| Member {
        run,
        start_ns,
        ids: tables.add(&run.model),
    });
    let members = Vec::from_iter(members);
    let (site_count, mut records) = tables.finish();
    records.extend(notices(runs));

    let inner = cuts_ns
        .iter()
        .copied()
        .filter(|&cut_ns| 0 < cut_ns && cut_ns < end_ns);
    let mut before = Sum::empty(site_count);
    for (number, cut_ns) in (0..).zip(BTreeSet::from_iter(inner.chain([end_ns]))) {
        let is_start = cut_ns < end_ns && cuts_ns.iter().rposition(|&it| it == cut_ns) == Some(0);
        let sum = Sum::at(&members, site_count, peak_from_ns, cut_ns, is_start)?;
        records.push(Kind::Snapshot(Snapshot {
            number,
            ..sum.since(&before)
        }));
        let number = number as u32 + 1;
        let scan = scans::sum(&members, cut_ns);
        records.extend(scan.map(|scan| Kind::Scan(Scan { number, ..scan })));
        before = sum;
    }
    records.extend(
        runs.iter()
            .all(|run| run.is_complete())
            .then_some(Kind::End(End {})),
    );
    records.extend(first.model.ending.clone().map(Kind::Ending));

    let mut writer = RunWriter::create(describe(first, runs), Target::Temporary);
    records
        .into_iter()
        .try_for_each(|record| writer.push(record.into()))?;
    let merged = Arc::clone(writer.run());
    writer.finish()?;
    merged.update(|state| {
        (state.id, state.file) = (first.id.clone(), first.file.clone());
        state.model.blame_rules = Arc::clone(&first.model.blame_rules);
    });
    Ok(merged)
}

fn describe(first: &RunState, runs: &[&RunState]) -> RunInfo {
    let dropped = [
        Figure::Blocks,
        Figure::Sizes,
        Figure::Lifetimes,
        Figure::ZoneAllocations,
    ];
    let missing = runs
        .iter()
        .flat_map(|run| run.model.info.missing())
        .chain(dropped);
    RunInfo {
        missing: BTreeSet::from_iter(missing.map(i32::from))
            .into_iter()
            .collect(),
        heap_sample_bytes: runs
            .iter()
            .map(|run| run.model.sample_bytes(PoolId::HEAP))
            .max()
            .unwrap_or(0),
        // A shell's run lacks what the shell has started, and the sum does not.
        preloaded: false,
        ..first.model.info.clone()
    }
}

/// The warnings of all the runs, and those of their blind spots that no other run makes up for.
fn notices(runs: &[&RunState]) -> Vec<Kind> {
    let (infos, mut notices) = (
        Vec::from_iter(runs.iter().map(|run| &run.model.info)),
        Vec::new(),
    );
    for (index, run) in runs.iter().enumerate() {
        let (model, name) = (
            &run.model,
            format!(
                "Process {} ({})",
                run.model.info.process_id, run.model.info.app
            ),
        );
        for mut spot in model.blind_spots_among(&infos) {
            spot.reason = format!("{name}: {}", spot.reason);
            notices.push(Kind::BlindSpot(spot));
        }
        notices.extend(model.warnings.iter().cloned().map(Kind::Warning));
        if !run.is_complete() {
            notices.push(Kind::Warning(format!(
                "{name} is incomplete: its end is missing."
            )));
        }
        let death = model
            .ending
            .as_ref()
            .filter(|ending| index > 0 && ending.signal.is_some());
        notices.extend(death.map(|ending| Kind::Warning(format!("{name} {ending}."))));
    }
    notices
}

/// The tree's totals at one time.
struct Sum {
    time_ns: u64,
    /// By the sum's ids.
    sites: Vec<SiteTotals>,
    held_at_peak: Vec<i64>,
    /// Each with the time of its peak.
    pools: Vec<(PoolTotals, u64)>,
}

impl Sum {
    fn empty(sites: usize) -> Self {
        Self {
            time_ns: 0,
            sites: vec![SiteTotals::default(); sites],
            held_at_peak: vec![0; sites],
            pools: Vec::new(),
        }
    }

    fn at(
        members: &[Member],
        sites: usize,
        peak_from_ns: u64,
        time_ns: u64,
        is_start: bool,
    ) -> Result<Self> {
        let mut sum = Self {
            time_ns,
            ..Self::empty(sites)
        };
        let ledgers = members
            .iter()
            .map(|member| member.ledger_at(time_ns, is_start))
            .collect::<Result<Vec<_>>>()?;
        for (member, ledger) in members.iter().zip(&ledgers) {
            for (site, id) in member.sites_of(ledger) {
                sum.sites[id].absorb(&ledger.site(site));
            }
        }
        for pool in BTreeSet::from_iter(
            members
                .iter()
                .flat_map(|member| &member.ids.pools)
                .map(|&(_, pool)| pool),
        ) {
            let mut totals = PoolTotals {
                pool,
                ..PoolTotals::default()
            };
            for (member, ledger) in members.iter().zip(&ledgers) {
                let own = member.own_pool(pool).and_then(|own| ledger.pools.get(&own));
                let own = own.map(|own| own.totals).unwrap_or_default();
                totals.allocations = totals.allocations.wrapping_add(own.allocations);
                totals.allocated_bytes = totals.allocated_bytes.wrapping_add(own.allocated_bytes);
                totals.live_blocks = totals.live_blocks.wrapping_add(own.live_blocks);
                totals.live_bytes = totals.live_bytes.wrapping_add(own.live_bytes);
            }
            let peak_ns;
            (totals.peak_bytes, peak_ns) =
                peak::find(members, pool, peak_from_ns..=time_ns, &mut sum.held_at_peak)?;
            sum.pools.push((totals, peak_ns));
        }
        Ok(sum)
    }

    fn since(&self, before: &Self) -> Snapshot {
        let mut sites = SiteChanges::default();
        for ((now, then), held) in self
            .sites
            .iter()
            .zip(&before.sites)
            .zip(&self.held_at_peak)
            .skip(1)
        {
            let change = |figure: fn(&SiteTotals) -> i64| figure(now).wrapping_sub(figure(then));
            sites.site_delta.push(1);
            sites
                .allocations
                .push(change(|site| site.allocations).cast_unsigned());
            sites
                .allocated_bytes
                .push(change(|site| site.allocated_bytes).cast_unsigned());
            sites
                .live_blocks_change
                .push(change(|site| site.live_blocks));
            sites.live_bytes_change.push(change(|site| site.live_bytes));
            sites
                .temporaries
                .push(change(|site| site.temporaries).cast_unsigned());
            sites
                .reallocs
                .push(change(|site| site.reallocs).cast_unsigned());
            sites
                .peak_excess_bytes
                .push(held.wrapping_sub(now.live_bytes));
        }
        let change = |&(totals, time_ns): &(PoolTotals, u64)| PoolChange {
            totals: Some(totals),
            new_peak: true,
            peak_reaches: vec![PeakReach { time_ns, site: 0 }],
            ..PoolChange::default()
        };
        Snapshot {
            start_ns: before.time_ns,
            end_ns: self.time_ns,
            pools: self.pools.iter().map(change).collect(),
            sites: Some(sites),
            ..Snapshot::default()
        }
    }
}

impl Member<'_> {
    /// At one of its own cuts around that time of the tree. A range grows outwards, as in a single run.
    fn ledger_at(&self, time_ns: u64, is_start: bool) -> Result<Arc<Ledger>> {
        Ok(match time_ns.saturating_sub(self.start_ns) {
            0 => Arc::default(),
            own_ns if is_start => self.run.ledger_at(own_ns)?,
            own_ns => self.run.ledger_at(self.run.known_cut_after(own_ns)?)?,
        })
    }

    fn own_pool(&self, pool: u32) -> Option<PoolId> {
        self.ids
            .pools
            .iter()
            .find(|ids| ids.1 == pool)
            .map(|ids| ids.0)
    }

    /// Each with its id in the sum.
    fn sites_of(&self, ledger: &Ledger) -> impl Iterator<Item = (SiteId, usize)> {
        ledger
            .sites()
            .zip(self.ids.sites.iter().map(|&id| id as usize))
    }
}
