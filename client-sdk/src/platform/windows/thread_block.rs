//! Fields of the block that Windows keeps for each thread, at the places that compilers rely on.
#![allow(unsafe_code)]

use std::{arch::asm, ops::Range, ptr};

const STACK_BASE: usize = 0x08;
const STACK_LIMIT: usize = 0x10;
const OWN_ADDRESS: usize = 0x30;
const LAST_ERROR: usize = 0x68;

#[inline(always)]
fn word<const AT: usize>() -> usize {
    let word;
    // SAFETY: `gs` points at the block, which is longer than any of these places.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) word, const AT, options(pure, readonly, nostack, preserves_flags))
    };
    word
}

/// The committed part of the stack that is in use: the thread's own, or a fiber's.
#[inline(always)]
pub(super) fn stack() -> Range<u64> {
    word::<STACK_LIMIT>() as u64..word::<STACK_BASE>() as u64
}

#[inline(always)]
pub(super) fn last_error() -> *mut u32 {
    ptr::with_exposed_provenance_mut(word::<OWN_ADDRESS>() + LAST_ERROR)
}

/// Where the thread has each module's thread-locals.
#[cfg(target_env = "gnu")]
#[inline(always)]
pub(super) fn thread_locals() -> *const *const u8 {
    ptr::with_exposed_provenance(word::<0x58>())
}
