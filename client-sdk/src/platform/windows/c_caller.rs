//! The state of a function that has called a hook.
#![allow(unsafe_code)]

pub use crate::platform::saved_errno::SavedErrno;
pub(crate) use crate::platform::x86_64::stack_pointer;

/// The thread's last error. We call nothing that sets the C runtime's `errno`.
#[inline(always)]
pub(in crate::platform) fn errno() -> *mut i32 {
    super::thread_block::last_error().cast()
}

/// Whether a caller's heap is the one that every process has.
#[inline(always)]
pub(crate) fn is_process_heap(heap: usize) -> bool {
    // SAFETY: the call has no preconditions.
    heap == unsafe { windows_sys::Win32::System::Memory::GetProcessHeap() }.addr()
}
