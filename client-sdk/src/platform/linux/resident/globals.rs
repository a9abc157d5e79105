//! Reads from a program's file how far its variables reach beyond it.

use crate::platform::linux::inspect::elf::Segments;
use std::fs::{self, File};

/// The memory that an executable or library asks for beyond what its file holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Globals {
    pub zeroed_bytes: u64,
    pub thread_local_bytes: u64,
}

impl Globals {
    /// `None` if the file cannot be read, as when it has been deleted.
    pub fn of(path: &str) -> Option<Self> {
        // Opening a device could have effects.
        let segments = match fs::metadata(path).ok()?.is_file() {
            true => Segments::read(&File::open(path).ok()?, 0),
            false => None,
        };
        Some(segments.map_or_else(Self::default, |segments| Self {
            zeroed_bytes: segments.zeroed_bytes(),
            thread_local_bytes: segments.thread_local_bytes(),
        }))
    }
}
