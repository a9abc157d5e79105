//! What recent kernels tell of a process that is not our child, even once it has been reaped.
#![allow(unsafe_code)]

use super::shared::check;
use std::{
    ffi::c_int,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
};

const SO_PEERPIDFD: c_int = 77;
const PIDFD_GET_INFO: libc::Ioctl = 0xc040_ff0b_u32 as libc::Ioctl;
const PIDFD_INFO_EXIT: u64 = 8;

/// The first version of the kernel's `pidfd_info`.
#[repr(C)]
#[derive(Default)]
struct Info {
    mask: u64,
    others: [u32; 13],
    exit_code: c_int,
}

/// A handle to the process that connected this socket. Linux has these since 6.5.
pub fn peer_handle(socket: BorrowedFd<'_>) -> Option<OwnedFd> {
    let (mut handle, mut length): (c_int, _) = (-1, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: `handle` has the length that is given, and the descriptor that the kernel puts there is new.
    unsafe {
        check(libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_PEERPIDFD,
            (&raw mut handle).cast(),
            &raw mut length,
        ))
        .ok()?;
        Some(OwnedFd::from_raw_fd(handle))
    }
}

/// How the process with this handle ended, if it has been reaped. Linux tells since 6.15.
pub fn reaped_status(handle: BorrowedFd<'_>) -> Option<ExitStatus> {
    let mut info = Info {
        mask: PIDFD_INFO_EXIT,
        ..Info::default()
    };
    // SAFETY: the request has the size of `info` in it, and the kernel writes no more.
    check(unsafe { libc::ioctl(handle.as_raw_fd(), PIDFD_GET_INFO, &raw mut info) }).ok()?;
    (info.mask & PIDFD_INFO_EXIT != 0).then(|| ExitStatus::from_raw(info.exit_code))
}
