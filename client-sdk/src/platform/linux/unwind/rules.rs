//! How to step from a frame to its caller, packed into 31 bits and cached by return address.
//!
//! An entry is one word, so threads and signal handlers share the tables without a lock.

use super::eh_frame;
use crate::platform::linux::{
    Process,
    cpu::{self, HAS_LINK_REGISTER},
    jit,
    loader::Object,
    modules,
};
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

/// The caller's stack pointer is the frame's `sp` or `bp` plus an offset. The top bits say where the frame keeps the
/// caller's `bp` and, where it has a choice, the return address.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rule(u32);

impl Rule {
    const FROM_BP: u32 = 1;
    const UNLOADABLE: u32 = 2;
    const SPECIAL: u32 = 4;
    const OFFSET_MASK: u32 = 0x3f_fff8;
    const SAVED_SHIFT: u32 = 22;
    // With a link register, the return address is some words from one end of the frame, which may be large, and `bp` is
    // up to three words below it.
    const RETURN_WORDS: u32 = 0x3f;
    const RETURN_NEAR_BASE: u32 = 0x40;
    const BP_GAP_SHIFT: u32 = 7;

    /// The thread's first function.
    pub const OUTERMOST: Self = Self(Self::SPECIAL | 8);
    /// The tables must be read each time, or there are none.
    pub const IRREGULAR: Self = Self(Self::SPECIAL);

    /// `bp` points at the caller's `bp`, with the return address above it.
    pub const FRAME_POINTER: Self = {
        let saved = if HAS_LINK_REGISTER {
            1 | 1 << Self::BP_GAP_SHIFT
        } else {
            2
        };
        Self(Self::FROM_BP | 16 | saved << Self::SAVED_SHIFT)
    };

    /// For code of this process that no table describes.
    pub(super) fn without_table() -> Self {
        match jit::OF_THIS_PROCESS.are_kept_by(Process::This) {
            true => Self::FRAME_POINTER,
            false => Self::IRREGULAR,
        }
    }

    /// `None` if the bits cannot say it. The last two are as [`Self::saved_return`] and [`Self::saved_bp`] give them.
    pub fn regular(from_bp: bool, offset: i64, saved_return: i64, saved_bp: i64) -> Option<Self> {
        let words = |bytes: i64, most: u32| {
            u32::try_from(bytes / 8)
                .ok()
                .filter(|&words| words <= most && bytes % 8 == 0)
        };
        let length = words(offset, Self::OFFSET_MASK / 8)?;
        let saved = if HAS_LINK_REGISTER {
            let from_top = words(saved_return, length).filter(|&words| words > 0)?;
            let gap = match words(saved_bp, length)? {
                0 => 0,
                below => below
                    .checked_sub(from_top)
                    .filter(|gap| (1..4).contains(gap))?,
            };
            gap << Self::BP_GAP_SHIFT
                | match from_top {
                    ..=Self::RETURN_WORDS => from_top,
                    _ => words(offset - saved_return, Self::RETURN_WORDS)? | Self::RETURN_NEAR_BASE,
                }
        } else {
            words(saved_bp, 0xff).filter(|_| saved_return == 8)?
        };
        Some(Self(
            u32::from(from_bp) | (8 * length) | saved << Self::SAVED_SHIFT,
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

    /// Whether the rule is regular, from `sp`, and in a permanent module: the usual case.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & (Self::FROM_BP | Self::UNLOADABLE | Self::SPECIAL) == 0
    }

    /// Whether `bp` points at the caller's `bp`, with the return address above it.
    pub fn keeps_frame_pointer(self) -> bool {
        self.is_regular()
            && self.is_from_bp()
            && self.saved_bp() == self.offset()
            && self.saved_return() + 8 == self.offset()
    }

    /// The tables of an epilogue still tell where `bp` was saved after it has been popped. This rule does not.
    pub fn after_pops(self) -> Self {
        if !self.is_from_bp() && self.saved_bp() > self.offset() {
            Self(self.0 & !(0xff << Self::SAVED_SHIFT))
        } else {
            self
        }
    }

    /// The union of two rules. It is no rule itself, but is from `bp` or unloadable if either of them is.
    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        (self.0 & Self::OFFSET_MASK).into()
    }

    /// How far below the caller's stack pointer the return address is kept.
    #[inline]
    pub fn saved_return(self) -> u64 {
        let saved = self.0 >> Self::SAVED_SHIFT;
        let distance = u64::from(saved & Self::RETURN_WORDS) * 8;
        match saved & Self::RETURN_NEAR_BASE {
            _ if !HAS_LINK_REGISTER => 8,
            0 => distance,
            _ => self.offset().wrapping_sub(distance),
        }
    }

    /// How far below the caller's stack pointer its `bp` is kept; 0 if this frame leaves `bp` alone.
    #[inline]
    pub fn saved_bp(self) -> u64 {
        let saved = u64::from(self.0 >> Self::SAVED_SHIFT);
        match saved >> Self::BP_GAP_SHIFT {
            _ if !HAS_LINK_REGISTER => (saved & 0xff) * 8,
            0 => 0,
            gap => self.saved_return() + gap * 8,
        }
    }
}

#[inline(always)]
fn slot(pc: u64) -> usize {
    cpu::instruction_key(pc) as usize % SLOTS
}

/// With its slot, the bits that an entry keeps of an address give the whole address.
#[inline(always)]
fn unpack(entry: u64, pc: u64) -> Option<Rule> {
    (entry >> RULE_BITS == cpu::instruction_key(pc) >> INDEX_BITS)
        .then_some(Rule(entry as u32 & !(1 << RULE_BITS)))
}

/// The rule for a return address, if it is in the nearest table. An address in the first pages may match an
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
            let entry = cpu::instruction_key(pc) >> INDEX_BITS << RULE_BITS | u64::from(rule);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_says_what_it_was_given_or_is_refused() {
        let (mut dice, mut kept) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let (from_bp, bits) = (dice.bool(), dice.u32(2..22));
            let offset = 8 * dice.i64(0..1 << bits);
            let saved_return =
                [8, 8 * dice.i64(-1..80), offset - 4 * dice.i64(0..160)][dice.usize(..3)];
            let saved_bp =
                [0, saved_return + 8 * dice.i64(-1..6), 8 * dice.i64(0..300)][dice.usize(..3)];
            if let Some(rule) = Rule::regular(from_bp, offset, saved_return, saved_bp) {
                assert!(rule.is_regular() && !rule.is_unloadable() && rule.0 >> RULE_BITS == 0);
                assert_eq!(
                    (
                        rule.is_from_bp(),
                        [rule.offset(), rule.saved_return(), rule.saved_bp()]
                    ),
                    (
                        from_bp,
                        [offset, saved_return, saved_bp].map(i64::cast_unsigned)
                    )
                );
                kept += 1;
            }
        }
        assert!(kept > 2000 && Rule::FRAME_POINTER.keeps_frame_pointer());
    }
}
