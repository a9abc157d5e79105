//! Finds what is known of a block by its address, with one load and no lock.
//!
//! Blocks that are at least as long as a granule start in different granules, so each granule has one entry, and the
//! allocator's own ordering of its calls is all the locking that an entry needs. There are tiers of granules, so that
//! tiny blocks fit and large ones do not cost a page each. Neighbours in the heap are neighbours here, so the map stays
//! in the cache wherever the program does.
#![allow(unsafe_code)]

use super::{births::PLACE_BITS, sheet::Kept};
use crate::{
    arena::Arena,
    guest::lock,
    index::Index,
    ledger::{Recorded, SITE_BITS},
    own_code, platform,
};
use std::{
    ptr, slice,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

const LEAF_BITS: u32 = 12;

/// Each tier's granule, as a power of two. A tier has the blocks that are shorter than the next one's granule.
const TIERS: [u32; 6] = [0, 3, 5, 8, 12, 18];
/// Where most blocks are.
const COMMON: u32 = 5;
/// From this granule on, an entry has a second word for its offset and size.
const WIDE: u32 = 8;
const NARROW_OFFSET_BITS: u32 = 5;
const WIDE_OFFSET_BITS: u32 = 18;
const TIMED: u64 = 1 << (SITE_BITS + PLACE_BITS);
const EXTENT_SHIFT: u32 = SITE_BITS + PLACE_BITS + 1;

/// The least distance between the starts of an allocator's blocks, whatever their sizes.
#[derive(Clone, Copy)]
pub(crate) struct Spacing(u64);

impl Spacing {
    pub const UNKNOWN: Self = Self(1);
    pub const GLIBC: Self = Self(1 << COMMON);

    #[inline]
    fn tier(self, size: u64) -> u32 {
        let room = size.max(self.0);
        TIERS.into_iter().fold(
            0,
            |found, tier| if room >> tier != 0 { tier } else { found },
        )
    }

    #[inline]
    fn is_common(self, size: u64) -> bool {
        (1 << COMMON..1 << WIDE).contains(&size.max(self.0))
    }
}

pub(super) struct BlockMap {
    /// The address of each leaf, by a hash of its tier and number.
    leaves: Index,
    /// Its lock is held while a leaf is added.
    arena: Mutex<Arena>,
}

/// The entry of one granule.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    first: &'static AtomicU64,
    second: Option<&'static AtomicU64>,
    /// The address that it was found by, within the granule.
    offset: u64,
}

impl Slot {
    #[inline]
    pub fn prefetch(self) {
        platform::prefetch(self.first);
    }

    /// The block here, and its offset in the granule.
    #[inline]
    fn get(self) -> Option<(Kept, u64)> {
        let first @ 1.. = self.first.load(Relaxed) else {
            return None;
        };
        let (extent, offset_bits) = match self.second {
            None => (first >> EXTENT_SHIFT, NARROW_OFFSET_BITS),
            Some(second) => (second.load(Relaxed), WIDE_OFFSET_BITS),
        };
        let kept = Kept {
            block: Recorded::new(
                first as u32 % (1 << SITE_BITS),
                extent >> offset_bits,
                false,
            ),
            place: (first >> SITE_BITS) as u32 % (1 << PLACE_BITS),
            is_timed: first & TIMED != 0,
        };
        Some((kept, extent % (1 << offset_bits)))
    }

    #[inline]
    fn take(self) -> Option<Kept> {
        let (kept, _) = self.get().filter(|&(_, offset)| offset == self.offset)?;
        self.first.store(0, Relaxed);
        Some(kept)
    }

    /// Takes out a block whose free was never seen, with its address. `address` is the one that the slot was found by.
    #[inline]
    pub fn take_stale(self, address: u64) -> Option<(u64, Kept)> {
        let (kept, offset) = self.get()?;
        self.first.store(0, Relaxed);
        Some((address - self.offset + offset, kept))
    }

