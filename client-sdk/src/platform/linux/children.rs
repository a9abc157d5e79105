//! What the kernel knows of the process's children.
#![allow(unsafe_code)]

use crate::platform::process;
use std::mem::MaybeUninit;

/// The highest resident set that any descendant had which has ended and been waited for.
pub(crate) fn largest_peak_bytes() -> u64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: `usage` is a valid place for the answer, and zeros are a valid `rusage`.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    usage.ru_maxrss as u64 * 1024
}

/// Whether the process has forked, and has children none of which has ended.
pub(crate) fn may_have_running_fork() -> bool {
    let mut ended = MaybeUninit::<libc::siginfo_t>::zeroed();
    let only_look = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `ended` is a valid place for the answer, and zeros are a valid `siginfo_t`. No child is reaped.
    process::has_forked()
        && unsafe {
            libc::waitid(libc::P_ALL, 0, ended.as_mut_ptr(), only_look) == 0
                && ended.assume_init().si_pid() == 0
        }
}
