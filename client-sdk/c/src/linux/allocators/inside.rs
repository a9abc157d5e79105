//! Allocators whose functions are patched.

use super::stubs;
use sdk::__c_library::{
    allocators::{
        code::FAR_JUMP,
        messages::{JUMP_BYTES, Plan},
    },
    linking::Linked,
    page_bytes,
};
use std::ptr;

/// Whether it is worth asking the command about the executable. Every known allocator gives pages back with `madvise`.
pub(in crate::linux) fn may_have_allocator(program: &Linked<'_>) -> bool {
    program.symbol("malloc").is_some() || program.imports("madvise")
}

/// Where each of the plan's functions is to jump.
pub(in crate::linux) fn prepare(plan: &Plan) -> Option<Vec<usize>> {
    stubs::near(plan)
}

/// Patches all of the plan's functions, or none.
///
/// # Safety
/// The plan is for a file that is loaded with its bias, and this is the only thread.
pub(in crate::linux) unsafe fn patch(plan: &Plan) -> Option<()> {
    let mut jumps = Vec::new();
    for (patch, stub) in plan.patches.iter().zip(prepare(plan)?) {
        let address = plan.bias.wrapping_add(patch.address) as usize;
        let code = ptr::with_exposed_provenance_mut::<[u8; JUMP_BYTES]>(address);
        // A debugger may have put a breakpoint there.
        // SAFETY: the caller vouches for the address.
        (unsafe { code.read() } == *patch.first_bytes).then_some(())?;
        jumps.push((code, patch.jump(plan.bias, stub as u64)?));
    }
    let addresses = || jumps.iter().map(|(code, _)| code.addr());
    let start = addresses().min()?;
    let length = addresses().max()? + JUMP_BYTES - start;
    // SAFETY: no thread is in the functions.
    unsafe {
        while_writable(start, length, || {
            jumps.iter().for_each(|&(code, jump)| code.write(jump))
        })
    }
}

/// Makes `function` nothing but a jump to `target`.
///
/// # Safety
/// The function has 16 bytes at least, the target can stand in for it, and this is the only thread.
pub(in crate::linux) unsafe fn replace(function: usize, target: usize) {
    let code = ptr::with_exposed_provenance_mut::<u8>(function);
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        while_writable(function, FAR_JUMP.len() + 8, || {
            code.copy_from(FAR_JUMP.as_ptr(), FAR_JUMP.len());
            code.add(FAR_JUMP.len())
                .cast::<usize>()
                .write_unaligned(target);
        })
    };
}

/// # Safety
/// The bytes are code. They stay executable.
unsafe fn while_writable(start: usize, length: usize, write: impl FnOnce()) -> Option<()> {
    let before = start % page_bytes();
    // SAFETY: the pages only gain a right, and then have those of code.
    let allow = |more: i32| unsafe {
        let access = libc::PROT_READ | libc::PROT_EXEC | more;
        libc::syscall(libc::SYS_mprotect, start - before, before + length, access) == 0
    };
    allow(libc::PROT_WRITE).then(write)?;
    make_runnable(start, length);
    allow(0);
    Some(())
}

/// Arm's processors must be told of new code.
pub(super) fn make_runnable(start: usize, length: usize) {
    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }
    if cfg!(target_arch = "aarch64") {
        // SAFETY: the callers have just written these bytes.
        unsafe { __clear_cache(start, start + length) };
    }
}
