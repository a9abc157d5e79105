//! Time stamps for events: the cycle counter where all cores agree on it, else the monotonic clock.

use crate::platform;
use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

static USE_CYCLES: AtomicBool = AtomicBool::new(false);
static EPOCH: OnceLock<Instant> = OnceLock::new();
static SEQUENCE: Sequence = Sequence::new();

/// Chooses the source of stamps, before any are taken.
pub(crate) fn init(portable: bool) {
    EPOCH.get_or_init(Instant::now);
    USE_CYCLES.store(!portable && platform::cycles_are_reliable(), Relaxed);
}

/// Nanoseconds on the monotonic clock. A signal handler may call this.
pub(crate) fn now_ns() -> u64 {
    ns_at(Instant::now())
}

pub(crate) fn ns_at(instant: Instant) -> u64 {
    EPOCH.get().map_or(0, |epoch| instant.saturating_duration_since(*epoch).as_nanos() as u64)
}

/// A stamp that may be taken a little early, for events whose order matters only within their thread.
#[inline(always)]
pub(crate) fn stamp() -> u64 {
    if USE_CYCLES.load(Relaxed) { platform::cycles() } else { now_ns() }
}

/// A stamp later than that of every event, on any thread, that caused this one.
#[inline(always)]
pub(crate) fn ordered_stamp() -> u64 {
    if USE_CYCLES.load(Relaxed) { platform::ordered_cycles() } else { SEQUENCE.after(now_ns()) }
}

/// Makes stamps from a coarse or skewed clock strictly increasing, so that they still give the order.
pub(crate) struct Sequence(AtomicU64);

impl Sequence {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn after(&self, reading: u64) -> u64 {
        let next = |last: u64| reading.max(last + 1);
        next(self.0.update(Relaxed, Relaxed, next))
    }
}
