//! The CPU samples of a range.

use super::TimeData;
use super::walk::{Part, Step, summary_if_inside};
use crate::model::program::{Id, StackId};
use crate::model::time::Interval;
use crate::model::time::pages::Piece;
use crate::model::time::samples::{SampleGroup, SampleGrouping, SampleSums};
use heapline_proto::v1::{TimeNode, TimeRange};
use std::io;

pub struct Samples {
    /// The groups that have any samples.
    pub groups: Vec<SampleGroup>,
    /// Taken but not stored.
    pub dropped: u64,
    /// When the sampler was started afresh, if that cut the range short.
    pub restarted_ns: Option<u64>,
    pub thinned: Vec<TimeRange>,
}

impl Samples {
    /// Each group's stacks, with their periods.
    pub fn stacks(&self) -> impl Iterator<Item = (StackId, u64)> {
        self.groups
            .iter()
            .flat_map(|group| group.stacks.iter().copied())
    }
}

impl TimeData<'_> {
    /// If the sampler was started afresh before the range ends, the samples from before that are left out.
    pub fn samples(&self, range: Interval) -> io::Result<Samples> {
        self.grouped_samples(
            range,
            SampleGrouping {
                only_lane: None,
                by_lane: false,
                by_processor: false,
            },
        )
    }

    /// The samples of the range, with a group for each lane.
    pub fn samples_by_lane(&self, range: Interval) -> io::Result<Samples> {
        self.grouped_samples(
            range,
            SampleGrouping {
                by_processor: false,
                ..SampleGrouping::default()
            },
        )
    }

    pub(super) fn grouped_samples(
        &self,
        range: Interval,
        grouping: SampleGrouping,
    ) -> io::Result<Samples> {
        let restart = self.model.restart;
        let first = if restart.time_ns < range.end_ns {
            restart.snapshot
        } else {
            0
        };
        let step = |node: &TimeNode| match () {
            () if node.last_snapshot < first => Step::Skip,
            () if node.first_snapshot < first => Step::Descend,
            () => summary_if_inside(range, node),
        };
        let mut sums = SampleSums::new(grouping);
        let thinned =
            self.walk(range, &step, &[Piece::Samples])
                .run(|part| match part {
                    Part::Summary(summary) => summary
                        .totals
                        .iter()
                        .for_each(|totals| sums.add_stored(totals)),
                    Part::Snapshot(snapshot) => {
                        snapshot.lanes.iter().for_each(|lane| {
                            sums.add_lane(self.model.lanes.number(lane), lane, range)
                        });
                        if range.contains(snapshot.start_ns) {
                            sums.add_dropped(snapshot.samples_dropped);
                        }
                    }
                    Part::Series(_) | Part::Thinned { .. } => {}
                })?;
        let restarted_ns =
            (first > 0 && range.start_ns < restart.time_ns).then_some(restart.time_ns);
        let dropped = sums.dropped;
        let groups: Vec<_> = sums
            .into_groups()
            .filter(|group| !group.stacks.is_empty())
            .collect();
        if groups
            .iter()
            .any(|group| group.stacks[group.stacks.len() - 1].0.row() >= self.names.stack_count())
        {
            let cause =
                "the recording is damaged: a summary has samples of a stack that is not defined";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        Ok(Samples {
            groups,
            dropped,
            restarted_ns,
            thinned,
        })
    }
}
