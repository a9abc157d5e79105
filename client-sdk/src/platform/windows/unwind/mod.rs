//! Unwinding from the modules' own `.pdata` and `.xdata`.
//!
//! The codes that apply at a return address are reduced, once, to a [`Rule`] of two offsets. A step is then one lookup
//! and one load. Stacks through code that has no such rule are left to the system's unwinder.
#![allow(unsafe_code)]

mod codes;
mod rules;

use super::{Origin, modules, thread_block};
use crate::{
    own_code,
    platform::{backtrace::Backtracer, x86_64::load},
    stack::{Code, Frame, MAX_DEPTH, Stack, rehash},
};
use codes::{Base, Rule};
use heapline_proto::v1::StackRoot;
use rules::Rules;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A machine frame has the interrupted stack pointer this far above the interrupted address.
const MACHINE_SP: u64 = 24;

static PORTABLE: AtomicBool = AtomicBool::new(false);

#[link(name = "kernel32")]
unsafe extern "system" {
    fn RtlLookupFunctionEntry(address: u64, base: *mut u64, history: *mut u8) -> *const u8;
}

/// One thread's unwinder. It remembers no word of a stack, so fibers need no care.
#[derive(Default)]
pub(crate) struct Unwinder {
    rules: Rules,
    /// Filled from the end, so that the outermost frame comes first.
    frames: Vec<Frame>,
    system: Backtracer,
}

impl Unwinder {
    pub fn init(portable: bool) {
        PORTABLE.store(!modules::init() || portable, Relaxed);
    }

    /// Like [`Self::init`], but leaves a run's choice alone.
    pub fn prepare() {
        PORTABLE.fetch_or(!modules::init(), Relaxed);
    }

    pub fn move_to_this_thread(&mut self) {}

    #[inline(always)]
    pub fn recall_known(&mut self, _: &Origin, _context: u64) -> Option<u32> {
        None
    }

    #[inline(always)]
    pub fn recall_sequel(&mut self, _: &Origin, _context: u64) -> Option<u32> {
        None
    }

    /// Unwinds the stack for `id_of`. `None` for want of memory.
    #[inline(always)]
    pub fn identify(
        &mut self,
        origin: &Origin,
        _context: u64,
        id_of: impl FnOnce(Stack<'_>) -> u32,
    ) -> Option<u32> {
        if self.frames.is_empty() {
            self.frames = own_code::try_filled(MAX_DEPTH)?;
        }
        let walked = match PORTABLE.load(Relaxed) {
            true => None,
            false => walk(*origin, &mut self.rules, &mut self.frames),
        };
        let Some((root, first)) = walked else {
            return Some(id_of(self.system.capture(origin.sp as usize)));
        };
        let frames = self.frames.get_mut(first..)?;
        rehash(root, frames, 0);
        Some(id_of(Stack { root, frames }))
    }
}

/// How the stack ends, and where in `frames` it begins. `None` if only the system can unwind it.
#[inline(never)]
fn walk(leaf: Origin, rules: &mut Rules, frames: &mut [Frame]) -> Option<(StackRoot, usize)> {
    let (
        Origin {
            mut pc,
            mut sp,
            mut bp,
        },
        stack,
    ) = (leaf, thread_block::stack());
    // On a stack that the system does not know of, nothing is known to be readable.
    let span = match stack.contains(&sp) {
        true => (stack.end - sp).saturating_sub(7),
        false => 0,
    };
    // SAFETY: all from our own frame up to the base of the stack is committed.
    let read = |at: u64| (at.wrapping_sub(leaf.sp) < span).then(|| unsafe { load(at) });
    rules.forget_unloaded();
    let mut interrupted_sp = 0;
    for (index, frame) in frames.iter_mut().enumerate().rev() {
        let failed = Some((StackRoot::UnwindFailed, index));
        let Some((code, rule)) = rules.find(pc) else {
            std::hint::cold_path();
            if Code(pc).address() != pc {
                return Some((StackRoot::UnwindFailed, index + 1));
            }
            frame.code = Code(pc);
            return failed.filter(|_| !has_registered_table(pc));
        };
        frame.code = code;
        let Rule {
            base,
            offset,
            saved_bp,
            is_machine_frame,
        } = rule;
        let slot = match base {
            Base::Sp => sp,
            Base::Bp => bp,
            Base::Leaf if sp == interrupted_sp => sp,
            Base::Leaf => return failed,
            Base::Other => return None,
        }
        .wrapping_add_signed(offset.into());
        let (Some(caller), Some(saved)) = (
            read(slot).filter(|_| slot >= sp),
            read(slot.wrapping_add_signed(8 * i64::from(saved_bp))),
        ) else {
            return failed;
        };
        if caller == 0 {
            return Some((StackRoot::Whole, index));
        }
        (pc, sp) = (caller, slot + 8);
        bp = std::hint::select_unpredictable(saved_bp == 0, bp, saved);
        if is_machine_frame {
            std::hint::cold_path();
            match read(slot + MACHINE_SP).filter(|&interrupted| interrupted > slot) {
                Some(interrupted) => (sp, interrupted_sp) = (interrupted, interrupted),
                None => return failed,
            }
        }
    }
    Some((StackRoot::TooDeep, 0))
}

/// Whether a compiler in the process has told the system how to unwind its code here.
#[cold]
fn has_registered_table(pc: u64) -> bool {
    let _own = own_code::scope();
    // SAFETY: the address is only looked up.
    !unsafe { RtlLookupFunctionEntry(pc, &mut 0, std::ptr::null_mut()) }.is_null()
}
