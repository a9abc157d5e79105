//! How far past its size a block is searched for pointers.

use super::{Blocks, blocks::slack_of, glibc, pages::Pages};
use crate::platform::{inspect::stopped::LoadedCode, is_our_library};
use std::ops::Range;

/// Whether the program asks its allocator how much room a block really has, and so may keep pointers past its size.
#[derive(Clone, Copy)]
pub(super) enum Slack {
    Unused,
    ByHeader,
    Guessed,
}

impl Slack {
    pub fn of(code: &[LoadedCode], malloc_is_glibcs: bool) -> Self {
        let asks = |name: &[u8]| {
            [&b"usable_size"[..], b"nallocx", b"sallocx", b"good_size"]
                .iter()
                .any(|end| name.ends_with(end))
        };
        let others = code.iter().filter(|file| !is_our_library(file.module()));
        // An allocator in the executable is called without an import.
        let has_own =
            || (code.first().and_then(LoadedCode::symbols)).is_some_and(|all| all.has(true, asks));
        match others
            .filter_map(LoadedCode::dynamic_symbols)
            .any(|dynamic| dynamic.has(false, asks))
        {
            true if malloc_is_glibcs => Self::ByHeader,
            is_imported if is_imported || !malloc_is_glibcs && has_own() => Self::Guessed,
            _ => Self::Unused,
        }
    }

    pub fn is_used(self) -> bool {
        !matches!(self, Self::Unused)
    }

    pub fn extent(self, blocks: &Blocks, index: usize, pages: &mut Pages) -> Range<u64> {
        let block = blocks.addresses(index);
        let guess = || {
            let next = blocks
                .starts
                .get(index + 1)
                .map_or(u64::MAX, |&next| next.max(block.end));
            next.min(block.end + slack_of(block.end - block.start))
        };
        block.start..match self {
            Self::Unused => block.end,
            Self::ByHeader => {
                glibc::chunk_of(&block, pages).map_or_else(guess, |size| block.start + size - 8)
            }
            Self::Guessed => guess(),
        }
    }
}
