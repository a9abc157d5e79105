//! Time data: zones, CPU samples, off-CPU time, marks, counters and the cost of each frame.
//!
//! [`TimeModel`] folds snapshots into a tree of summaries, and hands the finished ones to the run's
//! [`Archive`] as pages. [`TimeData`] answers each question from the coarsest summaries that will do, and
//! reads snapshots only where none does. Nothing here does I/O of its own.

mod durations;
mod interval;
mod lanes;
mod ledger;
mod model;
mod pages;
mod query;
pub mod rows;
mod samples;
mod series;
mod spans;
#[cfg(test)]
mod tests;
mod totals;
mod tree;
mod validate;
mod walk;

pub use interval::Interval;
pub use model::TimeModel;
pub use pages::{PAGES_PER_SUMMARY, Page};
pub use query::{Names, TimeData};
pub use validate::{BadTimeData, TableSizes, validate};
pub use walk::Archive;
