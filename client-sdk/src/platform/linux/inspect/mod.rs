//! A process's threads and code, as `/proc` and its files tell them. None of that is trusted, and the process may
//! end at any time.

pub(super) mod elf;
#[cfg(traces)]
pub(crate) mod epoll;
mod image;
mod memory;
mod process;
#[cfg(traces)]
pub(crate) mod stopped;
#[cfg(traces)]
mod symbols;

pub(crate) use image::Image;
pub(crate) use memory::Memory;
pub(crate) use process::Process;
pub(super) use process::status_field;
#[cfg(traces)]
pub(crate) use symbols::{Symbols, Variables};

use std::{
    ffi::OsStr,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// What `maps` says of a mapping.
pub(super) struct MapsLine<'a> {
    pub range: Range<u64>,
    pub access: &'a str,
    offset: u64,
    inode: u64,
    /// A file's path, a name in brackets, or nothing.
    pub name: &'a [u8],
}

impl<'a> MapsLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (next()?.split_once('-')?, next()?, next()?);
        let (_device, inode) = (next()?, next()?);
        Some(Self {
            range: hex(start)?..hex(end)?,
            access,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    }
}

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
        let line = MapsLine::parse(line)?;
        let mapping = Self {
            range: line.range,
            offset: line.offset,
            inode: line.inode,
            path: Self::path_from(line.name),
        };
        Some((mapping, line.access.contains('x')))
    }

    fn is_vdso(&self) -> bool {
        self.path == Path::new("[vdso]")
    }

    /// False for code that was made at run time.
    pub fn may_have_image(&self) -> bool {
        self.inode != 0 || self.is_vdso()
    }
}
