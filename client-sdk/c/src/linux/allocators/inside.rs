//! Allocators whose functions are patched.

use super::stubs;
use crate::linux::objects::PAGE;
use sdk::__c_library::{
    allocators::messages::{JUMP_BYTES, Plan},
    linking::Linked,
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
    let start = addresses().min()? / PAGE * PAGE;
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
/// The function has 14 bytes at least, the target can stand in for it, and this is the only thread.
pub(in crate::linux) unsafe fn replace(function: usize, target: usize) {
    const JUMP_THROUGH_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    let code = ptr::with_exposed_provenance_mut::<[u8; 6]>(function);
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        while_writable(function / PAGE * PAGE, function % PAGE + 14, || {
            code.write(JUMP_THROUGH_NEXT_WORD);
            code.add(1).cast::<usize>().write_unaligned(target);
        })
    };
}

/// # Safety
/// The pages are code. They stay executable.
unsafe fn while_writable(start: usize, length: usize, write: impl FnOnce()) -> Option<()> {
    // SAFETY: the pages only gain a right, and then have those of code.
    let allow = |more: i32| unsafe {
        let access = libc::PROT_READ | libc::PROT_EXEC | more;
        libc::syscall(libc::SYS_mprotect, start, length, access) == 0
    };
    allow(libc::PROT_WRITE).then(write)?;
    allow(0);
    Some(())
}
