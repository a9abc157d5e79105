//! x86-64.

use super::Registers;
use crate::platform::x86_64;
use gimli::{Register, X86_64};
use std::{arch::asm, ffi::c_void, mem::offset_of};

pub(crate) use x86_64::{
    CAN_SWAP_ALONE, cycles, load, ordered_cycles, prefetch, stack_pointer, swap_alone,
};

/// A call pushes the return address, which is then just below the caller's stack pointer.
pub(crate) const HAS_LINK_REGISTER: bool = false;
pub(crate) const ONLY_PAGE_BYTES: Option<usize> = Some(4096);

pub(crate) const DWARF_SP: Register = X86_64::RSP;
pub(crate) const DWARF_BP: Register = X86_64::RBP;
pub(crate) const DWARF_RETURN: Register = X86_64::RA;
pub(crate) const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// The most registers that a function's table describes.
pub(crate) const DWARF_COLUMNS: usize = 20;

/// `R_X86_64_64`, `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
pub(crate) const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];
/// `rbp`, `rsp` and `rip`, as perf events number them.
pub(crate) const SAMPLED_REGISTERS: u64 = 0b111 << 6;

/// `mov rax, 15; syscall`.
pub(super) const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
pub(super) const CONTEXT_OFFSET: u64 = 0;

#[derive(Clone, Copy, Default)]
pub(crate) struct LinkRegister {}

impl LinkRegister {
    pub fn get(self) -> Option<u64> {
        None
    }
}

#[inline]
pub(crate) fn without_signature(return_address: u64) -> u64 {
    return_address
}

/// A number of at most 47 bits that no other return address has.
#[inline]
pub(crate) fn instruction_key(return_address: u64) -> u64 {
    return_address
}

/// Whether the cycle counter runs at a fixed rate and agrees between cores.
pub(crate) fn cycles_are_reliable() -> bool {
    x86_64::cycles_are_invariant() && super::kernel_trusts("tsc")
}

impl Registers {
    /// The registers of the function that this is inlined into, valid until that returns.
    #[inline(always)]
    pub fn here() -> Self {
        let x86_64::Registers { pc, sp, bp } = x86_64::Registers::here();
        Self::of_caller(pc, sp, bp)
    }

    /// From the `ucontext_t` at this address.
    pub(crate) fn in_context(
        context: u64,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<Self> {
        Self::sampled(|index| {
            let register = [libc::REG_RBP, libc::REG_RSP, libc::REG_RIP][index] as usize;
            let offset = offset_of!(libc::ucontext_t, uc_mcontext.gregs) + 8 * register;
            read(context.wrapping_add(offset as u64))
        })
    }

    /// From the values of [`SAMPLED_REGISTERS`].
    pub(crate) fn sampled(mut value: impl FnMut(usize) -> Option<u64>) -> Option<Self> {
        Some(Self::interrupted(
            value(2)?,
            value(1)?,
            value(0)?,
            LinkRegister {},
        ))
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
#[inline(always)]
pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI has the block begin with its own address.
    unsafe {
        asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack, preserves_flags))
    };
    pointer
}

/// The address of a symbol that the program need not have, or null. It needs an `unsafe` block.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: *const ();
        std::arch::asm!(concat!(".weak ", $name), concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
            out(reg) address, options(nomem, nostack, preserves_flags));
        address
    }};
}
pub(crate) use weak_symbol;

/// Returns the result or the negated error.
///
/// # Safety
/// That of the system call.
pub(crate) unsafe fn system_call(mut result: i64, [a, b, c, d, e]: [i64; 5]) -> i64 {
    // SAFETY: the caller vouches for the call, which changes only these registers.
    unsafe {
        asm!("syscall", inout("rax") result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e,
            out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

/// The union of how four such words differ from `expected`, each of which has its word's index from `base` in its top
/// 16 bits. The compiler needs nearly twice the instructions for this, which is most of the work on a deep stack.
///
/// # Safety
/// The four words are mapped and readable.
#[inline(always)]
pub(crate) unsafe fn differences(base: u64, expected: &[u64; 4], mut union: u64) -> u64 {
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
pub(crate) unsafe fn on_stack(top: *mut u8, mut work: &mut dyn FnMut()) {
    // SAFETY: `r12` survives the call and restores the stack pointer. `enter` cannot unwind.
    unsafe {
        asm!("mov r12, rsp", "mov rsp, {top}", "call {enter}", "mov rsp, r12",
            top = in(reg) top, enter = sym super::enter, in("rdi") &raw mut work, out("r12") _, clobber_abi("C"));
    }
}

/// Starts a child that calls `work` on the stack that ends at `top`, and then exits. Returns its id or the negated error.
/// Before 2.25, glibc's own function has a child that shares our memory overwrite the calling thread's id.
///
/// # Safety
/// That of `clone` with these flags. `top` is the 16-aligned end of a stack that is large enough.
pub(crate) unsafe fn clone(
    flags: i32,
    top: *mut c_void,
    work: extern "C" fn(*mut c_void),
    argument: *mut c_void,
) -> i64 {
    let id;
    // SAFETY: the caller vouches for the child, which never comes back to Rust's code here.
    unsafe {
        asm!("syscall", "test rax, rax", "jnz 2f", "mov rdi, r13", "call r12", "xor edi, edi", "mov eax, {exit}", "syscall", "2:",
            exit = const libc::SYS_exit, inout("rax") libc::SYS_clone => id, in("rdi") u64::from(flags.cast_unsigned()), in("rsi") top,
            in("r12") work, in("r13") argument, out("rcx") _, out("r11") _, options(nostack));
    }
    id
}
