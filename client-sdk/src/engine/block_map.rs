//! Finds what is known of a block by its address, with one load and no lock.
//!
//! Blocks that are at least as long as a granule start in different granules, so each granule has one entry, and the
//! allocator's own ordering of its calls is all the locking that an entry needs. There are tiers of granules, so that
//! tiny blocks fit and large ones do not cost a page each. Neighbours in the heap are neighbours here, so the map stays
//! in the cache wherever the program does.
#![allow(unsafe_code)]

use super::sheet::Kept;
use crate::{
    arena::Arena,
    guest::lock,
    index::Index,
    ledger::{PLACE_BITS, Recorded, SITE_BITS},
    own_code, platform,
};
use std::{
    ptr, slice,
    sync::{
        Mutex,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

const LEAF_BITS: u32 = 12;

/// Each tier's granule, as a power of two. A tier has the blocks that are shorter than the next one's granule.
const TIERS: [u32; 4] = [COMMON, WIDE, 12, 18];
/// The blocks that are too short for those, if they are aligned to this granule, as nearly all are.
const TINY: u32 = 3;
/// And if they are not, by whether they are as long as the first of these granules.
const UNALIGNED: [u32; 2] = [2, 0];
/// Where most blocks are.
const COMMON: u32 = 5;
/// From this granule on, an entry has a second word for its offset and size.
const WIDE: u32 = 8;
const WIDE_OFFSET_BITS: u32 = 18;

// An entry's first word has the site, and then these.
const TIMED: u64 = 1 << SITE_BITS;
const SIZE_SHIFT: u32 = SITE_BITS + 2;
const OFFSET_SHIFT: u32 = u32::BITS;
const PLACE_SHIFT: u32 = u64::BITS - PLACE_BITS;

/// The leaves of the three busiest tiers are found without a search, while the heap spans up to 4 GiB.
const SPAN_BITS: u32 = 32;
const TAG_BITS: u32 = 16;
const SHORTCUTS: usize = shortcuts_of(COMMON) + shortcuts_of(WIDE) + shortcuts_of(TINY);

const fn shortcuts_of(tier: u32) -> usize {
    1 << (SPAN_BITS - LEAF_BITS - tier)
}

#[inline(always)]
fn is_aligned(address: u64) -> bool {
    address.is_multiple_of(1 << TINY)
}

/// The least distance between the starts of an allocator's blocks, whatever their sizes.
#[derive(Clone, Copy)]
pub(crate) struct Spacing(u64);

impl Spacing {
    pub const UNKNOWN: Self = Self(1);
    pub const GLIBC: Self = Self(1 << COMMON);

    #[inline]
    fn tier(self, address: u64, size: u64) -> u32 {
        let room = size | self.0;
        let shortest = match is_aligned(address) {
            true => TINY,
            false => UNALIGNED[usize::from(size >> UNALIGNED[0] == 0)],
        };
        TIERS.into_iter().fold(
            shortest,
            |found, tier| {
                if room >> tier != 0 { tier } else { found }
            },
        )
    }

    #[inline(always)]
    fn has_tiny(self) -> bool {
        self.0 >> COMMON == 0
    }
}

pub(super) struct BlockMap {
    /// The address of each leaf, by a hash of its tier and number.
    leaves: Index,
    /// By the low bits of a leaf's number: its address, above one more than the high bits.
    shortcuts: &'static [AtomicU64; SHORTCUTS],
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
    #[inline(always)]
    fn get(self) -> Option<(Kept, u64)> {
        let first @ 1.. = self.first.load(Relaxed) else {
            return None;
        };
        let (size, offset) = match self.second {
            None => (
                (first >> SIZE_SHIFT) % (1 << WIDE),
                (first >> OFFSET_SHIFT) % (1 << COMMON),
            ),
            Some(second) => {
                let extent = second.load(Relaxed);
                (extent >> WIDE_OFFSET_BITS, extent % (1 << WIDE_OFFSET_BITS))
            }
        };
        let kept = Kept {
            block: Recorded::new(first as u32, size, false),
            place: (first >> PLACE_SHIFT) as u32,
            is_timed: first & TIMED != 0,
        };
        Some((kept, offset))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.first.load(Relaxed) == 0
    }

    #[inline(always)]
    pub fn take(self) -> Option<Kept> {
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

    #[inline(always)]
    pub fn put(self, kept: Kept) {
        let first = u64::from(kept.block.site())
            | u64::from(kept.place) << PLACE_SHIFT
            | if kept.is_timed { TIMED } else { 0 };
        let extent = match self.second {
            None => kept.block.size() << SIZE_SHIFT | self.offset << OFFSET_SHIFT,
            Some(second) => {
                second.store(kept.block.size() << WIDE_OFFSET_BITS | self.offset, Relaxed);
                0
            }
        };
        self.first.store(first | extent, Relaxed);
    }

    /// # Safety
    /// `leaf` is the address of one of this tier.
    #[inline(always)]
    unsafe fn in_leaf(leaf: u64, tier: u32, address: u64) -> Self {
        // SAFETY: leaves come from an arena, whose words are not at zero and stay addressable for ever.
        let leaf: &[AtomicU64] = unsafe {
            std::hint::assert_unchecked(leaf != 0);
            slice::from_raw_parts(
                ptr::with_exposed_provenance(leaf as usize),
                leaf_words(tier),
            )
        };
        let (at, offset) = (
            (address >> tier) as usize % (1 << LEAF_BITS),
            address % (1 << tier),
        );
        match tier < WIDE {
            true => Self {
                first: &leaf[at],
                second: None,
                offset,
            },
            false => Self {
                first: &leaf[2 * at],
                second: Some(&leaf[2 * at + 1]),
                offset,
            },
        }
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
    /// `None` for want of memory.
    pub fn new() -> Option<Self> {
        let mut arena = Arena::new();
        Some(Self {
            leaves: Index::new(),
            shortcuts: arena.take(SHORTCUTS)?.try_into().ok()?,
            arena: Mutex::new(arena),
        })
    }

    #[inline(always)]
    fn shortcut(&self, tier: u32, address: u64) -> (&AtomicU64, u64) {
        let first = match tier {
            COMMON => 0,
            WIDE => shortcuts_of(COMMON),
            _ => shortcuts_of(COMMON) + shortcuts_of(WIDE),
        };
        let at = (address as u32 >> (tier + LEAF_BITS)) as usize;
        (&self.shortcuts[first + at], (address >> SPAN_BITS) + 1)
    }

    #[inline(always)]
    fn by_shortcut<const TIER: u32>(&self, address: u64) -> Option<Slot> {
        let (shortcut, tag) = self.shortcut(TIER, address);
        let word = shortcut.load(Acquire);
        // SAFETY: `search` stored this for this tier.
        (word % (1 << TAG_BITS) == tag)
            .then(|| unsafe { Slot::in_leaf(word >> TAG_BITS, TIER, address) })
    }

    #[inline]
    fn search(&self, tier: u32, address: u64) -> Option<Slot> {
        let leaf = self.leaves.get(leaf_hash(tier, address))?;
        if matches!(tier, TINY | COMMON | WIDE) {
            let (shortcut, tag) = self.shortcut(tier, address);
            let word = leaf << TAG_BITS;
            if word >> TAG_BITS == leaf && tag >> TAG_BITS == 0 {
                shortcut.store(word | tag, Release);
            }
        }
        // SAFETY: `add_leaf` stored this for this tier.
        Some(unsafe { Slot::in_leaf(leaf, tier, address) })
    }

    #[inline(always)]
    fn find(&self, tier: u32, address: u64) -> Option<Slot> {
        let near = match tier {
            TINY => self.by_shortcut::<TINY>(address),
            COMMON => self.by_shortcut::<COMMON>(address),
            WIDE => self.by_shortcut::<WIDE>(address),
            _ => None,
        };
        near.or_else(|| self.search(tier, address))
    }

    /// The slot for a block whose size fits a byte, if it can be had without a search.
    #[inline(always)]
    pub fn usual_slot(&self, address: u64, size: u64, spacing: Spacing) -> Option<Slot> {
        let room = size | spacing.0;
        if (1 << COMMON..1 << WIDE).contains(&room) {
            self.by_shortcut::<COMMON>(address)
        } else if room < 1 << COMMON && is_aligned(address) {
            self.by_shortcut::<TINY>(address)
        } else {
            None
        }
    }

    /// Takes out the block at this address, if it has such a slot.
    #[inline(always)]
    pub fn take_usual(&self, address: u64, size: Option<u64>, spacing: Spacing) -> Option<Kept> {
        if let Some(size) = size {
            return self.usual_slot(address, size, spacing)?.take();
        }
        let tiny = match spacing.has_tiny() {
            // Its miss can overlap the other's.
            true => self
                .by_shortcut::<TINY>(address)
                .inspect(|slot| slot.prefetch()),
            false => None,
        };
        match self.by_shortcut::<COMMON>(address).and_then(Slot::take) {
            None => tiny?.take(),
            kept => kept,
        }
    }

    /// The slot for any new block; `None` for want of memory.
    #[inline(always)]
    pub fn slot(&self, address: u64, size: u64, spacing: Spacing) -> Option<Slot> {
        let tier = spacing.tier(address, size);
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

    /// Takes out the block at this address, if it is known. The size, where the caller has it, spares a search.
    #[inline(always)]
    pub fn take(&self, address: u64, size: Option<u64>, spacing: Spacing) -> Option<Kept> {
        if let Some(size) = size {
            return self.find(spacing.tier(address, size), address)?.take();
        }
        let tiers: &[u32] = match (spacing.has_tiny(), is_aligned(address)) {
            (false, _) => &[WIDE, COMMON, 12, 18],
            (true, true) => &[WIDE, COMMON, TINY, 12, 18],
            (true, false) => &[UNALIGNED[0], UNALIGNED[1], COMMON, WIDE, 12, 18],
        };
        (tiers.iter()).find_map(|&tier| self.find(tier, address)?.take())
    }

    pub fn release(&self) {
        lock(&self.arena).release();
        self.leaves.release();
    }
}
