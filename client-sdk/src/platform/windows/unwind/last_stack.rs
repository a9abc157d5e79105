//! Unwinds only the frames that are new since the thread's last stack.
//!
//! Once the walk reaches a frame that the last stack had, it checks that the words which were read from there on are
//! unchanged. That is several times quicker than stepping, because no load waits for another.
#![allow(unsafe_code)]

use super::{codes::Base, rules::Rules};
use crate::{
    own_code,
    platform::{
        windows::{Origin, thread_block},
        x86_64::load,
    },
    stack::{Code, Frame, MAX_DEPTH, Stack, rehash},
};
use heapline_proto::v1::StackRoot;
use std::hint::{cold_path, select_unpredictable};

/// A machine frame has the interrupted stack pointer this far above the interrupted address.
const MACHINE_SP: u64 = 24;

/// A frame, and what stepping out of it has read. Every address lies between `sp` and the base of the stack.
#[derive(Clone, Copy, Default)]
struct Step {
    code: Code,
    sp: u64,
    /// 0 unless the frame hangs on it.
    bp: u64,
    slot: u64,
    /// What `slot` had.
    caller: u64,
    /// Where the caller's `rbp` is; `slot` if it is still in the register.
    saved_bp: u64,
    /// 0 unless this is a machine frame.
    interrupted_sp: u64,
}

#[derive(Default)]
pub(super) struct LastStack {
    rules: Rules,
    /// Outermost first, like `frames`; empty unless the stack was whole.
    steps: Vec<Step>,
    frames: Vec<Frame>,
    /// The walk's new steps, innermost first.
    fresh: Vec<Step>,
    /// The base of the stack that the steps are on, which changes with the thread and the fiber.
    base: u64,
}

impl LastStack {
    /// Must come before [`Self::update`], which then never allocates. `None` for want of memory.
    #[inline(always)]
    pub fn make_room(&mut self) -> Option<()> {
        if self.fresh.capacity() < MAX_DEPTH {
            cold_path();
            own_code::try_reserve(&mut self.steps, MAX_DEPTH)?;
            own_code::try_reserve(&mut self.frames, MAX_DEPTH)?;
            own_code::try_reserve(&mut self.fresh, MAX_DEPTH)?;
        }
        Some(())
    }

    pub fn forget(&mut self) {
        self.steps.clear();
    }

    /// `None` if only the system can unwind the stack.
    #[inline(never)]
    pub fn update(&mut self, leaf: Origin) -> Option<Stack<'_>> {
        let stack = thread_block::stack();
        // On a stack that the system does not know of, nothing is known to be readable.
        let base = if stack.contains(&leaf.sp) {
            stack.end
        } else {
            0
        };
        if self.rules.forget_unloaded() | (self.base != base) {
            self.base = base;
            self.steps.clear();
        }
        let (root, kept) = self.walk(leaf)?;
        let fresh = self.fresh.iter().rev();
        self.steps.truncate(kept);
        if root == StackRoot::Whole {
            self.steps.extend(fresh.clone());
        }
        self.frames.truncate(kept);
        self.frames.extend(fresh.map(|step| Frame {
            code: step.code,
            hash: 0,
        }));
        rehash(root, &mut self.frames, kept);
        Some(Stack {
            root,
            frames: &self.frames,
        })
    }

    /// Fills `fresh`. Tells how the stack ends, and how many of the last one's frames it has.
    #[inline(always)]
    fn walk(
        &mut self,
        Origin {
            mut pc,
            mut sp,
            mut bp,
        }: Origin,
    ) -> Option<(StackRoot, usize)> {
        const FAILED: Option<(StackRoot, usize)> = Some((StackRoot::UnwindFailed, 0));
        let (last_word, mut known) = (self.base.saturating_sub(8), &*self.steps);
        self.fresh.clear();
        while self.fresh.len() < MAX_DEPTH {
            while let Some((step, callers)) = known.split_last()
                && step.sp <= sp
            {
                known = if step.sp != sp
                    || step.code.address() != pc
                    || known.len() + self.fresh.len() > MAX_DEPTH
                {
                    callers
                // SAFETY: the steps are on this stack, and no lower than our own callers.
                } else if let Some(changed) = unsafe { innermost_change(known, bp) } {
                    &known[..changed]
                } else {
                    return Some((StackRoot::Whole, known.len()));
                };
            }
            let (code, rule) = self.rules.find(pc);
            if code.0 == 0 {
                cold_path();
                let code = Some(Code(pc)).filter(|code| code.address() == pc);
                self.fresh.extend(code.map(|code| Step {
                    code,
                    ..Step::default()
                }));
                return FAILED.filter(|_| !super::has_registered_table(pc));
            }
            let from_bp = rule.is_from(Base::Bp);
            let slot = select_unpredictable(from_bp, bp, sp).wrapping_add_signed(rule.offset());
            let saved_bp = slot.wrapping_add_signed(rule.saved_bp());
            let mut step = Step {
                code,
                sp,
                bp: select_unpredictable(from_bp, bp, 0),
                slot,
                saved_bp,
                ..Step::default()
            };
            let frame = sp..=last_word;
            let mut is_readable = frame.contains(&slot) && frame.contains(&saved_bp);
            sp = slot.wrapping_add(8);
            if !rule.is_plain() {
                cold_path();
                (!rule.is_from(Base::Other)).then_some(())?;
                if !rule.is_machine_frame() {
                    is_readable &= self
                        .fresh
                        .last()
                        .is_some_and(|callee| callee.interrupted_sp != 0);
                } else {
                    let place =
                        Some(slot.wrapping_add(MACHINE_SP)).filter(|place| frame.contains(place));
                    // SAFETY: all from our own frame up to the base of the stack is committed.
                    sp = place.map_or(0, |place| unsafe { load(place) });
                    (step.interrupted_sp, is_readable) = (sp, is_readable && sp > slot);
                }
            }
            if !is_readable {
                cold_path();
                self.fresh.push(step);
                return FAILED;
            }
            // SAFETY: as above.
            (pc, bp) = unsafe {
                (
                    load(slot),
                    select_unpredictable(saved_bp == slot, bp, load(saved_bp)),
                )
            };
            self.fresh.push(Step { caller: pc, ..step });
            if pc == 0 {
                return Some((StackRoot::Whole, 0));
            }
        }
        Some((StackRoot::TooDeep, 0))
    }
}

/// The index of the first step that would go otherwise now, given the innermost one's `rbp`.
///
/// # Safety
/// The steps' addresses are readable.
#[inline(always)]
unsafe fn innermost_change(steps: &[Step], mut bp: u64) -> Option<usize> {
    steps.iter().rposition(|step| {
        // SAFETY: the caller vouches for these.
        unsafe {
            let moved = select_unpredictable(step.bp == 0, 0, step.bp ^ bp);
            bp = select_unpredictable(step.saved_bp == step.slot, bp, load(step.saved_bp));
            moved | (load(step.slot) ^ step.caller) != 0
                || step.interrupted_sp != 0 && load(step.slot + MACHINE_SP) != step.interrupted_sp
        }
    })
}
