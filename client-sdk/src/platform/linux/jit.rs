//! Code that was written at run time: the map in which its compiler names it, and the way through its frames.

use super::{Process, inspect::status_field, loader};
use std::{
    ffi::CStr,
    fs::{self, File},
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

pub(crate) static OF_THIS_PROCESS: FramePointers = FramePointers::new();

/// Whether code that has no unwind table is taken to keep a frame pointer. A compiler that writes a map for `perf`
/// does, since `perf` needs it. In other code, following `rbp` could skip callers without a sign.
pub(crate) struct FramePointers {
    is_trusted: AtomicBool,
    doubts: AtomicU32,
}

impl FramePointers {
    pub const fn new() -> Self {
        Self {
            is_trusted: AtomicBool::new(false),
            doubts: AtomicU32::new(0),
        }
    }

    pub fn trust(&self) {
        self.is_trusted.store(true, Relaxed);
    }

    /// Looks for the process's map now and then. A signal handler may call this.
    pub fn are_kept_by(&self, process: Process) -> bool {
        if self.is_trusted.load(Relaxed) {
            return true;
        }
        let doubts = self.doubts.fetch_add(1, Relaxed).wrapping_add(1);
        let has_map = (doubts.is_power_of_two() || doubts.is_multiple_of(256)) && {
            let mut path = [0; 32];
            let _ = write!(&mut path[..], "/tmp/perf-{}.map", process.id());
            CStr::from_bytes_until_nul(&path)
                .ok()
                .and_then(loader::file_version)
                .is_some()
        };
        self.is_trusted.fetch_or(has_map, Relaxed) || has_map
    }
}

/// Where a process would write its map, and how to tell its own from one that somebody else has put there.
pub(crate) struct MapPlace {
    /// Through the process's root, and through ours, which outlives it.
    paths: Vec<PathBuf>,
    user: u32,
    started: SystemTime,
}

impl MapPlace {
    /// `None` if the process has gone.
    pub fn of(process: Process) -> Option<Self> {
        /// The kernel counts a process's start in these, and stamps files with a clock that lags.
        const TICK: Duration = Duration::from_millis(10);
        let (id, folder) = (process.id(), process.folder_of(process.id()));
        let word = |name, at: fn(&str) -> Option<&str>| {
            at(&status_field(&folder, name)?)?.parse::<u32>().ok()
        };
        let user = word("Uid", |ids| ids.split_whitespace().nth(1))?;
        let own_id = word("NSpid", |ids| ids.split_whitespace().last()).unwrap_or(id);
        let status = fs::read(folder.join("stat")).ok()?;
        let after_name = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
        let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
        let uptime = fs::read_to_string("/proc/uptime").ok()?;
        let uptime = Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?;
        let age = uptime.saturating_sub(Duration::from_millis(ticks.saturating_mul(10)));
        let name = format!("tmp/perf-{own_id}.map");
        let ours = (own_id == id).then(|| PathBuf::from("/").join(&name));
        Some(Self {
            paths: [folder.join("root").join(name)]
                .into_iter()
                .chain(ours)
                .collect(),
            user,
            started: SystemTime::now().checked_sub(age + 4 * TICK)?,
        })
    }

    /// `Ok(None)` if there is no such file, or only one that an earlier process with this id has left.
    pub fn open(&self) -> Result<Option<File>, String> {
        for path in &self.paths {
            let Ok(seen) = fs::symlink_metadata(path) else {
                continue;
            };
            let name = path.file_name().unwrap_or_default().display();
            let refusal = |why: &str| format!("/tmp/{name} is not used for names, because {why}.");
            if !seen.is_file() || seen.nlink() != 1 {
                return Err(refusal("it is a link, or no plain file"));
            } else if seen.uid() != self.user || seen.mode() & 0o002 != 0 {
                return Err(refusal(
                    "another user than the process's owns it, or may write to it",
                ));
            } else if seen.modified().is_ok_and(|time| time < self.started) {
                return Ok(None);
            }
            // The path may lead elsewhere by now, and opening a pipe would wait.
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
            let file = File::options().read(true).custom_flags(flags).open(path);
            let file = file.map_err(|error| refusal(&format!("it cannot be opened: {error}")))?;
            let is_same = |opened: fs::Metadata| {
                opened.is_file()
                    && (opened.dev(), opened.ino(), opened.uid())
                        == (seen.dev(), seen.ino(), seen.uid())
            };
            return Ok(file.metadata().is_ok_and(is_same).then_some(file));
        }
        Ok(None)
    }
}
