//! An allocator under Heapline's that counts each thread's calls by itself.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

/// Larger requests fail.
pub const LARGEST: usize = 1 << 30;

thread_local! {
    /// Allocations, their bytes, the peak, and the live bytes and blocks.
    static COUNTS: Cell<[i64; 5]> = const { Cell::new([0; 5]) };
}

/// The work must free no block from before it.
pub fn counted<T>(work: impl FnOnce() -> T) -> (T, [u64; 5]) {
    COUNTS.set([0; 5]);
    (work(), COUNTS.get().map(i64::cast_unsigned))
}

pub struct Counting;

fn add(size: usize) {
    let ([calls, bytes, peak, live, blocks], size) = (COUNTS.get(), size as i64);
    let live = live + size;
    COUNTS.set([calls + 1, bytes + size, peak.max(live), live, blocks + 1]);
}

fn remove(size: usize) {
    let [calls, bytes, peak, live, blocks] = COUNTS.get();
    COUNTS.set([calls, bytes, peak, live - size as i64, blocks - 1]);
}

// SAFETY: every call goes to the system's allocator, or fails.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST {
            return std::ptr::null_mut();
        }
        add(layout.size());
        // SAFETY: the caller's promises pass through.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        remove(layout.size());
        // SAFETY: the caller's promises pass through.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if size > LARGEST {
            return std::ptr::null_mut();
        }
        remove(layout.size());
        add(size);
        // SAFETY: the caller's promises pass through.
        unsafe { System.realloc(block, layout, size) }
    }
}
