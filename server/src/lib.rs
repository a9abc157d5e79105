//! Heapline's server, dashboard and command line.
//!
//! The `heapline` binary is the product, and [`main`] is all that this library promises. Programs that want a
//! run's figures should use the JSON API or `heapline report --json`.

#![warn(missing_docs, clippy::print_stderr)]

#[macro_use]
mod say;

mod bundle;
mod cli;
mod fleet;
mod http;
mod launch;
mod model;
mod parallel;
mod platform;
mod recording;
mod registry;
mod store;
mod words;

// These are public only for this package's tests, benchmarks and fuzz targets, and may change in any release.
#[doc(hidden)]
pub mod formats;
#[doc(hidden)]
pub mod query;
#[doc(hidden)]
pub mod run;
#[doc(hidden)]
pub mod symbols;

pub use cli::main;
