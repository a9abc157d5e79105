//! Records what C and C++ code gets from its runtime on Windows.
//!
//! Calls are redirected at two levels, and the outermost records a block. At `malloc` and its family, sizes are as the
//! program asked. At `HeapAlloc` we see what a runtime allocates inside itself, as for `strdup`, and a runtime that is
//! linked statically.
#![allow(unsafe_code)]

use super::{heap::Supplier::Malloc, redirected};
use crate::{
    engine::Engine,
    platform::{
        c_caller::is_process_heap,
        imports::{self, Importer, Redirection, redirection},
    },
};
use redirected::{obtain, release, resize};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::{OnceLock, atomic::Ordering::Relaxed},
};

pub(crate) use redirected::unrecorded;

/// The system's allocator, past the hooks. Another module has its calls, if Rust's library is linked dynamically.
pub(crate) struct Unwatched;

// SAFETY: the calls pass through, and so do their callers' promises.
#[allow(clippy::undocumented_unsafe_blocks)]
unsafe impl GlobalAlloc for Unwatched {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unrecorded(|| unsafe { System.alloc(layout) })
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unrecorded(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unrecorded(|| unsafe { System.realloc(block, layout, size) })
    }
}

/// False if only some calls could be redirected. The caller must be running our code.
pub(crate) fn watch() -> bool {
    static IS_WHOLE: OnceLock<bool> = OnceLock::new();
    *IS_WHOLE.get_or_init(|| imports::redirect(redirections()))
}

pub(crate) fn hidden_malloc() -> Option<usize> {
    None
}

fn redirections() -> Vec<Redirection> {
    const ALL: &[Importer] = Importer::ALL;
    const RUNTIMES: &[Importer] = &[Importer::Runtime];
    const PROGRAM: &[Importer] = &[Importer::Program];
    vec![
        redirection!(free(block) in ALL, |call| freed(block, call)),
        redirection!(malloc(size) in ALL, |call| obtain(size, Malloc, call)),
        redirection!(calloc(count, size) in ALL, |call| obtain(count.wrapping_mul(size), Malloc, call)),
        redirection!(realloc(block, size) in ALL, |call| resize(block, size, Malloc, call)),
        redirection!(_recalloc(block, count, size) in ALL, |call| resize(block, count.saturating_mul(size), Malloc, call)),
        redirection!(_aligned_free(block) in ALL, |call| freed(block, call)),
        redirection!(_aligned_malloc(size, alignment) in ALL, |call| obtain(size, Malloc, call)),
        redirection!(_aligned_offset_malloc(size, alignment, offset) in ALL, |call| obtain(size, Malloc, call)),
        redirection!(_aligned_realloc(block, size, alignment) in ALL, |call| resize(block, size, Malloc, call)),
        redirection!(_aligned_offset_realloc(block, size, alignment, offset) in ALL, |call| {
            resize(block, size, Malloc, call)
        }),
        redirection!(_aligned_recalloc(block, count, size, alignment) in ALL, |call| {
            resize(block, count.saturating_mul(size), Malloc, call)
        }),
        redirection!(_aligned_offset_recalloc(block, count, size, alignment, offset) in ALL, |call| {
            resize(block, count.saturating_mul(size), Malloc, call)
        }),
        // What `delete` and `_CRTDBG_MAP_ALLOC` call with Microsoft's debug runtime.
        redirection!(_free_dbg(block, kind) in ALL, |call| freed(block, call)),
        redirection!(_malloc_dbg(size, kind, file, line) in ALL, |call| obtain(size, Malloc, call)),
        redirection!(_calloc_dbg(count, size, kind, file, line) in ALL, |call| obtain(count.wrapping_mul(size), Malloc, call)),
        redirection!(_realloc_dbg(block, size, kind, file, line) in ALL, |call| resize(block, size, Malloc, call)),
        redirection!(_recalloc_dbg(block, count, size, kind, file, line) in ALL, |call| {
            resize(block, count.saturating_mul(size), Malloc, call)
        }),
        redirection!(_aligned_free_dbg(block) in ALL, |call| freed(block, call)),
        redirection!(_aligned_malloc_dbg(size, alignment, file, line) in ALL, |call| obtain(size, Malloc, call)),
        redirection!(_aligned_realloc_dbg(block, size, alignment, file, line) in ALL, |call| resize(block, size, Malloc, call)),
        redirection!(HeapFree(heap, flags, block) in &[Importer::Runtime, Importer::Program], |call| freed(block, call)),
        redirection!(HeapAlloc(heap, flags, size) in RUNTIMES, |call| obtain(size, Malloc, call)),
        redirection!(HeapReAlloc(heap, flags, block, size) in RUNTIMES, |call| resize(block, size, Malloc, call)),
        // A heap of the program's own can be destroyed, with all its blocks.
        redirection!(HeapAlloc(heap, flags, size) in PROGRAM, |call| match is_process_heap(heap) {
            true => obtain(size, Malloc, call),
            false => call(),
        }),
        redirection!(HeapReAlloc(heap, flags, block, size) in PROGRAM, |call| match is_process_heap(heap) {
            true => resize(block, size, Malloc, call),
            false => call(),
        }),
        redirection!(SetThreadDescription(thread, name) in ALL, |call| {
            let result = call();
            Engine::current().inspect(|engine| _ = engine.renamings.fetch_add(1, Relaxed));
            result
        }),
    ]
}

#[inline(always)]
fn freed(block: usize, call: impl FnOnce() -> usize) -> usize {
    release(block, Malloc);
    call()
}
