//! The `malloc` family. The C++ runtimes build `new` and `delete` on it.

use super::next::{Next, next};
use sdk::{__c_library as inner, __private::is_recording};
use std::{ffi::c_int, ptr};

#[inline(always)]
fn record(next: &Next, block: *mut u8, size: usize) -> *mut u8 {
    if is_recording() && !block.is_null() {
        let _errno = next.errno.save();
        inner::allocated(block, size);
    }
    block
}

macro_rules! allocating_hooks {
    ($($name:ident($($parameter:ident),*) => $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: usize),*) -> *mut u8 {
            let Some(next) = next() else { return ptr::null_mut() };
            // SAFETY: the caller's arguments pass through.
            let obtain = || unsafe { (next.$name)($($parameter),*) };
            if inner::passes_over($size) { obtain() } else { record(next, obtain(), $size) }
        }
    )*};
}

allocating_hooks! {
    malloc(size) => size;
    calloc(count, size) => count.wrapping_mul(size);
    aligned_alloc(alignment, size) => size;
    memalign(alignment, size) => size;
    valloc(size) => size;
}

#[cfg(target_env = "gnu")]
allocating_hooks!(pvalloc(size) => size;);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(
    place: *mut *mut u8,
    alignment: usize,
    size: usize,
) -> c_int {
    let Some(next) = next() else {
        return libc::ENOMEM;
    };
    // SAFETY: the caller's arguments pass through, and on success `place` holds the block.
    unsafe {
        let error = (next.posix_memalign)(place, alignment, size);
        if error == 0 {
            record(next, *place, size);
        }
        error
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut u8) {
    let Some(next) = next() else { return };
    if !block.is_null() && inner::notices_free(block) {
        let _errno = next.errno.save();
        inner::freeing(block);
    }
    // SAFETY: the caller's argument passes through.
    unsafe { (next.free)(block) }
}

/// The C library builds `reallocarray` on this hook.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    let Some(next) = next() else {
        return ptr::null_mut();
    };
    // SAFETY: the caller's arguments pass through.
    let resize = || unsafe { (next.realloc)(block, size) };
    if !is_recording() || inner::passes_over_realloc(block, size) {
        return resize();
    }
    if block.is_null() {
        return record(next, resize(), size);
    }
    let mut errno = next.errno.save();
    if size != 0 {
        return inner::reallocate(block, size, || errno.except(resize));
    }
    // This frees the block. Some allocators then hand out an empty one.
    inner::freeing(block);
    record(next, errno.except(resize), 0)
}
