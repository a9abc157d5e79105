//! The same names as `unix`, for everywhere else.

use std::io;
use std::process::{ExitCode, ExitStatus};
use tokio::process::{Child, Command};

/// On Windows that would let another program take the port over.
pub const REUSES_ADDRESSES: bool = false;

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
    ExitCode::from(
        status
            .code()
            .and_then(|code| u8::try_from(code).ok())
            .unwrap_or(1),
    )
}

pub fn shield_from_terminal(_command: &mut Command) {}

pub fn raise_file_limit() {}
