//! Puts the library where a process can load it, whose files need not be ours.

use super::program::LIBRARY_NAME;
use crate::launch::preload::LIBRARY_BYTES;
use anyhow::{Context, Result};
use heapline_proto::v1::Module;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags, fstatvfs, openat};
use std::fs::{File, Permissions};
use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;

const FOLDERS: [&str; 4] = ["tmp", "var/tmp", "dev/shm", "run"];
/// A link in a container would be followed to our own files.
const ONLY_FOLDERS: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Where a loaded copy of this very library has the hooks that time waits. Its file is gone by now.
pub(super) fn wait_hooks(loaded: &Module) -> Option<Range<u64>> {
    let elf = ElfFile64::<Endianness>::parse(LIBRARY_BYTES).ok()?;
    let section = elf.section_by_name("heapline_waits")?;
    let start = loaded.load_bias.wrapping_add(section.address());
    (elf.build_id().ok()?.unwrap_or_default() == loaded.build_id)
        .then(|| start..start.saturating_add(section.size()))
}

/// The file is deleted when this is dropped.
pub(super) struct Delivery {
    path: String,
    _own: TempDir,
    /// The path of that folder leads through this.
    _folder: OwnedFd,
}

impl Delivery {
    pub fn to(process: u32) -> Result<Self> {
        let root = super::status::threads(process)
            .into_iter()
            .find_map(|thread| File::open(format!("/proc/{thread}/root")).ok());
        let root = OwnedFd::from(root.context("cannot reach its files")?);
        let mut folders = FOLDERS.into_iter();
        (folders.find_map(|folder| Self::into(&root, folder)))
            .context("none of its /tmp, /var/tmp, /dev/shm and /run lets us write a library that it could load")
    }

    fn into(root: &OwnedFd, path: &str) -> Option<Self> {
        let enter = |folder: OwnedFd, name| openat(folder, name, ONLY_FOLDERS, Mode::empty()).ok();
        let folder = path.split('/').try_fold(root.try_clone().ok()?, enter)?;
        let mount = fstatvfs(&folder).ok()?;
        (!mount.f_flag.contains(StatVfsMountFlags::NOEXEC)).then_some(())?;
        let mut builder = tempfile::Builder::new();
        let private = builder
            .prefix("heapline-")
            .permissions(Permissions::from_mode(0o700));
        let own = private
            .tempdir_in(format!("/proc/self/fd/{}", folder.as_raw_fd()))
            .ok()?;
        let name = own.path().file_name()?.to_str()?;
        let inside = openat(&folder, name, ONLY_FOLDERS, Mode::empty()).ok()?;
        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&inside, LIBRARY_NAME, new, Mode::RUSR).ok()?);
        file.write_all(LIBRARY_BYTES).ok()?;
        file.set_permissions(Permissions::from_mode(0o644)).ok()?;
        File::from(inside)
            .set_permissions(Permissions::from_mode(0o755))
            .ok()?;
        Some(Self {
            path: format!("/{path}/{name}/{LIBRARY_NAME}"),
            _own: own,
            _folder: folder,
        })
    }

    /// As the process knows it.
    pub fn path(&self) -> &str {
        &self.path
    }
}
