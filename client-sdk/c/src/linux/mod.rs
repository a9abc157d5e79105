//! The hooks, and starting when preloaded: Linux on x86-64 with glibc.

mod environment;
mod errno;
mod exec;
pub(crate) mod exit;
mod image;
pub(crate) mod malloc;
mod mmap;
mod next;
mod objects;
pub(crate) mod preload;
mod thread_locals;

use errno::SavedErrno;
