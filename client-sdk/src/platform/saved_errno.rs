//! Recording can make system calls, which a function that has called a hook must not notice.
#![allow(unsafe_code)]

/// Puts the thread's `errno`, or on Windows its last error, back when it is dropped.
pub struct SavedErrno(*mut i32, i32);

impl SavedErrno {
    /// Saves the calling thread's.
    #[inline(always)]
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        // SAFETY: that is the place.
        unsafe { Self::at(super::c_caller::errno()) }
    }

    /// # Safety
    /// The calling thread has its `errno` there.
    #[inline(always)]
    pub(super) unsafe fn at(place: *mut i32) -> Self {
        // SAFETY: the caller vouches for the place.
        Self(place, unsafe { *place })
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
