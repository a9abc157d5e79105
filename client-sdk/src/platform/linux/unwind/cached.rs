//! Unwinds only the frames that are new since the thread's last allocation.
//!
//! Unwinding is a function of a frame's registers and of the stack words that it goes on to read. So once
//! the walk reaches a remembered frame with the same registers, and those words are unchanged, the rest of
//! the stack is the same. Checking the words is nearly free, because no load waits for another.

use super::{
    base_pointers::BasePointers,
    memory::{OwnStack, Reading, Word},
    rules::{self, Rule},
};
use crate::{
    own_code,
    platform::linux::{
        cpu::{self, HAS_LINK_REGISTER, Registers},
        modules::Identifier,
    },
    stack::{Code, Frame, MAX_DEPTH, Stack, WEIGHTS, extend, rehash},
};
use heapline_proto::v1::StackRoot;

/// A frame as its callee sees it: the word that has the return address, and what was there.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    word: Word,
    value: u64,
    /// The [level](Self::level), where that is not the word's address.
    level: [u64; HAS_LINK_REGISTER as usize],
}

impl Link {
    #[inline]
    fn new(word: Word, value: u64, level: u64) -> Self {
        Self {
            word,
            value,
            level: [level; _],
        }
    }

    /// The address of the word just below the frame's stack pointer.
    #[inline]
    pub fn level(&self) -> u64 {
        self.level.first().copied().unwrap_or(self.word.address())
    }

    #[inline]
    fn pc(&self) -> u64 {
        cpu::without_signature(self.value)
    }

