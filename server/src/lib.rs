//! Heapline's server.
pub mod symbols;
