//! Counts what the program allocates after it has dropped the profiler's guard, until that is known to be much.

use crate::own_code;
use std::{
    cell::Cell,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
/// The bytes that may yet be allocated before it is much: by any thread, and by the one that dropped the guard.
static LEFT_TO_ALL: AtomicU64 = AtomicU64::new(0);
static LEFT_TO_ENDER: AtomicU64 = AtomicU64::new(0);

crate::platform::lasting_thread_local! {
    static IS_ENDER: Cell<bool> = const { Cell::new(false) };
}

/// Who has allocated much since the run ended.
pub(crate) enum Allocating {
    Nobody,
    OtherThreads,
    /// The thread that dropped the guard.
    Ender,
}

/// The calling thread has ended the run. From `much_bytes` on, which is not 0, it is much.
pub(crate) fn start(much_bytes: u64) {
    IS_ENDER.set(true);
    LEFT_TO_ALL.store(much_bytes, Relaxed);
    LEFT_TO_ENDER.store(much_bytes, Relaxed);
    IS_COUNTING.store(true, Relaxed);
}

pub(crate) fn stop() {
    IS_COUNTING.store(false, Relaxed);
}

pub(crate) fn who_is_allocating() -> Allocating {
    match (LEFT_TO_ENDER.load(Relaxed), LEFT_TO_ALL.load(Relaxed)) {
        (0, _) => Allocating::Ender,
        (_, 0) => Allocating::OtherThreads,
        _ => Allocating::Nobody,
    }
}

#[inline(always)]
pub(super) fn allocated(size: u64) {
    if IS_COUNTING.load(Relaxed) {
        count(size);
    }
}

#[cold]
fn count(size: u64) {
    // Once nothing is left, the threads only read the shared line.
    let spend = |left: &AtomicU64| {
        let _ = left.try_update(Relaxed, Relaxed, |left| {
            (left > 0).then(|| left.saturating_sub(size))
        });
    };
    if own_code::is_running() || super::thread::is_ignoring() {
        return;
    }
    spend(&LEFT_TO_ALL);
    if IS_ENDER.get() {
        spend(&LEFT_TO_ENDER);
    }
    if LEFT_TO_ENDER.load(Relaxed) == 0 {
        stop();
    }
}
