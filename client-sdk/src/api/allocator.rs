//! The global allocator that records each call.
#![allow(unsafe_code)]

#[cfg(feature = "enabled")]
use crate::{
    hook::{
        c_heap::{Unwatched, unrecorded},
        heap::{self, Supplier},
        measure,
    },
    own_code, own_heap,
};
use std::alloc::{GlobalAlloc, Layout, System};

/// Wraps an allocator, and records its allocations, reallocs and frees while the profiler runs.
///
/// ```
/// #[global_allocator]
/// static ALLOC: heapline::Allocator = heapline::Allocator::system();
/// # fn main() {}
/// ```
#[derive(Debug)]
pub struct Allocator<A = System> {
    inner: A,
    #[cfg(feature = "enabled")]
    supplier: Supplier,
}

impl Allocator {
    /// Wraps the system's allocator, which Rust uses by default.
    pub const fn system() -> Self {
        if_enabled!({ Self { inner: System, supplier: Supplier::Malloc } } else { Self::new(System) })
    }
}

impl<A> Allocator<A> {
    /// Wraps any allocator.
    ///
    /// ```
    /// use mimalloc::MiMalloc;
    ///
    /// #[global_allocator]
    /// static ALLOC: heapline::Allocator<MiMalloc> = heapline::Allocator::new(MiMalloc);
    /// # fn main() {}
    /// ```
    pub const fn new(inner: A) -> Self {
        if_enabled!({ Self { inner, supplier: Supplier::Other } } else { Self { inner } })
    }

    #[cfg(feature = "enabled")]
    #[inline(always)]
    fn inner(&self) -> Inner<'_, A> {
        Inner(self)
    }

    #[cfg(not(feature = "enabled"))]
    #[inline(always)]
    fn inner(&self) -> &A {
        &self.inner
    }
}

// The four methods stay out of line: inlined into the program's collections, they would keep those from being inlined in turn.
// SAFETY: every block comes from the inner allocator or from our own heap, and its address says to which it
// goes back. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[cfg_attr(feature = "enabled", inline(never))]
    #[cfg_attr(not(feature = "enabled"), inline)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        let obtain = move |layout| unsafe { self.inner().alloc(layout) };
        if_enabled!({ allocate(layout, false, self.supplier, obtain) } else { obtain(layout) })
    }

    #[cfg_attr(feature = "enabled", inline(never))]
    #[cfg_attr(not(feature = "enabled"), inline)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        let obtain = move |layout| unsafe { self.inner().alloc_zeroed(layout) };
        if_enabled!({ allocate(layout, true, self.supplier, obtain) } else { obtain(layout) })
    }

    #[cfg_attr(feature = "enabled", inline(never))]
    #[cfg_attr(not(feature = "enabled"), inline)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if_enabled!({
            let activity = own_code::activity();
            if activity.has_ever_run() {
                if activity.is_measuring() {
                    // SAFETY: the caller's promises pass through.
                    return unsafe { self.dealloc_measured(block, layout) };
                }
                if is_watched(block) {
                    // SAFETY: likewise.
                    return unsafe { self.dealloc_watched(block, layout) };
                }
            }
        });
        // SAFETY: the caller's promises pass through.
        unsafe { self.inner().dealloc(block, layout) }
    }

    #[cfg_attr(feature = "enabled", inline(never))]
    #[cfg_attr(not(feature = "enabled"), inline)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if_enabled!({
            let activity = own_code::activity();
            if activity.has_ever_run() {
                if activity.is_measuring() {
                    // SAFETY: the caller's promises pass through.
                    return unsafe { self.realloc_measured(block, layout, new_size) };
                }
                if is_realloc_watched(block, new_size) {
                    // SAFETY: likewise.
                    return unsafe { self.realloc_watched(block, layout, new_size) };
                }
            }
        });
        // SAFETY: the caller's promises pass through.
        unsafe { self.inner().realloc(block, layout, new_size) }
    }
}

