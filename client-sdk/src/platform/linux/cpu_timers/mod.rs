//! Sampling by a signal, for a program that asks for samples where perf events are refused.

mod handler;
mod timer;

pub(crate) use handler::{Taken, harvest, install};
pub(crate) use timer::{CpuTimer, timers_are_survivable};

use super::inspect::{Process, status_field};

/// Its default is to be ignored, so it harms no program that resets its handlers or calls `exec`.
const SIGNAL: i32 = libc::SIGURG;

/// Whether the thread is due a sample that it will not take, because it blocks the signal.
pub(crate) fn holds_signal_back(thread: u32) -> bool {
    ["SigPnd", "SigBlk"].into_iter().all(|set| {
        status_field(Process::This.folder_of(thread), set)
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
            .is_some_and(|mask| mask >> (SIGNAL - 1) & 1 != 0)
    })
}
