//! `/proc/PID/pagemap`, which has a word for each page. The kernel lets go of the process's mappings after each 2 MiB
//! of them, so reading it holds nobody up for long.

use crate::platform::residence::PAGE;
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

const WINDOW_PAGES: u64 = 4096;

pub(super) const PRESENT: u64 = 1 << 63;
pub(super) const SWAPPED: u64 = 1 << 62;
/// Or of shared memory.
pub(super) const OF_A_FILE: u64 = 1 << 61;
pub(super) const GUARD: u64 = 1 << 58;
/// No other process has the page. The page of zeros is everybody's.
pub(super) const EXCLUSIVE: u64 = 1 << 56;

pub(super) struct PageMap {
    file: File,
    /// The pages whose words are in the buffer.
    window: Range<u64>,
    buffer: Vec<u8>,
}

impl PageMap {
    pub fn open(folder: &str) -> Option<Self> {
        Some(Self {
            file: File::open(format!("{folder}/pagemap")).ok()?,
            window: 0..0,
            buffer: Vec::new(),
        })
    }

    /// Visits the stretches of pages that are alike in the flags above, and have any. To spare system calls, it may read
    /// ahead up to `wanted_until`.
    pub fn visit(
        &mut self,
        addresses: Range<u64>,
        wanted_until: u64,
        mut visit: impl FnMut(Range<u64>, u64),
    ) -> Option<()> {
        let flags = |word: &[u8; 8]| {
            u64::from_ne_bytes(*word) & (PRESENT | SWAPPED | OF_A_FILE | GUARD | EXCLUSIVE)
        };
        let (mut page, end) = (addresses.start / PAGE, addresses.end / PAGE);
        while page < end {
            if !self.window.contains(&page) {
                let window = page..(wanted_until / PAGE).max(end).min(page + WINDOW_PAGES);
                self.window = 0..0;
                self.buffer.resize((window.end - page) as usize * 8, 0);
                self.file.read_exact_at(&mut self.buffer, page * 8).ok()?;
                self.window = window;
            }
            let index = |page: u64| (page - self.window.start) as usize;
            let words = &self.buffer.as_chunks().0[index(page)..index(end.min(self.window.end))];
            for alike in words.chunk_by(|a, b| flags(a) == flags(b)) {
                let next = page + alike.len() as u64;
                if flags(&alike[0]) != 0 {
                    visit(page * PAGE..next * PAGE, flags(&alike[0]));
                }
                page = next;
            }
        }
        Some(())
    }
}
