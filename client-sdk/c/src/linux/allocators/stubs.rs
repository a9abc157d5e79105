//! Makes stubs: a few instructions that jump to a hook with the address of an [`Entry`].

use super::hooks::{self, Entry};
use sdk::__c_library::{
    allocators::{
        Call, call_of,
        code::{self, PUSHING_STUB, REACH, STUB},
        messages::Plan,
    },
    page_bytes,
};
use std::ptr;

const TRAMPOLINE_BYTES: usize = 80;
const STEP: usize = 1 << 20;

#[repr(C, align(64))]
struct Stub {
    code: [u8; 16],
    jump: usize,
    entry: Entry,
    trampoline: [u8; TRAMPOLINE_BYTES],
}

/// The address of a stub for each function, which is given as what it does and where it is. `None` if the system allows
/// no new code.
pub(super) fn before(functions: &[(Call, usize)], is_glibc: bool) -> Option<Vec<usize>> {
    make(functions.len(), [0], |index, _| {
        let (call, target) = functions[index];
        let entry = Entry::new(call, target, is_glibc);
        Some(Stub {
            code: STUB,
            jump: entry.hook(),
            entry,
            trampoline: [0; _],
        })
    })
}

/// The same for each of a plan's patches, within reach of a jump.
pub(super) fn near(plan: &Plan) -> Option<Vec<usize>> {
    let address_of = |index: usize| plan.bias.wrapping_add(plan.patches[index].address) as usize;
    let middle = plan.patches.first().map(|_| address_of(0) / STEP * STEP)?;
    // Above an executable is where its heap grows.
    let distances = (STEP..REACH).step_by(STEP);
    let below = distances.clone().map_while(|by| middle.checked_sub(by));
    let places = (below.filter(|&place| place != 0)).chain(distances.map(|by| middle + by));
    make(plan.patches.len(), places, |index, stub| {
        let (patch, target) = (
            &plan.patches[index],
            stub + std::mem::offset_of!(Stub, trampoline),
        );
        let mut trampoline = [0xcc; TRAMPOLINE_BYTES];
        (trampoline.get_mut(..patch.trampoline.len())?).copy_from_slice(&patch.trampoline);
        for &at in &patch.distances {
            let field = trampoline.get_mut(at as usize..)?.first_chunk_mut()?;
            let [from, to] = [address_of(index), target].map(|start| start as u64 + u64::from(at));
            *field = code::moved(*field, from, to)?;
        }
        let entry = Entry::new(call_of(&patch.name)?, target, plan.is_glibc);
        let (code, jump) = match plan.is_home_made {
            true => (PUSHING_STUB, (hooks::keeping_registers as *const ()).addr()),
            false => (STUB, entry.hook()),
        };
        Some(Stub {
            code,
            jump,
            entry,
            trampoline,
        })
    })
}

/// Maps the stubs at the first of `places` that is free, where 0 is any. `stub` gets each one's index and address.
///
/// These system calls are made directly, since `mmap` may be a sanitizer's, which has not started yet.
fn make(
    count: usize,
    places: impl IntoIterator<Item = usize>,
    stub: impl Fn(usize, usize) -> Option<Stub>,
) -> Option<Vec<usize>> {
    let length = (count * size_of::<Stub>()).next_multiple_of(page_bytes());
    // SAFETY: only our own new mapping is ever passed.
    let unmap = |start: usize| unsafe { libc::syscall(libc::SYS_munmap, start, length) };
    let start = places.into_iter().find_map(|place| {
        let exactly = libc::MAP_FIXED_NOREPLACE * i32::from(place != 0);
        let kind = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | exactly) as usize;
        let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        // SAFETY: this never replaces a mapping. An old kernel may put it elsewhere.
        let start =
            unsafe { libc::syscall(libc::SYS_mmap, place, length, access, kind, -1isize, 0usize) };
        let start = usize::try_from(start).ok()?;
        (place == 0 || start == place).then_some(start).or_else(|| {
            unmap(start);
            None
        })
    })?;
    let write = |index: usize| {
        let address = start + index * size_of::<Stub>();
        let stub = stub(index, address)?;
        // SAFETY: the mapping is ours, aligned, and has room for this many.
        unsafe { ptr::with_exposed_provenance_mut::<Stub>(address).write(stub) };
        Some(address)
    };
    let stubs: Option<Vec<usize>> = (0..count).map(write).collect();
    super::inside::make_runnable(start, length);
    let access = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: the mapping is ours.
    let seal = |_: &_| unsafe { libc::syscall(libc::SYS_mprotect, start, length, access) == 0 };
    stubs.filter(seal).or_else(|| {
        unmap(start);
        None
    })
}
