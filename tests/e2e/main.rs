//! Real programs, profiled through the real `heapline` command. `tests/run` builds what they need.

mod blind_spots;
mod builds;
mod c_api;
mod compatibility;
mod completions;
mod faults;
mod fleet;
mod fleet_tables;
mod formats;
mod harness;
mod heap;
mod lifecycle;
mod limits;
mod own_files;
mod owner;
mod preload;
mod privacy;
mod programs;
mod remote;
mod sampled;
mod sampler;
mod stacks;
mod stream;
mod threads;
mod time_data;
mod zones;
