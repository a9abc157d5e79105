//! What the `heapline` command and the C library both know of other allocators.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub mod code;
mod entries;
pub mod messages;

pub use entries::{Call, FAMILIES, Family, REPLACEABLE, STANDARD, Size, call_of};
