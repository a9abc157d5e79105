//! `mmap`, `mprotect`, `mremap` and `munmap`. The C library's allocator does not come this way, so its arenas are not
//! counted a second time.

use super::{SavedErrno, next::next};
use sdk::__c_library::{page_bytes, with_mappings, would_change_mappings};
use std::{
    ffi::{c_int, c_void},
    ops::Range,
};

const KEEPS_OLD_PAGES: c_int = 4;

fn pages(start: *mut c_void, length: usize) -> Range<u64> {
    start.addr() as u64..(start.addr() + length.next_multiple_of(page_bytes())) as u64
}

fn is_open(protection: c_int) -> bool {
    protection & (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) != 0
}

macro_rules! mapping_hooks {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            hint: *mut c_void,
            length: usize,
            protection: c_int,
            flags: c_int,
            file: c_int,
            offset: libc::off_t,
        ) -> *mut c_void {
            let Some(next) = next() else { return libc::MAP_FAILED };
            // SAFETY: the caller's arguments pass through.
            let start = unsafe { (next.mmap)(hint, length, protection, flags, file, offset) };
            let _errno = SavedErrno::new();
            if start != libc::MAP_FAILED && flags & (libc::MAP_ANONYMOUS | libc::MAP_FIXED) != 0 {
                let is_recorded = flags & libc::MAP_ANONYMOUS != 0 && !super::python::claims_mapping(length);
                with_mappings(|mappings| {
                    mappings.remove(pages(start, length));
                    if is_recorded {
                        mappings.add(pages(start, length), is_open(protection), false);
                    }
                });
            }
            start
        }
    )*};
}

mapping_hooks!(mmap, mmap64);

fn note_protection(result: c_int, start: *mut c_void, length: usize, protection: c_int) -> c_int {
    let _errno = SavedErrno::new();
    if result == 0 && would_change_mappings(pages(start, length), is_open(protection)) {
        with_mappings(|mappings| mappings.protect(pages(start, length), is_open(protection)));
    }
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mprotect(start: *mut c_void, length: usize, protection: c_int) -> c_int {
    let Some(next) = next() else { return -1 };
    // SAFETY: the caller's arguments pass through.
    let result = unsafe { (next.mprotect)(start, length, protection) };
    note_protection(result, start, length, protection)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pkey_mprotect(
    start: *mut c_void,
    length: usize,
    protection: c_int,
    key: c_int,
) -> c_int {
    let Some(next) = next() else { return -1 };
    // SAFETY: the caller's arguments pass through. Older C libraries have no function for this call.
    let result = unsafe {
        match key {
            -1 => (next.mprotect)(start, length, protection),
            _ => libc::syscall(libc::SYS_pkey_mprotect, start, length, protection, key) as c_int,
        }
    };
    note_protection(result, start, length, protection)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn munmap(start: *mut c_void, length: usize) -> c_int {
    let Some(next) = next() else { return -1 };
    // SAFETY: the caller's arguments pass through.
    let unmap = || unsafe { (next.munmap)(start, length) };
    let mut errno = SavedErrno::new();
    let recorded = with_mappings(|mappings| {
        let result = errno.except(unmap);
        if result == 0 {
            mappings.remove(pages(start, length));
        }
        result
    });
    recorded.unwrap_or_else(|| errno.except(unmap))
}

/// `target` is an optional argument, which arrives in the same register as a fixed one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mremap(
    start: *mut c_void,
    length: usize,
    new_length: usize,
    flags: c_int,
    target: *mut c_void,
) -> *mut c_void {
    let Some(next) = next() else {
        return libc::MAP_FAILED;
    };
    // SAFETY: the caller's arguments pass through.
    let remap = || unsafe { (next.mremap)(start, length, new_length, flags, target) };
    let mut errno = SavedErrno::new();
    let recorded = with_mappings(|mappings| {
        let moved = errno.except(remap);
        if moved != libc::MAP_FAILED {
            let was_open = mappings.is_open(start.addr() as u64);
            if flags & KEEPS_OLD_PAGES == 0 {
                mappings.remove(pages(start, length));
            }
            mappings.remove(pages(moved, new_length));
            if let Some(is_open) = was_open {
                mappings.add(pages(moved, new_length), is_open, true);
            }
        }
        moved
    });
    recorded.unwrap_or_else(|| errno.except(remap))
}
