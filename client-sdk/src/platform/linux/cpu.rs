//! Single x86-64 instructions, and the clocks.
#![allow(unsafe_code)]

use std::{
    arch::{asm, x86_64},
    sync::atomic::AtomicI64,
};

/// Whether the cycle counter runs at a fixed rate and agrees between cores.
pub(crate) fn cycles_are_reliable() -> bool {
    let invariant = x86_64::__cpuid(0x8000_0007).edx & 1 << 8 != 0;
    // The kernel strikes the counter off this list when it catches cores disagreeing.
    let sources = std::fs::read_to_string(
        "/sys/devices/system/clocksource/clocksource0/available_clocksource",
    );
    invariant
        && sources.map_or(true, |names| {
            names.split_whitespace().any(|name| name == "tsc")
        })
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

/// `CLOCK_MONOTONIC`, which perf events go by too.
pub(in crate::platform) fn monotonic_ns() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a valid place for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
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

/// `rip`, `rsp`, `rbp` and the other registers that a call preserves, of the function that this is inlined into.
#[inline(always)]
pub(crate) fn preserved_registers() -> [u64; 8] {
    let mut registers = [0; 8];
    // SAFETY: this only copies registers to the array.
    unsafe {
        asm!("lea rax, [rip]", "mov [rdi], rax", "mov [rdi + 8], rsp", "mov [rdi + 16], rbp", "mov [rdi + 24], rbx",
            "mov [rdi + 32], r12", "mov [rdi + 40], r13", "mov [rdi + 48], r14", "mov [rdi + 56], r15",
            in("rdi") &raw mut registers, out("rax") _, options(preserves_flags));
    }
    registers
}

/// The address of the calling thread's control block.
pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI has the block begin with its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(readonly, nostack, preserves_flags)) };
    pointer
}

/// Reads a word that Rust's rules do not let us read: part of another function's frame.
///
/// # Safety
/// The eight bytes are mapped and readable.
#[inline(always)]
pub(super) unsafe fn load(address: u64) -> u64 {
    let value;
    // SAFETY: the caller vouches for the address, and any bits make a `u64`.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) value, in(reg) address, options(readonly, nostack, preserves_flags))
    };
    value
}

/// The union of how four such words differ from `expected`, each of which has its word's index from `base` in its top
/// 16 bits. The compiler needs nearly twice the instructions for this, which is most of the work on a deep stack.
///
/// # Safety
/// The four words are mapped and readable.
#[inline(always)]
pub(super) unsafe fn differences(base: u64, expected: &[u64; 4], mut union: u64) -> u64 {
    // SAFETY: the caller vouches for the words.
    unsafe {
        asm!(
            ".irp at, 0, 8, 16, 24",
            "movzx {word:e}, word ptr [{expected} + \\at + 6]",
            "mov {word}, [{base} + 8 * {word}]",
            "xor {word}, [{expected} + \\at]",
            "or {union}, {word}",
            ".endr",
            base = in(reg) base, expected = in(reg) expected, union = inout(reg) union, word = out(reg) _,
            options(readonly, nostack),
        )
    };
    union
}

/// Calls `work` on another stack.
///
/// # Safety
/// `top` is the 16-aligned end of memory that nothing else uses and that is large enough for `work`.
pub(super) unsafe fn on_stack(top: *mut u8, mut work: &mut dyn FnMut()) {
    extern "C" fn enter(work: &mut &mut dyn FnMut()) {
        work();
    }
    // SAFETY: `r12` survives the call and restores the stack pointer. `enter` cannot unwind.
    unsafe {
        asm!("mov r12, rsp", "mov rsp, {top}", "call {enter}", "mov rsp, r12",
            top = in(reg) top, enter = sym enter, in("rdi") &raw mut work, out("r12") _, clobber_abi("C"));
    }
}
