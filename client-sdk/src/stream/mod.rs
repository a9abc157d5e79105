//! Gets snapshots out of the process: over a websocket, or into a file.

mod connection;
mod dump;
mod endpoint;
mod names;
mod stash;
#[cfg(feature = "tls")]
mod tls;
mod writer;

pub(crate) use dump::{DumpFile, WrittenDump};
pub(crate) use endpoint::{Endpoint, Token};
pub(crate) use stash::Stash;
#[cfg(test)]
pub(crate) use stash::Taken;
pub(crate) use writer::{Writer, amend_run, on_runtime};

use crate::{cpu_profiler::CpuProfiler, hook};
use heapline_proto::v1::Status;

fn status(cpu_profiler: &CpuProfiler) -> Status {
    Status {
        zones_on: hook::time::zones_are_on(),
        ..cpu_profiler.status()
    }
}
