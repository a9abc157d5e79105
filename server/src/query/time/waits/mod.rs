//! Where threads waited, and for whom.

mod places;
mod table;

pub use table::waits;

use super::TimeData;
use super::walk::{Part, summary_if_inside};
use crate::model::program::{Id, LaneId, NameId, StackId};
use crate::model::time::Interval;
use crate::model::time::pages::Piece;
use crate::model::time::waits::WaitSums;
use heapline_proto::v1::{MergedSpan, TimeRange, WaitKind, WaitLabel};
use std::io;

/// As a table's cell and a tree's node have it.
pub fn kind_name(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Other => "other",
        WaitKind::Lock => "lock",
        WaitKind::Condition => "condition",
        WaitKind::Sleep => "sleep",
        WaitKind::File => "file",
        WaitKind::Socket => "socket",
        WaitKind::PageFault => "page fault",
        WaitKind::Runnable => "runnable",
        WaitKind::Profiler => "profiler",
    }
}

impl TimeData<'_> {
    /// The waits of the range, and what has been thinned.
    pub fn wait_sums(&self, range: Interval) -> io::Result<(WaitSums, Vec<TimeRange>)> {
        let mut sums = WaitSums::default();
        let step = |node: &_| summary_if_inside(range, node);
        let thinned = self
            .walk(range, &step, &[Piece::Samples])
            .run(|part| match part {
                Part::Summary(summary) => {
                    (summary.totals.iter()).for_each(|totals| sums.add_stored(totals))
                }
                Part::Snapshot(snapshot) => {
                    for lane in &snapshot.lanes {
                        sums.add_lane(self.model.lanes.number(lane), lane, range);
                    }
                    if range.contains(snapshot.start_ns) {
                        sums.add_dropped(snapshot.waits_dropped);
                    }
                }
                Part::Series(_) | Part::Thinned { .. } => {}
            })?;
        let mut stacks = sums
            .by_cause
            .keys()
            .map(|(_, it)| it.stack.max(it.ender_stack));
        if stacks.any(|stack| stack.row() >= self.names.stack_count()) {
            let cause =
                "the recording is damaged: a summary has waits of a stack that is not defined";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        Ok((sums, thinned))
    }

    /// The name of a thread by its id, and its lane if it has one. Both are empty for id 0.
    pub fn thread_by_id(&self, id: u64) -> (String, Option<LaneId>) {
        match self.model.lanes.of_thread(id) {
            _ if id == 0 => (String::new(), None),
            Some(lane) => (self.lane_name(lane), Some(lane)),
            None => (self.display_name(0, id, false), None),
        }
    }

    pub(super) fn wait_label(&self, span: &MergedSpan) -> WaitLabel {
        // A summary's ids have not been checked.
        let [stack, ender_stack] = [span.zone, span.ender_stack].map(|id| {
            StackId(
                Some(id)
                    .filter(|&id| (id as usize) < self.names.stack_count())
                    .unwrap_or(0),
            )
        });
        let (ender_thread, ender_lane) = self.thread_by_id(span.ender_thread);
        WaitLabel {
            kind: (self
                .names
                .wait_kind(span.wait_kind(), NameId(span.call), stack))
            .into(),
            function: self.names.waiter(stack),
            ender_thread,
            ender_lane: ender_lane.map(|lane| lane.0),
            ender_function: self.names.waiter(ender_stack),
        }
    }
}
