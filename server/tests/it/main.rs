//! The server, driven by scripted streams: through its library, and as a real process.

mod commands;
mod naive;
mod process;
mod queries;
mod recordings;
mod script;
mod serving;
