//! Frame statistics and the slowest frames.

use super::TimeData;
use super::walk::Part;
use crate::model::time::Interval;
use crate::model::time::totals::FrameSums;
use heapline_proto::v1::{FrameCost, FrameStatistics, FramesQuery};
use std::io;

const DEFAULT_SLOWEST: u32 = 10;

impl TimeData<'_> {
    pub fn frames(&self, range: Interval, query: &FramesQuery) -> io::Result<FrameStatistics> {
        let add = |(sums, last): &mut (FrameSums, Option<FrameCost>), part: Part| match part {
            Part::Summary(summary) => summary
                .totals
                .iter()
                .for_each(|totals| sums.add_stored(totals)),
            Part::Series(series) => {
                for frame in &series.frames {
                    if range.contains(frame.start_ns) {
                        sums.add(frame);
                    }
                    if frame.start_ns < range.end_ns
                        && range.end_ns - frame.start_ns <= frame.duration_ns
                    {
                        *last = Some(*frame);
                    }
                }
            }
            Part::Snapshot(_) | Part::Thinned { .. } => {}
        };
        let ((mut sums, last_frame), thinned) = self.collect(range, true, add)?;
        let quantiles = sums.durations.quantiles();
        Ok(FrameStatistics {
            slowest: sums.take_slowest(if query.limit == 0 {
                DEFAULT_SLOWEST
            } else {
                query.limit
            } as usize),
            count: sums.durations.count,
            total_ns: sums.durations.total_ns,
            median_ns: quantiles.median_ns,
            p99_ns: quantiles.p99_ns,
            max_ns: sums.durations.max_ns,
            approximate: quantiles.approximate,
            gc_ns: sums.gc_ns,
            overhead_ns: sums.overhead_ns,
            collector_ns: sums.collector_ns,
            thinned,
            last_frame,
            estimated: self.estimated,
        })
    }
}
