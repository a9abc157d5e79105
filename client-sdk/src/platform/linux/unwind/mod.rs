//! Unwinding without frame pointers, from the programs' own `.eh_frame` tables.
//!
//! The hook first asks whether the stack is `known`, and else has `cached` unwind its new frames. Both handle ordinary
//! frames on the thread's own stack. `walk` handles everything, one frame at a time, for the sampler and for what they
//! give up on.

mod base_pointers;
mod cached;
mod eh_frame;
mod known;
mod memory;
mod rules;
pub(super) mod walk;

use super::{Origin, modules};
use crate::{
    own_code,
    platform::backtrace::Backtracer,
    stack::{Frame, Stack},
};
use cached::StackCache;
use known::KnownStacks;
pub(super) use memory::StackMemory;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static PORTABLE: AtomicBool = AtomicBool::new(false);

/// One thread's unwinder.
#[derive(Default)]
pub(crate) struct Unwinder {
    memory: StackMemory,
    known: KnownStacks,
    cache: StackCache,
    walked: Vec<Frame>,
    portable: Option<Backtracer>,
}

impl Unwinder {
    pub fn init(portable: bool) {
        PORTABLE.store(!modules::init() || portable, Relaxed);
    }

    /// Forgets the thread that had this unwinder before.
    pub fn move_to_this_thread(&mut self) {
        self.memory = StackMemory::of_this_thread();
        // What the cache knows are words of that thread's stack, which may be gone.
        self.cache.clear();
        self.known.clear();
        self.portable = PORTABLE.load(Relaxed).then(Backtracer::default);
    }

    /// What [`Self::identify`] gave for this stack and context, if that can be had without unwinding.
    #[inline(always)]
    pub fn recall(&mut self, origin: &Origin, context: u64) -> Option<u32> {
        self.known.recall(origin, context)
    }

    /// Unwinds the stack for `id_of`, whose answer depends on nothing else but what `context` is a hash of.
    #[inline(always)]
    pub fn identify(
        &mut self,
        origin: &Origin,
        context: u64,
        id_of: impl FnOnce(Stack<'_>) -> u32,
    ) -> u32 {
        let is_cached = self.portable.is_none()
            && self
                .memory
                .own_stack(origin.sp - 8)
                .is_some_and(|stack| self.cache.update(origin, stack));
        let id = id_of(if is_cached {
            self.cache.stack()
        } else {
            self.capture_slowly(*origin)
        });
        if is_cached {
            self.known.learn(&self.cache, origin, context, id);
        }
        id
    }

    #[cold]
    fn capture_slowly(&mut self, origin: Origin) -> Stack<'_> {
        if let Some(backtracer) = &mut self.portable {
            return backtracer.capture(origin.sp as usize);
        }
        let _own = own_code::scope();
        self.walked.clear();
        let identifier = modules::Identifier::default();
        let root = walk::walk(origin, &mut self.memory, identifier, |code| {
            self.walked.push(Frame { code, hash: 0 })
        });
        Stack::from_leaf_first(root, &mut self.walked)
    }
}
