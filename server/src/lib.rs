//! Heapline's server.
