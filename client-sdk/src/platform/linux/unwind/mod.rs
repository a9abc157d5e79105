//! Unwinding without frame pointers, from the programs' own `.eh_frame` tables.
//!
//! `cached` is the hook's fast path, and handles ordinary frames on the thread's own stack. `walk` handles
//! everything, one frame at a time, for the sampler and for what the fast path gives up on.

mod base_pointers;
mod cached;
mod eh_frame;
mod memory;
mod rules;
pub(super) mod walk;

use super::{Origin, modules};
use crate::{
    own_heap,
    platform::backtrace::Backtracer,
    stack::{Frame, Stack},
};
use cached::StackCache;
pub(super) use memory::StackMemory;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static PORTABLE: AtomicBool = AtomicBool::new(false);

/// One thread's unwinder.
#[derive(Default)]
pub(crate) struct Unwinder {
    memory: StackMemory,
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
        self.portable = PORTABLE.load(Relaxed).then(Backtracer::default);
    }

    #[inline(always)]
    pub fn capture(&mut self, origin: Origin) -> Stack<'_> {
        if self.portable.is_none()
            && let Some(stack) = self.memory.own_stack(origin.sp - 8)
            && self.cache.update(&origin, stack)
        {
            return self.cache.stack();
        }
        self.capture_slowly(origin)
    }

    #[cold]
    fn capture_slowly(&mut self, origin: Origin) -> Stack<'_> {
        if let Some(backtracer) = &mut self.portable {
            return backtracer.capture(origin.sp as usize);
        }
        let _own = own_heap::scope();
        self.walked.clear();
        let identifier = modules::Identifier::default();
        let root = walk::walk(origin, &mut self.memory, identifier, |code| {
            self.walked.push(Frame { code, hash: 0 })
        });
        Stack::from_leaf_first(root, &mut self.walked)
    }
}
