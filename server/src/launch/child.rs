//! Starts the profiled program, and stands in for it towards the shell.

use super::preload::Library;
use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use tokio::process::{Child, Command};

#[derive(Debug, thiserror::Error)]
#[error("cannot start {}", program.display())]
pub struct CannotStart {
    program: OsString,
    source: io::Error,
}

impl CannotStart {
    /// The exit status, as a shell would give it.
    pub fn status(&self) -> u8 {
        if self.source.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    }
}

/// Where a program that we start connects.
pub struct Destination {
    pub address: SocketAddr,
    /// It goes in the environment, which, unlike a command line, other users cannot read.
    pub token: String,
    /// The variable that offers to read the program's ledger from outside.
    pub reader: Option<(&'static str, String)>,
}

impl Destination {
    pub(super) fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// Starts a command line pointed at the server, with our standard streams. Keep the library until it has ended.
    pub fn spawn(
        &self,
        line: &[OsString],
        follow: bool,
    ) -> anyhow::Result<(Child, Option<Library>)> {
        let (program, arguments) = (&line[0], &line[1..]);
        let mut command = self.command(program);
        let library = Library::preload(command.args(arguments), follow)?;
        let child = command.spawn().map_err(|source| CannotStart {
            program: program.clone(),
            source,
        })?;
        crate::platform::raise_file_limit();
        Ok((child, library))
    }

    pub fn command(&self, program: &OsString) -> Command {
        let mut command = without_tokens(Command::new(program));
        command
            .env("HEAPLINE_URL", self.url())
            .envs(self.reader.clone());
        command.env("HEAPLINE_TOKEN", &self.token);
        command
    }
}

/// This server's tokens are not for the programs that it starts.
pub(super) fn without_tokens(mut command: Command) -> Command {
    command
        .env_remove("HEAPLINE_TOKEN")
        .env_remove("HEAPLINE_INGEST_TOKEN");
    command
}
