//! Files and folders that are their owner's alone. Without Unix's modes, they get what their folder passes on.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Options for reading and writing. A file that they create is private.
pub fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    #[cfg(unix)]
    options.mode(0o600);
    options
}

/// An empty file in place of any earlier one. A link or a device is written through.
pub fn create(path: &Path) -> io::Result<File> {
    // Whoever has the old file open must not get to read the new one.
    if fs::symlink_metadata(path).is_ok_and(|old| old.is_file()) {
        drop(fs::remove_file(path));
    }
    if fs::metadata(path).is_ok_and(|old| old.is_file()) {
        restrict(path)?;
    }
    options().create(true).truncate(true).open(path)
}

/// Along with any missing folders above it. One that exists is left as it is.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)
}

/// Takes away the rights of everyone but the owner. A folder that is meant for all, like `/tmp`, is refused.
#[cfg(unix)]
pub fn restrict(path: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    match fs::metadata(path)?.mode() {
        mode if mode & STICKY != 0 => Err(io::ErrorKind::PermissionDenied.into()),
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o7700)),
    }
}

#[cfg(not(unix))]
pub fn restrict(_path: &Path) -> io::Result<()> {
    Ok(())
}
