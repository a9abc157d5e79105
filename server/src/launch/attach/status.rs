//! What `/proc` says of a thread.

use std::fs;

pub(super) struct Status(String);

impl Status {
    /// `None` if there is no such thread.
    pub fn of(thread: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{thread}/status")).ok()?;
        Some(Self(String::from_utf8_lossy(&text).into()))
    }

    pub fn ours() -> Self {
        Self::of(std::process::id()).unwrap_or(Self(String::new()))
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    /// Empty if the kernel has no such field.
    pub fn field(&self, name: &str) -> &str {
        let mut lines = self.0.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    pub fn number(&self, name: &str) -> u32 {
        self.field(name).parse().unwrap_or(0)
    }

    pub fn is_in(&self, states: &[char]) -> bool {
        self.field("State").starts_with(states)
    }

    pub fn has_ended(&self) -> bool {
        self.is_in(&['Z', 'X'])
    }
}

/// The process's threads, oldest first. A main thread that has ended is still among them.
pub(super) fn threads(process: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

pub(super) fn is_alive(thread: u32) -> bool {
    Status::of(thread).is_some_and(|status| !status.has_ended())
}
