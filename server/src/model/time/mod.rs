//! Time data: zones, CPU samples, off-CPU time, waits, marks, counters and the cost of each frame.
//!
//! [`TimeModel`] folds snapshots into a tree of summaries, and hands the finished ones to the run as
//! pages.

mod durations;
mod interval;
pub mod lanes;
mod model;
pub mod pages;
mod pending;
pub mod rows;
pub mod samples;
pub mod series;
pub mod spans;
pub mod totals;
pub mod tree;
mod validate;
pub mod waits;

pub use interval::Interval;
pub use model::TimeModel;
pub use validate::{BadTimeData, TableSizes, validate};
