//! The tuned path: Linux on x86-64 with glibc.

pub(crate) mod children;
mod cpu;
#[allow(dead_code)]
pub(crate) mod cpu_timers;
#[allow(dead_code)]
pub(crate) mod inspect;
mod loader;
pub(crate) mod modules;
pub(crate) mod pages;
#[allow(dead_code)]
pub(crate) mod perf;
mod probes;
pub(crate) mod resident;
pub(crate) mod shelter;
pub(crate) mod threads;
mod trial;
mod unwind;
pub(crate) mod watch;

pub(crate) use cpu::{
    Registers as Origin, cycles, cycles_are_reliable, ordered_cycles, prefetch, prefetch_to_write,
};
pub(crate) use loader::leave_sdk_note;
pub(crate) use probes::{ThreadProbes, harvest_observations};
pub(crate) use unwind::Unwinder;
