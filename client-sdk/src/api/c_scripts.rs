//! What the C library needs to record an interpreter's objects, and to have its frames in the stacks.
#![allow(missing_docs)]

use crate::{
    hook::heap::{self, Supplier},
    interpreter::Runtimes,
    own_code,
    platform::{self, jit},
    tables,
};
use std::ffi::CString;

pub use crate::interpreter::python::{discovery::FoundPython, note_code_freed};

/// The return address and the path of the object that has called into the C library. The caller must run our code.
pub fn caller() -> Option<(u64, CString)> {
    platform::caller_of_sdk()
}

pub fn is_loaded(address: u64) -> bool {
    platform::is_loaded(address)
}

/// Runs an allocator whose block the caller records, so that what it takes from others is not recorded too.
#[inline(always)]
pub fn unrecorded<T>(call: impl FnOnce() -> T) -> T {
    own_code::briefly(call)
}

#[inline(always)]
pub fn allocated(block: *mut u8, size: usize) {
    // Python aligns to 16 bytes, so any larger block has as much room as glibc's smallest.
    let supplier = if size > 16 {
        Supplier::Malloc
    } else {
        Supplier::Other
    };
    heap::allocated(block.addr() as u64, size as u64, supplier);
}

/// Whether the free of `block` must reach [`freeing`].
#[inline(always)]
pub fn notices_free(block: *mut u8) -> bool {
    heap::may_be_recorded(block.addr() as u64)
}

#[inline(always)]
pub fn freeing(block: *mut u8) {
    heap::freeing(block.addr() as u64, None, Supplier::Other);
}

#[inline(always)]
pub fn reallocate(block: *mut u8, size: usize, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    heap::reallocate(
        block.addr() as u64,
        None,
        size as u64,
        Supplier::Other,
        resize,
    )
}

/// The program has V8, all of whose code keeps frame pointers.
pub fn announce_v8() {
    let _own = own_code::scope();
    jit::OF_THIS_PROCESS.trust();
    tables::announce(Runtimes::entry_of_v8());
}
