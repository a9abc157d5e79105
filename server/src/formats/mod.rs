//! Reads other tools' files. The exporters share the schemas.
//!
//! An importer turns a file into the records that a live program would have sent, through `builder`, and
//! knows nothing of the model.

mod builder;
pub(crate) mod easy_schema;
mod import;
mod input;
mod limits;
pub(crate) mod pprof_schema;
#[cfg(test)]
mod tests;

pub use import::{FoldedMetric, Options, import, import_hxtelemetry};
