//! Finds the coarsest parts of a run that can answer a question about a range.

use crate::model::time::pages::{self, Piece};
use crate::model::time::series::join_gaps;
use crate::model::time::{Interval, TimeModel};
use crate::parallel;
use heapline_proto::v1::{FrameSeries, Snapshot, TimeNode, TimeRange, TimeSummary};
use prost::Message;
use prost::bytes::Bytes;
use std::io;
use std::ops::RangeInclusive;

/// Bounds the pages in memory, however many children a damaged file gives a node.
const LOADED_AT_ONCE: usize = 16;

/// Where a run's finished summaries and its snapshots are kept.
pub trait Archive: Sync {
    /// `None` if the page was thinned.
    fn page(&self, key: u64) -> io::Result<Option<Bytes>>;

    /// Visits the snapshots with these numbers in order. Returns `false`, having visited none, if they were thinned.
    fn snapshots(
        &self,
        numbers: RangeInclusive<u64>,
        visit: &mut dyn FnMut(&Snapshot),
    ) -> io::Result<bool>;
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

pub(super) type Steps<'a> = &'a (dyn Fn(&TimeNode) -> Step + Sync);

pub(super) struct Walk<'a> {
    pub model: &'a TimeModel,
    pub archive: &'a dyn Archive,
    pub range: Interval,
    pub step: Steps<'a>,
    /// What is needed of a summary that is used.
    pub pieces: &'a [Piece],
    /// What is needed of a block that is entered.
    pub read_snapshots: bool,
    pub read_series: bool,
}

impl Walk<'_> {
    /// Takes a block's series as the finest detail.
    pub fn of_series(self) -> Self {
        Self {
            read_snapshots: false,
            read_series: true,
            ..self
        }
    }

    /// Like [`Self::run`], but visits nothing after a failure.
    pub fn try_run(
        &self,
        mut visit: impl FnMut(Part) -> io::Result<()>,
    ) -> io::Result<Vec<TimeRange>> {
        let mut visited = Ok(());
        let thinned = self.run(|part| {
            if visited.is_ok() {
                visited = visit(part);
            }
        });
        visited.and(thinned)
    }

    /// Visits the parts, oldest first, and returns where detail was needed but has been thinned.
    pub fn run(&self, mut visit: impl FnMut(Part)) -> io::Result<Vec<TimeRange>> {
        let mut thinned = Vec::new();
        let mut visit = |part: Part| {
            if let Part::Thinned { during, .. } = part
                && self.range.overlap_ns(during.start_ns, during.end_ns) > 0
            {
                thinned.push(TimeRange {
                    from_ns: during.start_ns,
                    to_ns: during.end_ns,
                });
            }
            visit(part);
        };
        for summary in self.model.tree.spine.iter().rev() {
            if let Some(node) = &summary.node {
                self.enter(summary, node, self.step_for(node), &mut visit)?;
            }
        }
        if self.read_series {
            let mut newest = self.model.block.series.clone();
            self.model.frames.write_pending(&mut newest);
            visit(Part::Series(&newest.finish(0)));
        }
        if self.read_snapshots {
            self.model
                .block
                .snapshots
                .iter()
                .for_each(|snapshot| visit(Part::Snapshot(snapshot)));
        }
        Ok(join_gaps(thinned, 0))
    }

    fn step_for(&self, node: &TimeNode) -> Step {
        if self.range.touches(node.earliest_ns, node.latest_ns) {
            (self.step)(node)
        } else {
            Step::Skip
        }
    }

    fn enter(
        &self,
        summary: &TimeSummary,
        node: &TimeNode,
        step: Step,
        visit: &mut dyn FnMut(Part),
    ) -> io::Result<()> {
        let mut stored = None;
        let mut visit_thinned = |gone: &TimeNode, visit: &mut dyn FnMut(Part)| {
            // Only the spine's summaries have their node, and they are whole.
            if summary.node.is_none() && stored.is_none() {
                stored = self.load(node, self.pieces)?;
            }
            let during = Interval::new(gone.start_ns, gone.end_ns);
            visit(Part::Thinned {
                coarse: stored.as_ref().unwrap_or(summary),
                during,
            });
            io::Result::Ok(())
        };
        match step {
            Step::Skip => {}
            Step::UseSummary => visit(Part::Summary(summary)),
            Step::Descend if node.level == 0 => {
                let numbers = node.first_snapshot..=node.last_snapshot;
                if self.read_snapshots
                    && !self
                        .archive
                        .snapshots(numbers, &mut |cut| visit(Part::Snapshot(cut)))?
                {
                    visit_thinned(node, visit)?;
                } else {
                    summary
                        .series
                        .iter()
                        .for_each(|series| visit(Part::Series(series)));
                }
            }
            Step::Descend => {
                // A damaged file could make a node its own ancestor, so levels must fall.
                let children = summary
                    .children
                    .iter()
                    .filter(|child| child.level < node.level.min(64));
                let children = children.map(|child| (child, self.step_for(child)));
                let children: Vec<_> = children.filter(|&(_, step)| step != Step::Skip).collect();
                for batch in children.chunks(LOADED_AT_ONCE) {
                    let loaded = parallel::map(batch, |&(child, step)| {
                        self.load(child, self.needed(child, step))
                    });
                    for (&(child, step), loaded) in batch.iter().zip(loaded) {
                        match loaded? {
                            Some(summary) => self.enter(&summary, child, step, visit)?,
                            None => visit_thinned(child, visit)?,
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn needed(&self, node: &TimeNode, step: Step) -> &[Piece] {
        match step {
            Step::UseSummary => self.pieces,
            _ if node.level == 0 && self.read_series => &[Piece::Series],
            // A block has none, but the page tells that it has not been thinned.
            _ => &[Piece::Children],
        }
    }

    /// `None` if the node was thinned.
    fn load(&self, node: &TimeNode, pieces: &[Piece]) -> io::Result<Option<TimeSummary>> {
        let mut summary = TimeSummary::default();
        for &piece in pieces {
            let Some(page) = self.archive.page(node.key.wrapping_add(piece as u64))? else {
                return Ok(None);
            };
            summary.merge(page)?;
        }
        pages::starts_from_deltas(&mut summary);
        Ok(Some(summary))
    }
}

/// Uses the summary of each node that lies wholly in the range.
pub(super) fn summary_if_inside(range: Interval, node: &TimeNode) -> Step {
    let inside = range.contains(node.earliest_ns) && range.contains(node.latest_ns);
    if inside {
        Step::UseSummary
    } else {
        Step::Descend
    }
}
