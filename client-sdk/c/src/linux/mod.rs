//! The hooks, and starting when preloaded: Linux on x86-64 with glibc.

mod environment;
mod exec;
pub(crate) mod exit;
mod image;
pub(crate) mod malloc;
mod mmap;
mod next;
mod objects;
pub(crate) mod preload;
mod thread_locals;

use std::ffi::c_int;

/// Puts `errno` back when it is dropped. Recording can make system calls, which the program must not notice.
struct SavedErrno(*mut c_int, c_int);

impl SavedErrno {
    #[inline(always)]
    fn new() -> Self {
        // SAFETY: the C library gives the address of this thread's `errno`.
        unsafe {
            let errno = libc::__errno_location();
            Self(errno, *errno)
        }
    }

    /// Runs a call of the program's, whose effect on `errno` is kept.
    #[inline(always)]
    fn except<T>(&mut self, call: impl FnOnce() -> T) -> T {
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
