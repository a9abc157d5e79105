//! Sums of waits, from detail and from summaries alike.

use super::Interval;
use super::rows::{self, Wait, WaitCause};
use crate::model::program::{LaneId, NameId, StackId};
use heapline_proto::v1::{Lane, TimeTotals, WaitTotals};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A program can make locks and threads without end. Beyond this many, a summary's sums go without either.
const MAX_DETAILED: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WaitSum {
    pub wait_ns: u64,
    /// How many have ended.
    pub count: u64,
    /// The time of the pieces that came before the last pieces among these.
    pub earlier_ns: u64,
    /// The length, start and lane of the longest.
    pub longest: (u64, Reverse<u64>, LaneId),
}

impl WaitSum {
    pub fn absorb(&mut self, other: &Self) {
        self.wait_ns = self.wait_ns.saturating_add(other.wait_ns);
        self.count = self.count.saturating_add(other.count);
        self.earlier_ns = self.earlier_ns.saturating_add(other.earlier_ns);
        self.longest = self.longest.max(other.longest);
    }

    fn of(wait: &Wait, lane: LaneId, range: Interval) -> Option<Self> {
        let wait_ns = Some(wait.waited_ns(range)).filter(|&wait_ns| wait_ns > 0);
        if wait.summed > 0 {
            return Some(Self {
                wait_ns: wait_ns?,
                count: wait.summed,
                ..Self::default()
            });
        }
        let (first_ns, end_ns) = (wait.start_ns - wait.earlier_ns, wait.end_ns());
        let has_ended = !wait.unfinished && range.contains(end_ns.saturating_sub(1));
        (wait_ns.is_some() || has_ended).then(|| Self {
            wait_ns: wait_ns.unwrap_or(0),
            count: has_ended.into(),
            earlier_ns: range.overlap_ns(first_ns, wait.start_ns) * u64::from(!wait.unfinished),
            longest: (end_ns - first_ns - wait.working_ns, Reverse(first_ns), lane),
        })
    }
}

#[derive(Default)]
pub struct WaitSums {
    pub by_cause: FxHashMap<(LaneId, WaitCause), WaitSum>,
    pub dropped: u64,
}

impl WaitSums {
    pub fn add_lane(&mut self, number: LaneId, lane: &Lane, range: Interval) {
        for wait in rows::waits(&lane.waits) {
            if let Some(sum) = WaitSum::of(&wait, number, range) {
                self.add(number, wait.cause, &sum);
            }
        }
    }

    pub fn add_dropped(&mut self, dropped: u64) {
        self.dropped = self.dropped.saturating_add(dropped);
    }

    pub fn add_stored(&mut self, totals: &TimeTotals) {
        for stored in &totals.waits {
            let lane = LaneId(stored.lane);
            let cause = WaitCause {
                kind: stored.kind(),
                call: NameId(stored.call),
                stack: StackId(stored.stack),
                object: stored.object,
                ender_thread: stored.ender_thread,
                ender_stack: StackId(stored.ender_stack),
            };
            let longest_lane = if stored.longest_ns > 0 {
                lane
            } else {
                LaneId(0)
            };
            let sum = WaitSum {
                wait_ns: stored.wait_ns,
                count: stored.count,
                earlier_ns: stored.earlier_ns,
                longest: (
                    stored.longest_ns,
                    Reverse(stored.longest_start_ns),
                    longest_lane,
                ),
            };
            self.add(lane, cause, &sum);
        }
        self.add_dropped(totals.waits_dropped);
    }

    fn add(&mut self, lane: LaneId, cause: WaitCause, sum: &WaitSum) {
        (self.by_cause.entry((lane, cause)))
            .and_modify(|known| known.absorb(sum))
            .or_insert(*sum);
    }

    pub(crate) fn into_stored(mut self) -> Vec<WaitTotals> {
        let mut sums = Vec::from_iter(self.by_cause.drain());
        sums.sort_unstable_by_key(|&(key, sum)| (Reverse(sum.wait_ns), key));
        for (rank, ((lane, mut cause), sum)) in sums.into_iter().enumerate() {
            if rank >= MAX_DETAILED {
                (cause.object, cause.ender_thread) = (0, 0);
            }
            self.add(lane, cause, &sum);
        }
        let mut sums = Vec::from_iter(self.by_cause);
        sums.sort_unstable_by_key(|&(key, _)| key);
        let store = |((lane, cause), sum): ((LaneId, WaitCause), WaitSum)| WaitTotals {
            lane: lane.0,
            kind: cause.kind.into(),
            call: cause.call.0,
            stack: cause.stack.0,
            object: cause.object,
            ender_thread: cause.ender_thread,
            ender_stack: cause.ender_stack.0,
            wait_ns: sum.wait_ns,
            count: sum.count,
            earlier_ns: sum.earlier_ns,
            longest_ns: sum.longest.0,
            longest_start_ns: sum.longest.1.0,
        };
        sums.into_iter().map(store).collect()
    }
}
