//! Opening events, and what the kernel allows.
#![allow(unsafe_code)]

use super::Ring;
use crate::platform::linux::{cpu, inspect::status_field, trial};
use std::{
    fs, io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    ptr,
};

const TYPE_SOFTWARE: u32 = 1;
const TASK_CLOCK: u64 = 1;
const MAJOR_FAULTS: u64 = 6;
const DUMMY: u64 = 9;

const DISABLED: u64 = 1;
const INHERIT: u64 = 1 << 1;
const USER_MODE_ONLY: u64 = 1 << 5 | 1 << 6 | 1 << 21;
const LOG_MAPPINGS: u64 = 1 << 8 | 1 << 23;
const LOG_EXEC: u64 = 1 << 9 | 1 << 24;
const LOG_THREADS: u64 = 1 << 13;
const WAKE_BY_BYTES: u64 = 1 << 14;
const STAMP_ALL: u64 = 1 << 18;
const USE_CLOCK_ID: u64 = 1 << 25;
const LOG_SWITCHES: u64 = 1 << 26;
const INHERIT_ONLY_BY_THREADS: u64 = 1 << 35;

/// Thread, time, frame-pointer chain, event id, registers and stack.
const SAMPLE_CONTENT: u64 = 1 << 1 | 1 << 2 | 1 << 5 | 1 << 6 | 1 << 12 | 1 << 13;

const THIS_THREAD: u32 = 0;
const ANY_PROCESSOR: u32 = u32::MAX;

/// The first 96 bytes of `struct perf_event_attr`.
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period_ns: u64,
    sample_content: u64,
    read_format: u64,
    flags: u64,
    wake_bytes: u32,
    unused: [u32; 7],
    registers: u64,
    stack_bytes: u32,
    clock_id: i32,
}

/// An event that does nothing.
static IDLE: Attributes = Attributes {
    kind: TYPE_SOFTWARE,
    size: size_of::<Attributes>() as u32,
    config: DUMMY,
    period_ns: 0,
    sample_content: 0,
    read_format: 0,
    flags: DISABLED | USER_MODE_ONLY | USE_CLOCK_ID | WAKE_BY_BYTES,
    // Nobody polls, and each wake-up costs the program an interrupt.
    wake_bytes: i32::MAX as u32,
    unused: [0; 7],
    registers: 0,
    stack_bytes: 0,
    clock_id: libc::CLOCK_MONOTONIC,
};

impl Attributes {
    fn call(&self, thread: u32, processor: u32) -> trial::Call {
        const NO_GROUP: i64 = -1;
        const CLOSE_ON_EXEC: i64 = 8;
        let attributes = ptr::from_ref(self).expose_provenance() as i64;
        let processor = (processor as i32).into();
        trial::Call(
            libc::SYS_perf_event_open,
            [
                attributes,
                thread.into(),
                processor,
                NO_GROUP,
                CLOSE_ON_EXEC,
            ],
        )
    }

    fn open(&self, thread: u32, processor: u32) -> io::Result<OwnedFd> {
        // SAFETY: the attributes are as long as they say, and the descriptor is new, so nobody else owns it.
        unsafe {
            match self.call(thread, processor).make() as i32 {
                error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
                descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
            }
        }
    }
}

/// An event that only lends its buffer to others.
pub(super) fn open_idle(processor: u32) -> io::Result<OwnedFd> {
    IDLE.open(THIS_THREAD, processor)
}

pub(super) fn call_to_open_idle() -> trial::Call {
    IDLE.call(THIS_THREAD, ANY_PROCESSOR)
}

