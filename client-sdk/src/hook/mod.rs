//! The ways into the engine from the program's own threads.

pub(crate) mod after_end;
#[cfg(tuned)]
pub(crate) mod c_heap;
#[cfg(tuned_windows)]
#[path = "crt_heap.rs"]
pub(crate) mod c_heap;
/// Here `malloc` is not redirected.
#[cfg(not(any(tuned, tuned_windows)))]
pub(crate) mod c_heap {
    pub(crate) use std::alloc::System as Unwatched;

    pub(crate) fn watch() -> bool {
        true
    }

    pub(crate) fn hidden_malloc() -> Option<usize> {
        None
    }

    #[inline(always)]
    pub(crate) fn unrecorded<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
}
pub(crate) mod heap;
#[cfg(all(tuned, feature = "__c-library"))]
pub(crate) mod mappings;
pub(crate) mod measure;
pub(crate) mod pools;
#[cfg(any(tuned, tuned_windows))]
pub mod redirected;
pub(crate) mod thread;
pub(crate) mod time;
#[cfg(tuned)]
pub mod waits;

use crate::engine::Engine;

#[inline(always)]
pub(crate) fn is_recording() -> bool {
    Engine::current().is_some()
}
