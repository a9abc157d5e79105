//! What runs on the program's own threads: turning each call into an event in the thread's ring.

pub(crate) mod after_end;
mod chosen_blocks;
pub(crate) mod heap;
#[cfg(all(tuned, feature = "__c-library"))]
pub(crate) mod mappings;
pub(crate) mod pools;
pub(crate) mod thread;
pub(crate) mod time;

use crate::rings::Rings;
use std::sync::atomic::{
    AtomicU32,
    Ordering::{Acquire, Release},
};

pub(crate) static RINGS: Rings = Rings::new();

/// The number of the run that is being recorded, counted within the process; 0 while there is none.
static SESSION: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub(crate) fn session() -> u32 {
    SESSION.load(Acquire)
}

#[inline(always)]
pub(crate) fn is_recording() -> bool {
    session() != 0
}

pub(crate) fn turn_on(session: u32, heap: heap::Mode) {
    time::restart_frames();
    SESSION.store(session, Release);
    heap::set_mode(heap);
}

/// Stops all recording. It takes no lock, so a forked child may call it.
pub(crate) fn turn_off() {
    heap::set_mode(heap::Mode::Off);
    SESSION.store(0, Release);
}
