//! The server, driven by scripted streams: through its library, and as a real process.

mod blind_spots;
mod commands;
mod data_folder;
mod findings;
mod gating;
#[cfg(target_os = "linux")]
mod gprofng;
mod guards;
mod large_heaps;
mod layers;
#[cfg(preloads)]
mod ledgers;
mod naive;
mod names;
mod process;
mod queries;
mod recordings;
mod resident;
mod scans;
mod script;
mod serving;
mod source;
mod time_views;
mod views;
mod waiting;
