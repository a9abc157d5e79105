//! The library that this binary carries.

use super::obstacles;
use anyhow::{Context, Result};
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use tokio::process::Command;

pub static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libheapline.so"));
const FILE_NAME: &str = "libheapline.so";

/// A copy on disk, which is deleted when this is dropped.
pub struct Library(TempDir);

impl Library {
    /// Has `command` preload the library. If its program cannot, this says why.
    pub fn preload(command: &mut Command, follow: bool) -> Result<Option<Self>> {
        if let Some(obstacle) = obstacles::find(command.as_std().get_program()) {
            if !obstacle.links_the_sdk {
                eprintln!(
                    "heapline: cannot profile {}: {}",
                    obstacle.program.display(),
                    obstacle.reason
                );
            }
            // The program may still start others that can be profiled.
            if !(follow && obstacle.is_harmless) {
                return Ok(None);
            }
        }
        if !follow && obstacles::needs_no_library(command.as_std().get_program()) {
            return Ok(None);
        }
        let library = Self::write()
            .context("cannot write the library to preload; set TMPDIR to another folder")?;
        let mut preloads = OsString::from(library.path());
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            preloads.extend([":".into(), others]);
        }
        command.env("LD_PRELOAD", preloads);
        if follow {
            command.env("HEAPLINE_FOLLOW", "on");
        }
        Ok(Some(library))
    }

    fn write() -> Result<Self> {
        let folders = [
            Some(std::env::temp_dir()),
            dirs::runtime_dir(),
            dirs::cache_dir(),
            Some("/tmp".into()),
        ];
        let folder = folders
            .into_iter()
            .flatten()
            .find(|folder| can_preload_from(folder));
        let folder = folder.context("no temporary folder may hold programs")?;
        // Whatever the umask, nobody else may get to change it.
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("heapline-")
            .permissions(Permissions::from_mode(0o700));
        let library = Self(builder.tempdir_in(folder)?);
        fs::write(library.path(), BYTES)?;
        // A followed child may have become another user.
        fs::set_permissions(library.path(), Permissions::from_mode(0o644))?;
        fs::set_permissions(library.0.path(), Permissions::from_mode(0o755))?;
        Ok(library)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join(FILE_NAME)
    }
}

fn can_preload_from(folder: &Path) -> bool {
    // The loader splits its list at the first two and expands the third, with no way to escape them.
    !folder
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :$".contains(byte))
        && statvfs(folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}
