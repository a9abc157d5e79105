//! Gives a tree waits to weigh, in the shape of samples.

use crate::model::program::{LaneId, StackId};
use crate::model::time::Interval;
use crate::model::time::samples::{SampleGroup, SampleGrouping};
use crate::query::time::{Samples, TimeData};
use heapline_proto::v1::{CallTreeQuery, TreeClock, WaitKind};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io;

/// In a tree that has waits, the bits of a stack's id from here up are the kind of wait plus one. No id has them.
const KIND_SHIFT: u32 = 28;

/// The stack, and the kind of wait that it ends in.
pub(super) fn split(id: StackId, clock: TreeClock) -> (StackId, Option<WaitKind>) {
    match (id.0 >> KIND_SHIFT).checked_sub(1) {
        Some(kind) if clock != TreeClock::Cpu => (
            StackId(id.0 % (1 << KIND_SHIFT)),
            WaitKind::try_from(kind.cast_signed()).ok(),
        ),
        _ => (id, None),
    }
}

fn may_be_for_work(kind: WaitKind, longest_ns: u64) -> bool {
    match kind {
        WaitKind::Condition | WaitKind::Socket | WaitKind::Sleep => true,
        // Only a pipe or a terminal keeps its reader for this long.
        WaitKind::File => longest_ns >= 900_000_000,
        _ => false,
    }
}

impl TimeData<'_> {
    /// What the clock counts, in its unit, and the idle time that is left out.
    pub(super) fn weights(
        &self,
        range: Interval,
        grouping: SampleGrouping,
        query: &CallTreeQuery,
    ) -> io::Result<(Samples, u64)> {
        let clock = query.clock();
        let mut samples = self.grouped_samples(range, grouping)?;
        if clock == TreeClock::Cpu {
            return Ok((samples, 0));
        }
        // The samples of an imported file have no known length.
        let hertz = self.model.status().map_or(0, |status| status.sampler_hz);
        let period_ns = 1_000_000_000u64.checked_div(hertz.into());
        let period_ns = period_ns.filter(|_| clock == TreeClock::Wall).unwrap_or(0);
        let mut groups = BTreeMap::<(LaneId, u32), BTreeMap<StackId, u64>>::new();
        let mut add = |group, stack, time_ns: u64| {
            if time_ns > 0 {
                let sum = groups.entry(group).or_default().entry(stack).or_default();
                *sum = sum.saturating_add(time_ns);
            }
        };
        for group in &samples.groups {
            for &(stack, periods) in &group.stacks {
                add(
                    (group.lane, group.processor),
                    stack,
                    periods.saturating_mul(period_ns),
                );
            }
        }
        // Both are of the same stretch.
        samples.restarted_ns = samples.restarted_ns.filter(|_| clock == TreeClock::Wall);
        let range = Interval::new(samples.restarted_ns.unwrap_or(range.start_ns), range.end_ns);
        let (waits, thinned) = self.wait_sums(range)?;
        let (mut idle_ns, mut known) = (0u64, FxHashMap::default());
        for ((lane, cause), sum) in waits.by_cause {
            if grouping.only_lane.is_none_or(|only| only == lane) {
                let (kind, is_outermost) = *known
                    .entry((cause.kind, cause.call, cause.stack))
                    .or_insert_with(|| {
                        let kind = self.names.wait_kind(cause.kind, cause.call, cause.stack);
                        (
                            kind,
                            query.without_idle && self.names.is_outermost(cause.stack),
                        )
                    });
                if is_outermost && may_be_for_work(kind, sum.longest.0) {
                    idle_ns = idle_ns.saturating_add(sum.wait_ns);
                    continue;
                }
                let stack = StackId((kind as u32 + 1) << KIND_SHIFT | cause.stack.0);
                add(
                    (if grouping.by_lane { lane } else { LaneId(0) }, 0),
                    stack,
                    sum.wait_ns,
                );
            }
        }
        let groups = groups
            .into_iter()
            .map(|((lane, processor), stacks)| SampleGroup {
                lane,
                processor,
                stacks: stacks.into_iter().collect(),
            });
        let samples = Samples {
            groups: groups.collect(),
            dropped: samples.dropped.saturating_mul(period_ns),
            restarted_ns: samples.restarted_ns,
            thinned,
        };
        Ok((samples, idle_ns))
    }
}
