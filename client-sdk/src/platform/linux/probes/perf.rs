//! The little of `perf_event_open` that needs no privileges.
#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

const TYPE_SOFTWARE: u32 = 1;
const TASK_CLOCK: u64 = 1;
const DUMMY: u64 = 9;
const SAMPLE_TIME: u64 = 1 << 2;
const USER_MODE_ONLY: u64 = 1 << 5 | 1 << 6;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCK_ID: u64 = 1 << 25;
const CONTEXT_SWITCH: u64 = 1 << 26;
const CLOSE_ON_EXEC: libc::c_ulong = 8;

/// The first 96 bytes of `struct perf_event_attr`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u32; 11],
    clock_id: i32,
}

fn open(attributes: Attributes, thread: u32) -> io::Result<OwnedFd> {
    let flags = attributes.flags | USER_MODE_ONLY;
    let attributes = Attributes {
        kind: TYPE_SOFTWARE,
        size: size_of::<Attributes>() as u32,
        flags,
        ..attributes
    };
    let (any_cpu, no_group): (c_int, c_int) = (-1, -1);
    // SAFETY: the attributes are as long as they say.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            &raw const attributes,
            thread,
            any_cpu,
            no_group,
            CLOSE_ON_EXEC,
        )
    };
    // SAFETY: the descriptor is new, so nobody else owns it.
    check(fd as c_int).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(super) fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Sends `signal` to `thread` after each period of its CPU time. Only user mode is interrupted, so no system
/// call is cut short.
pub(super) fn signal_each(period_ns: u64, thread: u32, signal: c_int) -> io::Result<OwnedFd> {
    const F_SETSIG: c_int = 10;
    const F_SETOWN_EX: c_int = 15;
    const F_OWNER_TID: c_int = 0;

    let event = open(
        Attributes {
            config: TASK_CLOCK,
            sample_period: period_ns,
            ..Attributes::default()
        },
        thread,
    )?;
    let owner = [F_OWNER_TID, thread as c_int];
    // SAFETY: the descriptor is ours, and `owner` is laid out as a `struct f_owner_ex`.
    unsafe {
        check(libc::fcntl(event.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()))?;
        check(libc::fcntl(event.as_raw_fd(), F_SETSIG, signal))?;
        check(libc::fcntl(event.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC))?;
    }
    Ok(event)
}

/// An event that logs the thread's context switches, each as a header and a monotonic time.
pub(super) fn context_switches(thread: u32) -> io::Result<OwnedFd> {
    let flags = CONTEXT_SWITCH | SAMPLE_ID_ALL | USE_CLOCK_ID;
    let clock_id = libc::CLOCK_MONOTONIC;
    open(
        Attributes {
            config: DUMMY,
            sample_type: SAMPLE_TIME,
            flags,
            clock_id,
            ..Attributes::default()
        },
        thread,
    )
}
