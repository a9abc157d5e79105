//! The state of a C function that has called a hook.
#![allow(unsafe_code, missing_docs)]

pub(crate) use super::cpu::stack_pointer;
use super::cpu::thread_pointer;
pub use crate::platform::saved_errno::SavedErrno;
use std::{
    ffi::c_int,
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Where each thread has its `errno`, counted from the thread pointer. The C library's thread-locals never move.
#[derive(Clone, Copy)]
pub struct ErrnoPlace(usize);

impl ErrnoPlace {
    pub fn find() -> Self {
        // SAFETY: the call has no preconditions.
        Self(
            unsafe { libc::__errno_location() }
                .expose_provenance()
                .wrapping_sub(thread_pointer() as usize),
        )
    }

    #[cfg_attr(not(feature = "__c-library"), allow(dead_code))]
    #[inline(always)]
    pub fn save(self) -> SavedErrno {
        // SAFETY: this is the calling thread's `errno`.
        unsafe { SavedErrno::at(self.of_this_thread()) }
    }

    #[inline(always)]
    fn of_this_thread(self) -> *mut c_int {
        ptr::with_exposed_provenance_mut((thread_pointer() as usize).wrapping_add(self.0))
    }
}

#[inline(always)]
pub(in crate::platform) fn errno() -> *mut c_int {
    static PLACE: AtomicUsize = AtomicUsize::new(0);
    let mut place = ErrnoPlace(PLACE.load(Relaxed));
    if place.0 == 0 {
        std::hint::cold_path();
        place = ErrnoPlace::find();
        PLACE.store(place.0, Relaxed);
    }
    place.of_this_thread()
}
