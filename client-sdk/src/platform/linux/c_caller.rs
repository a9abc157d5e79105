//! The state of a C function that has called a hook.
#![allow(unsafe_code)]

use std::ffi::c_int;

/// Puts `errno` back when it is dropped, since recording can make system calls.
pub(crate) struct KeptErrno(*mut c_int, c_int);

impl KeptErrno {
    #[inline(always)]
    pub fn new() -> Self {
        // SAFETY: the call has no preconditions, and gives the calling thread's `errno`.
        unsafe {
            let errno = libc::__errno_location();
            Self(errno, *errno)
        }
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

impl Drop for KeptErrno {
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
    unsafe { std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}
