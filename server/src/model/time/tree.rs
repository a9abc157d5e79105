//! The tree of summaries. Only its unfinished right edge stays in memory; finished nodes leave as pages.

use super::lanes::LaneTable;
use super::pages::{self, PAGES_PER_SUMMARY, SummaryPage};
use super::series::Series;
use super::spans::{SpanRows, end_of, lane_spans};
use super::totals::Sums;
use super::{Interval, rows};
use crate::model::CopyOnWrite;
use heapline_proto::v1::{Snapshot, TimeNode, TimeSummary};
use std::sync::Arc;

/// A node's time is divided into at least this many steps, and fewer than twice as many.
const STEPS: u64 = 256;

/// How large the tree's nodes grow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeSizes {
    pub block_snapshots: usize,
    /// Zones, samples, counter values and the like.
    pub block_events: usize,
    pub children: usize,
    /// A run with no more than this is quick to read whole, which makes its quantiles exact.
    pub small_run_snapshots: u64,
    pub small_run_zones: u64,
    /// A call tree of more nodes stops growing where it is too light to be shown.
    pub whole_tree_nodes: usize,
}

impl Default for NodeSizes {
    fn default() -> Self {
        Self {
            block_snapshots: 256,
            block_events: 16_384,
            children: 8,
            small_run_snapshots: 2_000,
            small_run_zones: 200_000,
            whole_tree_nodes: 20_000,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tree {
    /// The unfinished node of each level, from level 1 up. One without children is empty.
    pub spine: CopyOnWrite<Vec<TimeSummary>>,
    pub next_key: u64,
    pub pages: Vec<SummaryPage>,
}

impl Tree {
    /// Stores a block, and the nodes above it that it fills.
    pub fn add(&mut self, block: TimeSummary, max_children: usize) {
        let mut finished = block;
        for level in 0.. {
            if self.spine.len() == level {
                self.spine.push(TimeSummary::default());
            }
            let node = finished.node.get_or_insert_default();
            (node.key, node.level) = (self.next_key, level as u32);
            let parent = adopt(std::mem::take(&mut self.spine[level]), &finished);
            self.pages.extend(pages::split(finished));
            self.next_key = self.next_key.wrapping_add(PAGES_PER_SUMMARY as u64);
            if parent.children.len() < max_children {
                self.spine[level] = parent;
                return;
            }
            finished = parent;
        }
    }
}

/// Summarises consecutive snapshots and the series that settled during them.
pub(crate) fn summarise(
    snapshots: &[Arc<Snapshot>],
    series: Series,
    lanes: &LaneTable,
) -> Option<TimeSummary> {
    let (first, last) = (snapshots.first()?, snapshots.last()?);
    let cuts = snapshots
        .iter()
        .map(|cut| Interval::new(cut.start_ns, cut.end_ns))
        .reduce(Interval::union)?;
    let resolution_ns = resolution_for(cuts);
    let mut bounds = series.bounds().map_or(cuts, |bounds| bounds.union(cuts));
    let mut spans = SpanRows::new(Interval::ALL, resolution_ns);
    let mut sums = Sums::default();
    for snapshot in snapshots {
        sums.samples.add_dropped(snapshot.samples_dropped);
        sums.waits.add_dropped(snapshot.waits_dropped);
        for lane in &snapshot.lanes {
            let number = lanes.number(lane);
            lane_spans(lane).for_each(|(_, span)| {
                bounds = bounds.union(Interval::new(span.start_ns, end_of(&span)))
            });
            for wait in rows::waits(&lane.waits) {
                bounds = bounds.union(Interval::new(
                    wait.start_ns - wait.earlier_ns,
                    wait.start_ns,
                ));
            }
            sums.waits.add_lane(number, lane, Interval::ALL);
            spans.add_lane(number, lane);
            rows::zones(&lane.zones).for_each(|zone| sums.zones.add(number, zone));
            sums.samples.add_lane(number, lane, Interval::ALL);
        }
    }
    series
        .frames
        .iter()
        .for_each(|frame| sums.frames.add(frame));
    let node = TimeNode {
        first_snapshot: first.number,
        last_snapshot: last.number,
        start_ns: cuts.start_ns,
        end_ns: cuts.end_ns,
        earliest_ns: bounds.start_ns,
        latest_ns: bounds.end_ns,
        resolution_ns,
        ..Default::default()
    };
    let rows = spans.finish();
    Some(TimeSummary {
        node: Some(node),
        children: Vec::new(),
        series: Some(series.finish(0)),
        totals: Some(sums.into_stored(&rows)),
        rows,
    })
}

/// The summary of all that `parent` covers and, after it, `child`.
fn adopt(mut parent: TimeSummary, child: &TimeSummary) -> TimeSummary {
    let newest = child.node.unwrap_or_default();
    let before = parent.node.unwrap_or(newest);
    let cuts = Interval::new(
        before.start_ns.min(newest.start_ns),
        before.end_ns.max(newest.end_ns),
    );
    let node = TimeNode {
        key: 0,
        level: newest.level + 1,
        first_snapshot: before.first_snapshot,
        last_snapshot: newest.last_snapshot,
        start_ns: cuts.start_ns,
        end_ns: cuts.end_ns,
        earliest_ns: before.earliest_ns.min(newest.earliest_ns),
        latest_ns: before.latest_ns.max(newest.latest_ns),
        resolution_ns: resolution_for(cuts),
    };
    let mut spans = SpanRows::new(Interval::ALL, node.resolution_ns);
    let mut series = Series::default();
    let mut sums = Sums::default();
    for part in [&parent, child] {
        part.rows
            .iter()
            .for_each(|row| spans.add_row(row, |_| true));
        part.series
            .iter()
            .for_each(|stored| series.add_stored(stored, |_, _| true));
        part.totals
            .iter()
            .for_each(|totals| sums.add_stored(totals));
    }
    parent.children.push(newest);
    let rows = spans.finish();
    TimeSummary {
        node: Some(node),
        children: parent.children,
        series: Some(series.finish(node.resolution_ns)),
        totals: Some(sums.into_stored(&rows)),
        rows,
    }
}

fn resolution_for(cuts: Interval) -> u64 {
    1 << (cuts.length_ns() / STEPS).max(1).ilog2()
}
