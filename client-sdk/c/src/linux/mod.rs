//! The hooks, and starting when preloaded: Linux on x86-64 with glibc.

mod allocators;
#[cfg(feature = "__preload")]
mod attach;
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
mod thread_locals;
mod thread_names;

use sdk::__c_library::SavedErrno;
