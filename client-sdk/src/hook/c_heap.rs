//! Records what a Rust program's C libraries get from `malloc`.
//!
//! Their calls are redirected when the first run starts, and stay so. [`crate::Allocator`] records its own blocks, and so
//! asks [`Unwatched`] for them.
#![allow(unsafe_code)]

use super::{
    heap::Supplier::{Malloc, SharedMalloc},
    redirected,
};
use crate::platform::linking::{self, Linked};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::c_int,
    ptr,
    sync::{
        OnceLock,
        atomic::{
            AtomicPtr,
            Ordering::{Acquire, Release},
        },
    },
};

macro_rules! functions {
    ($($name:ident($($parameter:ident),*) $(-> $result:ty)? $body:block)*) => {
        /// The C library's functions, or those of an allocator that stands in for it.
        struct Originals {
            $($name: AtomicPtr<()>,)*
        }

        static ORIGINALS: Originals = Originals {
            // Not every C library has the others, and only their hooks call them.
            malloc: AtomicPtr::new(libc::malloc as *mut ()),
            calloc: AtomicPtr::new(libc::calloc as *mut ()),
            realloc: AtomicPtr::new(libc::realloc as *mut ()),
            free: AtomicPtr::new(libc::free as *mut ()),
            ..Originals { $($name: AtomicPtr::new(ptr::null_mut()),)* }
        };

        mod unwatched {
            use super::*;

            $(
                /// # Safety
                /// That of the C function.
                #[inline(always)]
                pub unsafe fn $name($($parameter: usize),*) $(-> $result)? {
                    type Function = unsafe extern "C" fn($($parameter: usize),*) $(-> $result)?;
                    // SAFETY: before anything calls this, the pointer is to a function of this name, and so of this type.
                    unsafe {
                        std::mem::transmute::<*mut (), Function>(ORIGINALS.$name.load(Acquire))($($parameter),*)
                    }
                }
            )*
        }

        $(unsafe extern "C" fn $name($($parameter: usize),*) $(-> $result)? {
            // SAFETY: the caller's arguments pass through.
            unsafe { $body }
        })*

        /// Each function's name, its original and its hook.
        fn functions() -> Vec<(&'static str, &'static AtomicPtr<()>, usize)> {
            vec![$((stringify!($name), &ORIGINALS.$name, ($name as *const ()).expose_provenance())),*]
        }
    };
}

functions! {
    free(block) {
        redirected::release(block, Malloc);
        unwatched::free(block)
    }
    realloc(block, size) -> usize {
        redirected::resize(block, size, Malloc, || unwatched::realloc(block, size))
    }
    malloc(size) -> usize {
        redirected::obtain(size, SharedMalloc, || unwatched::malloc(size))
    }
    calloc(count, size) -> usize {
        redirected::obtain(count.wrapping_mul(size), Malloc, || unwatched::calloc(count, size))
    }
    aligned_alloc(alignment, size) -> usize {
        redirected::obtain(size, Malloc, || unwatched::aligned_alloc(alignment, size))
    }
    memalign(alignment, size) -> usize {
        redirected::obtain(size, Malloc, || unwatched::memalign(alignment, size))
    }
    valloc(size) -> usize {
        redirected::obtain(size, Malloc, || unwatched::valloc(size))
    }
    pvalloc(size) -> usize {
        redirected::obtain(size, Malloc, || unwatched::pvalloc(size))
    }
    posix_memalign(place, alignment, size) -> c_int {
        let mut error = 0;
        redirected::obtain(size, Malloc, || {
            error = unwatched::posix_memalign(place, alignment, size);
            if error == 0 { ptr::with_exposed_provenance::<usize>(place).read() } else { 0 }
        });
        error
    }
    // Rust's runtime calls these for each thread, and what they allocate is no more the program's than its stack is.
    __cxa_thread_atexit_impl(destructor, value, library) -> c_int {
        unrecorded(|| unwatched::__cxa_thread_atexit_impl(destructor, value, library))
    }
    pthread_getattr_np(thread, attributes) -> c_int {
        unrecorded(|| unwatched::pthread_getattr_np(thread, attributes))
    }
}

pub(crate) use redirected::unrecorded;

/// The system's allocator, past the hooks.
pub(crate) struct Unwatched;

