//! Formats text made at run time without allocating, which would show in the profile.

use std::fmt::{self, Display, Write};

/// Names longer than this are cut, and end in an ellipsis.
pub(super) const MAX_NAME_BYTES: usize = 256;
pub(super) const MAX_EVENT_BYTES: usize = 1024;

struct Buffer<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Buffer<N> {
    fn push(&mut self, text: &str) {
        self.bytes[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }
}

impl<const N: usize> Write for Buffer<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const ELLIPSIS: &str = "…";
        let fits = text.floor_char_boundary(
            N.checked_sub(self.length + ELLIPSIS.len())
                .ok_or(fmt::Error)?,
        );
        self.push(&text[..fits]);
        if fits < text.len() {
            self.push(ELLIPSIS);
            return Err(fmt::Error);
        }
        Ok(())
    }
}

pub(super) fn with_text<const N: usize, T>(value: &dyn Display, read: impl FnOnce(&str) -> T) -> T {
    let mut buffer = Buffer {
        bytes: [0; N],
        length: 0,
    };
    let _ = write!(buffer, "{value}");
    read(str::from_utf8(&buffer.bytes[..buffer.length]).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(with_text::<8, _>(&"abcde", str::to_owned), "abcde");
        assert_eq!(
            with_text::<8, _>(
                &format_args!("{}{}", "éé", String::from("éé")),
                str::to_owned
            ),
            "éé…"
        );
    }
}
