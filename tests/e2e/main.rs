//! Real programs, profiled through the real `heapline` command. `tests/run` builds what they need.

mod builds;
mod formats;
mod faults;
mod fleet;
mod heap;
mod lifecycle;
mod limits;
mod native;
mod remote;
mod sampler;
mod stacks;
mod stream;
mod threads;
mod time_data;
mod zones;
