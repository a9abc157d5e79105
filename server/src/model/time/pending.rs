//! Adds up each frame's figures, which may arrive in several snapshots.

use super::series::{Series, point};
use super::{Interval, rows};
use crate::model::program::NameId;
use heapline_proto::v1::{FrameCost, PendingFrame, PlotKind, PlotPoint, Snapshot, ZoneDescriptor};

/// A preempted thread may publish a counter value after its frame has ended, so frames wait this many frames.
const FRAMES_HELD: usize = 16;

/// Until the first frame ends, and so always in a program without frames, counters are summed over this long.
const FRAMELESS_SUM_NS: u64 = 1_000_000_000;

#[derive(Clone, Default)]
pub(crate) struct PendingFrames {
    pub pending: Vec<PendingFrame>,
}

/// What the heap handed out during a snapshot.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allocated {
    pub blocks: u64,
    pub bytes: u64,
}

impl PendingFrames {
    /// Moves the figures that can no longer change to `settled`.
    pub fn apply(
        &mut self,
        snapshot: &Snapshot,
        allocated: Allocated,
        zones: &[ZoneDescriptor],
        settled: &mut Series,
    ) {
        self.settle_merged(snapshot, settled);
        let current = self.frame_of(snapshot);
        current.ended = snapshot.ends_frame;
        let cost = current.cost.get_or_insert_default();
        let overhead = snapshot.overhead.unwrap_or_default();
        if snapshot.frame_start_ns > cost.start_ns && snapshot.frame_start_ns <= snapshot.start_ns {
            // An imported file's first frame may begin after the file does.
            (cost.start_ns, current.sums_start_ns) =
                (snapshot.frame_start_ns, snapshot.frame_start_ns);
        }
        if snapshot.earlier_frame_allocations > 0 {
            cost.allocations = snapshot.earlier_frame_allocations;
            cost.allocated_bytes = snapshot.earlier_frame_allocated_bytes;
        }
        cost.duration_ns = snapshot.end_ns.saturating_sub(cost.start_ns);
        cost.allocations = cost.allocations.saturating_add(allocated.blocks);
        cost.allocated_bytes = cost.allocated_bytes.saturating_add(allocated.bytes);
        cost.gc_ns = cost.gc_ns.saturating_add(gc_pauses(snapshot, zones));
        cost.overhead_ns = cost
            .overhead_ns
            .saturating_add(overhead.waited_ns)
            .saturating_add(overhead.recording_ns);
        cost.collector_ns = cost.collector_ns.saturating_add(overhead.collector_ns);

        for counter in snapshot
            .counters
            .iter()
            .filter(|counter| !counter.gauge && counter.value.is_finite())
        {
            // A value whose frame has settled joins the oldest one left, which keeps the total exact.
            let index = self
                .pending
                .iter()
                .rposition(|frame| cost_of(frame).index <= counter.frame)
                .unwrap_or(0);
            *self.pending[index].sums.entry(counter.name).or_default() += counter.value;
        }

        if let [first] = &mut self.pending[..]
            && snapshot.frame == 0
            && !first.ended
            && snapshot.end_ns.saturating_sub(first.sums_start_ns) >= FRAMELESS_SUM_NS
        {
            write_sums(first, settled);
            first.sums.clear();
            first.sums_start_ns = snapshot.end_ns;
        }
        if self.pending.len() > FRAMES_HELD {
            write_frame(&self.pending.remove(0), settled);
        }
    }

    /// Adds the figures of the frames that are still held, as they stand.
    pub fn write_pending(&self, series: &mut Series) {
        self.pending
            .iter()
            .for_each(|frame| write_frame(frame, series));
    }

    /// Frames that got no cuts of their own, because their reader stood still, show as a jump in the frames' numbers
    /// right after a snapshot. They have no costs, and what they counted is shared out among them.
    fn settle_merged(&mut self, next: &Snapshot, settled: &mut Series) {
        let is_merged = |last: &mut PendingFrame| {
            let cost = cost_of(last);
            !last.ended
                && cost.index < next.frame
                && cost.start_ns.saturating_add(cost.duration_ns) == next.start_ns
        };
        let Some(merged) = self.pending.pop_if(is_merged) else {
            return;
        };
        self.write_pending(settled);
        self.pending.clear();
        let count = next.frame - cost_of(&merged).index;
        let during = Interval::new(merged.sums_start_ns, next.start_ns);
        for (name, sum) in merged.sums {
            let mean = point(during, sum / count as f64);
            settled.add_point(
                (PlotKind::Counter, NameId(name)),
                PlotPoint { count, sum, ..mean },
            );
        }
    }

    fn frame_of(&mut self, snapshot: &Snapshot) -> &mut PendingFrame {
        if self
            .pending
            .last()
            .is_none_or(|last| last.ended || cost_of(last).index != snapshot.frame)
        {
            let start_ns = snapshot.frame_start_ns.min(snapshot.start_ns);
            let cost = Some(FrameCost {
                index: snapshot.frame,
                start_ns,
                ..Default::default()
            });
            // The start of a run that was joined late is no part of its first counter values.
            let sums_start_ns = if snapshot.frame == 0 {
                snapshot.start_ns
            } else {
                start_ns
            };
            self.pending.push(PendingFrame {
                cost,
                sums_start_ns,
                ..Default::default()
            });
        }
        let last = self.pending.len() - 1;
        &mut self.pending[last]
    }
}

fn cost_of(frame: &PendingFrame) -> FrameCost {
    frame.cost.unwrap_or_default()
}

fn write_frame(frame: &PendingFrame, series: &mut Series) {
    write_sums(frame, series);
    if frame.ended {
        let cost = cost_of(frame);
        let during = Interval::new(
            cost.start_ns,
            cost.start_ns.saturating_add(cost.duration_ns),
        );
        for (kind, nanoseconds) in [
            (PlotKind::Gc, cost.gc_ns),
            (PlotKind::Overhead, cost.overhead_ns),
        ] {
            if nanoseconds > 0 {
                series.add_point((kind, NameId::default()), point(during, nanoseconds as f64));
            }
        }
        series.frames.push(cost);
    }
}

fn write_sums(frame: &PendingFrame, series: &mut Series) {
    let cost = cost_of(frame);
    let during = Interval::new(
        frame.sums_start_ns,
        cost.start_ns.saturating_add(cost.duration_ns),
    );
    for (&name, &sum) in &frame.sums {
        series.add_point((PlotKind::Counter, NameId(name)), point(during, sum));
    }
}

/// The time in the collector pauses that ended, with a pause inside another counted once.
fn gc_pauses(snapshot: &Snapshot, descriptors: &[ZoneDescriptor]) -> u64 {
    let is_pause = |id: u32| {
        descriptors
            .get(id as usize)
            .is_some_and(|descriptor| descriptor.gc_pause)
    };
    let mut total = 0u64;
    for lane in &snapshot.lanes {
        let mut outermost: Vec<rows::Zone> = Vec::new();
        for pause in rows::zones(&lane.zones).filter(|zone| is_pause(zone.descriptor)) {
            while outermost
                .pop_if(|inner| inner.depth > pause.depth && inner.start_ns >= pause.start_ns)
                .is_some()
            {}
            outermost.push(pause);
        }
        total = outermost.iter().fold(total, |total, pause| {
            total.saturating_add(pause.duration_ns)
        });
    }
    total
}
