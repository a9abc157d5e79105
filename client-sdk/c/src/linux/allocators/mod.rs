//! Brings in the calls that do not come to our `malloc` by themselves.
//!
//! An allocator in a library is reached through slots, which are rebound. One inside the executable is called
//! directly, so its first instructions are replaced, as the `heapline` command has planned. Either way a call then
//! passes through a stub, which tells one of a few hooks what the function does and where it is.

mod hooks;
pub(super) mod inside;
#[cfg(target_env = "gnu")]
pub(super) mod isolated;
pub(super) mod shared;
mod stubs;
