//! Single x86-64 instructions, which are the same on every system.
#![allow(unsafe_code)]

use std::{
    arch::{asm, x86_64},
    sync::atomic::AtomicI64,
};

/// Whether the cycle counter runs at a fixed rate.
pub(super) fn cycles_are_invariant() -> bool {
    x86_64::__cpuid(0x8000_0007).edx & 1 << 8 != 0
}

#[inline(always)]
pub(crate) fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { x86_64::_rdtsc() }
}

/// Without the fence, the counter can be read before the load that told this thread of another's work.
#[inline(always)]
pub(crate) fn ordered_cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { x86_64::_mm_lfence() };
    cycles()
}

#[inline(always)]
pub(crate) fn prefetch<T>(place: *const T) {
    // SAFETY: a prefetch never faults.
    unsafe { x86_64::_mm_prefetch::<{ x86_64::_MM_HINT_T0 }>(place.cast()) };
}

pub(crate) const CAN_SWAP_ALONE: bool = true;

/// Replaces `old` with `new`, and tells whether the word was `old`. That is one step to this thread's signal handlers,
/// and not to other cores, which makes it several times cheaper.
#[inline(always)]
pub(crate) fn swap_alone(word: &AtomicI64, old: i64, new: i64) -> bool {
    let found: i64;
    // SAFETY: the word is valid, and may change behind a reference. A race gives a wrong number, and no more.
    unsafe {
        asm!("cmpxchg [{}], {}", in(reg) word.as_ptr(), in(reg) new, inout("rax") old => found, options(nostack))
    };
    found == old
}

/// All that unwinding needs to know about a frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Registers {
    /// A return address, or in general one past an address inside the frame's current instruction.
    pub(super) pc: u64,
    pub(super) sp: u64,
    pub(super) bp: u64,
}

impl Registers {
    /// The registers of the function that this is inlined into, valid until that returns.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, bp);
        // SAFETY: this only copies registers. The outputs are named so that none of them can be `rbp`.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") bp, options(nomem, preserves_flags));
        }
        Self { pc, sp, bp }
    }
}

/// Reads a word that Rust's rules do not let us read: part of another function's frame.
///
/// # Safety
/// The eight bytes are mapped and readable.
#[inline(always)]
pub(crate) unsafe fn load(address: u64) -> u64 {
    let value;
    // SAFETY: the caller vouches for the address, and any bits make a `u64`.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) value, in(reg) address, options(readonly, nostack, preserves_flags))
    };
    value
}

/// That of the function that this is inlined into.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}
