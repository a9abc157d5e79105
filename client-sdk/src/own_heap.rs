//! Memory of the SDK's own.
//!
//! The hook runs inside the program's allocator, and the reader must not add to the program's heap. So
//! [`crate::Allocator`] sends whatever our code allocates here, which also tells us our footprint. Blocks are
//! recognised by address, since any thread may free one.
#![allow(unsafe_code)]

use crate::{
    guest::lock,
    own_code,
    platform::{pages, process, race_detector, shelter},
};
use std::{
    alloc::{GlobalAlloc, Layout, System},
    ops::Range,
    ptr, slice,
    sync::{
        Mutex,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

const PAGE: usize = 4096;
/// From this size on, a freed block's pages can go back to the system.
const LARGE: usize = 32 << 10;
/// How much of the large blocks that were freed last stays resident, to spare the page faults of each cut's buffers.
const RETAINED_BYTES: usize = 3 << 20;
/// A large table on small pages spends more time on page faults and on finding its pages than on its work.
const HUGE_PAGE: usize = 2 << 20;
/// Small blocks are cut from slabs of a huge page's size. The first few, which are all that most programs need, get
/// small pages, so that only what is used takes memory.
const MODEST_SLABS: usize = 4;
/// A smaller buffer would waste too much on a huge page that it fills only in part. The hook's tables get filled.
const HUGE_BLOCK: usize = 4 * HUGE_PAGE;
const COMMIT_STEP: usize = 4 << 20;
/// Address space that large tables and our own threads leave to the hook's small needs, which cannot fail.
const RESERVE: usize = 2 * HUGE_PAGE;
const SMALL_NEED: usize = 256 << 10;
const CLASSES: usize = 4 * usize::BITS as usize;

static WAS_REACHED: AtomicBool = AtomicBool::new(false);
static WAS_LOW: AtomicBool = AtomicBool::new(false);
static START: AtomicUsize = AtomicUsize::new(0);
static LENGTH: AtomicUsize = AtomicUsize::new(0);
static FOOTPRINT: AtomicUsize = AtomicUsize::new(0);
static HEAP: Mutex<Heap> = Mutex::new(Heap {
    room: None,
    used: 0,
    slab: 0..0,
    slabs: 0,
    free: [0; CLASSES],
    retained: Retained::new(),
});

#[inline(always)]
pub(crate) fn owns(block: *mut u8) -> bool {
    // `LENGTH` is set after `START`, so the range is empty or right.
    let length = LENGTH.load(Acquire);
    block.addr().wrapping_sub(START.load(Relaxed)) < length
}

pub(crate) fn addresses() -> Range<usize> {
    let (length, start) = (LENGTH.load(Acquire), START.load(Relaxed));
    start..start + length
}

/// Whether the process is at a limit, so that nothing new should be begun. The caller must be running our code.
pub(crate) fn is_low() -> bool {
    lock(&HEAP).is_low()
}

/// The same for any caller, and at the cost of one load until the heap has had to draw on its reserve.
#[inline(always)]
pub(crate) fn has_run_low() -> bool {
    WAS_LOW.load(Relaxed) && {
        let _own = own_code::scope();
        is_low()
    }
}

/// Whole pages of zeros that stay addressable for ever, or `None` for want of memory. They count toward the footprint
/// as the caller [counts](count) them. The caller must be running our code.
pub(crate) fn zeroed(words: usize, prefers_huge: bool) -> Option<&'static [AtomicU64]> {
    let (layout, mut heap) = (Layout::from_size_align(words * 8, PAGE).ok()?, lock(&HEAP));
    let start = if heap.room().is_empty() {
        // SAFETY: nobody asks for no words.
        unsafe { System.alloc_zeroed(layout) }.cast()
    } else {
        heap.commit(layout.size() + HUGE_PAGE + RESERVE)?;
        let start = heap.extend(layout.size())?;
        pages::prefer_huge(start..start + layout.size(), prefers_huge);
        ptr::with_exposed_provenance_mut::<AtomicU64>(start)
    };
    // SAFETY: the memory is new, aligned, this long, all zeros and never freed.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, words) })
}

/// Gives back the pages of whole pages from [`zeroed`], which may read as zeros afterwards.
pub(crate) fn discard(words: &'static [AtomicU64]) {
    let start = words.as_ptr().expose_provenance();
    if addresses().contains(&start) {
        pages::prefer_huge(start..start + size_of_val(words), false);
        // SAFETY: the pages are committed, and atomics may change behind a reference.
        unsafe { pages::discard(start..start + size_of_val(words)) };
    }
}

pub(crate) fn count(bytes: isize) {
    FOOTPRINT.fetch_add(bytes.cast_unsigned(), Relaxed);
}

/// Whether [`crate::Allocator`] is the global allocator, which shows in its sending our allocations here.
pub(crate) fn is_reached() -> bool {
    let _own = own_code::scope();
    drop(std::hint::black_box(Box::new(0u8)));
    WAS_REACHED.load(Relaxed)
}

/// Our heap's resident bytes, less what is unused of the last slab.
pub(crate) fn footprint() -> u64 {
    FOOTPRINT.load(Relaxed) as u64
}

/// A block of our heap. Null if there is no room, no such heap on this platform, or a fork may have lost the lock's
/// holder.
#[cold]
pub(crate) fn alloc(layout: Layout) -> *mut u8 {
    if !WAS_REACHED.load(Relaxed) {
        WAS_REACHED.store(true, Relaxed);
    }
    if process::is_forked_child() || layout.align() > PAGE {
        return ptr::null_mut();
    }
    loop {
        let mut heap = lock(&HEAP);
        match heap.take(Class::of(layout)) {
            // Failing would abort the program. It runs on without a reader for as long as this takes.
            None if own_code::is_our_thread() && !heap.room().is_empty() => drop(heap),
            block => return ptr::with_exposed_provenance_mut(block.unwrap_or(0)),
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// # Safety
/// `block` came from [`alloc`] with this layout, and is not used again.
#[cold]
pub(crate) unsafe fn dealloc(block: *mut u8, layout: Layout) {
    if !process::is_forked_child() {
        let _own = own_code::scope();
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
        Self::of_size(layout.pad_to_align().size().max(16))
    }

    fn of_size(wanted: usize) -> Self {
        let shift = (wanted - 1).ilog2().saturating_sub(2).max(4);
        let steps = wanted.div_ceil(1 << shift);
        let size = steps << shift;
        let resident = if size >= LARGE {
            wanted.next_multiple_of(PAGE)
        } else {
            size
        };
        Self {
            index: (shift as usize - 4) * 4 + steps,
            size,
            resident,
        }
    }
}

/// The resident parts of free large blocks, oldest first.
struct Retained {
    /// Each part's address and length.
    parts: [(usize, usize); RETAINED_BYTES / (LARGE / 2)],
    count: usize,
    bytes: usize,
}

impl Retained {
    const fn new() -> Self {
        Self {
            parts: [(0, 0); _],
            count: 0,
            bytes: 0,
        }
    }

    fn remove(&mut self, index: usize) -> (usize, usize) {
        let part = self.parts[index];
        self.parts.copy_within(index + 1..self.count, index);
        (self.count, self.bytes) = (self.count - 1, self.bytes - part.1);
        part
    }

    /// How much of the block is resident: at least its first page, which links it to the next.
    fn claim(&mut self, block: usize) -> usize {
        let index = self.parts[..self.count]
            .iter()
            .position(|&(address, _)| address == block);
        index.map_or(PAGE, |index| self.remove(index).1)
    }

    /// Passes what is no longer retained to `evict`.
    fn add(&mut self, part: (usize, usize), mut evict: impl FnMut((usize, usize))) {
        if part.1 > RETAINED_BYTES {
            return evict(part);
        }
        while self.bytes + part.1 > RETAINED_BYTES {
            evict(self.remove(0));
        }
        self.parts[self.count] = part;
        (self.count, self.bytes) = (self.count + 1, self.bytes + part.1);
    }
}

struct Heap {
    /// The addresses that the heap may grow into, once they have been looked for.
    room: Option<Range<usize>>,
    used: usize,
    /// What is left of the last slab.
    slab: Range<usize>,
    slabs: usize,
    /// The first free block of each class. Each begins with the address of the next.
    free: [usize; CLASSES],
    retained: Retained,
}

impl Heap {
    fn take(&mut self, class: Class) -> Option<usize> {
        let (mut block, mut resident) = (*self.free.get(class.index)?, 0);
        if block != 0 {
            // SAFETY: `give_back` wrote this link, and nobody has had the block since.
            self.free[class.index] = unsafe { ptr::with_exposed_provenance::<usize>(block).read() };
            resident = if class.size >= LARGE {
                self.retained.claim(block)
            } else {
                class.resident
            };
        } else {
            if class.size > SMALL_NEED || own_code::is_our_thread() || own_code::can_do_without() {
                self.commit(class.size.checked_add(HUGE_PAGE + RESERVE)?)?;
            }
            block = if class.size >= LARGE {
                self.extend(class.size)?
            } else {
                self.cut_from_slab(class.size)?
            };
            self.is_low();
        }
        if class.resident
            >= if own_code::can_do_without() {
                HUGE_PAGE
            } else {
                HUGE_BLOCK
            }
        {
            pages::prefer_huge(block..block + class.resident, true);
        }
        FOOTPRINT.fetch_add(class.resident.wrapping_sub(resident), Relaxed);
        Some(block)
    }

    fn cut_from_slab(&mut self, size: usize) -> Option<usize> {
        let mut block = self
            .slab
            .start
            .next_multiple_of(PAGE.min(1 << size.trailing_zeros()));
        if block + size > self.slab.end {
            block = self.extend(HUGE_PAGE)?;
            (self.slab.end, self.slabs) = (block + HUGE_PAGE, self.slabs + 1);
            pages::prefer_huge(block..self.slab.end, self.slabs > MODEST_SLABS);
        }
        self.slab.start = block + size;
        Some(block)
    }

    /// Empty where there is no heap of our own.
    fn room(&mut self) -> Range<usize> {
        let this = ptr::from_ref(self).addr();
        let find = || {
            let room = pages::find_room().unwrap_or_default();
            let ours = [
                room.clone(),
                this..this + size_of::<Self>(),
                shelter::spare_stacks(),
            ];
            ours.into_iter().for_each(race_detector::exempt);
            room
        };
        self.room.get_or_insert_with(find).clone()
    }

    fn is_low(&mut self) -> bool {
        let is_low = !self.room().is_empty() && self.commit(RESERVE).is_none();
        if WAS_LOW.load(Relaxed) != is_low {
            WAS_LOW.store(is_low, Relaxed);
        }
        is_low
    }

    /// Sees to it that this many more bytes are mapped than are used.
    fn commit(&mut self, bytes: usize) -> Option<()> {
        let (room, committed) = (self.room(), LENGTH.load(Relaxed));
        let end = self
            .used
            .checked_add(bytes)
            .filter(|&end| end <= room.len())?;
        if end > committed {
            let wanted = end.next_multiple_of(COMMIT_STEP).min(room.len());
            pages::commit(room.start + committed..room.start + wanted)?;
            START.store(room.start, Relaxed);
            LENGTH.store(wanted, Release);
        }
        Some(())
    }

    /// Takes `size` bytes of new pages, and returns their address.
    fn extend(&mut self, size: usize) -> Option<usize> {
        let next = self.room().start + self.used;
        let start = next.next_multiple_of(if size >= HUGE_PAGE { HUGE_PAGE } else { PAGE });
        let bytes = size.checked_add(start - next)?;
        self.commit(bytes)?;
        self.used += bytes;
        Some(start)
    }

    /// # Safety
    /// `block` is of this class and no longer in use.
    unsafe fn give_back(&mut self, block: *mut u8, class: Class) {
        let address = block.expose_provenance();
        if class.size >= LARGE {
            self.retained
                .add((address, class.resident), |(start, resident)| {
                    let size = Class::of_size(resident).size;
                    if resident >= HUGE_PAGE {
                        // Or the kernel would fill the rest of the first page's huge page again.
                        pages::prefer_huge(start..start + size, false);
                    }
                    // SAFETY: large blocks are whole pages, and this one is free.
                    unsafe { pages::discard(start + PAGE..start + size) };
                    FOOTPRINT.fetch_sub(resident - PAGE, Relaxed);
                });
        }
        // SAFETY: every class is large and aligned enough for a link.
        unsafe { block.cast::<usize>().write(self.free[class.index]) };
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
                assert!(
                    class.resident >= size && class.size >= class.resident,
                    "{size} {align}"
                );
                assert_eq!(class.size % align, 0);
                assert_eq!(Class::of_size(class.resident).size, class.size);
                assert!(class.size < LARGE || class.size.is_multiple_of(PAGE));
                assert_eq!(*sizes.entry(class.index).or_insert(class.size), class.size);
            }
        }
    }
}
