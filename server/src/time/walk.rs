//! Finds the coarsest parts of a run that can answer a question about a range.

use super::series::join_gaps;
use super::{Interval, TimeModel, tree};
use heapline_proto::v1::{FrameSeries, Snapshot, TimeNode, TimeRange, TimeSummary};
use std::io;
use std::ops::RangeInclusive;

/// Where a run's finished summaries and its snapshots are kept.
pub trait Archive {
    /// `None` if the page was thinned.
    fn page(&self, key: u64) -> io::Result<Option<Vec<u8>>>;

    /// Visits the snapshots with these numbers in order. Returns `false`, having visited none, if they were thinned.
    fn snapshots(&self, numbers: RangeInclusive<u64>, visit: &mut dyn FnMut(&Snapshot)) -> io::Result<bool>;
}

/// Everything that a run recorded is in exactly one part. Parts reach beyond the range.
pub(super) enum Part<'a> {
    Summary(&'a TimeSummary),
    /// Frames and plots that are not merged.
    Series(&'a FrameSeries),
    Snapshot(&'a Snapshot),
    /// The detail of `during` is gone. `coarse` covers it and more.
    Thinned {
        coarse: &'a TimeSummary,
        during: Interval,
    },
}

/// What to do with a node that has something in the range.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Skip,
    UseSummary,
    Descend,
}

pub(super) struct Walk<'a> {
    pub model: &'a TimeModel,
    pub archive: &'a dyn Archive,
    pub range: Interval,
    pub step: &'a dyn Fn(&TimeNode) -> Step,
    /// Without this, a block's series is the finest detail.
    pub read_snapshots: bool,
    pub bulk: tree::Bulk,
}

impl Walk<'_> {
    /// Visits the parts, oldest first, and returns where detail was needed but has been thinned.
    pub fn run(&self, mut visit: impl FnMut(Part)) -> io::Result<Vec<TimeRange>> {
        let mut thinned = Vec::new();
        let mut visit = |part: Part| {
            if let Part::Thinned { during, .. } = part
                && self.range.overlap_ns(during.start_ns, during.end_ns) > 0
            {
                thinned.push(TimeRange { from_ns: during.start_ns, to_ns: during.end_ns });
            }
            visit(part);
        };
        for summary in self.model.tree.spine.iter().rev() {
            if let Some(node) = &summary.node {
                self.enter(summary, node, self.step_for(node), &mut visit)?;
            }
        }
        let mut newest = self.model.block.series.clone();
        self.model.ledger.write_pending(&mut newest);
        visit(Part::Series(&newest.finish(0)));
        if self.read_snapshots {
            self.model.block.snapshots.iter().for_each(|snapshot| visit(Part::Snapshot(snapshot)));
        }
        Ok(join_gaps(thinned, 0))
    }

    fn step_for(&self, node: &TimeNode) -> Step {
        if self.range.touches(node.earliest_ns, node.latest_ns) { (self.step)(node) } else { Step::Skip }
    }

    fn enter(
        &self,
        summary: &TimeSummary,
        node: &TimeNode,
        step: Step,
        visit: &mut dyn FnMut(Part),
    ) -> io::Result<()> {
        match step {
            Step::Skip => {}
            Step::UseSummary => visit(Part::Summary(summary)),
            Step::Descend if node.level == 0 => {
                let numbers = node.first_snapshot..=node.last_snapshot;
                if self.read_snapshots
                    && !self.archive.snapshots(numbers, &mut |cut| visit(Part::Snapshot(cut)))?
                {
                    visit(Part::Thinned {
                        coarse: summary,
                        during: Interval::new(node.start_ns, node.end_ns),
                    });
                } else {
                    summary.series.iter().for_each(|series| visit(Part::Series(series)));
                }
            }
            // A damaged file could make a node its own ancestor, so levels must fall.
            Step::Descend => {
                for child in summary.children.iter().filter(|child| child.level < node.level.min(64)) {
                    self.enter_child(summary, child, visit)?;
                }
            }
        }
        Ok(())
    }

    fn enter_child(
        &self,
        parent: &TimeSummary,
        child: &TimeNode,
        visit: &mut dyn FnMut(Part),
    ) -> io::Result<()> {
        let step = self.step_for(child);
        if step == Step::Skip {
            return Ok(());
        }
        match self.archive.page(child.key)? {
            Some(page) => self.enter(&tree::decode(&page, self.bulk)?, child, step, visit)?,
            None => {
                visit(Part::Thinned { coarse: parent, during: Interval::new(child.start_ns, child.end_ns) })
            }
        }
        Ok(())
    }
}

/// Uses the summary of each node that lies wholly in the range.
pub(super) fn summary_if_inside(range: Interval, node: &TimeNode) -> Step {
    let inside = range.contains(node.earliest_ns) && range.contains(node.latest_ns);
    if inside { Step::UseSummary } else { Step::Descend }
}
