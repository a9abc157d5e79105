//! The hooks that stubs jump to. Each has the caller's five integer arguments, and its stub's [`Entry`] as a sixth.

use sdk::__c_library::{
    self as inner, BlindSpotKind, Supplier,
    allocators::{Call, Size},
    redirected,
};
use std::{
    ffi::CStr,
    mem::{self, offset_of},
    ptr,
};

type Arguments = [usize; 5];
type Hook = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, &Entry) -> usize;

/// One function of an allocator. It lies in its stub, since a followed child starts with our variables reset.
#[repr(C)]
pub(super) struct Entry {
    hook: Hook,
    /// Runs the function itself.
    target: usize,
    gives_nothing: bool,
    supplier: Supplier,
    call: Call,
}

impl Entry {
    pub fn new(call: Call, target: usize, is_glibc: bool) -> Self {
        Self {
            hook: match call {
                Call::Obtain(Size(0, Size::ONE)) => obtain_first,
                Call::Release => release,
                _ => any,
            },
            target,
            gives_nothing: matches!(call, Call::Release | Call::ReleaseAll),
            supplier: if is_glibc {
                Supplier::Malloc
            } else {
                Supplier::Other
            },
            call,
        }
    }

    pub fn hook(&self) -> usize {
        self.hook as usize
    }

    /// # Safety
    /// That of the function.
    #[inline(always)]
    unsafe fn pass_on(&self, [a, b, c, d, e]: Arguments) -> usize {
        type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> usize;
        // SAFETY: a function ignores the registers of arguments that it lacks, as its caller does a result.
        unsafe { mem::transmute::<usize, Function>(self.target)(a, b, c, d, e) }
    }
}

unsafe extern "C-unwind" fn obtain_first(
    size: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    entry: &Entry,
) -> usize {
    // SAFETY: the caller's arguments pass through.
    let call = || unsafe { entry.pass_on([size, b, c, d, e]) };
    redirected::obtain(size, entry.supplier, call)
}

unsafe extern "C-unwind" fn release(
    block: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    entry: &Entry,
) -> usize {
    if block != 0 && inner::notices_free(ptr::without_provenance_mut(block)) {
        redirected::release(block, entry.supplier);
    }
    // SAFETY: the caller's arguments pass through.
    unsafe { entry.pass_on([block, b, c, d, e]) }
}

unsafe extern "C-unwind" fn any(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    entry: &Entry,
) -> usize {
    let argument = |index: u8| [a, b, c, d, e].get(usize::from(index)).map_or(1, |&it| it);
    // A call whose size overflows fails, and must not pass for one that frees.
    let bytes = |Size(count, size)| argument(count).saturating_mul(argument(size));
    // SAFETY: the caller's arguments pass through.
    let call = || unsafe { entry.pass_on([a, b, c, d, e]) };
    let (supplier, mut result) = (entry.supplier, 0);
    match entry.call {
        Call::Obtain(size) => result = redirected::obtain(bytes(size), supplier, call),
        Call::ObtainInto(size) => {
            redirected::obtain(bytes(size), supplier, || {
                result = call();
                match result as u32 {
                    // SAFETY: the call has succeeded, and so has stored the block there.
                    0 => unsafe { ptr::with_exposed_provenance::<usize>(a).read() },
                    _ => 0,
                }
            });
        }
        Call::Duplicate => {
            // SAFETY: the block is the C string that the call has made.
            let text = |block| unsafe { CStr::from_ptr(ptr::with_exposed_provenance(block)) };
            let measure = |block| text(block).count_bytes() + 1;
            result = redirected::obtain_and_measure(measure, supplier, call);
        }
        Call::Resize(block, size) => {
            result = redirected::resize(argument(block), bytes(size), supplier, call);
        }
        Call::ResizeInPlace => {
            redirected::resize(a, b, supplier, || {
                result = call();
                if result >= b { a } else { 0 }
            });
        }
        // SAFETY: the caller's arguments pass through.
        Call::Release => result = unsafe { release(a, b, c, d, e, entry) },
        Call::ReleaseAll => {
            let errno = crate::linux::SavedErrno::new();
            inner::note_blind_spot(
                BlindSpotKind::OtherAllocator,
                "The program destroyed a heap of mimalloc's, whose blocks still count as live.",
            );
            drop(errno);
            result = call();
        }
    }
    result
}

/// Stands before the hook of a function whose callers may rely on its leaving registers alone, or on its not needing an
/// aligned stack.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn keeping_registers() {
    crate::linux::cpu::call_keeping_registers!(
        offset_of!(Entry, hook),
        offset_of!(Entry, gives_nothing)
    )
}
