//! `/proc/PID/pagemap`, which has a word for each page. The kernel lets go of the process's mappings after each 2 MiB
//! of them, so reading it holds nobody up for long.
#![allow(unsafe_code)]

use crate::platform::residence;
use std::{
    fs::File,
    ops::Range,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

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

    /// The stretches that are in memory or swapped out, in time that follows their number. `None` before Linux 6.7.
    pub fn used_stretches(&self, Range { mut start, end }: Range<u64>) -> Option<Vec<Range<u64>>> {
        const PAGEMAP_SCAN: u64 = 0xc060_6610;
        const PRESENT_OR_SWAPPED: u64 = 1 << 3 | 1 << 4;
        let (mut stretches, mut found) = (Vec::new(), [[0u64; 3]; 256]);
        while start < end {
            let (place, room) = (
                found.as_mut_ptr().expose_provenance() as u64,
                found.len() as u64,
            );
            let mut question = [
                96,
                0,
                start,
                end,
                0,
                place,
                room,
                0,
                0,
                0,
                PRESENT_OR_SWAPPED,
                PRESENT_OR_SWAPPED,
            ];
            // SAFETY: this is a `pm_scan_arg`, and the kernel writes to it and to no more regions than it has room for.
            let count = unsafe {
                libc::ioctl(
                    self.file.as_raw_fd(),
                    PAGEMAP_SCAN as libc::Ioctl,
                    &raw mut question,
                )
            };
            stretches.extend(
                found
                    .get(..usize::try_from(count).ok()?)?
                    .iter()
                    .map(|&[start, end, _]| start..end),
            );
            start = Some(question[4])
                .filter(|&reached| reached > start)?
                .max(stretches.last().map_or(0, |last| last.end));
        }
        Some(stretches)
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
        let (mut page, end) = (
            addresses.start / residence::page(),
            addresses.end / residence::page(),
        );
        while page < end {
            if !self.window.contains(&page) {
                let window = page..(wanted_until / residence::page())
                    .max(end)
                    .min(page + WINDOW_PAGES);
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
                    visit(
                        page * residence::page()..next * residence::page(),
                        flags(&alike[0]),
                    );
                }
                page = next;
            }
        }
        Some(())
    }
}
