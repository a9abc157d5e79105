//! How to step from a frame to its caller, packed into 31 bits and cached by return address.
//!
//! An entry is one word, so threads and signal handlers share the tables without a lock.

use super::eh_frame;
use crate::platform::linux::{Process, jit, loader::Object, modules};
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

const INDEX_BITS: u32 = 14;
const SLOTS: usize = 1 << INDEX_BITS;
const RULE_BITS: u32 = 31;
const WAYS: usize = 8;

static NEAR: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
/// Holds the addresses that share a slot of `NEAR`, one cache line for each.
static FAR: [[AtomicU64; WAYS]; SLOTS] = [const { [const { AtomicU64::new(0) }; WAYS] }; SLOTS];
/// The modules' generation that the entries belong to.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// The caller's stack pointer is `rsp` or `rbp` plus an offset, with the return address just below it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rule(u32);

impl Rule {
    const FROM_BP: u32 = 1;
    const UNLOADABLE: u32 = 2;
    const SPECIAL: u32 = 4;
    const OFFSET_MASK: u32 = 0x3f_fff8;
    const SAVED_BP_SHIFT: u32 = 22;

    /// The thread's first function.
    pub const OUTERMOST: Self = Self(Self::SPECIAL | 8);
    /// The tables must be read each time, or there are none.
    pub const IRREGULAR: Self = Self(Self::SPECIAL);

    /// `rbp` points at the caller's `rbp`, with the return address above it.
    pub const FRAME_POINTER: Self = Self(Self::FROM_BP | 16 | 2 << Self::SAVED_BP_SHIFT);

    /// For code of this process that no table describes.
    pub(super) fn without_table() -> Self {
        match jit::OF_THIS_PROCESS.are_kept_by(Process::This) {
            true => Self::FRAME_POINTER,
            false => Self::IRREGULAR,
        }
    }

    /// `saved_bp` is how far below the caller's stack pointer its `rbp` is kept, or 0 if it is unchanged.
    pub fn regular(from_bp: bool, offset: i64, saved_bp: i64) -> Option<Self> {
        let offset = u32::try_from(offset)
            .ok()
            .filter(|offset| offset & !Self::OFFSET_MASK == 0)?;
        let saved_words = u8::try_from(saved_bp / 8)
            .ok()
            .filter(|_| saved_bp % 8 == 0)?;
        Some(Self(
            u32::from(from_bp) | offset | u32::from(saved_words) << Self::SAVED_BP_SHIFT,
        ))
    }

    #[inline(always)]
    pub fn is_regular(self) -> bool {
        self.0 & Self::SPECIAL == 0
    }

    pub fn is_outermost(self) -> bool {
        self.0 & !Self::UNLOADABLE == Self::OUTERMOST.0
    }

    #[inline(always)]
    pub fn is_from_bp(self) -> bool {
        self.0 & Self::FROM_BP != 0
    }

    /// Whether the rule may be that of a library which has gone: see [`forget_unloaded`].
    #[inline(always)]
    pub fn is_unloadable(self) -> bool {
        self.0 & Self::UNLOADABLE != 0
    }

    /// Whether the rule is regular, from `rsp`, and in a permanent module: the usual case.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & (Self::FROM_BP | Self::UNLOADABLE | Self::SPECIAL) == 0
    }

    /// Whether `rbp` points at the caller's `rbp`, with the return address above it.
    pub fn keeps_frame_pointer(self) -> bool {
        self.is_regular() && self.is_from_bp() && self.offset() == 16 && self.saved_bp() == 16
    }

    /// The tables of an epilogue still tell where `rbp` was saved after it has been popped. This rule does not.
    pub fn after_pops(self) -> Self {
        if !self.is_from_bp() && self.saved_bp() > self.offset() {
            Self(self.0 & !(0xff << Self::SAVED_BP_SHIFT))
        } else {
            self
        }
    }

    /// The union of two rules. It is no rule itself, but is from `rbp` or unloadable if either of them is.
    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        (self.0 & Self::OFFSET_MASK).into()
    }

    /// How far below the caller's stack pointer its `rbp` is kept; 0 if this frame leaves `rbp` alone.
    #[inline(always)]
    pub fn saved_bp(self) -> u64 {
        u64::from(self.0 >> Self::SAVED_BP_SHIFT & 0xff) * 8
    }
}

#[inline(always)]
fn slot(pc: u64) -> usize {
    pc as usize % SLOTS
}

/// With its slot, the bits that an entry keeps of an address give the whole address.
#[inline(always)]
fn unpack(entry: u64, pc: u64) -> Option<Rule> {
    (entry >> RULE_BITS == pc >> INDEX_BITS).then_some(Rule(entry as u32 & !(1 << RULE_BITS)))
}

/// The rule for a return address, if it is in the nearest table. An address in the first pages matches an
/// empty slot, whose rule makes no progress.
#[inline(always)]
pub(super) fn cached(pc: u64) -> Option<Rule> {
    unpack(NEAR[slot(pc)].load(Relaxed), pc)
}

/// The rule for a return address on this thread's stack.
#[cold]
pub(super) fn find(pc: u64, libraries: &mut modules::Identifier) -> Rule {
    let ways = &FAR[slot(pc)];
    let entry = ways
        .iter()
        .map(|way| way.load(Relaxed))
        .find(|&entry| entry != 0 && unpack(entry, pc).is_some());
    let entry = match entry {
        Some(entry) => entry,
        None => {
            let unloadable = modules::permanent_at(pc).is_none();
            // A library's rules are only cached once it is registered, or its unloading would go unseen.
            if unloadable && libraries.unloadable_at(pc).is_none() {
                return Object::at(pc.wrapping_sub(1))
                    .map_or_else(Rule::without_table, |_| Rule::IRREGULAR);
            }
            let rule = eh_frame::rule_at(pc).0 | if unloadable { Rule::UNLOADABLE } else { 0 };
            let entry = pc >> INDEX_BITS << RULE_BITS | u64::from(rule);
            let empty = ways.iter().find(|way| way.load(Relaxed) == 0);
            empty
                .unwrap_or(&ways[crate::platform::cycles() as usize / 64 % WAYS])
                .store(entry, Relaxed);
            entry
        }
    };
    NEAR[slot(pc)].store(entry, Relaxed);
    Rule(entry as u32 & !(1 << RULE_BITS))
}

/// The modules' generation for which the cached rules hold.
pub(super) fn generation() -> u64 {
    GENERATION.load(Acquire)
}

/// Drops the rules of libraries if one has replaced another. Returns the generation from then on.
pub(super) fn forget_unloaded() -> u64 {
    let wanted = modules::generation();
    if generation() < wanted {
        for entry in FAR.iter().flatten().chain(&NEAR) {
            if Rule(entry.load(Relaxed) as u32).is_unloadable() {
                entry.store(0, Relaxed);
            }
        }
        GENERATION.fetch_max(wanted, Release);
    }
    wanted
}
