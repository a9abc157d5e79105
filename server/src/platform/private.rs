//! Files and folders that are their owner's alone.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use tempfile::NamedTempFile;

#[cfg(all(windows, target_arch = "x86_64"))]
pub use heapline::__owner::{create_private_file as create_new, restrict};

/// Options for reading and writing. On Windows, a file that they create is only as private as its folder.
pub fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    #[cfg(unix)]
    options.mode(0o600);
    options
}

#[cfg(not(all(windows, target_arch = "x86_64")))]
pub fn create_new(path: &Path) -> io::Result<File> {
    options().create_new(true).open(path)
}

/// A file that is to [`replace`] `path` once it is whole.
pub fn temporary_beside(path: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(prefix)
        .make_in(path.parent().unwrap_or(Path::new("")), create_new)
}

pub fn replace(path: &Path, temporary: NamedTempFile) -> io::Result<()> {
    let mut temporary = temporary.into_temp_path();
    super::replace_file(&temporary, path).map(|()| temporary.disable_cleanup(true))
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
    create_new(path).or_else(|_| options().create(true).truncate(true).open(path))
}

/// Along with any missing folders above it. One that exists is left as it is.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let (mut builder, needs_restricting) = (DirBuilder::new(), cfg!(windows) && !path.exists());
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)?;
    match needs_restricting {
        true => restrict(path),
        false => Ok(()),
    }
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

#[cfg(all(windows, not(target_arch = "x86_64")))]
pub fn restrict(_path: &Path) -> io::Result<()> {
    Ok(())
}
