//! The state of a C function that has called a hook. Recording can make system calls, which that must not notice.
#![allow(unsafe_code, missing_docs)]

use std::{
    arch::asm,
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
                .wrapping_sub(thread_pointer()),
        )
    }

    #[inline(always)]
    pub fn save(self) -> SavedErrno {
        let errno =
            ptr::with_exposed_provenance_mut::<c_int>(thread_pointer().wrapping_add(self.0));
        // SAFETY: this is the calling thread's `errno`.
        SavedErrno(errno, unsafe { *errno })
    }
}

#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI has each thread's block begin with its own address.
    unsafe {
        asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack, preserves_flags))
    };
    pointer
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

/// That of the function that this is inlined into.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}
