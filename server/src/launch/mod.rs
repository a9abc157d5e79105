//! Starts a program with the profiler in it, or a browser.

mod browser;
mod child;
pub mod launchers;
mod preload;
mod readers;

pub use browser::open_browser;
pub use child::{CannotStart, Destination};
pub use readers::Readers;
