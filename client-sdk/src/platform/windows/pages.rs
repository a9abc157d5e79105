//! Address space for the SDK's own heap.
#![allow(unsafe_code)]

pub(crate) use crate::platform::portable::pages::{page_bytes, prefer_huge, wipe_on_fork};
use std::{ops::Range, ptr};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RESERVE, MEM_RESET, PAGE_NOACCESS, PAGE_READWRITE, VirtualAlloc, VirtualUnlock,
};

/// Reserves addresses, which counts against no limit.
pub(crate) fn find_room() -> Option<Range<usize>> {
    (24..=36).rev().find_map(|power| {
        // SAFETY: the system chooses addresses that are unused.
        let start = unsafe { VirtualAlloc(ptr::null(), 1 << power, MEM_RESERVE, PAGE_NOACCESS) };
        let start = start.expose_provenance();
        (start != 0).then(|| start..start + (1 << power))
    })
}

pub(crate) fn commit(pages: Range<usize>) -> Option<()> {
    let start = ptr::with_exposed_provenance(pages.start);
    // SAFETY: committing changes no contents.
    let committed = unsafe { VirtualAlloc(start, pages.len(), MEM_COMMIT, PAGE_READWRITE) };
    (committed.expose_provenance() != 0).then_some(())
}

/// Gives the memory behind `pages` back; they may read as zeros afterwards. They stay committed, or a thread that is
/// late for the end of a run would fault.
///
/// # Safety
/// `pages` have been committed, and nobody needs their contents.
pub(crate) unsafe fn discard(pages: Range<usize>) {
    let _error = super::c_caller::SavedErrno::new();
    let start = ptr::with_exposed_provenance(pages.start);
    // SAFETY: the pages are ours and unused. Unlocking pages that are not locked takes them out of the working set.
    unsafe {
        VirtualAlloc(start, pages.len(), MEM_RESET, PAGE_READWRITE);
        VirtualUnlock(start, pages.len());
    }
}
