//! The calls that rename a thread, which may have allocated under its old name.

use super::next::next;
use sdk::__c_library as inner;
use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_setname_np(thread: libc::pthread_t, name: *const c_char) -> c_int {
    let Some(next) = next() else {
        return libc::ENOMEM;
    };
    // SAFETY: the caller's arguments pass through.
    let error = unsafe { (next.pthread_setname_np)(thread, name) };
    inner::note_renaming();
    error
}

/// The last four are optional arguments, which arrive in the same registers as fixed ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    let Some(next) = next() else { return -1 };
    // `next` was found before the wait hooks took its place.
    inner::waits::before_system_call(libc::SYS_prctl, [option as usize, a, b]);
    // SAFETY: the caller's arguments pass through.
    let result = unsafe { (next.prctl)(option, a, b, c, d) };
    if option == libc::PR_SET_NAME {
        inner::note_renaming();
    }
    result
}
