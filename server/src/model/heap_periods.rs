//! How the heap was recorded over time. A block keeps the mode that it was born in.

use super::Model;
use super::program::PoolId;
use heapline_proto::v1::{HeapMode, HeapPeriod};
use std::ops::RangeInclusive;

impl Model {
    /// Empty unless the heap has been switched. The run's description then holds throughout.
    pub fn heap_periods(&self, pool: PoolId) -> &[HeapPeriod] {
        match &self.status {
            Some(status) if pool == PoolId::HEAP && status.heap_periods.len() > 1 => {
                &status.heap_periods
            }
            _ => &[],
        }
    }

    /// The periods of the blocks that were born in the snapshots which end at these times.
    pub fn periods_of(&self, pool: PoolId, born_ns: RangeInclusive<u64>) -> &[HeapPeriod] {
        let periods = self.heap_periods(pool);
        let [first, last] = [*born_ns.start(), *born_ns.end()].map(|time_ns| {
            let begun = periods.partition_point(|period| period.from_ns < time_ns);
            begun.saturating_sub(1)
        });
        periods.get(first..=last).unwrap_or_default()
    }

    /// How far apart the pool's samples are; 0 if none of its blocks is one.
    pub fn sample_bytes(&self, pool: PoolId) -> u64 {
        self.sample_bytes_of(pool, 0..=u64::MAX)
    }

    /// Likewise for the blocks that were born at these times.
    pub fn sample_bytes_of(&self, pool: PoolId, born_ns: RangeInclusive<u64>) -> u64 {
        let intervals = self.periods_of(pool, born_ns).iter();
        match intervals.map(|period| period.sample_bytes).max() {
            Some(sample_bytes) => sample_bytes,
            None if pool == PoolId::HEAP => self.info.heap_sample_bytes,
            None => 0,
        }
    }

    /// When the heap was switched to this mode, and when from it, if it has been.
    pub fn stretches_in(&self, mode: HeapMode) -> impl Iterator<Item = (u64, Option<u64>)> {
        let periods = self.heap_periods(PoolId::HEAP);
        let ends = periods.iter().skip(1).map(|next| Some(next.from_ns));
        let stretches = periods.iter().zip(ends.chain([None]));
        stretches
            .filter(move |(period, _)| period.mode() == mode)
            .map(|(period, to_ns)| (period.from_ns, to_ns))
    }

    /// Those stretches in words, as in "from 1.00 s to 2.00 s and from 5.00 s on". `None` if there are none.
    pub fn when_in(&self, mode: HeapMode) -> Option<String> {
        const LISTED: usize = 3;
        let time = crate::words::duration;
        let words = |stretch| match stretch {
            (0, Some(to_ns)) => format!("until {}", time(to_ns)),
            (from_ns, Some(to_ns)) => format!("from {} to {}", time(from_ns), time(to_ns)),
            (from_ns, None) => format!("from {} on", time(from_ns)),
        };
        let mut stretches = self.stretches_in(mode);
        let mut parts: Vec<_> = stretches.by_ref().take(LISTED).map(words).collect();
        if let more @ 1.. = stretches.count() {
            parts.push(crate::words::counted(more as i64, "more time"));
        }
        (!parts.is_empty()).then(|| parts.join(" and "))
    }
}
