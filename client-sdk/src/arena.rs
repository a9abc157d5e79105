//! Zeroed words for tables that threads share without a lock. They stay addressable for ever, so a thread that is late
//! for the end of a run does no harm; only their pages are given back.

use crate::own_heap;
use std::sync::atomic::AtomicU64;

/// A huge page.
const SLAB_WORDS: usize = (2 << 20) / 8;
const FIRST_SLAB_WORDS: usize = SLAB_WORDS / 4;
const MODEST_SLABS: usize = 1;
const PAGE_WORDS: usize = 4096 / 8;

pub(crate) struct Arena {
    slabs: Vec<&'static [AtomicU64]>,
    room: &'static [AtomicU64],
    taken_bytes: isize,
}

impl Arena {
    pub const fn new() -> Self {
        Self {
            slabs: Vec::new(),
            room: &[],
            taken_bytes: 0,
        }
    }

    /// Whole pages, or `None` for want of memory. The caller must be running our code.
    pub fn take(&mut self, words: usize) -> Option<&'static [AtomicU64]> {
        let pages = words.next_multiple_of(PAGE_WORDS);
        if self.room.len() < pages {
            self.slabs.try_reserve(1).ok()?;
            // The first slabs, which are all that most programs need, take only the pages that are used.
            let slab = if self.slabs.is_empty() {
                FIRST_SLAB_WORDS
            } else {
                SLAB_WORDS
            };
            self.room = own_heap::zeroed(
                pages.next_multiple_of(slab),
                self.slabs.len() > MODEST_SLABS,
            )?;
            self.slabs.push(self.room);
        }
        let taken;
        (taken, self.room) = self.room.split_at(pages);
        self.taken_bytes += size_of_val(taken).cast_signed();
        own_heap::count(size_of_val(taken).cast_signed());
        Some(&taken[..words])
    }

    /// The words may read as zeros afterwards.
    pub fn discard(words: &'static [AtomicU64]) {
        own_heap::discard(words);
    }

    pub fn release(&mut self) {
        self.room = &[];
        self.slabs.drain(..).for_each(own_heap::discard);
        own_heap::count(-std::mem::take(&mut self.taken_bytes));
    }
}
