//! Watches a program's process for its end, and finds out how that came.

use super::oom::OomWatch;
use heapline::__launcher::{peer_handle, reaped_status};
use heapline_proto::v1::{Ending, EndingKind};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::{fs::FileExt, process::ExitStatusExt};
use std::process::ExitStatus;
use std::time::Duration;

/// By number, from 1.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub(super) struct Process {
    pub id: Pid,
    /// Tells of the process's end even while it is a zombie. Linux has these since 5.3.
    handle: Option<OwnedFd>,
    memory: Memory,
    oom: OomWatch,
}

/// The address space that has the ledger in it.
enum Memory {
    /// Its list of mappings, which reads as empty once it is gone, be that by death or by `exec`.
    Watched(File),
    Gone,
    /// We may not look.
    Hidden,
}

impl Process {
    pub fn of_peer(id: Pid, socket: BorrowedFd<'_>) -> Self {
        Self::new(id, peer_handle(socket))
    }

    pub fn new(id: Pid, handle: Option<OwnedFd>) -> Self {
        Self {
            id,
            handle: handle.or_else(|| pidfd_open(id, PidfdFlags::empty()).ok()),
            oom: OomWatch::new(id),
            memory: Memory::Hidden,
        }
    }

    /// Watches the address space that has the ledger with this inode, which we have mapped too. A program that
    /// `has_let_go` of its ledger may lack it without having left.
    pub fn watch_memory(&mut self, inode: u64, has_let_go: impl FnOnce() -> bool) {
        // Some sandboxes list no inodes.
        let is_listed = || find_mapping("/proc/self/maps", inode).is_some_and(|(_, found)| found);
        self.memory = match find_mapping(&maps_of(self.id), inode) {
            None => Memory::Hidden,
            Some((_, false)) if !has_let_go() && is_listed() => Memory::Gone,
            Some((maps, _)) => Memory::Watched(maps),
        };
    }

    /// Whether the program can do nothing more.
    pub fn has_left(&self) -> bool {
        self.memory.is_gone() || self.dies_within(Duration::ZERO)
    }

    /// Call it often, so that another process's death is not taken for the cause of this one's.
    pub fn keep_up(&mut self) {
        if self.oom.is_due() && !self.has_left() {
            self.oom.count();
        }
    }

    pub fn dies_within(&self, time: Duration) -> bool {
        let Some(handle) = &self.handle else {
            std::thread::sleep(time);
            return test_kill_process(self.id) == Err(rustix::io::Errno::SRCH)
                || self.zombie_status().is_some();
        };
        let time = Timespec::try_from(time).unwrap_or_default();
        poll(&mut [PollFd::new(handle, PollFlags::IN)], Some(&time)) == Ok(1)
    }

    /// Whether another program lives in the process. `has_new_run` says that one has been heard from.
    pub fn is_taken_over(&self, has_new_run: bool) -> bool {
        let has_memory = || match File::open(maps_of(self.id)) {
            Ok(maps) => !is_empty(&maps),
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        };
        self.memory.is_gone() && (has_new_run || has_memory() && !self.dies_within(Duration::ZERO))
    }

    /// What the kernel tells of a process that has died. Before Linux 6.15, that is nothing once it has been reaped.
    pub fn status(&self) -> Option<ExitStatus> {
        let reaped = || reaped_status(self.handle.as_ref()?.as_fd());
        reaped().or_else(|| self.zombie_status()).or_else(reaped)
    }

    fn zombie_status(&self) -> Option<ExitStatus> {
        // Whoever may not read this link is shown a status of 0.
        let link = fs::read_link(format!("/proc/{}/exe", self.id));
        link.err()
            .filter(|error| error.kind() == ErrorKind::NotFound)?;
        let stat = fs::read(format!("/proc/{}/stat", self.id)).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The state, the number of threads and the status are the third, 20th and 52nd fields.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let status = fields
            .get(49)
            .filter(|_| (fields[0], fields[17]) == ("Z", "1"))?;
        status.parse().ok().map(ExitStatus::from_raw)
    }

    pub fn ending(&self, status: ExitStatus) -> Ending {
        let kind = match status.signal() {
            None => EndingKind::Exited,
            Some(libc::SIGKILL) if self.oom.has_just_killed() => EndingKind::OutOfMemory,
            Some(_) => EndingKind::Killed,
        };
        let name = |number: i32| match SIGNALS.split(' ').nth(number as usize - 1) {
            Some(name) => format!("SIG{name}"),
            None => format!("signal {number}"),
        };
        Ending {
            kind: kind.into(),
            exit_status: status.code().map(i32::cast_unsigned),
            signal: status.signal().map(name),
        }
    }
}

impl Memory {
    fn is_gone(&self) -> bool {
        match self {
            Self::Watched(maps) => is_empty(maps),
            Self::Gone => true,
            Self::Hidden => false,
        }
    }
}

/// A list of mappings, and whether it has this inode. `None` if it is empty, as it is once the main thread has ended.
fn find_mapping(path: &str, inode: u64) -> Option<(File, bool)> {
    let (mut maps, mut text, inode) = (File::open(path).ok()?, Vec::new(), inode.to_string());
    maps.read_to_end(&mut text)
        .ok()
        .filter(|&length| length > 0)?;
    let is_wanted = |line: &str| line.split_whitespace().nth(4) == Some(&inode);
    Some((maps, String::from_utf8_lossy(&text).lines().any(is_wanted)))
}

fn maps_of(process: Pid) -> String {
    format!("/proc/{process}/maps")
}

fn is_empty(maps: &File) -> bool {
    matches!(maps.read_at(&mut [0], 0), Ok(0))
}
