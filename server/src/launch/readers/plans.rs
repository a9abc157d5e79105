//! Tells a program that is starting how to patch the allocators inside its executable.

use super::shared::Shared;
use crate::launch::allocators::{self, ProgramFile};
use heapline::__launcher::allocators::messages::Message;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::{fs::MetadataExt, net::UnixStream};
use std::time::Duration;

/// A build can start the same few programs thousands of times, or ever new ones.
const MAX_REMEMBERED: usize = 256;
const PATIENCE: Duration = Duration::from_secs(3);

/// A file's device, its inode, and when that last changed.
pub(super) type Version = (u64, u64, i64, i64);

pub(super) fn serve(
    shared: &Shared,
    mut socket: &UnixStream,
    process: u32,
    file: File,
) -> io::Result<()> {
    let status = file.metadata()?;
    let version = (
        status.dev(),
        status.ino(),
        status.ctime(),
        status.ctime_nsec(),
    );
    socket.set_write_timeout(Some(PATIENCE))?;
    let remembered = shared.plans.lock().get(&version).cloned();
    if let Some(plan) = remembered {
        return socket.write_all(&plan);
    }
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let file = ProgramFile::new(file, path.to_string_lossy().into(), true);
    let file = file.ok_or(io::ErrorKind::InvalidInput)?;
    let functions = file.functions(&shared.registry.symbolizer, process);
    let plan = allocators::plan(&file, &functions).encode_length_delimited_to_vec();
    socket.write_all(&plan)?;
    socket.shutdown(std::net::Shutdown::Write)?;
    let mut plans = shared.plans.lock();
    if plans.len() == MAX_REMEMBERED {
        plans.clear();
    }
    plans.insert(version, plan);
    Ok(())
}