/// Whether this thread may open events. An error gives the cause and the remedy.
pub(crate) fn check_access() -> Result<(), String> {
    // The kernel checks the permission first, and misses the event before it does anything slow.
    let unknown = Attributes {
        config: u64::MAX,
        ..IDLE
    };
    const ALLOW_IT: &str = "allow perf_event_open in the seccomp filter \
        (systemd: SystemCallFilter=perf_event_open; Docker: --cap-add PERFMON)";
    // SAFETY: the call only reads the attributes.
    if !unsafe { trial::is_survivable(unknown.call(THIS_THREAD, ANY_PROCESSOR)) } {
        return Err(format!("a seccomp filter forbids perf events; {ALLOW_IT}"));
    }
    match unknown.open(THIS_THREAD, ANY_PROCESSOR) {
        Err(error) if error.raw_os_error() != Some(libc::ENOENT) => Err(format!(
            "the kernel refused perf events: {error}; set kernel.perf_event_paranoid to 2 or less, and {ALLOW_IT}"
        )),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub period_ns: u64,
    /// How much of the stack a sample copies: a multiple of 8, below 64 KiB.
    pub stack_bytes: u32,
    /// Whether each sample wakes whoever polls its ring.
    pub wakes: bool,
}

/// Samples a thread and those that it starts, and logs their switches and mappings, until it is dropped.
pub(crate) struct Event(OwnedFd);

impl Event {
    pub fn open(thread: u32, ring: &Ring, settings: Settings) -> io::Result<Self> {
        let logs = LOG_MAPPINGS | LOG_EXEC | LOG_THREADS | LOG_SWITCHES | STAMP_ALL;
        // Without that flag, the field counts samples.
        let (cleared, wake_bytes) = match settings.wakes {
            true => (DISABLED | WAKE_BY_BYTES, 1),
            false => (DISABLED, IDLE.wake_bytes),
        };
        let attributes = Attributes {
            config: TASK_CLOCK,
            period_ns: settings.period_ns,
            flags: IDLE.flags & !cleared | logs,
            wake_bytes,
            stack_bytes: settings.stack_bytes,
            ..IDLE
        };
        Self::sampling(attributes, thread, ring)
    }

    /// Samples each page fault that has to read from disk, once it is over. Gives the id that its records have.
    pub fn open_for_faults(thread: u32, ring: &Ring) -> io::Result<(Self, u64)> {
        const GET_ID: u32 = 0x8008_2407;
        /// Faults can come ten times as often as samples do.
        const STACK_BYTES: u32 = 4 << 10;
        let attributes = Attributes {
            config: MAJOR_FAULTS,
            period_ns: 1,
            flags: IDLE.flags & !DISABLED | STAMP_ALL,
            stack_bytes: STACK_BYTES,
            ..IDLE
        };
        let (event, mut id) = (Self::sampling(attributes, thread, ring)?, 0u64);
        // SAFETY: the descriptor is ours, and `id` is a valid place for the answer.
        match unsafe { libc::ioctl(event.0.as_raw_fd(), GET_ID as libc::Ioctl, &raw mut id) } {
            0 => Ok((event, id)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// An event that is not inherited. While a thread has one, the kernel never trades its events for another's.
    pub fn set_apart(thread: u32) -> Option<Self> {
        // The program may have entered a sandbox by now.
        check_access().ok()?;
        IDLE.open(thread, ANY_PROCESSOR).ok().map(Self)
    }

    fn sampling(attributes: Attributes, thread: u32, ring: &Ring) -> io::Result<Self> {
        const SET_OUTPUT: libc::Ioctl = 0x2405;
        let open = |inheritance| {
            Attributes {
                sample_content: SAMPLE_CONTENT,
                flags: attributes.flags | inheritance,
                registers: cpu::SAMPLED_REGISTERS,
                ..attributes
            }
            .open(thread, ring.processor)
        };
        let event = Self(match open(INHERIT | INHERIT_ONLY_BY_THREADS) {
            // Before Linux 5.13 child processes inherit too, and their records have to be skipped.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => open(INHERIT),
            result => result,
        }?);
        // SAFETY: both descriptors are ours, and the request takes no pointer.
        match unsafe { libc::ioctl(event.0.as_raw_fd(), SET_OUTPUT, ring.owner.as_raw_fd()) } {
            0 => Ok(event),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// The processors that are online, or without `/sys` those that this thread may use.
pub(crate) fn processors() -> Vec<u32> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")
        .ok()
        .or_else(|| status_field("/proc/thread-self", "Cpus_allowed_list"))
        .unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// How many descriptors may be open, after an attempt to raise that to `wanted`.
pub(crate) fn descriptor_limit(wanted: u64) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: each call gets a valid `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        let raised = libc::rlimit {
            rlim_cur: wanted.min(limit.rlim_max),
            ..limit
        };
        if raised.rlim_cur > limit.rlim_cur
            && libc::setrlimit(libc::RLIMIT_NOFILE, &raw const raised) == 0
        {
            limit = raised;
        }
    }
    limit.rlim_cur
}
