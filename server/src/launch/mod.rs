//! Starts a program with the profiler in it, attaches to one, or starts a browser.

#[cfg(preloads)]
#[cfg_attr(
    not(attaches),
    allow(dead_code, reason = "some of it serves only attaching")
)]
mod allocators;
mod attach;
mod browser;
mod child;
pub mod launchers;
mod preload;
#[cfg_attr(
    not(attaches),
    allow(dead_code, reason = "some of it serves only attaching")
)]
mod readers;
mod workers;

pub use attach::Attachment;
pub use browser::open_browser;
pub use child::{CannotStart, Destination};
pub use readers::Readers;
pub use workers::tell_of_workers;
