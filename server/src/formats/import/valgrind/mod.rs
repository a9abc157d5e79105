//! The files of Valgrind's heap profilers.

mod dhat;
mod frames;
mod massif;

pub(super) use dhat::read as read_dhat;
pub(super) use massif::read as read_massif;

/// Whether one of the first lines begins so.
fn has_header(head: &[u8], start: &str) -> bool {
    let lines = head
        .split(|byte| b"\r\n".contains(byte))
        .map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| !line.is_empty()).take(32);
    lines.any(|line| line.starts_with(start.as_bytes()))
}

pub(super) fn is_massif(head: &[u8]) -> bool {
    has_header(head, "cmd:") && has_header(head, "time_unit:")
}

pub(super) fn is_callgrind(head: &[u8]) -> bool {
    has_header(head, "# callgrind format")
        || has_header(head, "cmd:") && has_header(head, "events:")
}

pub(super) fn is_dhat(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"{")
        && memchr::memmem::find(head, b"\"dhatFileVersion\"").is_some()
}