    #[inline]
    fn reading(&self) -> Reading {
        Reading {
            word: self.word,
            value: self.value,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Fresh {
    pub link: Link,
    pub rule: Rule,
    /// Where a callee keeps this frame's `bp`; 0 if it is still in the register. Few frames need it read.
    pub bp_at: u64,
}

/// The thread's last stack, outermost frame first. The buffers have one length, of which `depth` is used.
#[derive(Default)]
pub(super) struct StackCache {
    depth: usize,
    links: Box<[Link]>,
    frames: Box<[Frame]>,
    /// The walk's new frames, innermost first.
    fresh: Box<[Fresh]>,
    base_pointers: BasePointers,
    /// The outermost frame in a library that can be unloaded.
    first_unloadable: Option<usize>,
    /// The generation of the rules, when they were last known to suit the libraries.
    generation: u64,
}

#[derive(Clone, Copy)]
enum Miss {
    /// The stack is not one for this path.
    Irregular,
    /// The buffers are too short.
    Full,
    /// A library has replaced another.
    Outdated,
}

struct Walked {
    kept: usize,
    fresh: usize,
    /// The union of the fresh frames' rules.
    traits: Rule,
}

impl StackCache {
    pub fn clear(&mut self) {
        (self.depth, self.first_unloadable) = (0, None);
        self.base_pointers.keep(0);
    }

    #[inline(always)]
    pub fn stack(&self) -> Stack<'_> {
        Stack {
            root: StackRoot::Whole,
            frames: self.frames.get(..self.depth).unwrap_or_default(),
        }
    }

    /// Each word that the stack depends on, innermost return address first.
    pub fn readings(&self) -> impl Iterator<Item = Reading> + Clone {
        let callers = self.links[..self.depth].iter().rev().skip(1);
        callers.map(Link::reading).chain(self.base_pointers.saved())
    }

    /// Visits the same words in the order of their addresses, from the top down, until `visit` gives `None`.
    #[inline(always)]
    pub fn each_reading_inwards(&self, mut visit: impl FnMut(Reading) -> Option<()>) -> Option<()> {
        let mut saved = self.base_pointers.saved().peekable();
        for link in &self.links[..self.depth.saturating_sub(1)] {
            while let Some(reading) =
                saved.next_if(|saved| saved.word.address() > link.word.address())
            {
                visit(reading)?;
            }
            visit(link.reading())?;
        }
        saved.try_for_each(visit)
    }

    /// Each frame, innermost first.
    #[cfg(feature = "__c-library")]
    pub fn with_stack_pointers(&self) -> impl Iterator<Item = (Code, u64)> {
        let frames = self.stack().frames.iter().zip(&self.links).rev();
        frames.map(|(frame, link)| (frame.code, link.level() + 8))
    }

    /// The frames in libraries that can be unloaded, innermost first.
    pub fn libraries(&self) -> impl Iterator<Item = Code> {
        let frames = self
            .stack()
            .frames
            .get(self.first_unloadable.unwrap_or(usize::MAX)..)
            .unwrap_or_default();
        frames
            .iter()
            .rev()
            .map(|frame| frame.code)
            .filter(|code| code.unloadable_module() != 0)
    }

    /// How many words above `sp` the leaf's `bp` is; 0 if the stack does not depend on it, and `None` if it is too far.
    pub fn bp_words(&self, leaf: &Registers) -> Option<u16> {
        if !self.base_pointers.last_matters(self.depth) {
            return Some(0);
        }
        let words = u16::try_from(leaf.bp.wrapping_sub(leaf.sp) / 8).ok()?;
        (words != 0 && leaf.bp.is_multiple_of(8)).then_some(words)
    }

    /// Brings the cache up to date, unless the stack has an irregular frame or is too deep.
    #[inline(always)]
    pub fn update(&mut self, leaf: &Registers, stack: &OwnStack) -> bool {
        loop {
            match self.try_update(leaf, stack) {
                Ok(()) => return true,
                Err(miss) if self.recover(miss) => {}
                Err(_) => return false,
            }
        }
    }

    #[cold]
    fn recover(&mut self, miss: Miss) -> bool {
        match miss {
            Miss::Irregular => return false,
            Miss::Full if self.links.len() == MAX_DEPTH => return false,
            Miss::Full => {
                if self.enlarge().is_none() {
                    return false;
                }
            }
            Miss::Outdated => self.generation = rules::generation(),
        }
        self.clear();
        true
    }

    fn enlarge(&mut self) -> Option<()> {
        let _own = own_code::scope();
        let length = (self.links.len() * 2).clamp(64, MAX_DEPTH);
        (self.links, self.frames, self.fresh, self.base_pointers) = (
            own_code::try_filled(length)?.into(),
            own_code::try_filled(length)?.into(),
            own_code::try_filled(length)?.into(),
            BasePointers::with_capacity(length)?,
        );
        Some(())
    }

    #[inline(always)]
    fn try_update(&mut self, leaf: &Registers, stack: &OwnStack) -> Result<(), Miss> {
        let unchanged = self
            .base_pointers
            .limit(count_unchanged(&self.links[..self.depth]));
        let Walked {
            kept,
            fresh,
            traits,
        } = walk(
            &self.links[..unchanged],
            &self.base_pointers,
            &mut self.fresh,
            leaf,
            stack,
        )?;
        if HAS_LINK_REGISTER && kept > 0 {
            // The last kept frame's new callee may keep the return address elsewhere.
            self.links[kept - 1] = self.fresh[fresh].link;
        }
        let (Some(links), Some(frames)) = (
            self.links.get_mut(kept..kept + fresh),
            self.frames.get_mut(..kept + fresh),
        ) else {
            return Err(Miss::Full);
        };
        let (callers, frames) = frames.split_at_mut(kept);
        append(
            Stack {
                root: StackRoot::Whole,
                frames: callers,
            },
            &self.fresh[..fresh],
            links,
            frames,
        );
        self.depth = kept + fresh;
        if (self.base_pointers.keep(kept) || traits.is_from_bp())
            && self
                .base_pointers
                .note(&self.links[..self.depth], &self.fresh[..fresh], leaf, stack)
                .is_none()
        {
            self.clear();
            return Err(Miss::Irregular);
        }
        if self.first_unloadable.is_some() || traits.is_unloadable() {
            self.label_libraries(kept)
        } else {
            Ok(())
        }
    }

    /// Checks that the stack's libraries are those whose rules were used, and puts their ids in the fresh frames.
    #[cold]
    fn label_libraries(&mut self, kept: usize) -> Result<(), Miss> {
        let mut libraries = Identifier::default();
        let outermost = self
            .first_unloadable
            .take()
            .map_or(kept, |first| first.min(kept));
        // Innermost first: past a frame with an outdated rule, nothing can be trusted.
        for depth in (outermost..self.depth).rev() {
            let is_fresh_and_unloadable =
                depth >= kept && self.fresh[self.depth - 1 - depth].rule.is_unloadable();
            if is_fresh_and_unloadable || self.frames[depth].code.unloadable_module() != 0 {
                let pc = self.links[depth].pc();
                let Some(module) = libraries.unloadable_at(pc) else {
                    self.clear();
                    return Err(Miss::Irregular);
                };
                if rules::forget_unloaded() != self.generation {
                    return Err(Miss::Outdated);
                }
                self.frames[depth].code = Code::in_unloadable(pc, module);
                self.first_unloadable = Some(depth);
            }
        }
        rehash(StackRoot::Whole, &mut self.frames[..self.depth], kept);
        Ok(())
    }
}

/// How many frames would still return to the callers that they had.
#[inline(always)]
fn count_unchanged(links: &[Link]) -> usize {
    let differs = |link: &Link| link.word.read() ^ link.value;
    let (fours, _) = links.as_chunks::<4>();
    let whole = 4 * fours
        .iter()
        .take_while(|four| four.iter().fold(0, |any, link| any | differs(link)) == 0)
        .count();
    let callers = whole
        + links[whole..]
            .iter()
            .take_while(|link| differs(link) == 0)
            .count();
    links.len().min(callers + 1)
}

/// Fills `fresh` until it meets one of the `unchanged` frames. It is a function of its own to keep its state in registers.
#[inline(never)]
fn walk(
    mut unchanged: &[Link],
    base_pointers: &BasePointers,
    fresh: &mut [Fresh],
    leaf: &Registers,
    stack: &OwnStack,
) -> Result<Walked, Miss> {
    let innermost = |links: &[Link]| links.last().map_or(u64::MAX, Link::level);
    let mut link = Link::new(
        stack.word(leaf.sp - 8).ok_or(Miss::Irregular)?,
        leaf.pc,
        leaf.sp - 8,
    );
    let (mut next_known, mut bp_at, mut traits) = (innermost(unchanged), 0, Rule::default());
    for (count, fresh) in fresh.iter_mut().enumerate() {
        while link.level() >= next_known
            && let Some((known, callers)) = unchanged.split_last()
        {
            if link.level() == next_known
                && link.pc() == known.pc()
                && base_pointers.agree(callers.len(), bp_at, leaf, stack)
            {
                if HAS_LINK_REGISTER {
                    fresh.link = link;
                }
                return Ok(Walked {
                    kept: unchanged.len(),
                    fresh: count,
                    traits,
                });
            }
            (unchanged, next_known) = (callers, innermost(callers));
        }
        let mut base = link.level();
        let rule = match rules::cached(link.pc()) {
            Some(rule) if rule.is_plain() => rule,
            cached => {
                std::hint::cold_path();
                let rule = match cached {
                    Some(rule) => rule,
                    None => rules::find(link.pc(), &mut Identifier::default()),
                };
                traits = traits.union(rule);
                if rule.is_outermost() {
                    *fresh = Fresh { link, rule, bp_at };
                    return Ok(Walked {
                        kept: 0,
                        fresh: count + 1,
                        traits,
                    });
                } else if !rule.is_regular() {
                    return Err(Miss::Irregular);
                } else if rule.is_from_bp() {
                    base = BasePointers::read(bp_at, leaf, stack)
                        .filter(|&bp| bp > base)
                        .ok_or(Miss::Irregular)?
                        - 8;
                }
                rule
            }
        };
        *fresh = Fresh { link, rule, bp_at };
        let level = base.wrapping_add(rule.offset());
        let word = stack
            .word(level.wrapping_add(8).wrapping_sub(rule.saved_return()))
            .ok_or(Miss::Irregular)?;
        bp_at = std::hint::select_unpredictable(
            rule.saved_bp() == 0,
            bp_at,
            level.wrapping_add(8).wrapping_sub(rule.saved_bp()),
        );
        link = Link::new(word, word.read(), level);
    }
    Err(Miss::Full)
}

#[inline(always)]
fn append(callers: Stack<'_>, fresh: &[Fresh], links: &mut [Link], frames: &mut [Frame]) {
    let (mut hash, weights) = (callers.hash(), &WEIGHTS[callers.frames.len()..]);
    for (((link, frame), &weight), fresh) in links
        .iter_mut()
        .zip(frames)
        .zip(weights)
        .zip(fresh.iter().rev())
    {
        let code = Code(fresh.link.pc());
        hash = extend(hash, code, weight);
        (*link, *frame) = (fresh.link, Frame { code, hash });
    }
}
