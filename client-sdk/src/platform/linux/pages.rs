//! Address space for the SDK's own heap.
#![allow(unsafe_code)]

use std::{ops::Range, ptr};

/// Reserves addresses, which cost no memory until they are committed and touched.
pub(crate) fn reserve() -> Option<Range<usize>> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    // Under `ulimit -v`, the program needs its addresses more than we do.
    let most = (limit.rlim_cur as usize / 16).min(64 << 30);
    (20..=most.checked_ilog2()?).rev().find_map(|power| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), 1 << power, libc::PROT_NONE, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| start.expose_provenance()..start.addr() + (1 << power))
    })
}

/// # Safety
/// `pages` is part of a reservation.
pub(crate) unsafe fn commit(pages: Range<usize>) -> Option<()> {
    let start = ptr::with_exposed_provenance_mut(pages.start);
    // SAFETY: the pages are ours.
    (unsafe { libc::mprotect(start, pages.len(), libc::PROT_READ | libc::PROT_WRITE) } == 0).then_some(())
}

/// Gives the memory behind `pages` back; they read as zeros afterwards.
///
/// # Safety
/// `pages` is part of a reservation, and nobody needs its contents.
pub(crate) unsafe fn discard(pages: Range<usize>) {
    // SAFETY: the pages are ours and unused.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(pages.start), pages.len(), libc::MADV_DONTNEED) };
}
