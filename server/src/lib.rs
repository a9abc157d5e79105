//! Heapline's server, dashboard and command line.
//!
//! The `heapline` binary is the product. These modules are public for its tests and benchmarks, and may
//! change in any release.

pub mod cli;
mod demo;
pub mod export;
pub mod fleet;
pub mod formats;
pub mod http;
pub mod load;
pub mod model;
mod naming;
pub mod query;
pub mod run;
pub mod runs;
mod store;
pub mod symbols;
mod sync;
pub mod time;
mod tls;
mod words;