/// Whether `malloc` aligns a block of this size well enough. Some allocators align no block to more than its size.
#[inline(always)]
fn is_plain(size: usize, layout: Layout) -> bool {
    layout.align() <= size.min(16)
}

// SAFETY: these are the calls that `System` makes, and it is left those that need more alignment.
unsafe impl GlobalAlloc for Unwatched {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match is_plain(layout.size(), layout) {
                true => ptr::with_exposed_provenance_mut(unwatched::malloc(layout.size())),
                false => rarely(move || System.alloc(layout)),
            }
        }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match is_plain(layout.size(), layout) {
                true => ptr::with_exposed_provenance_mut(unwatched::calloc(layout.size(), 1)),
                false => rarely(move || System.alloc_zeroed(layout)),
            }
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller's promises pass through.
        unsafe { unwatched::free(block.expose_provenance()) }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match is_plain(size, layout) {
                true => ptr::with_exposed_provenance_mut(unwatched::realloc(
                    block.expose_provenance(),
                    size,
                )),
                false => rarely(move || System.realloc(block, layout, size)),
            }
        }
    }
}

#[cold]
#[inline(never)]
fn rarely(call: impl FnOnce() -> *mut u8) -> *mut u8 {
    unrecorded(call)
}

/// Whether no slot was left out, and the address of glibc's `malloc` if that is the program's.
static OUTCOME: OnceLock<(bool, Option<usize>)> = OnceLock::new();

/// False if only some calls could be redirected. The caller must be running our code.
pub(crate) fn watch() -> bool {
    // Rust gets a thread's handle straight from `malloc` when it is first asked for, and never frees the main thread's.
    drop(std::panic::catch_unwind(std::thread::current));
    OUTCOME.get_or_init(redirect).0
}

/// The C library's `malloc`, once asking the loader for it would give our hook.
pub(crate) fn hidden_malloc() -> Option<usize> {
    OUTCOME.get()?.1
}

fn redirect() -> (bool, Option<usize>) {
    let (mut pending, mut changes) = (functions(), Vec::new());
    let (mut is_in_program, mut is_done, mut hidden_malloc) = (false, true, None);
    let mut is_behind_ours = false;
    linking::each_object(|object: &Linked<'_>| {
        // The program's own code calls such a `malloc` and its `free` with no slot in between.
        is_in_program |= object.is_the_program() && object.symbol("malloc").is_some();
        if is_in_program || !is_done {
            return;
        }
        let mut symbols = Vec::new();
        let malloc = object.symbol("malloc");
        // Our preloaded library passes calls on to the next allocator, which some libraries find before it.
        if malloc.is_some() && std::mem::take(&mut is_behind_ours) {
            let symbol = |(name, _, hook)| Some((object.symbol(name)?, hook));
            let is_taken =
                |function: &(&str, _, _)| pending.iter().all(|other| other.0 != function.0);
            symbols.extend(functions().into_iter().filter(is_taken).filter_map(symbol));
            hidden_malloc = malloc.filter(|_| object.is_glibc()).map(|it| it.address);
        }
        pending.retain(|&(name, original, hook)| {
            let Some(symbol) = object.symbol(name) else {
                return true;
            };
            original.store(ptr::with_exposed_provenance_mut(symbol.address), Release);
            symbols.push((symbol, hook));
            changes.push((symbol.address, hook));
            if name == "malloc" {
                is_behind_ours = object.symbol("heapline_start").is_some();
                hidden_malloc = object.is_glibc().then_some(symbol.address);
            }
            false
        });
        // SAFETY: each hook passes its call on, and the SDK's code is never unloaded.
        is_done = unsafe { object.redefine(symbols) };
    });
    if changes.is_empty() {
        return (true, None);
    }
    let originals = ptr::from_ref(&ORIGINALS).addr();
    // The loader allocates thread-locals, which the hooks need, and frees nothing that it has not allocated.
    let is_wanted = |object: &Linked<'_>, slot: usize| {
        !(originals..originals + size_of::<Originals>()).contains(&slot) && !object.is_the_loader()
    };
    // SAFETY: as above.
    let is_whole = unsafe { linking::rebind(&changes, is_wanted) } && is_done;
    (is_whole, hidden_malloc)
}
