//! Gets snapshots out of the process: over a websocket, or into a file.

mod connection;
mod dump;
mod endpoint;
mod names;
mod stash;
mod stasher;
#[cfg(feature = "tls")]
mod tls;
mod writer;

pub(crate) use dump::{DumpFile, WrittenDump};
pub(crate) use endpoint::{Endpoint, Token};
pub(crate) use names::frames_at;
pub(crate) use stash::Stash;
#[cfg(test)]
pub(crate) use stash::Taken;

pub(crate) use stasher::Stasher;
pub(crate) use writer::{Writer, amend_run, on_runtime};
