//! The one seam between the SDK and the machine.
//!
//! `linux` is the tuned path, for x86-64 with glibc. `portable` offers the same names everywhere else.

mod backtrace;
#[cfg(tuned)]
mod linux;
pub(crate) mod listener;
#[cfg(not(tuned))]
mod portable;
pub(crate) mod process;

#[cfg(tuned)]
pub(crate) use linux::*;
#[cfg(not(tuned))]
pub(crate) use portable::*;

use crate::stack::Stack;
use std::time::Duration;

/// Why the sampler or the context switches are not all that they could be; empty if they are.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ProbeNotes {
    pub samples: String,
    pub context_switches: String,
}

/// The process's resident anonymous memory, less ours.
#[derive(Default)]
pub(crate) struct AnonymousMemory {
    pub stack_and_global_bytes: u64,
    pub other_bytes: u64,
    /// What of `other_bytes` lies on huge pages.
    pub huge_bytes: u64,
    pub threads: u64,
}

/// What the sampler hands over. Times are those of [`crate::monotonic::now_ns`].
#[cfg_attr(not(tuned), allow(dead_code))]
pub(crate) enum Observation<'a> {
    Stack {
        thread: u32,
        time_ns: u64,
        processor: Option<u32>,
        periods: u32,
        stack: Stack<'a>,
    },
    OffCpu {
        thread: u32,
        start_ns: u64,
        length: Duration,
        preempted: bool,
    },
    Dropped(u64),
}
