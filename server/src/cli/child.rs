//! Starts the profiled program, and stands in for it towards the shell.

use super::preload::Library;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::process::{ExitCode, ExitStatus};
use tokio::process::{Child, Command};

#[derive(Debug, thiserror::Error)]
#[error("cannot start {}", program.display())]
pub(super) struct CannotStart {
    program: OsString,
    source: io::Error,
}

impl CannotStart {
    /// As a shell would give it.
    pub fn status(&self) -> u8 {
        if self.source.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// The program to profile.
#[derive(clap::Args)]
pub(super) struct ProgramArgs {
    /// Also profile each process that the program forks or starts, as a run of its own
    #[arg(long)]
    pub follow: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

impl ProgramArgs {
    /// Starts it pointed at the server, with our standard streams. Keep the library until it has ended.
    pub fn spawn(&self, server: &Destination) -> anyhow::Result<(Child, Option<Library>)> {
        let (program, arguments) = (&self.command[0], &self.command[1..]);
        let mut command = server.command(program);
        let library = Library::preload(command.args(arguments), self.follow)?;
        Ok((command.spawn().map_err(|source| CannotStart { program: program.clone(), source })?, library))
    }
}

/// Where a program that we start connects.
pub(super) struct Destination {
    pub address: SocketAddr,
    pub token: Option<String>,
}

impl Destination {
    pub fn command(&self, program: &OsString) -> Command {
        let mut command = Command::new(program);
        command.env("HEAPLINE_URL", format!("ws://{}", self.address));
        command.envs(self.token.iter().map(|token| ("HEAPLINE_TOKEN", token)));
        command
    }
}

pub(super) use platform::{Signals, exit_code};

#[cfg(unix)]
mod platform {
    use super::*;
    use rustix::process::{Pid, Signal, getpgrp, kill_process};
    use std::os::unix::process::ExitStatusExt;
    use std::task::Poll;
    use tokio::signal::unix::{self, SignalKind};

    const CAUGHT: [Signal; 6] =
        [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

    /// While this exists, signals do not end us.
    pub struct Signals(Vec<(Signal, unix::Signal)>);

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
            // A handler would take the place of "ignored", as under nohup, for the program too.
            CAUGHT
                .into_iter()
                .filter(|&signal| !is_ignored(signal))
                .map(listen)
                .collect::<io::Result<_>>()
                .map(Self)
        }

        pub async fn next(&mut self) -> Signal {
            std::future::poll_fn(|context| {
                let mut signals = self.0.iter_mut();
                let caught = signals
                    .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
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
                let has_it = (signal == Signal::INT || signal == Signal::QUIT) && is_in_foreground();
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !has_it) {
                    // It may have just ended.
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }

    fn is_in_foreground() -> bool {
        std::fs::File::open("/dev/tty")
            .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
    }

    /// Only Linux tells this without `unsafe`.
    fn is_ignored(signal: Signal) -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    }

    /// A shell's number for the status: 128 more than the signal, if one ended the program.
    pub fn exit_code(status: ExitStatus) -> ExitCode {
        ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

#[cfg(not(unix))]
mod platform {
    use super::*;

    /// The console sends Ctrl+C to the child itself.
    pub struct Signals;

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) {
            drop(tokio::signal::ctrl_c().await);
        }

        pub async fn wait(&mut self, child: &mut Child) -> io::Result<(ExitStatus, bool)> {
            let mut stopped = false;
            loop {
                tokio::select! {
                    status = child.wait() => return Ok((status?, stopped)),
                    () = self.next() => stopped = true,
                }
            }
        }
    }

    pub fn exit_code(status: ExitStatus) -> ExitCode {
        ExitCode::from(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
    }
}
