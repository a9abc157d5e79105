//! How each thread spent a range: in zones, off the CPU, sampled.

use super::TimeData;
use super::walk::{Part, summary_if_inside};
use crate::model::program::LaneId;
use crate::model::time::lanes::OTHER_LANES;
use crate::model::time::pages::Piece;
use crate::model::time::spans::{
    FIRST_ZONE_ROW, PREEMPTED_ROW, SAMPLES_ROW, WAITING_ROW, end_of, lane_spans, zone_span,
};
use crate::model::time::{Interval, rows};
use heapline_proto::v1::{MergedSpan, ThreadTable, ThreadTimes, ThreadsQuery};
use std::collections::BTreeMap;
use std::io;

/// By lane, then by row: nanoseconds, or periods for samples.
#[derive(Default)]
struct LaneSums(BTreeMap<LaneId, [u64; FIRST_ZONE_ROW as usize + 1]>);

impl LaneSums {
    fn add(&mut self, lane: LaneId, row: u32, amount: u64) {
        if amount > 0 && row <= FIRST_ZONE_ROW {
            let total = &mut self.0.entry(lane).or_default()[row as usize];
            *total = total.saturating_add(amount);
        }
    }

    fn add_single(&mut self, lane: LaneId, row: u32, span: &MergedSpan, range: Interval) {
        let sampled = row == SAMPLES_ROW && range.contains(span.start_ns);
        self.add(
            lane,
            row,
            if sampled {
                span.count
            } else {
                range.overlap_ns(span.start_ns, end_of(span))
            },
        );
    }
}

impl TimeData<'_> {
    pub fn threads(&self, range: Interval, query: &ThreadsQuery) -> io::Result<ThreadTable> {
        let lanes = &self.model.lanes;
        let mut sums = LaneSums::default();
        let step = |node: &_| summary_if_inside(range, node);
        let thinned = self
            .walk(range, &step, &[Piece::Totals])
            .run(|part| match part {
                Part::Summary(summary) => {
                    let rows = summary.totals.iter().flat_map(|totals| &totals.rows);
                    rows.for_each(|row| sums.add(LaneId(row.lane), row.row, row.amount));
                }
                Part::Snapshot(snapshot) => {
                    for lane in &snapshot.lanes {
                        let number = lanes.number(lane);
                        lane_spans(lane)
                            .for_each(|(row, span)| sums.add_single(number, row, &span, range));
                    }
                }
                Part::Series(_) | Part::Thinned { .. } => {}
            })?;
        for lane in self.open_lanes() {
            for zone in rows::zones(&lane.open_zones).filter(|zone| zone.depth == 0) {
                sums.add_single(lanes.number(lane), FIRST_ZONE_ROW, &zone_span(zone), range);
            }
        }

        let switches_known = self.model.counts.off_cpu_stretches > 0;
        let wanted =
            |lane: LaneId| lane != OTHER_LANES && query.lane.is_none_or(|only| only == lane.0);
        let threads = sums
            .0
            .into_iter()
            .filter(|&(lane, _)| wanted(lane))
            .map(|(lane, rows)| {
                let thread_id = self.thread_id(lane);
                let off_cpu = |row: u32| {
                    (switches_known && thread_id.is_some()).then_some(rows[row as usize])
                };
                ThreadTimes {
                    lane: lane.0,
                    name: self.lane_name(lane),
                    thread_id,
                    zone_ns: rows[FIRST_ZONE_ROW as usize],
                    waiting_ns: off_cpu(WAITING_ROW),
                    preempted_ns: off_cpu(PREEMPTED_ROW),
                    samples: rows[SAMPLES_ROW as usize],
                }
            });
        Ok(ThreadTable {
            threads: threads.collect(),
            thinned,
            coverage: None,
        })
    }
}
