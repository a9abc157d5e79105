//! Runs the SDK's own source files of the cut and of the peak under loom, which tries each interleaving and each stale
//! read that the memory model allows.
//!
//! This crate takes the name `std`, so that those files get loom's atomics without knowing. It also stands in for the
//! little that they use of the SDK.
#![allow(dead_code)]

extern crate self as std;
extern crate std as real_std;

pub use real_std::*;

#[path = "../../client-sdk/src/ledger/cuts.rs"]
mod cuts;
#[path = "../../client-sdk/src/engine/peak.rs"]
mod peak;

mod cut_model;
mod fault;
mod peak_model;
pub mod sync;

pub mod thread {
    pub use loom::thread::yield_now;
}

/// A seat's part about waits has no bearing on cuts.
pub struct Waiting;

mod guest {
    pub fn lock<T>(mutex: &loom::sync::Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

mod own_code {
    pub struct Scope;

    pub fn scope() -> Scope {
        Scope
    }
}

mod monotonic {
    use crate::{cell::Cell, sync::atomic::grace};

    loom::thread_local!(static NOW_NS: Cell<u64> = Cell::new(0));

    /// Each reading is a grace period after the last. Nobody's patience runs out.
    pub fn now_ns() -> u64 {
        grace();
        NOW_NS.with(|now| now.replace(now.get() + 25_000))
    }
}

mod platform {
    use crate::sync::atomic::{AtomicI64, Ordering::Relaxed};

    pub const CAN_SWAP_ALONE: bool = true;

    pub fn stores_show_soon() -> bool {
        !crate::fault::is(crate::fault::Fault::SlowStores)
    }

    /// To another core, this is two steps.
    pub fn swap_alone(word: &AtomicI64, old: i64, new: i64) -> bool {
        let is_old = word.load(Relaxed) == old;
        if is_old {
            word.store(new, Relaxed);
        }
        is_old
    }
}
