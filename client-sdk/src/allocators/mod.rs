//! What the `heapline` command and the C library both know of other allocators.

mod entries;
pub mod messages;

pub use entries::{Call, FAMILIES, Family, REPLACEABLE, STANDARD, Size, call_of};
