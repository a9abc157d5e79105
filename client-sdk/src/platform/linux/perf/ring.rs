//! One processor's buffer, which the kernel writes and we read in place.
#![allow(unsafe_code)]

use super::{Record, event};
use crate::platform::pages::page_bytes;
use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    ptr, slice,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// Where the first page keeps the positions, in words.
const HEAD: usize = 128;
const TAIL: usize = 129;

pub(crate) struct Ring {
    pub processor: u32,
    pub(super) owner: OwnedFd,
    address: usize,
    bytes: usize,
}

/// A stretch of a ring, which may wrap around its end.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    ring: &'a [AtomicU64],
    start: usize,
    pub len: usize,
}

impl Words<'_> {
    pub fn get(&self, index: usize) -> Option<u64> {
        (index < self.len)
            .then(|| self.ring[(self.start + index) & (self.ring.len() - 1)].load(Relaxed))
    }

    pub fn part(&self, start: usize, len: usize) -> Option<Self> {
        (start.checked_add(len)? <= self.len).then(|| Self {
            ring: self.ring,
            start: self.start + start,
            len,
        })
    }
}

impl Ring {
    /// `bytes` is a power of two, and counts against the limit on locked memory.
    pub fn open(processor: u32, bytes: usize) -> io::Result<Self> {
        if bytes < page_bytes() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let owner = event::open_idle(processor)?;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let mapping = unsafe {
            libc::mmap(
                ptr::null_mut(),
                page_bytes() + bytes,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED,
                owner.as_raw_fd(),
                0,
            )
        };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            processor,
            owner,
            address: mapping.expose_provenance(),
            bytes,
        })
    }

    fn mapping(&self) -> &[AtomicU64] {
        let start = ptr::with_exposed_provenance(self.address);
        // SAFETY: the mapping is this long and lasts until we are dropped.
        unsafe { slice::from_raw_parts(start, (page_bytes() + self.bytes) / 8) }
    }

    /// The records that have not been released, oldest first.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records_after(&mut 0)
    }

    /// Those of them from a position on, which is then moved to their end. One that is released meanwhile may be garbled.
    pub(super) fn records_after<'a>(
        &'a self,
        position: &mut u64,
    ) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let mapping = self.mapping();
        let start = mapping[TAIL].load(Relaxed).max(*position);
        *position = mapping[HEAD].load(Acquire);
        let mut unread = Words {
            ring: &mapping[page_bytes() / 8..],
            start: start as usize / 8,
            len: position.saturating_sub(start) as usize / 8,
        };
        std::iter::from_fn(move || {
            let len = (unread.get(0)? >> 48) as usize / 8;
            let record = Record::new(unread.part(0, len)?)?;
            unread = unread.part(len, unread.len - len)?;
            Some(record)
        })
    }

    pub fn unread_bytes(&self) -> usize {
        let mapping = self.mapping();
        (mapping[HEAD].load(Acquire)).wrapping_sub(mapping[TAIL].load(Relaxed)) as usize
    }

    /// Gives the room of the oldest records back to the kernel.
    pub fn release(&self, bytes: usize) {
        self.mapping()[TAIL].fetch_add(bytes as u64, Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let start = ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        unsafe { libc::munmap(start, page_bytes() + self.bytes) };
    }
}
