//! Turns stamps into nanoseconds since the run began, calibrating against the monotonic clock as it goes.

use crate::{clock, monotonic};
use std::ops::Range;

const FRACTION_BITS: u32 = 32;
/// A prediction further off than this means that one of the clocks jumped.
const TOLERANCE_NS: u64 = 1_000_000;

/// Both clocks at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub stamp: u64,
    pub ns: u64,
}

impl Reading {
    /// Reads both clocks, taking the best of a few tries in case we are preempted between the clocks.
    pub fn now() -> Self {
        let attempt = |_| {
            let (before, ns, after) = (
                clock::ordered_stamp(),
                monotonic::now_ns(),
                clock::ordered_stamp(),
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

/// A short stretch of time, within which a stamp is cheap to convert.
pub(super) struct StampWindow {
    first: Reading,
    ticks: u64,
    rate: u64,
    /// The latest time so far.
    pub now_ns: u64,
}

impl StampWindow {
    /// Moves on to `stamp`, if it is within the window, and returns the time that it is now.
    #[inline(always)]
    pub fn pass(&mut self, stamp: u64) -> Option<u64> {
        let ticks =
            Some(stamp.wrapping_sub(self.first.stamp)).filter(|&ticks| ticks <= self.ticks)?;
        self.now_ns = self
            .now_ns
            .max(self.first.ns + ((ticks * self.rate) >> FRACTION_BITS));
        Some(self.now_ns)
    }
}

pub(super) struct Timebase {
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
    pub fn new(start: Reading) -> Self {
        Self {
            start_ns: start.ns,
            reference: start,
            latest: start,
            rate: 0,
            measured_ns: 0,
        }
    }

    pub fn update(&mut self, now: Reading) {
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

    /// Turns a time from [`monotonic::now_ns`] into one of the run.
    #[inline(always)]
    pub fn since_start(&self, clock_ns: u64) -> u64 {
        clock_ns.saturating_sub(self.start_ns)
    }

    /// The window from `stamp` to the end of `open_ns`, which is a second at most, or to the latest reading.
    #[inline(always)]
    pub fn window(&self, stamp: u64, open_ns: Range<u64>) -> Option<StampWindow> {
        let first = Reading {
            stamp,
            ns: self.time_ns(stamp),
        };
        let left_ns = open_ns
            .end
            .min(self.now_ns())
            .checked_sub(first.ns)?
            .min(1 << 30);
        let ticks = (left_ns << FRACTION_BITS).checked_div(self.rate)?;
        Some(StampWindow {
            first,
            ticks,
            rate: self.rate,
            now_ns: open_ns.start,
        })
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
