//! Real programs, profiled through the real `heapline` command. `tests/run` builds what they need.

mod builds;
mod formats;
mod heap;
mod lifecycle;
mod native;
mod sampler;
mod stacks;
mod stream;
mod threads;
mod time_data;
mod zones;
