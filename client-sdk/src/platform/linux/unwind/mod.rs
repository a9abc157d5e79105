//! Unwinding without frame pointers, from the programs' own `.eh_frame` tables.
//!
//! The hook first asks whether the stack is `known`, or one of the last one's `sequels`, and else has `cached` unwind
//! its new frames. They handle ordinary frames on the thread's own stack. `walk` handles everything, one frame at a time.

mod base_pointers;
mod cached;
mod eh_frame;
#[cfg(all(target_arch = "x86_64", any(test, target_env = "musl")))]
mod epilogue;
mod known;
mod memory;
mod rules;
mod sequels;
#[cfg(feature = "__c-library")]
pub(super) mod trace;
pub(super) mod walk;

use super::{Origin, modules};
use crate::{
    own_code,
    platform::backtrace::Backtracer,
    stack::{Frame, MAX_DEPTH, Stack},
};
use cached::StackCache;
use heapline_proto::v1::StackRoot;
use known::KnownStacks;
pub(super) use memory::{StackMemory, is_readable};
use sequels::Sequels;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static PORTABLE: AtomicBool = AtomicBool::new(false);

/// One thread's unwinder.
#[derive(Default)]
pub(crate) struct Unwinder {
    memory: StackMemory,
    known: KnownStacks,
    sequels: Sequels,
    cache: StackCache,
    walked: Vec<Frame>,
    portable: Option<Backtracer>,
}

impl Unwinder {
    pub fn init(portable: bool) {
        modules::init();
        PORTABLE.store(portable, Relaxed);
    }

    /// Like [`Self::init`], but leaves a run's choice alone.
    pub fn prepare() {
        modules::init();
    }

    /// Forgets the thread that had this unwinder before.
    pub fn move_to_this_thread(&mut self) {
        self.memory = StackMemory::of_this_thread();
        // What the cache knows are words of that thread's stack, which may be gone.
        self.cache.clear();
        self.known.clear();
        self.sequels.clear(self.memory.anchor());
        self.portable = PORTABLE.load(Relaxed).then(Backtracer::default);
    }

    /// What [`Self::identify`] gave for this stack and context, if it is one of the thread's few hundred usual ones.
    #[inline(always)]
    pub fn recall_known(&mut self, origin: &Origin, context: u64) -> Option<u32> {
        self.known.recall(origin, context)
    }

    /// The same for a stack that is not, if it has followed the last one before.
    #[inline(always)]
    pub fn recall_sequel(&mut self, origin: &Origin, context: u64) -> Option<u32> {
        self.sequels
            .recall(origin, context)
            .inspect(|_| self.known.pass())
    }

    /// Unwinds the stack for `id_of`, whose answer, unless it is 0, depends on nothing else but what `context` is a hash of.
    /// `None` for want of memory.
    #[inline(always)]
    pub fn identify(
        &mut self,
        origin: &Origin,
        context: u64,
        id_of: impl FnOnce(Stack<'_>) -> u32,
    ) -> Option<u32> {
        let is_cached = self.portable.is_none() && self.update_cache(origin);
        let id = id_of(if is_cached {
            self.cache.stack()
        } else {
            self.capture_slowly(*origin)?
        });
        if is_cached && id != 0 {
            self.known.learn(&self.cache, origin, context, id);
            self.sequels.learn(&self.cache, origin, id);
        }
        Some(id)
    }

    #[inline]
    fn update_cache(&mut self, origin: &Origin) -> bool {
        match self.memory.own_stack(origin.sp - 8) {
            Some(stack) => self.cache.update(origin, stack),
            None => false,
        }
    }

    #[cold]
    fn capture_slowly(&mut self, origin: Origin) -> Option<Stack<'_>> {
        if let Some(backtracer) = &mut self.portable {
            return Some(backtracer.capture(origin.sp as usize));
        }
        self.walked.clear();
        if self.walked.capacity() < MAX_DEPTH {
            own_code::try_reserve(&mut self.walked, MAX_DEPTH)?;
        }
        let identifier = modules::Identifier::default();
        let root = walk::walk(origin, &mut self.memory, identifier, |code| {
            self.walked.push(Frame { code, hash: 0 })
        });
        Some(Stack::from_leaf_first(root, &mut self.walked))
    }
}

/// For a file's code that has no table, as none of musl has. `read` gives the eight bytes at an address.
pub(super) fn rule_from_code(
    pc: u64,
    read: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<walk::Rule> {
    std::cfg_select! {
        all(target_arch = "x86_64", target_env = "musl") => { epilogue::rule_at(pc, read) }
        _ => {{
            let _ = (pc, read);
            None
        }}
    }
}

/// False only if the whole stack of the calling thread can be walked, and has no signal's frame.
#[inline(never)]
pub(crate) fn may_be_in_signal_handler() -> bool {
    let (mut has_signal_frame, mut code_memory) = (false, StackMemory::default());
    let root = walk::walk(
        Origin::here(),
        &mut StackMemory::default(),
        modules::Identifier::default(),
        |code| {
            let frame = Origin::of_caller(code.address(), 0, 0);
            has_signal_frame |= frame.ends_handler(&mut |address| code_memory.read(address));
        },
    );
    has_signal_frame || root != StackRoot::Whole
}
