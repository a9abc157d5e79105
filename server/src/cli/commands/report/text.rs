//! Prints the answers: those that were asked for, or else a digest.

use super::answers::Answers;
use super::{Report, findings, heap, holders, processes, resident, source, statistics, waits};
use crate::cli::text::stacks::write_tree;
use crate::query;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Metric, Overview, Scope};
use std::io::Write;

const DIGEST_METRICS: [Metric; 5] = [
    Metric::LiveBytes,
    Metric::PeakBytes,
    Metric::Allocations,
    Metric::AllocatedBytes,
    Metric::Temporaries,
];

impl Report {
    pub(super) fn write_text(
        &self,
        out: &mut dyn Write,
        run: &RunState,
        scope: &Scope,
        answers: &Answers,
    ) -> Result<()> {
        let is_digest = self.is_digest();
        write_summary(out, run, answers)?;
        if is_digest {
            findings::write(out, &answers.findings)?;
        }
        if let Some(tree) = &answers.processes
            && (is_digest || self.processes)
        {
            processes::write(out, tree, is_digest)?;
        }
        if let Some(resident) = &answers.resident
            && (is_digest || self.resident)
        {
            let layout = resident::Layout {
                is_digest,
                stacks: self.stacks,
                process_id: answers.processes.as_ref().map(|_| answers.run.process_id),
            };
            resident::write(out, resident, layout)?;
        }
        if let Some(holders) = &answers.holders {
            holders::write(out, holders, self.stacks)?;
        }
        for metric in self.tabled_metrics(scope, answers) {
            let layout = heap::RowLayout {
                metric,
                group: self.group,
                stacks: self.stacks,
            };
            heap::write_sites(out, &answers.run, &self.sites(run, scope, metric)?, layout)?;
            if let Some(peak) = &answers.peak
                && metric == Metric::PeakBytes
            {
                heap::write_peak(out, peak, self.stacks, self.limit as usize)?;
            }
        }
        let metric = self.metric_in(run, scope).unwrap_or_default();
        if let Some(source) = &answers.source {
            source::write(out, source, metric)?;
        }
        if let Some(tree) = &answers.tree {
            write_tree(out, tree, metric)?;
        }
        if let Some(blocks) = &answers.blocks {
            heap::write_blocks(out, blocks)?;
        }
        if let Some(statistics) = &answers.statistics {
            statistics::write(out, statistics, self.stacks)?;
        }
        self.write_waits(out, answers)?;
        self.time.write(out, &answers.time, self.limit, is_digest)?;
        answers.suppressions.write_used(out, "Suppressed")?;
        Ok(answers.suppressions.write_unused(out)?)
    }

    /// Whether no option asks for anything in particular.
    fn is_digest(&self) -> bool {
        let asked = [
            self.metric.is_some(),
            self.tree,
            self.lists_blocks(),
            self.statistics,
            self.time.is_asked(),
            self.source.is_some(),
            self.holders,
            self.waits,
            self.resident,
            self.processes,
        ];
        !asked.contains(&true)
    }

    /// Those that get a table of sites.
    fn tabled_metrics(&self, scope: &Scope, answers: &Answers) -> Vec<Metric> {
        if !self.is_digest() {
            return Vec::from_iter(self.metric().filter(|_| !self.statistics));
        }
        let has_lost = (answers.scan.as_ref()).is_some_and(|scan| scan.unreachable_blocks() > 0);
        let lost = (has_lost && scope.pool.is_empty()).then_some(Metric::UnreachableBytes);
        let total = answers
            .sites
            .as_ref()
            .and_then(|sites| sites.total)
            .unwrap_or_default();
        let known = (DIGEST_METRICS.into_iter())
            .filter(|&metric| query::heap::figure(&total, metric).is_some());
        lost.into_iter().chain(known).collect()
    }

    fn write_waits(&self, out: &mut dyn Write, answers: &Answers) -> Result<()> {
        match &answers.waits {
            Some(table) if self.lists_waits() => {
                let layout = waits::Layout {
                    group: self.group,
                    stacks: self.stacks,
                    enders: self.waits,
                };
                waits::write(out, table, answers.time.wait_note(), layout)?;
            }
            Some(table) if self.is_digest() => waits::write_digest(out, table)?,
            _ => {}
        }
        if let Some(tree) = &answers.wait_tree {
            waits::write_tree(out, tree)?;
        }
        Ok(())
    }
}

fn write_summary(out: &mut dyn Write, run: &RunState, answers: &Answers) -> Result<()> {
    let overview = Overview {
        blind_spots: answers.blind_spots.clone(),
        ..query::overview(run)
    };
    heap::write_summary(out, &overview)?;
    if let Some(scan) = &answers.scan {
        holders::write_summary(out, scan)?;
    }
    if let Some(tree) = &answers.processes
        && tree.rows.len() > 1
    {
        writeln!(
            out,
            "  The heap is the sum of {} runs, and what a process held at its end stays live. Frames, zones, waits and CPU samples are those of the first.",
            tree.rows.len()
        )?;
    }
    Ok(())
}
