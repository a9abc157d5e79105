//! Turns stamps into nanoseconds since the run began, calibrating against the monotonic clock as it goes.

use crate::{clock, ledger::Facts, monotonic};
use std::sync::atomic::Ordering::Relaxed;

const FRACTION_BITS: u32 = 32;
/// A prediction further off than this means that one of the clocks jumped.
const TOLERANCE_NS: u64 = 1_000_000;

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    stamp: u64,
    ns: u64,
}

impl Reading {
    /// Reads both clocks, taking the best of a few tries in case we are preempted between the clocks.
    fn now(uses_cycles: bool) -> Self {
        let attempt = |_| {
            let (before, ns, after) = (
                clock::ordered_stamp(uses_cycles),
                monotonic::now_ns(),
                clock::ordered_stamp(uses_cycles),
            );
            (
                after.abs_diff(before),
                Self {
                    stamp: before.midpoint(after),
                    ns,
                },
            )
        };
        let [first, second, third] = std::array::from_fn(attempt);
        [second, third]
            .into_iter()
            .fold(
                first,
                |best, next| if next.0 < best.0 { next } else { best },
            )
            .1
    }
}

pub(super) struct Timebase {
    uses_cycles: bool,
    start_ns: u64,
    /// The rate is measured from here.
    reference: Reading,
    latest: Reading,
    /// Nanoseconds per tick, in fixed point; 0 until the first update.
    rate: u64,
    /// How long a stretch the rate was measured over.
    measured_ns: u64,
}

impl Timebase {
    pub fn new(facts: &Facts) -> Self {
        let start = Reading {
            stamp: facts.start_stamp.load(Relaxed),
            ns: facts.start_ns.load(Relaxed).min(monotonic::now_ns()),
        };
        Self {
            uses_cycles: facts.uses_cycles.load(Relaxed) != 0,
            start_ns: start.ns,
            reference: start,
            latest: start,
            rate: 0,
            measured_ns: 0,
        }
    }

    pub fn uses_cycles(&self) -> bool {
        self.uses_cycles
    }

    pub fn update(&mut self) {
        self.take(Reading::now(self.uses_cycles));
    }

    fn take(&mut self, now: Reading) {
        let elapsed_ns = now.ns.saturating_sub(self.latest.ns);
        let predicted_ns = self.duration_ns(now.stamp.saturating_sub(self.latest.stamp));
        let is_settled = self.measured_ns >= TOLERANCE_NS;
        if now.stamp < self.latest.stamp
            || is_settled && predicted_ns.abs_diff(elapsed_ns) > TOLERANCE_NS + elapsed_ns / 100
        {
            self.reference = now;
        }
        let (span_ns, span_ticks) = (
            now.ns.saturating_sub(self.reference.ns),
            now.stamp.saturating_sub(self.reference.stamp),
        );
        if span_ticks > 0 && span_ns >= self.measured_ns.min(100 * TOLERANCE_NS) {
            self.rate = ((u128::from(span_ns) << FRACTION_BITS) / u128::from(span_ticks)) as u64;
            self.measured_ns = span_ns;
        }
        self.latest = now;
    }

    /// The time of the latest reading.
    #[inline(always)]
    pub fn now_ns(&self) -> u64 {
        self.since_start(self.latest.ns)
    }

    /// The time by the clock, which is later than the latest reading.
    pub fn present_ns(&self) -> u64 {
        self.since_start(monotonic::now_ns())
    }

    /// The last stamp before the latest reading that is `units` of `ticks` each, given only the low bits of that count.
    pub fn recent_stamp(&self, units: u32, ticks: u64) -> u64 {
        let ago = ((self.latest.stamp / ticks + 1) as u32).wrapping_sub(units);
        self.latest.stamp.saturating_sub(u64::from(ago) * ticks)
    }

    /// Turns a time from [`monotonic::now_ns`] into one of the run.
    #[inline(always)]
    pub fn since_start(&self, clock_ns: u64) -> u64 {
        clock_ns.saturating_sub(self.start_ns)
    }

    /// The stamp's time in the run, which is never later than the latest reading.
    #[inline(always)]
    pub fn time_ns(&self, stamp: u64) -> u64 {
        self.now_ns()
            .saturating_sub(self.duration_ns(self.latest.stamp.saturating_sub(stamp)))
    }

    #[inline(always)]
    pub fn duration_ns(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.rate)) >> FRACTION_BITS) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_right_again_after_the_stamps_have_jumped() {
        for jump in [-10_000_000_000, -2_000_000, 2_000_000, 10_000_000_000i64] {
            let reading = |ms: u64, jump| Reading {
                stamp: (50_000_000_000 + 3_000_000 * ms).wrapping_add_signed(jump),
                ns: 1_000_000 * ms,
            };
            let start = reading(0, 0);
            let mut timebase = Timebase {
                uses_cycles: true,
                start_ns: 0,
                reference: start,
                latest: start,
                rate: 0,
                measured_ns: 0,
            };
            timebase.take(reading(200, 0));
            timebase.take(reading(204, 3 * jump));
            assert!(timebase.time_ns(reading(202, 0).stamp) <= 204_000_000);
            timebase.take(reading(208, 3 * jump));
            assert!(
                timebase
                    .time_ns(reading(206, 3 * jump).stamp)
                    .abs_diff(206_000_000)
                    < 10,
                "{jump}"
            );
        }
    }
}
