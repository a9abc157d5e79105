//! Finds a value by a 64-bit hash without a lock, so that the hook takes none for what it has seen.
#![allow(unsafe_code)]

use crate::{arena::Arena, guest::lock, own_code, platform};
use std::{
    ptr, slice,
    sync::{
        Mutex,
        atomic::{
            AtomicPtr, AtomicU64, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
};

const FIRST_BITS: u32 = 8;
/// The slots are aligned to this, which leaves room in their address for a count of bits.
const ALIGNMENT: usize = 64;

/// A hash and its value. Both are 0 while the slot is empty, and the value comes second.
type Slot = [AtomicU64; 2];

/// Hashes and values must not be 0.
pub(crate) struct Index {
    /// The slots, with the power of two that counts them in the low bits. Outgrown ones stay, since a thread may
    /// still be in them.
    slots: AtomicPtr<Slot>,
    entries: AtomicUsize,
    /// Its lock is held while the index grows.
    arena: Mutex<Arena>,
}

impl Index {
    pub const fn new() -> Self {
        Self {
            slots: AtomicPtr::new(ptr::null_mut()),
            entries: AtomicUsize::new(0),
            arena: Mutex::new(Arena::new()),
        }
    }

    /// The slots, and how far to shift a hash to get its first.
    #[inline]
    fn slots(&self) -> Option<(&'static [Slot], u32)> {
        let tagged = self.slots.load(Acquire);
        let bits = tagged.addr() % ALIGNMENT;
        // SAFETY: `grow` stored this with the length of an arena's words, which stay addressable for ever.
        (bits != 0).then(|| unsafe {
            (
                slice::from_raw_parts(tagged.map_addr(|at| at - bits), 1 << bits),
                u64::BITS - bits as u32,
            )
        })
    }

    /// Where the hash has its value, which may still be 0.
    #[inline]
    pub fn find(&self, hash: u64) -> Option<&'static AtomicU64> {
        let (slots, shift) = self.slots()?;
        let first = (hash >> shift) as usize;
        // SAFETY: the shift leaves as many bits as count the slots.
        match unsafe { slots.get_unchecked(first) } {
            [key, value] if key.load(Relaxed) == hash => Some(value),
            _ => find_from(slots, first, hash),
        }
    }

    #[inline]
    pub fn get(&self, hash: u64) -> Option<u64> {
        Some(self.find(hash)?.load(Acquire)).filter(|&value| value != 0)
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        if let Some((slots, shift)) = self.slots() {
            platform::prefetch(slots.as_ptr().wrapping_add((hash >> shift) as usize));
        }
    }

    /// Makes room for one more entry. False for want of memory.
    pub fn reserve(&self) -> bool {
        let has_room = || {
            self.slots()
                .is_some_and(|(slots, _)| self.entries.load(Relaxed) * 2 < slots.len())
        };
        has_room()
            || own_code::aside(|| {
                let mut arena = lock(&self.arena);
                has_room() || self.grow(&mut arena).is_some()
            })
    }

    /// Gives the hash its value, after [`Self::reserve`]. If other threads insert meanwhile, the entry may be lost.
    pub fn insert(&self, hash: u64, value: u64) {
        if let Some((slots, shift)) = self.slots() {
            self.entries.fetch_add(1, Relaxed);
            place(slots, shift, hash, value);
        }
    }

    #[cold]
    fn grow(&self, arena: &mut Arena) -> Option<()> {
        let old = self.slots().map_or(&[][..], |(slots, _)| slots);
        // Small tables skip every other size.
        let bits = old
            .len()
            .checked_ilog2()
            .map_or(FIRST_BITS, |bits| bits + if bits < 16 { 2 } else { 1 });
        let slots: &[Slot] = arena.take(2 << bits)?.as_chunks().0;
        for [key, value] in old {
            if let value @ 1.. = value.load(Acquire) {
                place(slots, u64::BITS - bits, key.load(Relaxed), value);
            }
        }
        self.slots.store(
            slots.as_ptr().cast_mut().map_addr(|at| at + bits as usize),
            Release,
        );
        Some(())
    }

    /// Gives the memory back. Entries may be missing afterwards.
    pub fn release(&self) {
        lock(&self.arena).release();
    }
}

#[inline(never)]
fn find_from(slots: &[Slot], first: usize, hash: u64) -> Option<&AtomicU64> {
    for at in first..first + slots.len() {
        let [key, value] = &slots[at & (slots.len() - 1)];
        match key.load(Relaxed) {
            key if key == hash => return Some(value),
            0 => break,
            _ => {}
        }
    }
    None
}

fn place(slots: &[Slot], shift: u32, hash: u64, value: u64) {
    let (before, from) = slots.split_at((hash >> shift) as usize);
    let claim = |key: u64| (key == 0 || key == hash).then_some(hash);
    let mut candidates = from.iter().chain(before);
    if let Some([_, place]) =
        candidates.find(|[key, _]| key.try_update(AcqRel, Relaxed, claim).is_ok())
    {
        place.store(value, Release);
    }
}
