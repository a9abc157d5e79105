//! Starts a program with the profiler in it.

mod child;
pub mod launchers;
mod preload;

pub use child::{CannotStart, Destination};
