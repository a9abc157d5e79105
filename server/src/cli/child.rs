//! Starts the profiled program, and stands in for it towards the shell.

use crate::platform::Library;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use tokio::process::{Child, Command};

pub(super) use crate::platform::{Signals, exit_code};

#[derive(Debug, thiserror::Error)]
#[error("cannot start {}", program.display())]
pub(super) struct CannotStart {
    program: OsString,
    source: io::Error,
}

impl CannotStart {
    /// As a shell would give it.
    pub fn status(&self) -> u8 {
        if self.source.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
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
        Ok((
            command.spawn().map_err(|source| CannotStart {
                program: program.clone(),
                source,
            })?,
            library,
        ))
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
