//! The CPU samples of a range.

use super::TimeData;
use crate::time::Interval;
use crate::time::totals::{SampleCount, SampleGrouping, SampleSums};
use crate::time::tree::Bulk;
use crate::time::walk::{Part, Step, Walk, summary_if_inside};
use heapline_proto::v1::{TimeNode, TimeRange};
use std::io;

pub struct Samples {
    /// By stack, lane and processor.
    pub counts: Vec<SampleCount>,
    /// Taken but not stored.
    pub dropped: u64,
    /// When the sampler was started afresh, if that cut the range short.
    pub restarted_ns: Option<u64>,
    pub thinned: Vec<TimeRange>,
}

impl TimeData<'_> {
    /// If the sampler was started afresh before the range ends, the samples from before that are left out.
    pub fn samples(&self, range: Interval) -> io::Result<Samples> {
        self.grouped_samples(range, SampleGrouping::default())
    }

    pub(super) fn grouped_samples(&self, range: Interval, grouping: SampleGrouping) -> io::Result<Samples> {
        let restart = self.model.restart;
        let first = if restart.time_ns < range.end_ns { restart.snapshot } else { 0 };
        let step = |node: &TimeNode| match () {
            () if node.last_snapshot < first => Step::Skip,
            () if node.first_snapshot < first => Step::Descend,
            () => summary_if_inside(range, node),
        };
        let mut sums = SampleSums::new(grouping);
        let thinned = Walk { bulk: Bulk::Samples, ..self.walk(range, &step) }.run(|part| match part {
            Part::Summary(summary) => summary.totals.iter().for_each(|totals| sums.add_stored(totals)),
            Part::Snapshot(snapshot) => {
                snapshot
                    .lanes
                    .iter()
                    .for_each(|lane| sums.add_lane(self.model.lanes.number(lane), lane, range));
                if range.contains(snapshot.start_ns) {
                    sums.add_dropped(snapshot.samples_dropped);
                }
            }
            Part::Series(_) | Part::Thinned { .. } => {}
        })?;
        let restarted_ns = (first > 0 && range.start_ns < restart.time_ns).then_some(restart.time_ns);
        Ok(Samples { dropped: sums.dropped, counts: sums.into_counts(), restarted_ns, thinned })
    }
}
