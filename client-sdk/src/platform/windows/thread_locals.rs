//! Thread-locals for the GNU toolchain, where Rust's own allocate, cost a call, clear the last error, and are gone
//! before the thread is. These lie in the module's `.tls` section, which the loader copies for each thread.
#![allow(unsafe_code)]

use super::thread_block;
use std::{cell::Cell, ptr};

/// For values that need no destructor.
macro_rules! lasting_thread_local {
    ($($(#[$attribute:meta])* static $name:ident: $type:ty = const $value:block;)*) => {$(
        $(#[$attribute])*
        #[allow(unsafe_code)]
        #[unsafe(link_section = ".tls$HEAPLINE")]
        // SAFETY: this is a static in that section.
        static $name: $crate::platform::thread_locals::Key<$type> =
            unsafe { $crate::platform::thread_locals::Key::new($value) };
    )*};
}
pub(crate) use lasting_thread_local;

unsafe extern "C" {
    /// The C runtime's description of the section, which begins with its address.
    static _tls_used: usize;
    /// The module's number, from the loader.
    static _tls_index: u32;
}

/// The value that each thread begins with.
#[repr(transparent)]
pub(crate) struct Key<T>(T);

// SAFETY: no thread touches this value, only its own copy.
unsafe impl<T> Sync for Key<T> {}

impl<T> Key<T> {
    /// # Safety
    /// The key is a static in the `.tls` section.
    pub const unsafe fn new(value: T) -> Self {
        assert!(align_of::<T>() <= 8 && !std::mem::needs_drop::<T>());
        Self(value)
    }

    #[inline(always)]
    pub fn with<R>(&'static self, work: impl FnOnce(&T) -> R) -> R {
        // SAFETY: the loader makes the copy before the thread runs any module's code, and frees it after the last.
        work(unsafe {
            let copy = *thread_block::thread_locals().add(_tls_index as usize);
            &*copy.add(ptr::from_ref(self).addr() - _tls_used).cast()
        })
    }
}

impl<T: Copy> Key<Cell<T>> {
    #[inline(always)]
    pub fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    #[inline(always)]
    pub fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }

    #[inline(always)]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}
