//! The one seam between the SDK and the machine.
//!
//! `linux` is the tuned path. `portable` offers the same names everywhere else, and
//! `windows` has its own for some of them.

mod backtrace;
#[cfg(tuned)]
#[cfg_attr(not(traces), allow(dead_code, reason = "some of it serves only scans"))]
mod linux;
#[cfg(not(tuned_windows))]
pub(crate) mod listener;
pub(crate) mod monotonic;
pub(crate) mod own_code;
#[cfg(not(tuned))]
#[cfg_attr(tuned_windows, allow(unused))]
mod portable;
pub(crate) mod process;
pub(crate) mod residence;
#[cfg(any(tuned, tuned_windows))]
mod saved_errno;
#[cfg(tuned_windows)]
mod windows;
#[cfg(all(any(tuned, tuned_windows), target_arch = "x86_64"))]
mod x86_64;

#[cfg(tuned)]
pub(crate) use linux::*;
#[cfg(not(any(tuned, tuned_windows)))]
pub(crate) use portable::*;
#[cfg(all(tuned_windows, feature = "__launcher"))]
pub use windows::owner;
#[cfg(tuned_windows)]
pub(crate) use windows::*;

/// Thread-locals without destructors, which never allocate and work until their thread's very end.
#[cfg(not(all(tuned_windows, target_env = "gnu")))]
pub(crate) use std::thread_local as lasting_thread_local;
#[cfg(all(tuned_windows, target_env = "gnu"))]
pub(crate) use windows::thread_locals::lasting_thread_local;

/// On x86-64 a store leaves a core's buffer within microseconds, and at once when the thread is interrupted.
#[inline(always)]
pub(crate) fn stores_show_soon() -> bool {
    cfg!(target_arch = "x86_64")
}

/// Whether it is the library that is preloaded or attached, or that a C program links.
pub(crate) fn is_our_library(module: &heapline_proto::v1::Module) -> bool {
    let name = module.path.rsplit(['/', '\\']).next().unwrap_or_default();
    name.contains("libheapline.") || name == "heapline.dll"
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
