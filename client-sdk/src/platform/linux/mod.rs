//! The tuned path: Linux on x86-64 or Arm, with glibc or musl.

pub(crate) mod c_caller;
pub(crate) mod children;
pub(crate) mod control_block;
mod cpu;
pub(crate) mod cpu_timers;
pub(crate) mod doorbell;
#[cfg(traces)]
pub(crate) mod freeze;
pub(crate) mod handover;
pub(crate) mod inspect;
pub(crate) mod jit;
#[cfg_attr(not(feature = "__c-library"), allow(unused))]
pub(crate) mod linking;
mod loader;
pub(crate) mod modules;
pub(crate) mod pages;
pub(crate) mod perf;
#[cfg(feature = "__launcher")]
pub(crate) mod pidfd;
pub(crate) mod race_detector;
pub(crate) mod resident;
pub(crate) mod shared;
pub(crate) mod shelter;
pub(crate) mod threads;
mod trial;
mod unwind;
pub(crate) mod watch;

#[cfg(target_arch = "aarch64")]
pub(crate) use cpu::cycles_a_second;
pub(super) use cpu::monotonic_ns;
pub(crate) use cpu::{
    CAN_SWAP_ALONE, Registers as Origin, cycles, cycles_are_reliable, ordered_cycles, prefetch,
    preserved_registers, swap_alone, thread_pointer,
};
pub(crate) use inspect::Process;
pub(crate) use loader::{leave_sdk_note, malloc_is_glibcs, note_sandbox};
#[cfg(feature = "__c-library")]
pub(crate) use unwind::trace::{caller_of_sdk, is_loaded};
pub(crate) use unwind::{Unwinder, may_be_in_signal_handler};