    #[inline]
    pub fn put(self, kept: Kept) {
        let first = u64::from(kept.block.site())
            | u64::from(kept.place) << SITE_BITS
            | if kept.is_timed { TIMED } else { 0 };
        let extent = match self.second {
            None => kept.block.size() << NARROW_OFFSET_BITS | self.offset,
            Some(second) => {
                second.store(kept.block.size() << WIDE_OFFSET_BITS | self.offset, Relaxed);
                0
            }
        };
        self.first.store(first | extent << EXTENT_SHIFT, Relaxed);
    }
}

#[inline]
fn leaf_hash(tier: u32, address: u64) -> u64 {
    // Multiplying by an odd number loses nothing, so the hash tells every leaf from every other.
    (address >> (tier + LEAF_BITS) << 5 | u64::from(tier + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
fn leaf_words(tier: u32) -> usize {
    1 << (LEAF_BITS + u32::from(tier >= WIDE))
}

impl BlockMap {
    pub fn new() -> Self {
        Self {
            leaves: Index::new(),
            arena: Mutex::new(Arena::new()),
        }
    }

    #[inline]
    fn find(&self, tier: u32, address: u64) -> Option<Slot> {
        let start = self.leaves.get(leaf_hash(tier, address))?;
        // SAFETY: `add_leaf` stored this for this tier, from an arena, whose words stay addressable for ever.
        let leaf: &[AtomicU64] = unsafe {
            slice::from_raw_parts(
                ptr::with_exposed_provenance(start as usize),
                leaf_words(tier),
            )
        };
        let (at, offset) = (
            (address >> tier) as usize % (1 << LEAF_BITS),
            address % (1 << tier),
        );
        Some(if tier < WIDE {
            Slot {
                first: &leaf[at],
                second: None,
                offset,
            }
        } else {
            Slot {
                first: &leaf[2 * at],
                second: Some(&leaf[2 * at + 1]),
                offset,
            }
        })
    }

    /// The slot for a new block of the commonest sizes, if it has one already.
    #[inline]
    pub fn common_slot(&self, address: u64, size: u64, spacing: Spacing) -> Option<Slot> {
        spacing
            .is_common(size)
            .then(|| self.find(COMMON, address))?
    }

    /// The slot for any new block, if it has one already.
    #[inline]
    pub fn ready_slot(&self, address: u64, size: u64, spacing: Spacing) -> Option<Slot> {
        if spacing.is_common(size) {
            self.find(COMMON, address)
        } else {
            self.find(spacing.tier(size), address)
        }
    }

    /// Takes out the block at this address, if it is known and of the commonest sizes.
    #[inline]
    pub fn take_common(&self, address: u64, size: Option<u64>, spacing: Spacing) -> Option<Kept> {
        size.is_none_or(|size| spacing.is_common(size))
            .then(|| self.find(COMMON, address)?.take())?
    }

    /// The slot for any new block; `None` for want of memory.
    #[inline]
    pub fn slot(&self, address: u64, size: u64, spacing: Spacing) -> Option<Slot> {
        let tier = spacing.tier(size);
        self.find(tier, address)
            .or_else(|| self.add_leaf(tier, address))
    }

    #[cold]
    fn add_leaf(&self, tier: u32, address: u64) -> Option<Slot> {
        own_code::aside(|| {
            let mut arena = lock(&self.arena);
            self.find(tier, address).or_else(|| {
                let leaf = self
                    .leaves
                    .reserve()
                    .then(|| arena.take(leaf_words(tier)))??;
                self.leaves.insert(
                    leaf_hash(tier, address),
                    leaf.as_ptr().expose_provenance() as u64,
                );
                self.find(tier, address)
            })
        })
    }

    /// Takes out any other block at this address, if it is known. The size, where the caller has it, spares a search.
    #[inline]
    pub fn take_uncommon(&self, address: u64, size: Option<u64>, spacing: Spacing) -> Option<Kept> {
        let take = |tier| self.find(tier, address)?.take();
        match size {
            Some(size) => take(spacing.tier(size)),
            None if spacing.0 >> COMMON != 0 => take(8).or_else(|| take(12)).or_else(|| take(18)),
            None => take(3)
                .or_else(|| take(8))
                .or_else(|| take(0))
                .or_else(|| take(12))
                .or_else(|| take(18)),
        }
    }

    pub fn release(&self) {
        lock(&self.arena).release();
        self.leaves.release();
    }
}
