//! Nanoseconds on the monotonic clock. Where a ledger can be shared, every process of the machine reads the same.

use std::{sync::OnceLock, time::Instant};

/// An instant, and the time that it was.
static EPOCH: OnceLock<(Instant, u64)> = OnceLock::new();

pub(crate) fn init() {
    EPOCH.get_or_init(|| {
        // Of a few tries, the one that was not preempted.
        let attempt = |_| (kernel_ns(), Instant::now(), kernel_ns());
        let best = (0..3).map(attempt).min_by_key(|&(before, _, after)| {
            after.zip(before).map(|(after, before)| after - before)
        });
        best.map_or((Instant::now(), 1), |(before, instant, _)| {
            (instant, before.unwrap_or(1))
        })
    });
}

#[cfg(tuned)]
fn kernel_ns() -> Option<u64> {
    Some(super::linux::monotonic_ns())
}

#[cfg(not(tuned))]
fn kernel_ns() -> Option<u64> {
    None
}

/// A signal handler may call this.
pub(crate) fn now_ns() -> u64 {
    kernel_ns().unwrap_or_else(|| ns_at(Instant::now()))
}

pub(crate) fn ns_at(instant: Instant) -> u64 {
    EPOCH.get().map_or(0, |&(epoch, epoch_ns)| {
        epoch_ns + instant.saturating_duration_since(epoch).as_nanos() as u64
    })
}
