//! Live, exact memory and frame profiling that is cheap enough to leave on.
//!
//! Add the allocator and call [`start`]. Then run `heapline serve`, and a browser shows which call stacks hold
//! the program's memory and what each frame spent.
//!
//! ```
//! #[global_allocator]
//! static ALLOC: heapline::Allocator = heapline::Allocator::system();
//!
//! fn main() {
//! #   let folder = tempfile::tempdir().unwrap();
//! #   unsafe { std::env::set_var("HEAPLINE_FILE", folder.path().join("run")) };
//!     let _profiler = heapline::start();
//!     loop {
//!         heapline::zone!("update");
//!         heapline::tag!("textures");
//!         heapline::counter!("draw calls", 3);
//!         heapline::gauge!("entities", 4096);
//!         heapline::frame();
//! #       break;
//!     }
//! }
//! ```
//!
//! With `default-features = false`, the crate has no dependencies and all of this compiles to nothing. The `profile`
//! attribute then needs the feature `macros`.
#![warn(missing_docs)]

/// Keeps its first part only if the profiler is compiled in, and its second part otherwise.
#[cfg(feature = "enabled")]
macro_rules! if_enabled {
    ({ $($enabled:tt)* } $(else { $($disabled:tt)* })?) => {{ $($enabled)* }};
}
#[cfg(not(feature = "enabled"))]
macro_rules! if_enabled {
    ({ $($enabled:tt)* } $(else { $($disabled:tt)* })?) => {{ $($($disabled)*)? }};
}

#[cfg_attr(not(feature = "enabled"), allow(unused))]
mod api;

// `docs/architecture.md` has the order in which these may import each other.
#[cfg(all(tuned, any(feature = "__c-library", feature = "__launcher")))]
#[doc(hidden)]
pub mod allocators;
#[cfg(feature = "enabled")]
mod arena;
#[cfg(feature = "enabled")]
mod clock;
#[cfg(feature = "enabled")]
mod engine;
#[cfg(feature = "enabled")]
mod guest;
#[cfg(feature = "enabled")]
mod hook;
#[cfg(feature = "enabled")]
mod index;
#[cfg(feature = "enabled")]
mod interpreter;
#[cfg(feature = "enabled")]
mod ledger;
#[cfg(feature = "enabled")]
mod output;
#[cfg(feature = "enabled")]
mod own_heap;
#[cfg(feature = "enabled")]
mod platform;
#[cfg(feature = "enabled")]
mod reader;
#[cfg(feature = "enabled")]
mod sampling;
#[cfg(all(traces, feature = "enabled"))]
mod scan;
#[cfg(feature = "enabled")]
mod session;
#[cfg(feature = "enabled")]
mod stack;
#[cfg(feature = "enabled")]
mod stream;
#[cfg(feature = "enabled")]
mod tables;

#[cfg(feature = "enabled")]
use platform::{monotonic, own_code};

#[cfg(feature = "tracing")]
pub use api::tracing_layer::TracingLayer;
pub use api::{
    allocator::Allocator,
    carry::{carry, carry_async, carry_each},
    labels::{Ignore, ignore, set_thread_name},
    measure::{Measurement, measure, measure_all_threads, measure_async},
    pool::{MarkPhase, Pool},
    profiler::{Builder, HeapMode, Profiler, dump, frame, start},
    sampler,
    zones::{GcPause, Track, gc_pause, set_zones},
};
/// Times each call of a function as a zone, named by its path.
///
/// ```
/// #[heapline::profile]
/// fn update() {}
/// ```
#[cfg(feature = "macros")]
pub use heapline_macros::profile;

/// For the C library alone; it may change in any release.
#[cfg(feature = "__c-library")]
#[doc(hidden)]
pub use api::c_library as __c_library;

/// For the C library alone; it may change in any release.
#[cfg(all(tuned, feature = "__c-library"))]
#[doc(hidden)]
pub use api::c_scripts as __c_scripts;

/// For the `heapline` command alone; it may change in any release.
#[cfg(all(tuned, feature = "__launcher"))]
#[doc(hidden)]
pub use api::launcher as __launcher;

/// For the `heapline` command alone; it may change in any release.
#[cfg(all(tuned_windows, feature = "__launcher"))]
#[doc(hidden)]
pub use platform::owner as __owner;

/// For the macros alone; it may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::{
        counters::{count, gauge, mark},
        labels::Tag,
        names::Name,
        profiler::is_recording,
        zones::{ZoneSite, enclosing_function, zones_are_recorded},
    };
}
