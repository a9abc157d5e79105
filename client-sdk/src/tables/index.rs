//! Finds an id by its 64-bit hash without a lock, so that the hook does not take one for what it has seen.

use std::sync::{
    OnceLock,
    atomic::{
        AtomicU32, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

const FIRST_SLOTS: usize = 2048;

#[derive(Default)]
struct Slot {
    hash: AtomicU64,
    /// 0 while the slot is empty.
    id: AtomicU32,
}

pub(super) struct Index {
    /// Each level is twice the one before. Outgrown ones stay, since a reader may still be in them.
    levels: [OnceLock<Box<[Slot]>>; 32],
    level: AtomicUsize,
    entries: AtomicUsize,
}

impl Index {
    pub const fn new() -> Self {
        Self {
            levels: [const { OnceLock::new() }; 32],
            level: AtomicUsize::new(0),
            entries: AtomicUsize::new(0),
        }
    }

    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<u32> {
        let slots = self.levels[self.level.load(Acquire) % 32].get()?;
        let mut at = hash as usize;
        loop {
            let slot = slots.get(at & slots.len().wrapping_sub(1))?;
            let id = slot.id.load(Acquire);
            if id == 0 {
                return None;
            }
            if slot.hash.load(Relaxed) == hash {
                return Some(id);
            }
            at = at.wrapping_add(1);
        }
    }

    /// Only one thread at a time may insert.
    pub fn insert(&self, hash: u64, id: u32) {
        let level = self.level.load(Relaxed);
        let mut slots = self.slots_of(level);
        if self.entries.fetch_add(1, Relaxed) * 2 >= slots.len() {
            let larger = self.slots_of(level + 1);
            for slot in slots.iter().filter(|slot| slot.id.load(Relaxed) != 0) {
                place(larger, slot.hash.load(Relaxed), slot.id.load(Relaxed));
            }
            self.level.store(level + 1, Release);
            slots = larger;
        }
        place(slots, hash, id);
    }

    fn slots_of(&self, level: usize) -> &[Slot] {
        self.levels[level].get_or_init(|| (0..FIRST_SLOTS << level).map(|_| Slot::default()).collect())
    }
}

fn place(slots: &[Slot], hash: u64, id: u32) {
    let (before, from) = slots.split_at(hash as usize % slots.len());
    if let Some(slot) = from.iter().chain(before).find(|slot| slot.id.load(Relaxed) == 0) {
        slot.hash.store(hash, Relaxed);
        slot.id.store(id, Release);
    }
}
