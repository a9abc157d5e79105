//! One thread's memory of answers by their hashes. It starts small, and grows if it is missed often.

use crate::own_code;
use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

const SLOTS: Range<usize> = 256..1 << 15;
/// What all of these together may grow by.
const BUDGET_SLOTS: usize = 1 << 20;
static TAKEN_SLOTS: AtomicUsize = AtomicUsize::new(0);
/// Tells a hash from an empty slot.
const FILLED: u64 = 1 << 63;

pub(crate) struct Recent<T> {
    /// The length is a power of two.
    slots: Vec<(u64, T)>,
    misses: usize,
}

impl<T: Copy + Default> Recent<T> {
    /// The caller must be running our code.
    pub fn new() -> Self {
        Self {
            slots: vec![Default::default(); SLOTS.start],
            misses: 0,
        }
    }

    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<T> {
        let &(known, answer) = self.slots.get(hash as usize & (self.slots.len() - 1))?;
        (known == hash | FILLED).then_some(answer)
    }

    pub fn put(&mut self, hash: u64, answer: T) {
        self.misses += 1;
        if self.misses > self.slots.len() {
            self.grow();
        }
        let slot = hash as usize & (self.slots.len() - 1);
        self.slots[slot] = (hash | FILLED, answer);
    }

    #[cold]
    fn grow(&mut self) {
        self.misses = 0;
        let length = (4 * self.slots.len()).min(SLOTS.end);
        let more = length - self.slots.len();
        if more == 0 || TAKEN_SLOTS.load(Relaxed) + more > BUDGET_SLOTS {
            return;
        }
        let _own = own_code::scope();
        if let Some(slots) = own_code::try_filled(length) {
            TAKEN_SLOTS.fetch_add(more, Relaxed);
            self.slots = slots;
        }
    }
}

impl<T> Drop for Recent<T> {
    fn drop(&mut self) {
        TAKEN_SLOTS.fetch_sub(self.slots.len() - SLOTS.start, Relaxed);
    }
}
