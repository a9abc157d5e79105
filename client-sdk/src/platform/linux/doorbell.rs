//! Wakes a thread that waits on a word, in this process or in another that shares the word.
#![allow(unsafe_code)]

use std::{sync::atomic::AtomicU32, time::Duration};

pub(crate) fn ring(word: &AtomicU32) {
    // SAFETY: the word is valid. The call cannot fail, so `errno` stays.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Returns at once unless the word is `seen`, and may return early.
pub(crate) fn wait(word: &AtomicU32, seen: u32, limit: Duration) {
    let limit = libc::timespec {
        tv_sec: limit.as_secs().min(60) as i64,
        tv_nsec: limit.subsec_nanos().into(),
    };
    // SAFETY: the word and the time are valid.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            seen,
            &raw const limit,
        )
    };
}
