//! 64-bit Arm.

use super::Registers;
use gimli::{AArch64, Register};
use std::{
    arch::asm,
    ffi::c_void,
    mem::offset_of,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

/// A call puts the return address in a register, which the callee saves wherever it likes.
pub(crate) const HAS_LINK_REGISTER: bool = true;
pub(crate) const CAN_SWAP_ALONE: bool = false;
/// The kernel chooses between 4, 16 and 64 KiB.
pub(crate) const ONLY_PAGE_BYTES: Option<usize> = None;

pub(crate) const DWARF_SP: Register = AArch64::SP;
pub(crate) const DWARF_BP: Register = AArch64::X29;
pub(crate) const DWARF_RETURN: Register = AArch64::X30;
pub(crate) const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// The most registers that a function's table describes: all that a call preserves, and SVE's.
pub(crate) const DWARF_COLUMNS: usize = 48;

/// `R_AARCH64_ABS64`, `R_AARCH64_GLOB_DAT` and `R_AARCH64_JUMP_SLOT`.
pub(crate) const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];
/// `x29`, `x30`, `sp` and `pc`, as perf events number them.
pub(crate) const SAMPLED_REGISTERS: u64 = 0b1111 << 29;

/// `mov x8, 139; svc 0`.
pub(super) const SIGNAL_RETURN: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";
pub(super) const CONTEXT_OFFSET: u64 = size_of::<libc::siginfo_t>() as u64;

/// `x30` of an interrupted frame, and 0 in any other.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkRegister(u64);

impl LinkRegister {
    pub fn get(self) -> Option<u64> {
        (self.0 != 0).then_some(self.0)
    }
}

impl Registers {
    /// The registers of the function that this is inlined into, valid until that returns.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, bp);
        // SAFETY: this only copies registers. Claiming the link register has the function save it first.
        unsafe {
            asm!("adr x9, . + 4", "mov x10, sp", "mov x11, x29",
                out("x9") pc, out("x10") sp, out("x11") bp, out("lr") _, options(nomem, preserves_flags));
        }
        let link = LinkRegister::default();
        Self { pc, sp, bp, link }
    }

    /// From the `ucontext_t` at this address.
    pub(crate) fn in_context(
        context: u64,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<Self> {
        const X29: usize = offset_of!(libc::ucontext_t, uc_mcontext.regs) + 29 * 8;
        Self::sampled(|index| read(context.wrapping_add((X29 + 8 * index) as u64)))
    }

    /// From the values of [`SAMPLED_REGISTERS`].
    pub(crate) fn sampled(mut value: impl FnMut(usize) -> Option<u64>) -> Option<Self> {
        let link = LinkRegister(value(1)?);
        Some(Self::interrupted(value(3)?, value(2)?, value(0)?, link))
    }
}

/// A return address without the signature that pointer authentication puts in its top bits.
#[inline]
pub(crate) fn without_signature(mut address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only that register, or nothing on a processor that lacks it.
    unsafe { asm!("hint 7", inout("lr") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

/// A number of at most 47 bits that only return addresses of one instruction share, and that is not small.
#[inline]
pub(crate) fn instruction_key(return_address: u64) -> u64 {
    (return_address.wrapping_sub(1) >> 2) + (1 << 16)
}

pub(crate) fn cycles_are_reliable() -> bool {
    super::kernel_trusts("arch_sys_counter")
}

#[inline(always)]
pub(crate) fn cycles() -> u64 {
    let count;
    // SAFETY: Linux lets every program read this counter.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack, preserves_flags)) };
    count
}

pub(crate) fn cycles_a_second() -> u64 {
    let rate;
    // SAFETY: Linux lets every program read this too.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) rate, options(nomem, nostack, preserves_flags)) };
    rate
}

/// Without the barriers, the counter can be read before the load that told this thread of another's work.
#[inline(always)]
pub(crate) fn ordered_cycles() -> u64 {
    // SAFETY: these only wait.
    unsafe { asm!("dsb ishld", "isb", options(nostack, preserves_flags)) };
    cycles()
}

#[inline(always)]
pub(crate) fn prefetch<T>(place: *const T) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) place.addr(), options(readonly, nostack, preserves_flags))
    };
}

#[inline(always)]
pub(crate) fn swap_alone(word: &AtomicI64, old: i64, new: i64) -> bool {
    word.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
}

/// Only scans need them.
pub(crate) fn preserved_registers() -> [u64; 8] {
    [0; _]
}

#[inline(always)]
pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: this only copies a register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags))
    };
    pointer
}

/// That of the function that this is inlined into.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}

/// The address of a symbol that the program need not have, or null. It needs an `unsafe` block.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: *const ();
        std::arch::asm!(concat!(".weak ", $name), concat!("adrp {0}, :got:", $name), concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
            out(reg) address, options(nomem, nostack, preserves_flags));
        address
    }};
}
pub(crate) use weak_symbol;

/// Returns the result or the negated error.
///
/// # Safety
/// That of the system call.
pub(crate) unsafe fn system_call(number: i64, [mut result, b, c, d, e]: [i64; 5]) -> i64 {
    // SAFETY: the caller vouches for the call, which changes only this register.
    unsafe {
        asm!("svc 0", in("x8") number, inout("x0") result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, options(nostack));
    }
    result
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
        asm!("ldr {}, [{}]", lateout(reg) value, in(reg) address, options(readonly, nostack, preserves_flags))
    };
    value
}

/// The union of how four such words differ from `expected`, each of which has its word's index from `base` in its top
/// 16 bits.
///
/// # Safety
/// The four words are mapped and readable.
#[inline(always)]
pub(crate) unsafe fn differences(base: u64, expected: &[u64; 4], union: u64) -> u64 {
    expected.iter().fold(union, |union, expected| {
        // SAFETY: the caller vouches for the words.
        union | (unsafe { load(base.wrapping_add(8 * (expected >> 48))) } ^ expected)
    })
}

/// Calls `work` on another stack.
///
/// # Safety
/// `top` is the 16-aligned end of memory that nothing else uses and that is large enough for `work`.
pub(crate) unsafe fn on_stack(top: *mut u8, mut work: &mut dyn FnMut()) {
    // SAFETY: `x20` survives the call and restores the stack pointer. `enter` cannot unwind.
    unsafe {
        asm!("mov x20, sp", "mov sp, {top}", "bl {enter}", "mov sp, x20",
            top = in(reg) top, enter = sym super::enter, in("x0") &raw mut work, out("x20") _, clobber_abi("C"));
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
        asm!("svc 0", "cbnz x0, 2f", "mov x0, x10", "blr x9", "mov x0, 0", "mov x8, {exit}", "svc 0", "2:",
            exit = const libc::SYS_exit, in("x8") libc::SYS_clone, inout("x0") u64::from(flags.cast_unsigned()) => id, in("x1") top,
            in("x9") work, in("x10") argument, options(nostack));
    }
    id
}
