//! Unwinds only the frames that are new since the thread's last allocation.
//!
//! Unwinding is a function of a frame's registers and of the stack words that it goes on to read. So once
//! the walk reaches a remembered frame with the same registers, and those words are unchanged, the rest of
//! the stack is the same. Checking the words is nearly free, because no load waits for another.

use super::{
    memory::OwnStack,
    rules::{self, Rule},
};
use crate::{
    own_heap,
    platform::linux::{cpu::Registers, modules::Identifier},
    stack::{Code, Frame, MAX_DEPTH, Stack, mix, root_hash},
};
use heapline_proto::v1::StackRoot;

#[derive(Clone, Copy, Default)]
struct Known {
    registers: Registers,
    rule: Rule,
    /// This frame's `rbp` decides who some caller is. With `alloca`, nothing else may give that away.
    needs_bp: bool,
    /// It or a caller is in a library that can be unloaded.
    any_unloadable: bool,
}

/// The frame at `depth` has the same callers only while `address` holds `value`.
#[derive(Clone, Copy)]
struct SavedBp {
    depth: usize,
    address: u64,
    value: u64,
}

/// The thread's last stack, outermost frame first. The buffers have one length, of which `depth` is used.
#[derive(Default)]
pub(super) struct StackCache {
    depth: usize,
    known: Box<[Known]>,
    frames: Box<[Frame]>,
    /// The walk's new frames, innermost first.
    fresh: Box<[(Registers, Rule)]>,
    saved_bps: Vec<SavedBp>,
    /// Of the rules, when they were last known to suit the libraries.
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

impl StackCache {
    pub fn clear(&mut self) {
        self.depth = 0;
        self.saved_bps.clear();
    }

    #[inline(always)]
    pub fn stack(&self) -> Stack<'_> {
        Stack { root: StackRoot::Whole, frames: self.frames.get(..self.depth).unwrap_or_default() }
    }