#[cfg(feature = "enabled")]
impl<A: GlobalAlloc> Allocator<A> {
    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn dealloc_watched(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up, and it goes back to where it is from.
        unsafe {
            if own_heap::owns(block) {
                return own_heap::dealloc(block, layout);
            }
            heap::freeing(
                block.addr() as u64,
                Some(layout.size() as u64),
                self.supplier,
            );
            self.inner().dealloc(block, layout);
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn realloc_watched(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if own_heap::owns(block) {
            // SAFETY: the caller's promises pass through.
            return unsafe { self.move_own_block(block, layout, new_size) };
        }
        // SAFETY: the caller's promises pass through.
        let resize = || unsafe { self.inner().realloc(block, layout, new_size) };
        heap::reallocate(
            block.addr() as u64,
            Some(layout.size() as u64),
            new_size as u64,
            self.supplier,
            resize,
        )
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn dealloc_measured(&self, block: *mut u8, layout: Layout) {
        measure::freeing(block.addr());
        // SAFETY: the caller's promises pass through.
        unsafe {
            match is_watched(block) {
                true => self.dealloc_watched(block, layout),
                false => self.inner().dealloc(block, layout),
            }
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    #[inline(never)]
    unsafe fn realloc_measured(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        let resize = || unsafe {
            match is_realloc_watched(block, new_size) {
                true => self.realloc_watched(block, layout, new_size),
                false => self.inner().realloc(block, layout, new_size),
            }
        };
        match own_heap::owns(block) {
            // It is moved by way of `alloc`, which counts.
            true => resize(),
            false => measure::reallocate(block.addr(), new_size, resize),
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    unsafe fn move_own_block(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the new layout, and both blocks have room for the bytes copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                own_heap::dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(feature = "enabled")]
#[inline(always)]
fn is_watched(block: *mut u8) -> bool {
    heap::may_be_recorded(block.addr() as u64) || own_heap::owns(block)
}

#[cfg(feature = "enabled")]
#[inline(always)]
fn is_realloc_watched(block: *mut u8, new_size: usize) -> bool {
    own_heap::owns(block) || !heap::passes_over_realloc(block.addr() as u64, new_size as u64)
}

/// A call that is of no interest costs a few loads and a jump, with no frame of ours.
#[cfg(feature = "enabled")]
#[inline(always)]
fn allocate(
    layout: Layout,
    zeroed: bool,
    supplier: Supplier,
    obtain: impl FnOnce(Layout) -> *mut u8,
) -> *mut u8 {
    let activity = own_code::activity();
    if activity.has_ever_run() {
        if activity.is_measuring() {
            return allocate_measured(layout, zeroed, supplier, obtain);
        }
        if !heap::passes_over(layout.size() as u64) {
            return allocate_watched(layout, zeroed, supplier, obtain);
        }
    }
    obtain(layout)
}

#[cfg(feature = "enabled")]
#[cold]
#[inline(never)]
fn allocate_measured(
    layout: Layout,
    zeroed: bool,
    supplier: Supplier,
    obtain: impl FnOnce(Layout) -> *mut u8,
) -> *mut u8 {
    let block = match heap::passes_over(layout.size() as u64) {
        true => obtain(layout),
        false => allocate_watched(layout, zeroed, supplier, obtain),
    };
    if !block.is_null() {
        measure::allocated(block.addr(), layout.size());
    }
    block
}

#[cfg(feature = "enabled")]
#[inline(never)]
fn allocate_watched(
    layout: Layout,
    zeroed: bool,
    supplier: Supplier,
    obtain: impl FnOnce(Layout) -> *mut u8,
) -> *mut u8 {
    if own_code::is_running() {
        let block = own_heap::alloc(layout);
        if block.is_null() {
            return obtain(layout);
        }
        if zeroed {
            // SAFETY: the block is new and this long.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        return block;
    }
    let block = obtain(layout);
    if !block.is_null() {
        heap::allocated(block.addr() as u64, layout.size() as u64, supplier);
    }
    block
}

/// The inner allocator, whose calls of `malloc` must not be recorded as a C library's.
#[cfg(feature = "enabled")]
struct Inner<'a, A>(&'a Allocator<A>);

#[cfg(feature = "enabled")]
impl<A> Inner<'_, A> {
    #[inline(always)]
    fn is_system(&self) -> bool {
        matches!(self.0.supplier, Supplier::Malloc)
    }
}

// SAFETY: all four go to the same allocator.
#[cfg(feature = "enabled")]
unsafe impl<A: GlobalAlloc> GlobalAlloc for Inner<'_, A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match self.is_system() {
                true => Unwatched.alloc(layout),
                false => unrecorded(|| self.0.inner.alloc(layout)),
            }
        }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match self.is_system() {
                true => Unwatched.alloc_zeroed(layout),
                false => unrecorded(|| self.0.inner.alloc_zeroed(layout)),
            }
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match self.is_system() {
                true => Unwatched.dealloc(block, layout),
                false => self.0.inner.dealloc(block, layout),
            }
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises pass through.
        unsafe {
            match self.is_system() {
                true => Unwatched.realloc(block, layout, size),
                false => unrecorded(|| self.0.inner.realloc(block, layout, size)),
            }
        }
    }
}
