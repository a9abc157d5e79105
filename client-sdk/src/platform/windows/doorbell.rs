//! Wakes a thread that waits on a word.
#![allow(unsafe_code)]

use super::c_caller::SavedErrno;
use crate::platform::portable;
use std::{sync::atomic::AtomicU32, time::Duration};
use windows_sys::Win32::System::Threading::{WaitOnAddress, WakeByAddressAll};

/// The system rounds a wait up to this. Only sleeping is more exact.
const TICK: Duration = Duration::from_millis(16);

pub(crate) fn ring(word: &AtomicU32) {
    // SAFETY: the word is valid.
    unsafe { WakeByAddressAll(word.as_ptr().cast()) };
}

/// Returns at once unless the word is `seen`, and may return early.
pub(crate) fn wait(word: &AtomicU32, seen: u32, limit: Duration) {
    let _error = SavedErrno::new();
    if limit < TICK {
        return portable::doorbell::wait(word, seen, limit);
    }
    let milliseconds = limit.as_millis().min(60_000) as u32;
    // SAFETY: both words are valid and this long.
    unsafe {
        WaitOnAddress(
            word.as_ptr().cast(),
            (&raw const seen).cast(),
            4,
            milliseconds,
        )
    };
}
