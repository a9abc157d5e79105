//! A real second user of this machine.

use crate::process::launching;
use std::process::Command;

pub const STRANGER: u32 = 65534;

const BECOME: &str = "import os, sys; user = int(sys.argv[1]); os.setgroups([]); os.setgid(user); os.setuid(user); \
    os.execvp(sys.argv[2], sys.argv[2:])";

pub struct Stranger(Vec<String>);

impl Stranger {
    /// Skips the test unless we are root, or may use `sudo`.
    #[track_caller]
    pub fn find() -> Option<Self> {
        let (user, by_number) = (STRANGER.to_string(), format!("#{STRANGER}"));
        let ways = [
            &["python3", "-c", BECOME, &user][..],
            &["sudo", "-n", "-E", "-u", &by_number],
        ];
        let found = ways
            .into_iter()
            .map(|way| Self(way.iter().map(|&word| word.into()).collect()))
            .find(|way| {
                let id = way.runs(Command::new("id").arg("-u")).output();
                id.is_ok_and(|id| id.stdout.trim_ascii() == user.as_bytes())
            });
        if found.is_none() {
            prerequisites::skip("becoming another user needs root or sudo");
        }
        found
    }

    /// A command that starts as us, and becomes that user and then `command`.
    pub fn runs(&self, command: &Command) -> Command {
        let mut launcher = Command::new(&self.0[0]);
        launching(launcher.args(&self.0[1..]), command);
        launcher
    }
}
