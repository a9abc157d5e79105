//! Tasks that are still alive, by the `async fn` that they run.

use super::culprits::Party;
use super::{Examination, MOST_OF_A_KIND, subject};
use crate::model::heap::Block;
use crate::model::program::{Duty, PoolId, SiteId};
use crate::model::time::Interval;
use crate::query::range::missing_detail;
use crate::words::{bytes, count, counted, span};
use anyhow::Result;
use heapline_proto::v1::{Figure, Finding, FindingKind, Severity};
use std::collections::BTreeMap;

/// A server with a task for each connection may well have this many, so the finding is no accusation.
const MANY: u64 = 1000;
const LONG_NS: u64 = 10_000_000_000;

/// The live tasks of one `async fn`.
pub(super) struct Tasks {
    count: u64,
    bytes: i64,
    heaviest: SiteId,
    /// The oldest's age and the median, if the run lists its blocks.
    ages_ns: Option<[u64; 2]>,
}

impl Tasks {
    /// Puts their count and age into a finding about them.
    pub fn describe(&self, finding: &mut Finding) {
        let alive = counted(self.count as i64, "such task");
        let ages = self.ages_ns.map(|ages| ages.map(span));
        let ages = ages.map(|[oldest, median]| {
            format!("; the oldest was spawned {oldest} ago, and half of them over {median} ago")
        });
        let verb = if self.count == 1 { "is" } else { "are" };
        let sentence = format!("{alive} {verb} alive{}.", ages.unwrap_or_default());
        finding.evidence.insert(0, sentence);
        finding.tasks = Some(self.count);
        finding.oldest_task_ns = self.ages_ns.map(|ages| ages[0]);
    }
}

impl Examination<'_> {
    /// Those of the wanted functions, and of any other that has very many.
    pub(super) fn tasks(&mut self, wanted: &[Party]) -> Result<BTreeMap<Party, Tasks>> {
        let (model, ledger) = (&self.run.model, &self.to);
        let mut functions = model.code.functions.iter();
        if !functions.any(|function| function.duty == Duty::Task) {
            return Ok(BTreeMap::new());
        }
        // A task may take several blocks, but one from each place. The commonest place counts them.
        let mut places = BTreeMap::<Party, BTreeMap<u32, Vec<SiteId>>>::new();
        for site in ledger
            .sites()
            .filter(|&site| ledger.site(site).live_blocks > 0)
        {
            if model.tables.pool_of(site) == PoolId::HEAP && self.culprits.is_task(site) {
                let place = model
                    .code
                    .innermost(&model.tables, model.tables.sites[site].stack);
                let of_task = places.entry(self.culprits.of(site).party).or_default();
                of_task.entry(place.function).or_default().push(site);
            }
        }
        let blocks = |sites: &[SiteId]| -> i64 {
            sites
                .iter()
                .map(|&site| ledger.site(site).live_blocks)
                .sum()
        };
        let (mut found, mut counting) = (Vec::new(), model.tables.sites.map(|_, _| None));
        for (party, places) in places {
            let all = || places.values().flatten().copied();
            let commonest = places.values().max_by_key(|sites| blocks(sites));
            let sites = commonest.map_or(&[][..], Vec::as_slice);
            if wanted.contains(&party) || blocks(sites) as u64 >= MANY {
                sites
                    .iter()
                    .for_each(|&site| counting[site] = Some(found.len()));
                let tasks = Tasks {
                    count: blocks(sites) as u64,
                    bytes: all().map(|site| ledger.site(site).live_bytes).sum(),
                    heaviest: all()
                        .max_by_key(|&site| ledger.site(site).live_bytes)
                        .unwrap_or_default(),
                    ages_ns: None,
                };
                found.push((party, tasks));
            }
        }
        let lists_blocks = model.has(Figure::Blocks, PoolId::HEAP)
            && missing_detail(self.run, ledger.time_ns).is_none();
        if lists_blocks && !found.is_empty() {
            let (parts, _) = self.run.blocks_at(
                (PoolId::HEAP, ledger.time_ns),
                0..=ledger.time_ns,
                |block| counting[block.site].is_some(),
                Vec::new,
                |births, block: &Block| births.push((counting[block.site], block.born_ns)),
            )?;
            let mut births = parts.concat();
            births.sort_unstable();
            for births in births.chunk_by(|a, b| a.0 == b.0) {
                let ages_ns = [0, births.len() / 2].map(|at| ledger.time_ns - births[at].1);
                found[births[0].0.unwrap_or(0)].1.ages_ns = Some(ages_ns);
            }
        }
        Ok(found.into_iter().collect())
    }

    /// For tasks that came all at once, and so are not growth.
    pub(super) fn waiting(&mut self, tasks: BTreeMap<Party, Tasks>) -> Vec<Finding> {
        let mut waiting = Vec::from_iter(tasks.into_iter().filter(|(_, tasks)| {
            tasks.count >= MANY && tasks.ages_ns.is_some_and(|[_, median]| median >= LONG_NS)
        }));
        waiting.sort_by_key(|(_, tasks)| -tasks.bytes);
        let range = Interval::new(self.from.time_ns, self.to.time_ns);
        let describe = |(party, tasks): (Party, Tasks)| {
            let kind = FindingKind::WaitingTasks;
            let mut finding = self.about(kind, (party, tasks.heaviest), range, "live-bytes");
            finding.severity = Severity::Low.into();
            finding.summary = format!(
                "{} tasks of {} have not ended, and hold {}.",
                count(tasks.count),
                subject(&finding),
                bytes(tasks.bytes)
            );
            tasks.describe(&mut finding);
            finding
        };
        waiting
            .into_iter()
            .take(MOST_OF_A_KIND)
            .map(describe)
            .collect()
    }
}
