//! The same names as `unix`, for Windows.

use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::{fs, io};
use tokio::process::{Child, Command};
use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};

/// On Windows that would let another program take the port over.
pub const REUSES_ADDRESSES: bool = false;

/// While this exists, the console's events do not end us. It sends them to the child itself.
pub struct Signals(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(
            windows::ctrl_c()?,
            windows::ctrl_break()?,
            windows::ctrl_close()?,
            windows::ctrl_shutdown()?,
        ))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
            _ = self.3.recv() => {}
        }
    }

    /// Also returns whether we were asked to stop.
    pub async fn wait(&mut self, child: &mut Child) -> io::Result<(ExitStatus, bool)> {
        let mut stopped = false;
        loop {
            tokio::select! {
                biased;
                () = self.next() => stopped = true,
                status = child.wait() => return Ok((status?, stopped)),
            }
        }
    }
}

/// A status that does not fit, such as a crash's, is 1.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(
        status
            .code()
            .and_then(|code| u8::try_from(code).ok())
            .unwrap_or(1),
    )
}

/// Keeps the console's Ctrl+C from the command.
pub fn shield_from_terminal(command: &mut Command) {
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

pub fn is_out_of_descriptors(_: &io::Error) -> bool {
    false
}

pub fn raise_file_limit() {}

/// Renames a file, in place of one that may be open. Only NTFS does that in one step.
pub fn replace_file(new: &Path, old: &Path) -> io::Result<()> {
    match fs::rename(new, old) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && old.is_file() => {
            let aside = new.with_added_extension("old");
            fs::rename(old, &aside)?;
            fs::rename(new, old).inspect_err(|_| drop(fs::rename(&aside, old)))?;
            drop(fs::remove_file(aside));
            Ok(())
        }
        renamed => renamed,
    }
}

/// No file here is one that a Linux process had mapped.
pub fn inode(_file: &fs::Metadata) -> Option<u64> {
    None
}
