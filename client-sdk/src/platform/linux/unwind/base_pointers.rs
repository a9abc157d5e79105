//! The part that `bp` plays in the cached stack.
//!
//! Where a frame is found through `bp`, as with `alloca`, every return address can be in its old place and
//! the caller still be another. Few frames are like that, so they are kept in lists of their own.

use super::{
    cached::{Fresh, Link},
    memory::{OwnStack, Reading},
};
use crate::{own_code, platform::linux::cpu::Registers};

#[derive(Default)]
pub(super) struct BasePointers {
    /// The depth and `bp` of each frame whose callers depend on it, outermost first.
    in_register: Vec<(usize, u64)>,
    /// The depth of each frame that has saved such an `bp`, and where it did so.
    on_stack: Vec<(usize, Reading)>,
}

impl BasePointers {
    pub fn with_capacity(depth: usize) -> Option<Self> {
        let mut lists = Self::default();
        own_code::try_reserve(&mut lists.in_register, depth)?;
        own_code::try_reserve(&mut lists.on_stack, depth)?;
        Some(lists)
    }

    /// A frame's `bp`, given [`Fresh::bp_at`].
    #[inline(always)]
    pub fn read(bp_at: u64, leaf: &Registers, stack: &OwnStack) -> Option<u64> {
        if bp_at == 0 {
            Some(leaf.bp)
        } else {
            stack.read(bp_at)
        }
    }

    /// Of the first `frames` frames, how many have only callers whose saved `bp` is unchanged.
    #[inline(always)]
    pub fn limit(&self, frames: usize) -> usize {
        let mut relevant = self
            .on_stack
            .iter()
            .take_while(|&&(depth, ..)| depth < frames);
        relevant
            .find(|(_, saved)| saved.word.read() != saved.value)
            .map_or(frames, |&(depth, ..)| depth)
    }

    /// Whether a frame with this `bp` has the callers of the known frame at `depth`.
    #[inline(always)]
    pub fn agree(&self, depth: usize, bp_at: u64, leaf: &Registers, stack: &OwnStack) -> bool {
        let nearest = self.in_register.iter().rev().find(|&&(at, _)| at <= depth);
        nearest
            .is_none_or(|&(at, value)| at < depth || Self::read(bp_at, leaf, stack) == Some(value))
    }

    /// Forgets all but the first `frames` frames. Returns whether the last one's `bp` matters.
    #[inline(always)]
    pub fn keep(&mut self, frames: usize) -> bool {
        while self
            .on_stack
            .pop_if(|(depth, ..)| *depth >= frames)
            .is_some()
        {}
        while self
            .in_register
            .pop_if(|(depth, _)| *depth >= frames)
            .is_some()
        {}
        self.last_matters(frames)
    }

    /// Whether the `bp` of the last of all `frames` matters.
    #[inline(always)]
    pub fn last_matters(&self, frames: usize) -> bool {
        self.in_register
            .last()
            .is_some_and(|&(depth, _)| depth + 1 == frames)
    }

    /// Each saved `bp` that matters.
    pub fn saved(&self) -> impl Iterator<Item = Reading> + Clone {
        self.on_stack.iter().map(|&(_, saved)| saved)
    }

    /// Adds the `fresh` frames, which are the last of `links`.
    #[inline(never)]
    pub fn note(
        &mut self,
        links: &[Link],
        fresh: &[Fresh],
        leaf: &Registers,
        stack: &OwnStack,
    ) -> Option<()> {
        for (depth, frame) in (links.len() - fresh.len()..).zip(fresh.iter().rev()) {
            let callers = self
                .in_register
                .last()
                .filter(|&&(at, _)| at + 1 == depth)
                .map(|&(_, value)| value);
            let mut matters = frame.rule.is_from_bp();
            match (callers, frame.rule.saved_bp()) {
                (None, _) => {}
                (Some(_), 0) => matters = true,
                (Some(value), below) => {
                    let word = stack.word((links[depth - 1].level() + 8).wrapping_sub(below))?;
                    self.on_stack.push((depth, Reading { word, value }));
                }
            }
            if matters {
                self.in_register.push((
                    depth,
                    Self::read(frame.bp_at, leaf, stack).unwrap_or_default(),
                ));
            }
        }
        Some(())
    }
}
