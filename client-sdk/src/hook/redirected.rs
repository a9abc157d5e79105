//! Records calls that were redirected on their way into an allocator.
//!
//! One entry of an allocator may call another, as `new` does `malloc`. Only the outermost records a new block. A free
//! needs no such care, since the second record of it finds nothing.

use super::{
    heap::{self, Supplier},
    is_recording,
};
use crate::platform::c_caller::{SavedErrno, stack_pointer};
use std::cell::Cell;

/// One entry calls another within this much stack. A call from elsewhere shows that a signal handler has jumped out of
/// the allocator, or is running on a stack of its own.
const NESTING_BYTES: usize = 64 << 10;
/// The thread keeps its seat during a realloc, which the record of a free would give up.
const HIDES_FREES: usize = 1;

crate::platform::lasting_thread_local! {
    /// The stack pointer of the hook that has called an allocator, perhaps with [`HIDES_FREES`]; else 0.
    static VISIT: Cell<usize> = const { Cell::new(0) };
}

/// Leaves the allocator, also when `new` throws.
struct Visit;

impl Drop for Visit {
    #[inline(always)]
    fn drop(&mut self) {
        VISIT.set(0);
    }
}

#[inline(always)]
fn visit<T>(flags: usize, call: impl FnOnce() -> T) -> T {
    VISIT.set(stack_pointer() | flags);
    let _visit = Visit;
    call()
}

#[inline(always)]
fn is_nested() -> bool {
    (8..NESTING_BYTES).contains(&VISIT.get().wrapping_sub(stack_pointer()))
}

/// Runs a call so that nothing inside it is recorded.
#[inline(always)]
pub(crate) fn unrecorded<T>(call: impl FnOnce() -> T) -> T {
    visit(HIDES_FREES, call)
}

#[inline(always)]
fn is_outermost() -> bool {
    is_recording() && !is_nested()
}

#[inline(always)]
fn record(block: usize, size: usize, supplier: Supplier) -> usize {
    if block != 0 {
        let _errno = SavedErrno::new();
        heap::allocated(block as u64, size as u64, supplier);
    }
    block
}

/// `call` gives a new block, or 0.
#[inline(always)]
pub fn obtain(size: usize, supplier: Supplier, call: impl FnOnce() -> usize) -> usize {
    if !is_outermost() {
        return call();
    }
    let is_passed_over = heap::passes_over(size as u64);
    let block = visit(0, call);
    if is_passed_over {
        block
    } else {
        record(block, size, supplier)
    }
}

/// Like [`obtain`], for a block whose size shows only once it is there.
#[cfg(all(tuned, feature = "__c-library"))]
#[inline(always)]
pub fn obtain_and_measure(
    measure: impl FnOnce(usize) -> usize,
    supplier: Supplier,
    call: impl FnOnce() -> usize,
) -> usize {
    if !is_outermost() {
        return call();
    }
    match visit(0, call) {
        0 => 0,
        block => record(block, measure(block), supplier),
    }
}

/// Comes before the call that frees `block`.
#[inline(always)]
pub fn release(block: usize, supplier: Supplier) {
    let is_hidden = || VISIT.get() & HIDES_FREES != 0 && is_nested();
    if block != 0 && heap::may_be_recorded(block as u64) && !is_hidden() {
        let _errno = SavedErrno::new();
        heap::freeing(block as u64, None, supplier);
    }
}

/// `call` behaves as `realloc` does.
#[inline(always)]
pub fn resize(
    block: usize,
    size: usize,
    supplier: Supplier,
    call: impl FnOnce() -> usize,
) -> usize {
    if block == 0 || size == 0 || !is_outermost() {
        // With no size, this frees the block. Some allocators then hand out an empty one.
        release(block, supplier);
        return obtain(size, supplier, call);
    }
    if heap::passes_over_realloc(block as u64, size as u64) {
        return unrecorded(call);
    }
    let mut errno = SavedErrno::new();
    let call = || std::ptr::without_provenance_mut(errno.except(|| unrecorded(call)));
    heap::reallocate(block as u64, None, size as u64, supplier, call).addr()
}
