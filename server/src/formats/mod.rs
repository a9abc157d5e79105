//! Everything about other tools' files.
//!
//! An importer turns a file into the records that a live program would have sent, and knows nothing of the model.
//! An exporter asks the same queries as the dashboard.

mod easy_schema;
pub mod export;
pub mod import;
pub mod load;
mod pprof_schema;
#[cfg(test)]
mod tests;
