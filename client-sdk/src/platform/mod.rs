//! The one seam between the SDK and the machine.
//!
//! `linux` is the tuned path, for x86-64 with glibc. `portable` offers the same names everywhere else.

mod backtrace;
#[cfg(tuned)]
mod linux;
pub(crate) mod listener;
pub(crate) mod monotonic;
pub(crate) mod own_code;
#[cfg(not(tuned))]
mod portable;
pub(crate) mod process;
pub(crate) mod residence;

#[cfg(tuned)]
pub(crate) use linux::*;
#[cfg(not(tuned))]
pub(crate) use portable::*;

/// Whether it is the library that is preloaded or attached, or that a C program links.
pub(crate) fn is_our_library(module: &heapline_proto::v1::Module) -> bool {
    module.path.contains("libheapline")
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
