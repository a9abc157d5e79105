//! The state of a C function that has called a hook. Recording can make system calls, which that must not notice.
#![allow(unsafe_code, missing_docs)]

pub(crate) use super::cpu::stack_pointer;
use super::cpu::thread_pointer;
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

    #[inline(always)]
    pub fn save(self) -> SavedErrno {
        let errno = ptr::with_exposed_provenance_mut::<c_int>(
            (thread_pointer() as usize).wrapping_add(self.0),
        );
        // SAFETY: this is the calling thread's `errno`.
        SavedErrno(errno, unsafe { *errno })
    }
}

/// Puts `errno` back when it is dropped.
pub struct SavedErrno(*mut c_int, c_int);

impl SavedErrno {
    #[inline(always)]
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        static PLACE: AtomicUsize = AtomicUsize::new(0);
        let mut place = ErrnoPlace(PLACE.load(Relaxed));
        if place.0 == 0 {
            std::hint::cold_path();
            place = ErrnoPlace::find();
            PLACE.store(place.0, Relaxed);
        }
        place.save()
    }

    /// Runs a call of the program's, whose effect on `errno` is kept.
    #[inline(always)]
    pub fn except<T>(&mut self, call: impl FnOnce() -> T) -> T {
        // SAFETY: the pointer keeps us on the thread that it is from.
        unsafe {
            *self.0 = self.1;
            let result = call();
            self.1 = *self.0;
            result
        }
    }
}

impl Drop for SavedErrno {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the pointer keeps us on the thread that it is from.
        unsafe { *self.0 = self.1 };
    }
}
