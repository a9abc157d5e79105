//! Finds an id by its 64-bit hash without a lock, so that the hook does not take one for what it has seen.

use crate::platform;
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
    /// The low half of a hash that was new when it was wanted right after this one. Rare stacks come in the same
    /// order each time, so this foretells most of the lookups that would miss the cache.
    follower: AtomicU32,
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
        Some(self.find(hash)?.1.id.load(Relaxed))
    }

    #[inline(always)]
    pub fn get_and_prefetch_follower(&self, hash: u64) -> Option<u32> {
        let (slots, slot) = self.find(hash)?;
        platform::prefetch(
            slots
                .as_ptr()
                .wrapping_add(slot.follower.load(Relaxed) as usize & (slots.len() - 1)),
        );
        Some(slot.id.load(Relaxed))
    }

    /// Notes that `follower` was wanted right after `hash`. Only the thread that may insert may call this.
    pub fn set_follower(&self, hash: u64, follower: u64) {
        if let Some((_, slot)) = self
            .find(hash)
            .filter(|(_, slot)| slot.follower.load(Relaxed) == 0)
        {
            slot.follower.store(follower as u32, Relaxed);
        }
    }

    #[inline(always)]
    fn find(&self, hash: u64) -> Option<(&[Slot], &Slot)> {
        let slots = self.levels[self.level.load(Acquire) % 32].get()?;
        let mut at = hash as usize;
        loop {
            let slot = slots.get(at & slots.len().wrapping_sub(1))?;
            if slot.id.load(Acquire) == 0 {
                return None;
            }
            if slot.hash.load(Relaxed) == hash {
                return Some((slots, slot));
            }
            at = at.wrapping_add(1);
        }
    }

    /// Gives `hash` its id. Only one thread at a time may insert.
    pub fn insert(&self, hash: u64, id: u32) {
        let level = self.level.load(Relaxed);
        let mut slots = self.slots_of(level);
        if self.entries.fetch_add(1, Relaxed) * 2 >= slots.len() {
            let larger = self.slots_of(level + 1);
            for slot in slots.iter().filter(|slot| slot.id.load(Relaxed) != 0) {
                place(
                    larger,
                    slot.hash.load(Relaxed),
                    slot.id.load(Relaxed),
                    slot.follower.load(Relaxed),
                );
            }
            self.level.store(level + 1, Release);
            slots = larger;
        }
        place(slots, hash, id, 0);
    }

    fn slots_of(&self, level: usize) -> &[Slot] {
        self.levels[level]
            .get_or_init(|| (0..FIRST_SLOTS << level).map(|_| Slot::default()).collect())
    }
}

fn place(slots: &[Slot], hash: u64, id: u32, follower: u32) {
    let (before, from) = slots.split_at(hash as usize & (slots.len() - 1));
    if let Some(slot) = from
        .iter()
        .chain(before)
        .find(|slot| slot.id.load(Relaxed) == 0)
    {
        slot.hash.store(hash, Relaxed);
        slot.follower.store(follower, Relaxed);
        slot.id.store(id, Release);
    }
}
