//! A process, by its folders in `/proc`.

use super::Mapping;
use crate::platform::{linux::threads, process::read_statm};
use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// A line of the `status` in a thread's folder.
pub(in crate::platform::linux) fn status_field(
    folder: impl AsRef<Path>,
    name: &str,
) -> Option<String> {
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

    pub(in crate::platform::linux) fn folder_of(self, thread: u32) -> PathBuf {
        format!("/proc/{}/task/{thread}", self.id()).into()
    }

    pub(in crate::platform::linux) fn folder(self) -> String {
        match self {
            Self::This => "/proc/self".into(),
            Self::Other(id) => format!("/proc/{id}"),
        }
    }

    /// The folder of a thread that still has the process's memory, as an ended main thread has not, and its `statm`.
    pub(in crate::platform::linux) fn living_folder(self) -> Option<(String, (u64, u64))> {
        let through = |folder: String| {
            read_statm(&folder)
                .filter(|&(resident, _)| resident > 0)
                .map(|sizes| (folder, sizes))
        };
        through(self.folder()).or_else(|| {
            let mut found = None;
            threads::for_each(self, |thread| {
                found = found
                    .take()
                    .or_else(|| through(format!("{}/task/{thread}", self.folder())))
            })
            .ok()?;
            found
        })
    }

    /// Fails if the process has gone, or if the kernel would refuse perf events on it.
    pub fn check_access(self) -> io::Result<()> {
        fs::File::open(self.folder_of(self.id()).join("maps")).map(drop)
    }

    /// The program's threads, oldest first.
    pub fn threads(self) -> io::Result<Vec<u32>> {
        if let Self::This = self {
            return threads::of_program();
        }
        let mut all = Vec::new();
        threads::for_each(self, |thread| all.push(thread)).map(|()| all)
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
    pub(super) fn memory(self) -> Option<(PathBuf, Vec<(Mapping, bool)>)> {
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
