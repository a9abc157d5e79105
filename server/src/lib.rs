//! Heapline's server.
pub mod formats;
pub mod symbols;
pub mod time;
