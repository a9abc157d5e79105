//! All that a program sees. Each function is empty when the profiler is compiled out.

pub(crate) mod allocator;
#[cfg(feature = "__c-library")]
pub mod c_library;
#[cfg(all(tuned, feature = "__c-library"))]
pub mod c_scripts;
pub(crate) mod carry;
pub(crate) mod counters;
pub(crate) mod labels;
#[cfg(all(tuned, feature = "__launcher"))]
pub mod launcher;
mod macros;
pub(crate) mod measure;
pub(crate) mod names;

pub(crate) mod pool;
pub(crate) mod profiler;
pub mod sampler;
mod text;
#[cfg(feature = "tracing")]
pub(crate) mod tracing_layer;
pub(crate) mod zones;

/// Makes a guard neither `Send` nor `Sync`, so holding it across an `await` in a spawned task does not compile.
type ThisThread = std::marker::PhantomData<*const ()>;
