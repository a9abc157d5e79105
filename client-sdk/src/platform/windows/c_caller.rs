//! The state of a function that has called a hook. Recording can make system calls, which that must not notice.
#![allow(unsafe_code)]

use super::thread_block;
pub(crate) use crate::platform::x86_64::stack_pointer;

/// Puts the thread's last error back when it is dropped. We call nothing that sets the C runtime's `errno`.
pub struct SavedErrno(*mut u32, u32);

impl SavedErrno {
    #[inline(always)]
    pub fn new() -> Self {
        let place = thread_block::last_error();
        // SAFETY: this is the calling thread's last error.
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

/// Whether a caller's heap is the one that every process has.
#[inline(always)]
pub(crate) fn is_process_heap(heap: usize) -> bool {
    // SAFETY: the call has no preconditions.
    heap == unsafe { windows_sys::Win32::System::Memory::GetProcessHeap() }.addr()
}
