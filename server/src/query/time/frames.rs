//! Frame statistics and the slowest frames.

use super::TimeData;
use super::walk::Part;
use crate::model::time::Interval;
use crate::model::time::totals::FrameSums;
use heapline_proto::v1::{FrameCost, FrameStatistics, FramesQuery, PlotKind};
use std::io;

const DEFAULT_SLOWEST: u32 = 10;

impl TimeData<'_> {
    /// The range, widened to whole frames. Without frames, it is widened to the stretches that counters are summed over.
    pub fn frames_around(&self, range: Interval) -> io::Result<Interval> {
        let mut whole = range;
        let ends = [range.start_ns, range.end_ns]
            .into_iter()
            .filter(|&end_ns| 0 < end_ns && end_ns < self.model.end_ns);
        for end_ns in ends {
            self.for_each_series(Interval::new(end_ns, end_ns + 1), |series| {
                let frames = series
                    .frames
                    .iter()
                    .map(|frame| (frame.start_ns, frame.duration_ns));
                let sums = series
                    .plots
                    .iter()
                    .filter(|plot| matches!(plot.kind(), PlotKind::Counter | PlotKind::Gauge));
                let sums = sums
                    .flat_map(|plot| &plot.points)
                    .map(|point| (point.start_ns, point.duration_ns));
                let stretches = frames.chain(sums).map(|(start_ns, length_ns)| {
                    Interval::new(start_ns, start_ns.saturating_add(length_ns))
                });
                whole = stretches
                    .filter(|stretch| stretch.start_ns < end_ns && end_ns < stretch.end_ns)
                    .fold(whole, Interval::union);
                Ok(())
            })?;
        }
        Ok(whole)
    }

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
            coverage: None,
        })
    }
}
