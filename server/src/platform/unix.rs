//! Signals, exit statuses and limits on Unix.

use super::sender;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::task::Poll;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

/// A restarted server gets its port back at once.
pub const REUSES_ADDRESSES: bool = true;

const CAUGHT: [Signal; 6] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
];

const KEYS: [Signal; 2] = [Signal::INT, Signal::QUIT];

/// While this exists, signals do not end us.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let listen = |signal: Signal| {
            if KEYS.contains(&signal) {
                sender::watch(signal)?;
            }
            Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?))
        };
        let ignored = ignored_signals();
        // A handler would take the place of "ignored", as under nohup, for the program too.
        CAUGHT
            .into_iter()
            .filter(|&signal| ignored >> (signal.as_raw() - 1) & 1 == 0)
            .map(listen)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            let caught = signals.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Passes signals on until the child ends. Also returns whether one of them asked to stop.
    pub async fn wait(&mut self, child: &mut Child) -> io::Result<(ExitStatus, bool)> {
        let mut stopped = false;
        loop {
            let signal = tokio::select! {
                status = child.wait() => return Ok((status?, stopped)),
                signal = self.next() => signal,
            };
            stopped |= signal != Signal::USR1 && signal != Signal::USR2;
            // A terminal sends its keys' signals to the child itself.
            let has_it = KEYS.contains(&signal) && sender::was_terminal();
            if let Some(pid) = child
                .id()
                .and_then(|id| Pid::from_raw(id as i32))
                .filter(|_| !has_it)
            {
                // The process may have just ended.
                let _ = kill_process(pid, signal);
            }
        }
    }
}

/// A bit for each signal that is ignored, which only Linux tells without `unsafe`.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.unwrap_or(0)
}

/// A shell's number for the status: 128 more than the signal, if one ended the program.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}

/// Keeps a terminal's Ctrl+C from the command.
pub fn shield_from_terminal(command: &mut Command) {
    command.process_group(0);
}

/// Renames a file, in place of one that may be open.
pub fn replace_file(new: &Path, old: &Path) -> io::Result<()> {
    std::fs::rename(new, old)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

/// Each program takes a few files, and the usual soft limit is 1,024. A child would inherit this.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    ) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

pub fn inode(file: &std::fs::Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(file))
}
