//! Unwinding from the modules' own `.pdata` and `.xdata`.
//!
//! The codes that apply at a return address are reduced, once, to a rule of two offsets. A step is then one lookup
//! and one load. Stacks through code that has no such rule are left to the system's unwinder.
#![allow(unsafe_code)]

mod codes;
mod last_stack;
mod rules;

use super::{Origin, modules};
use crate::{own_code, platform::backtrace::Backtracer, stack::Stack};
use last_stack::LastStack;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static PORTABLE: AtomicBool = AtomicBool::new(false);

#[link(name = "kernel32")]
unsafe extern "system" {
    fn RtlLookupFunctionEntry(address: u64, base: *mut u64, history: *mut u8) -> *const u8;
}

/// One thread's unwinder.
#[derive(Default)]
pub(crate) struct Unwinder {
    last: LastStack,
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

    /// Forgets the last stack, which a call that never returned may have left half written.
    pub fn move_to_this_thread(&mut self) {
        self.last.forget();
    }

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
        self.last.make_room()?;
        let unwound = (!PORTABLE.load(Relaxed)).then(|| self.last.update(*origin));
        Some(id_of(
            unwound
                .flatten()
                .unwrap_or_else(|| self.system.capture(origin.sp as usize)),
        ))
    }
}

/// Whether a compiler in the process has told the system how to unwind its code here.
#[cold]
fn has_registered_table(pc: u64) -> bool {
    let _own = own_code::scope();
    // SAFETY: the address is only looked up.
    !unsafe { RtlLookupFunctionEntry(pc, &mut 0, std::ptr::null_mut()) }.is_null()
}
