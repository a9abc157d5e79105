//! The ways into the engine from the program's own threads.

pub(crate) mod after_end;
pub(crate) mod heap;
#[cfg(all(tuned, feature = "__c-library"))]
pub(crate) mod mappings;
pub(crate) mod pools;
pub(crate) mod thread;
pub(crate) mod time;

use crate::engine::Engine;

#[inline(always)]
pub(crate) fn is_recording() -> bool {
    Engine::current().is_some()
}
