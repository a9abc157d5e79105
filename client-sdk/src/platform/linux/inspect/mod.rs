//! A process's threads and code, as `/proc` and its files tell them. None of that is trusted, and the process may
//! end at any time.

mod elf;
#[cfg(traces)]
pub(crate) mod epoll;
mod image;
mod memory;
#[cfg(traces)]
pub(crate) mod stopped;
#[cfg(traces)]
mod symbols;

pub(crate) use image::Image;
pub(crate) use memory::Memory;
#[cfg(traces)]
pub(crate) use symbols::{Symbols, Variables};

use super::threads;
use std::{
    ffi::OsStr,
    fs, io,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

#[derive(Clone, PartialEq)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

impl Mapping {
    pub(super) fn path_from(name: &[u8]) -> PathBuf {
        OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into()
    }

    /// A line of `maps`, and whether it is executable.
    fn parse(line: &[u8]) -> Option<(Self, bool)> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (next()?.split_once('-')?, next()?, next()?);
        let (_device, inode) = (next()?, next()?);
        let mapping = Self {
            range: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: Self::path_from(fields.next().unwrap_or_default().trim_ascii_start()),
        };
        Some((mapping, access.contains('x')))
    }

    fn is_vdso(&self) -> bool {
        self.path == Path::new("[vdso]")
    }

    /// False for code that was made at run time.
    pub fn may_have_image(&self) -> bool {
        self.inode != 0 || self.is_vdso()
    }
}

/// A line of the `status` in a thread's folder.
pub(super) fn status_field(folder: impl AsRef<Path>, name: &str) -> Option<String> {
    let status = fs::read(folder.as_ref().join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let mut lines = status.lines();
    lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

#[derive(Clone, Copy)]
pub(crate) enum Process {
    This,
    Other(u32),
}

impl Process {
    pub fn id(self) -> u32 {
        match self {
            Self::This => std::process::id(),
            Self::Other(id) => id,
        }
    }

    pub(super) fn folder_of(self, thread: u32) -> PathBuf {
        format!("/proc/{}/task/{thread}", self.id()).into()
    }

    /// Fails if the process has gone, or if the kernel would refuse perf events on it.
    pub fn check_access(self) -> io::Result<()> {
        fs::File::open(self.folder_of(self.id()).join("maps")).map(drop)
    }

    /// The program's threads, oldest first.
    pub fn threads(self) -> io::Result<Vec<u32>> {
        let Self::Other(id) = self else {
            return threads::of_program();
        };
        let entries = fs::read_dir(format!("/proc/{id}/task"))?;
        Ok(entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect())
    }

    pub fn is_sdk_thread(self, thread: u32) -> bool {
        matches!(self, Self::This) && threads::is_ours(thread)
    }

    /// Whether the thread is asleep or stopped.
    pub fn is_blocked(self, thread: u32) -> bool {
        status_field(self.folder_of(thread), "State")
            .is_some_and(|state| state.starts_with(['S', 'D', 'T', 't']))
    }

    pub fn is_socket(self, descriptor: u64) -> bool {
        let target = fs::read_link(self.folder_of(self.id()).join(format!("fd/{descriptor}")));
        target.is_ok_and(|target| target.as_os_str().as_bytes().starts_with(b"socket:"))
    }

    /// The folder of a thread that still has the process's memory, as an ended main thread has not, and its `maps`.
    fn memory(self) -> Option<(PathBuf, Vec<(Mapping, bool)>)> {
        let through = |thread| {
            let folder = self.folder_of(thread);
            let maps = fs::read(folder.join("maps")).ok()?;
            let lines = maps.split(|&byte| byte == b'\n');
            (!maps.is_empty()).then(|| (folder, lines.filter_map(Mapping::parse).collect()))
        };
        through(self.id()).or_else(|| self.threads().ok()?.into_iter().find_map(through))
    }

    /// The executable mappings; `None` once the process has ended.
    pub fn code(self) -> Option<Vec<Mapping>> {
        let mappings = self.memory()?.1.into_iter();
        Some(
            mappings
                .filter_map(|(mapping, is_code)| is_code.then_some(mapping))
                .collect(),
        )
    }
}
