//! Time stamps for zones and cuts: the cycle counter where all cores agree on it, else the monotonic clock.

use crate::{monotonic, platform};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static USES_CYCLES: AtomicBool = AtomicBool::new(false);

/// Chooses the source of this process's stamps, before any are taken. Returns whether it is the cycle counter.
pub(crate) fn init(portable: bool) -> bool {
    monotonic::init();
    let uses_cycles = !portable && platform::cycles_are_reliable();
    USES_CYCLES.store(uses_cycles, Relaxed);
    uses_cycles
}

#[inline(always)]
pub(crate) fn stamp() -> u64 {
    if USES_CYCLES.load(Relaxed) {
        platform::cycles()
    } else {
        monotonic::now_ns()
    }
}

/// The stamps of several microseconds. x86-64 counts a few billion a second, and Arm may count only 24 million.
pub(crate) fn ticks_of_a_moment() -> u64 {
    #[cfg(all(tuned, target_arch = "aarch64"))]
    if USES_CYCLES.load(Relaxed) {
        return platform::cycles_a_second() / 100_000;
    }
    20_000
}

/// A stamp as a process that `uses_cycles`, or not, would take it, and later than all that came before the call.
pub(crate) fn ordered_stamp(uses_cycles: bool) -> u64 {
    if uses_cycles {
        platform::ordered_cycles()
    } else {
        monotonic::now_ns()
    }
}