    /// Brings the cache up to date, unless the stack has an irregular frame or is too deep.
    #[inline(always)]
    pub fn update(&mut self, leaf: Registers, stack: OwnStack) -> bool {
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
            Miss::Full if self.known.len() == MAX_DEPTH => return false,
            Miss::Full => {
                let _own = own_heap::scope();
                let length = (self.known.len() * 2).clamp(64, MAX_DEPTH);
                self.known = vec![Known::default(); length].into();
                self.frames = vec![Frame::default(); length].into();
                self.fresh = vec![Default::default(); length].into();
                self.saved_bps = Vec::with_capacity(length);
            }
            Miss::Outdated => self.generation = rules::generation(),
        }
        self.clear();
        true
    }

    #[inline(always)]
    fn try_update(&mut self, leaf: Registers, stack: OwnStack) -> Result<(), Miss> {
        let unchanged = self.unchanged_frames(stack);
        let (kept, fresh) = self.walk(leaf, stack, unchanged)?;
        self.append(kept, fresh)?;
        if self.known[self.depth - 1].any_unloadable { self.label_libraries(kept) } else { Ok(()) }
    }

    /// How many of the known frames would still unwind as they did.
    #[inline(always)]
    fn unchanged_frames(&self, stack: OwnStack) -> usize {
        let is_returned_to =
            |frame: &&Known| stack.read(frame.registers.sp.wrapping_sub(8)) == Some(frame.registers.pc);
        let callers = self.known[..self.depth].iter().take_while(is_returned_to).count();
        let unchanged = self.depth.min(callers + 1);
        let mut relevant = self.saved_bps.iter().take_while(|saved| saved.depth < unchanged);
        relevant
            .find(|saved| stack.read(saved.address) != Some(saved.value))
            .map_or(unchanged, |saved| saved.depth)
    }

    /// Fills `fresh` until it meets one of the first `unchanged` frames. Returns how many known frames to
    /// keep and how many are fresh.
    #[inline(always)]
    fn walk(
        &mut self,
        mut frame: Registers,
        stack: OwnStack,
        unchanged: usize,
    ) -> Result<(usize, usize), Miss> {
        let mut candidates = &self.known[..unchanged];
        let mut next_sp = candidates.last().map_or(u64::MAX, |known| known.registers.sp);
        for (count, fresh) in self.fresh.iter_mut().enumerate() {
            while next_sp <= frame.sp {
                let Some((known, callers)) = candidates.split_last() else { return Err(Miss::Irregular) };
                let Registers { pc, sp, bp } = known.registers;
                if sp == frame.sp && pc == frame.pc && (!known.needs_bp || bp == frame.bp) {
                    return Ok((candidates.len(), count));
                }
                candidates = callers;
                next_sp = candidates.last().map_or(u64::MAX, |known| known.registers.sp);
            }
            let rule =
                rules::cached(frame.pc).unwrap_or_else(|| rules::find(frame.pc, &mut Identifier::default()));
            *fresh = (frame, rule);
            if !rule.is_regular() {
                return if rule.is_outermost() { Ok((0, count + 1)) } else { Err(Miss::Irregular) };
            }
            let sp = rule.caller_sp(frame.sp, frame.bp);
            // Where `rbp` is not saved this reads the return address, which is cheaper than a branch.
            let saved_bp = stack.read(sp.wrapping_sub(rule.saved_bp().max(8)));
            let (Some(pc), Some(saved_bp), true) = (stack.read(sp.wrapping_sub(8)), saved_bp, sp > frame.sp)
            else {
                return Err(Miss::Irregular);
            };
            frame = Registers {
                pc,
                sp,
                bp: std::hint::select_unpredictable(rule.saved_bp() == 0, frame.bp, saved_bp),
            };
        }
        Err(Miss::Full)
    }

    #[inline(always)]
    fn append(&mut self, kept: usize, fresh: usize) -> Result<(), Miss> {
        let depth = kept + fresh;
        if depth > self.known.len() {
            return Err(Miss::Full);
        }
        while self.saved_bps.last().is_some_and(|saved| saved.depth >= kept) {
            self.saved_bps.pop();
        }
        let (mut caller, mut hash) = match kept.checked_sub(1) {
            Some(last) => (self.known[last], self.frames[last].hash),
            None => (Known::default(), root_hash(StackRoot::Whole)),
        };
        let places = self.known[kept..depth].iter_mut().zip(&mut self.frames[kept..depth]);
        for (offset, ((known, frame), &(registers, rule))) in
            places.zip(self.fresh[..fresh].iter().rev()).enumerate()
        {
            let mut needs_bp = rule.is_from_bp();
            if caller.needs_bp {
                match rule.saved_bp() {
                    0 => needs_bp = true,
                    below => {
                        let address = caller.registers.sp.wrapping_sub(below);
                        self.saved_bps.push(SavedBp {
                            depth: kept + offset,
                            address,
                            value: caller.registers.bp,
                        });
                    }
                }
            }
            caller = Known {
                registers,
                rule,
                needs_bp,
                any_unloadable: caller.any_unloadable | rule.is_unloadable(),
            };
            hash = mix(hash, registers.pc);
            (*known, *frame) = (caller, Frame { code: Code(registers.pc), hash });
        }
        self.depth = depth;
        Ok(())
    }

    /// Checks that the stack's libraries are those whose rules were used, and puts their ids in the fresh frames.
    #[cold]
    fn label_libraries(&mut self, kept: usize) -> Result<(), Miss> {
        let mut libraries = Identifier::default();
        // Innermost first: past a frame with an outdated rule, nothing can be trusted.
        for depth in (0..self.depth).rev() {
            let Known { registers, rule, any_unloadable, .. } = self.known[depth];
            if !any_unloadable {
                break;
            }
            if rule.is_unloadable() {
                let Some(module) = libraries.unloadable_at(registers.pc) else {
                    self.clear();
                    return Err(Miss::Irregular);
                };
                if rules::forget_unloaded() != self.generation {
                    return Err(Miss::Outdated);
                }
                self.frames[depth].code = Code::in_unloadable(registers.pc, module);
            }
        }
        let mut hash = kept.checked_sub(1).map_or(root_hash(StackRoot::Whole), |last| self.frames[last].hash);
        for frame in &mut self.frames[kept..self.depth] {
            hash = mix(hash, frame.code.0);
            frame.hash = hash;
        }
        Ok(())
    }
}
