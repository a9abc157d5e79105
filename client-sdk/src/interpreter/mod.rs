//! Names the code that no executable or library has: Python's functions, and what a JIT compiler has written.

#[cfg(tuned)]
mod interleave;
mod perf_map;
#[cfg(tuned)]
pub(crate) mod python;
#[cfg(tuned)]
mod recent;
mod runtimes;

#[cfg(tuned)]
pub(crate) use interleave::{Placed, interleave};
pub(crate) use perf_map::{JitFunction, PerfMap};
#[cfg(tuned)]
pub(crate) use recent::Recent;
#[cfg(tuned)]
pub(crate) use runtimes::PythonPlaces;
pub(crate) use runtimes::Runtimes;
