//! Sums of CPU samples by stack, from detail and from summaries alike.

use super::{Interval, rows};
use crate::model::program::{LaneId, StackId};
use heapline_proto::v1::{Lane, SampleCounts, TimeTotals};
use heapline_proto::varints::Varints;
use prost::encoding::encode_varint;
use std::collections::BTreeMap;

/// Stacks are summed in an array up to this many ids for each row; those beyond it are sorted.
const IDS_PER_ROW: usize = 8;
/// Stored ids are not yet checked, and must not size the array.
const MAX_IDS: usize = 1 << 24;

/// The samples of one lane on one processor. What is not told apart counts as 0.
pub struct SampleGroup {
    pub lane: LaneId,
    /// The processor's number plus one; 0 if unknown.
    pub processor: u32,
    /// Each stack, ascending, and the sampling periods that it ran for.
    pub stacks: Vec<(StackId, u64)>,
}

/// Which samples are wanted, and which are told apart.
#[derive(Clone, Copy)]
pub(crate) struct SampleGrouping {
    pub only_lane: Option<LaneId>,
    pub by_lane: bool,
    pub by_processor: bool,
}

impl Default for SampleGrouping {
    fn default() -> Self {
        Self {
            only_lane: None,
            by_lane: true,
            by_processor: true,
        }
    }
}

/// Nothing is summed until the end, when one group at a time has the cache to itself.
#[derive(Default)]
pub(crate) struct SampleSums {
    grouping: SampleGrouping,
    /// By lane and processor.
    groups: BTreeMap<(LaneId, u32), Unsummed>,
    pub dropped: u64,
}

#[derive(Default)]
struct Unsummed {
    stored: Vec<SampleCounts>,
    single: Vec<(u32, u64)>,
}

impl SampleSums {
    pub fn new(grouping: SampleGrouping) -> Self {
        Self {
            grouping,
            ..Self::default()
        }
    }

    pub fn add_lane(&mut self, number: LaneId, lane: &Lane, range: Interval) {
        for sample in rows::samples(&lane.samples).filter(|sample| range.contains(sample.time_ns)) {
            if let Some(group) = self.group(number, sample.processor) {
                group.single.push((sample.stack.0, sample.periods));
            }
        }
    }

    pub fn add_dropped(&mut self, dropped: u64) {
        self.dropped = self.dropped.saturating_add(dropped);
    }

    pub fn add_stored(&mut self, totals: &TimeTotals) {
        for counts in &totals.samples {
            if let Some(group) = self.group(LaneId(counts.lane), counts.processor) {
                group.stored.push(counts.clone());
            }
        }
        self.add_dropped(totals.samples_dropped);
    }

    /// By lane and processor.
    pub fn into_groups(self) -> impl Iterator<Item = SampleGroup> {
        let group = |((lane, processor), rows): (_, Unsummed)| SampleGroup {
            lane,
            processor,
            stacks: rows.sum(),
        };
        self.groups.into_iter().map(group)
    }

    pub fn into_stored(self) -> Vec<SampleCounts> {
        let store = |SampleGroup {
                         lane,
                         processor,
                         stacks,
                     }| {
            let (mut counts, mut previous) = (
                SampleCounts {
                    lane: lane.0,
                    processor,
                    ..Default::default()
                },
                0,
            );
            for (StackId(stack), periods) in stacks {
                encode_varint(
                    (stack - std::mem::replace(&mut previous, stack)).into(),
                    &mut counts.stack_delta,
                );
                encode_varint(periods, &mut counts.periods);
            }
            counts
        };
        self.into_groups().map(store).collect()
    }

    fn group(&mut self, lane: LaneId, processor: u32) -> Option<&mut Unsummed> {
        let SampleGrouping {
            only_lane,
            by_lane,
            by_processor,
        } = self.grouping;
        let key = (
            if by_lane { lane } else { LaneId(0) },
            if by_processor { processor } else { 0 },
        );
        only_lane
            .is_none_or(|only| only == lane)
            .then(|| self.groups.entry(key).or_default())
    }
}

impl Unsummed {
    fn sum(self) -> Vec<(StackId, u64)> {
        let rows = self.single.len()
            + self
                .stored
                .iter()
                .map(|counts| counts.periods.len())
                .sum::<usize>();
        let (mut by_id, mut beyond) = (Vec::<u64>::new(), Vec::new());
        let mut add = |stack: u32, periods: u64| match by_id.get_mut(stack as usize) {
            Some(sum) => *sum = sum.saturating_add(periods),
            None if (stack as usize) < MAX_IDS.min(IDS_PER_ROW * rows) => {
                by_id.resize(stack as usize, 0);
                by_id.push(periods);
            }
            None => beyond.push((stack, periods)),
        };
        for counts in &self.stored {
            let mut stack = 0u32;
            for (delta, periods) in Varints(&counts.stack_delta).zip(Varints(&counts.periods)) {
                stack = stack.wrapping_add(delta as u32);
                add(stack, periods);
            }
        }
        self.single
            .into_iter()
            .for_each(|(stack, periods)| add(stack, periods));

        // The stable sort is the one that makes use of sorted stretches.
        beyond.sort_by_key(|row| row.0);
        beyond.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            kept.1 = kept.1.saturating_add(if is_same { next.1 } else { 0 });
            is_same
        });
        (0..)
            .zip(by_id)
            .filter(|row| row.1 > 0)
            .chain(beyond)
            .map(|(stack, periods)| (StackId(stack), periods))
            .collect()
    }
}
