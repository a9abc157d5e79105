//! Reads the kernel's log of one thread's context switches.
#![allow(unsafe_code)]

use super::perf;
use crate::{monotonic, platform::Observation};
use std::{
    io,
    os::fd::AsRawFd,
    ptr, slice,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

const PAGE_WORDS: usize = 512;
/// Room for 1,024 switches, which counts against the user's limit on locked memory.
const DATA_WORDS: usize = 8 * PAGE_WORDS;
const MAPPED_BYTES: usize = (PAGE_WORDS + DATA_WORDS) * 8;
/// Where the first page keeps the positions, in words.
const HEAD: usize = 128;
const TAIL: usize = 129;

const RECORD_SWITCH: u32 = 14;
const SWITCHED_OUT: u64 = 1 << (32 + 13);
const PREEMPTED: u64 = 1 << (32 + 14);

pub(super) struct SwitchLog {
    thread: u32,
    /// The mapping keeps the event alive, so it needs no descriptor.
    address: usize,
    /// The kernel's monotonic time at our time zero.
    epoch_ns: u64,
    /// When the thread left the CPU, and whether it was preempted.
    left: Option<(u64, bool)>,
}

impl SwitchLog {
    pub fn open(thread: u32) -> io::Result<Self> {
        let event = perf::context_switches(thread)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let mapping = unsafe {
            libc::mmap(
                ptr::null_mut(),
                MAPPED_BYTES,
                access,
                libc::MAP_SHARED,
                event.as_raw_fd(),
                0,
            )
        };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // Being preempted between the two readings can only make the difference smaller.
        let epoch_ns = (0..3)
            .map(|_| kernel_now_ns().saturating_sub(monotonic::now_ns()))
            .max()
            .unwrap_or(0);
        Ok(Self {
            thread,
            address: mapping.expose_provenance(),
            epoch_ns,
            left: None,
        })
    }

    pub fn harvest(&mut self, visit: &mut impl FnMut(Observation<'_>)) {
        // SAFETY: the mapping is this long and lasts until we are dropped.
        let words: &[AtomicU64] = unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(self.address), MAPPED_BYTES / 8)
        };
        let word_at =
            |byte: u64| words[PAGE_WORDS + (byte / 8) as usize % DATA_WORDS].load(Relaxed);
        let (mut position, end) = (words[TAIL].load(Relaxed), words[HEAD].load(Acquire));
        while position < end {
            let header = word_at(position);
            let time_ns = word_at(position + 8).saturating_sub(self.epoch_ns);
            position += (header >> 48).max(8);
            // Any other record says that some were lost, so the next arrival has no known departure.
            match (header as u32, header & SWITCHED_OUT != 0, self.left.take()) {
                (RECORD_SWITCH, true, _) => self.left = Some((time_ns, header & PREEMPTED != 0)),
                (RECORD_SWITCH, false, Some((start_ns, preempted))) => {
                    let length = Duration::from_nanos(time_ns.saturating_sub(start_ns));
                    visit(Observation::OffCpu {
                        thread: self.thread,
                        start_ns,
                        length,
                        preempted,
                    });
                }
                _ => {}
            }
        }
        words[TAIL].store(end, Release);
    }
}

impl Drop for SwitchLog {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers to it any more.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), MAPPED_BYTES) };
    }
}

fn kernel_now_ns() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
