//! The library that this binary carries.

use super::obstacles::Program;
use anyhow::{Context, Result, anyhow};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use tempfile::NamedTempFile;
use tokio::process::Command;

pub static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libheapline.so"));
const FILE_NAME: &str = "libheapline.so";

/// A copy on disk. It stays for the next launch, since writing it takes a quarter of one.
pub struct Library {
    path: PathBuf,
    /// Its folder, whose lock keeps other builds from removing it.
    in_use: File,
}

impl Library {
    /// Has `command` preload the library. If its program cannot, this says why.
    pub fn preload(command: &mut Command, follow: bool) -> Result<Option<Self>> {
        let program = Program::of(command.as_std().get_program());
        if let Some(program) = &program
            && let Some(obstacle) = program.obstacle()
        {
            if !obstacle.links_the_sdk {
                say!(
                    "heapline: cannot profile {}: {}",
                    program.path.display(),
                    obstacle.reason
                );
            }
            // The program may still start others that can be profiled.
            if !(follow && obstacle.is_harmless) {
                return Ok(None);
            }
        }
        if !follow && program.is_some_and(|program| program.needs_no_library()) {
            return Ok(None);
        }
        let library = Self::provide()
            .context("cannot write the library to preload; set TMPDIR to another folder")?;
        let mut preloads = OsString::from(&library.path);
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            preloads.extend([":".into(), others]);
        }
        command.env("LD_PRELOAD", preloads);
        if follow {
            command.env("HEAPLINE_FOLLOW", "on");
        }
        Ok(Some(library))
    }

    fn provide() -> Result<Self> {
        let folders = [
            Some(std::env::temp_dir()),
            dirs::runtime_dir(),
            dirs::cache_dir(),
            Some("/tmp".into()),
        ];
        // The program may change its folder before it starts another.
        let folders = (folders.into_iter()).filter_map(|folder| path::absolute(folder?).ok());
        let mut outcome = Err(anyhow!("no temporary folder may hold programs"));
        for folder in folders.filter(|it| can_preload_from(it)) {
            outcome = Self::keep_in(&folder).with_context(|| format!("in {}", folder.display()));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn keep_in(folder: &Path) -> io::Result<Self> {
        let copies = folder.join(format!("heapline-{}", geteuid().as_raw()));
        let turn = own_folder(&copies)?;
        turn.lock()?;
        let version = copies.join(env!("LIBRARY_HASH"));
        let library = Self {
            path: version.join(FILE_NAME),
            in_use: own_folder(&version)?,
        };
        library.in_use.lock_shared()?;
        // A part of it, as a power cut may leave, would crash every program from then on.
        if !fs::metadata(&library.path).is_ok_and(|file| file.len() == BYTES.len() as u64) {
            remove_unused(&copies)?;
            let mut draft = NamedTempFile::new_in(&version)?;
            draft.write_all(BYTES)?;
            draft
                .as_file()
                .set_permissions(Permissions::from_mode(0o644))?;
            draft.as_file().sync_all()?;
            draft.persist(&library.path)?;
        }
        Ok(library)
    }
}

/// Makes or opens a folder that nobody else can change or lock. A followed child that has become another user can
/// pass through it.
fn own_folder(path: &Path) -> io::Result<File> {
    const MODE: u32 = 0o711;
    drop(DirBuilder::new().mode(MODE).create(path));
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)?;
    let status = folder.metadata()?;
    if status.uid() != geteuid().as_raw() || status.mode() & 0o022 != 0 {
        let reason = format!("others can write to {}", path.display());
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, reason));
    }
    if status.mode() & 0o777 != MODE {
        folder.set_permissions(Permissions::from_mode(MODE))?;
    }
    Ok(folder)
}

/// Removes the libraries of other builds, unless one of those is running.
fn remove_unused(copies: &Path) -> io::Result<()> {
    for version in fs::read_dir(copies)? {
        let version = version?.path();
        let is_ours = version.join(FILE_NAME).exists();
        if is_ours && own_folder(&version).is_ok_and(|folder| folder.try_lock().is_ok()) {
            fs::remove_dir_all(version)?;
        }
    }
    Ok(())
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
