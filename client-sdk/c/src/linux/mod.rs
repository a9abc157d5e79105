//! The hooks, and starting when preloaded, on Linux.

mod allocators;
#[cfg(all(traces, feature = "__preload"))]
mod attach;
#[cfg_attr(target_arch = "aarch64", path = "cpu/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "cpu/x86_64.rs")]
mod cpu;
#[cfg(target_env = "gnu")]
mod dlopen;
mod environment;
mod exec;
pub(crate) mod exit;
mod image;
mod malloc;
mod mmap;
mod next;
mod objects;
pub(crate) mod preload;
pub(crate) mod python;
#[cfg(feature = "__preload")]
mod sanitizer;
pub(crate) mod sight;
#[cfg(traces)]
mod thread_locals;
mod thread_names;

use sdk::__c_library::SavedErrno;
