//! The words for how a process ended.

use crate::v1::{Ending, EndingKind};
use std::fmt::{self, Display};

impl Ending {
    /// Whether the process exited with status 0.
    pub fn is_success(&self) -> bool {
        self.exit_status == Some(0)
    }
}

/// Goes on a sentence that begins with the program, as in "was killed by SIGSEGV".
impl Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            EndingKind::Unknown => write!(out, "died of an unknown cause"),
            EndingKind::Exited => write!(out, "exited with status {}", self.exit_status()),
            EndingKind::Killed => write!(out, "was killed by {}", self.signal()),
            EndingKind::OutOfMemory => write!(out, "was killed by the out-of-memory killer"),
            EndingKind::Exec => write!(out, "called exec"),
        }
    }
}
