//! Nanoseconds on the monotonic clock, counted from the process's first run.

use std::{sync::OnceLock, time::Instant};

static EPOCH: OnceLock<Instant> = OnceLock::new();

pub(crate) fn init() {
    EPOCH.get_or_init(Instant::now);
}

/// A signal handler may call this.
pub(crate) fn now_ns() -> u64 {
    ns_at(Instant::now())
}

pub(crate) fn ns_at(instant: Instant) -> u64 {
    EPOCH.get().map_or(0, |epoch| {
        instant.saturating_duration_since(*epoch).as_nanos() as u64
    })
}
