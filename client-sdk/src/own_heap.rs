//! Memory of the SDK's own.
//!
//! A thread that waits for the collector may hold the program's allocator lock, so the collector must not
//! need that allocator. [`crate::Allocator`] therefore sends whatever our code allocates here, which also
//! keeps it out of the program's figures and tells us our footprint. Blocks are recognised by address,
//! since any thread may free one.
#![allow(unsafe_code)]

use crate::{
    guest::lock,
    platform::{pages, process},
};
use std::{
    alloc::Layout,
    cell::Cell,
    marker::PhantomData,
    ops::Range,
    ptr,
    sync::{
        Mutex,
        atomic::{
            AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

const PAGE: usize = 4096;
/// From this size on, a freed block's pages can go back to the system.
const LARGE: usize = 32 << 10;
/// How much of the freed large blocks stays resident, to spare the page faults of each cut's buffers.
const RETAINED_BYTES: usize = 3 << 20;
const COMMIT_STEP: usize = 4 << 20;
const CLASSES: usize = 4 * usize::BITS as usize;

static START: AtomicUsize = AtomicUsize::new(0);
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static FOOTPRINT: AtomicUsize = AtomicUsize::new(0);
static HEAP: Mutex<Heap> = Mutex::new(Heap { room: None, used: 0, retained: 0, free: [0; CLASSES] });

thread_local! {
    static WANTED: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, the thread allocates from our heap.
pub(crate) struct Scope {
    outer: bool,
    _this_thread: PhantomData<*const ()>,
}

pub(crate) fn scope() -> Scope {
    Scope { outer: WANTED.replace(true), _this_thread: PhantomData }
}

impl Drop for Scope {
    fn drop(&mut self) {
        WANTED.set(self.outer);
    }
}

#[inline(always)]
pub(crate) fn is_wanted() -> bool {
    WANTED.get()
}

#[inline(always)]
pub(crate) fn owns(block: *mut u8) -> bool {
    // `LENGTH` is set after `START`, so the range is empty or right.
    let length = LENGTH.load(Acquire);
    block.addr().wrapping_sub(START.load(Relaxed)) < length
}

/// Resident bytes.
pub(crate) fn footprint() -> u64 {
    FOOTPRINT.load(Relaxed) as u64
}

/// Null if there is no room, no such heap on this platform, or a fork may have lost the lock's holder.
#[cold]
pub(crate) fn alloc(layout: Layout) -> *mut u8 {
    if process::is_forked_child() || layout.align() > PAGE {
        return ptr::null_mut();
    }
    ptr::with_exposed_provenance_mut(lock(&HEAP).take(Class::of(layout)).unwrap_or(0))
}

/// # Safety
/// `block` came from [`alloc`] with this layout, and is not used again.
#[cold]
pub(crate) unsafe fn dealloc(block: *mut u8, layout: Layout) {
    if !process::is_forked_child() {
        // SAFETY: the caller gives the block up.
        unsafe { lock(&HEAP).give_back(block, Class::of(layout)) };
    }
}

/// Four sizes to each doubling. A class's size is a multiple of every alignment that maps to it.
#[derive(Clone, Copy)]
struct Class {
    index: usize,
    size: usize,
    /// What of a large block gets touched; the rest is only address space.
    resident: usize,
}

impl Class {
    fn of(layout: Layout) -> Self {
        let wanted = layout.pad_to_align().size().max(size_of::<FreeBlock>());
        let shift = (wanted - 1).ilog2().saturating_sub(2).max(4);
        let steps = wanted.div_ceil(1 << shift);
        let size = steps << shift;
        let resident = if size >= LARGE { wanted.next_multiple_of(PAGE) } else { size };
        Self { index: (shift as usize - 4) * 4 + steps, size, resident }
    }
}

/// The head of a block on a free list.
struct FreeBlock {
    next: usize,
    retained: usize,
}

struct Heap {
    /// The addresses that the heap may grow into, once they have been looked for.
    room: Option<Range<usize>>,
    used: usize,
    retained: usize,
    free: [usize; CLASSES],
}

impl Heap {
    fn take(&mut self, class: Class) -> Option<usize> {
        let block = *self.free.get(class.index)?;
        if block == 0 {
            let block = self.extend(class.size)?;
            FOOTPRINT.fetch_add(class.resident, Relaxed);
            return Some(block);
        }
        // SAFETY: `give_back` wrote this head, and nobody has had the block since.
        let head = unsafe { ptr::with_exposed_provenance::<FreeBlock>(block).read() };
        self.free[class.index] = head.next;
        if class.size >= LARGE {
            self.retained -= head.retained;
            FOOTPRINT.fetch_add(class.resident.wrapping_sub(head.retained), Relaxed);
        }
        Some(block)
    }

    fn extend(&mut self, size: usize) -> Option<usize> {
        let room = self.room.get_or_insert_with(|| pages::find_room().unwrap_or_default());
        let (start, committed) = (room.start, LENGTH.load(Relaxed));
        let offset = self.used.next_multiple_of(PAGE.min(1 << size.trailing_zeros()));
        let end = offset.checked_add(size).filter(|&end| end <= room.len())?;
        if end > committed {
            let wanted = end.next_multiple_of(COMMIT_STEP).min(room.len());
            pages::commit(start + committed..start + wanted)?;
            START.store(start, Relaxed);
            LENGTH.store(wanted, Release);
        }
        self.used = end;
        Some(start + offset)
    }

    /// # Safety
    /// `block` is of this class and no longer in use.
    unsafe fn give_back(&mut self, block: *mut u8, class: Class) {
        let address = block.expose_provenance();
        let mut retained = 0;
        if class.size >= LARGE {
            retained = class.resident;
            if self.retained + retained > RETAINED_BYTES {
                // SAFETY: large blocks are whole pages, and this one's contents are no longer needed.
                unsafe { pages::discard(address + PAGE..address + class.size) };
                FOOTPRINT.fetch_sub(retained - PAGE, Relaxed);
                retained = PAGE;
            }
            self.retained += retained;
        }
        // SAFETY: every class is large and aligned enough for a head.
        unsafe { block.cast::<FreeBlock>().write(FreeBlock { next: self.free[class.index], retained }) };
        self.free[class.index] = address;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;

    #[test]
    fn a_class_has_one_size_that_fits_all_its_layouts() {
        let mut sizes = HashMap::new();
        for size in (1..70_000).chain([1 << 20, (1 << 20) + 1, 1 << 30]) {
            for align in [1, 16, 64, PAGE] {
                let class = Class::of(Layout::from_size_align(size, align).unwrap());
                assert!(class.resident >= size && class.size >= class.resident, "{size} {align}");
                assert_eq!(class.size % align, 0);
                assert!(class.size < LARGE || class.size.is_multiple_of(PAGE));
                assert_eq!(*sizes.entry(class.index).or_insert(class.size), class.size);
            }
        }
    }
}
