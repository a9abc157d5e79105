//! Address space for the SDK's own heap.
#![allow(unsafe_code, missing_docs)]

use std::{
    ops::Range,
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
/// Far from where the kernel puts a program's own mappings.
pub(crate) const PREFERRED_ROOM: Range<u64> = 0x2000_0000_0000..0x2010_0000_0000;

#[inline]
pub fn page_bytes() -> usize {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    super::cpu::ONLY_PAGE_BYTES.unwrap_or_else(|| {
        if ASKED.load(Relaxed) == 0 {
            // SAFETY: the call has no preconditions.
            ASKED.store(
                unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize,
                Relaxed,
            );
        }
        ASKED.load(Relaxed)
    })
}

/// Gives the advice for the whole pages among these addresses. The kernel would extend it to all of the last page.
///
/// # Safety
/// That of the advice.
pub(super) unsafe fn advise(addresses: Range<usize>, advice: i32) {
    let page = page_bytes();
    let pages = addresses.start.next_multiple_of(page)..addresses.end / page * page;
    if !pages.is_empty() {
        // SAFETY: the caller vouches for the advice.
        unsafe {
            libc::madvise(
                ptr::with_exposed_provenance_mut(pages.start),
                pages.len(),
                advice,
            )
        };
    }
}

/// Finds unused addresses. They are not held, since that would count against a limit that the program sets later.
pub(crate) fn find_room() -> Option<Range<usize>> {
    (20..=36).rev().find_map(|power| {
        let (hint, length) = (
            ptr::without_provenance_mut(PREFERRED_ROOM.start as usize),
            1 << power,
        );
        // SAFETY: without `MAP_FIXED` the mapping disturbs nothing, and it is ours to remove.
        unsafe {
            let start = libc::mmap(hint, length, libc::PROT_NONE, ANONYMOUS, -1, 0);
            (start != libc::MAP_FAILED && libc::munmap(start, length) == 0)
                .then(|| start.addr()..start.addr() + length)
        }
    })
}

/// Maps `pages`, unless something else has taken any of them.
pub(crate) fn commit(pages: Range<usize>) -> Option<()> {
    let (wanted, access) = (
        ptr::without_provenance_mut(pages.start),
        libc::PROT_READ | libc::PROT_WRITE,
    );
    // SAFETY: this never replaces a mapping. An old kernel may put it elsewhere, and then it is removed.
    unsafe {
        let start = libc::mmap(
            wanted,
            pages.len(),
            access,
            ANONYMOUS | libc::MAP_FIXED_NOREPLACE,
            -1,
            0,
        );
        if start != wanted && start != libc::MAP_FAILED {
            libc::munmap(start, pages.len());
        }
        (start.expose_provenance() == pages.start).then_some(())
    }
}

/// Asks for huge pages behind `pages`, or for small ones. The kernel may ignore it.
pub(crate) fn prefer_huge(pages: Range<usize>, huge: bool) {
    let advice = if huge {
        libc::MADV_HUGEPAGE
    } else {
        libc::MADV_NOHUGEPAGE
    };
    // SAFETY: this advice changes no contents.
    unsafe { advise(pages, advice) };
}

/// Gives the memory behind `pages` back; they may read as zeros afterwards.
///
/// # Safety
/// `pages` have been committed, and nobody needs their contents.
pub(crate) unsafe fn discard(pages: Range<usize>) {
    // SAFETY: the pages are ours and unused.
    unsafe { advise(pages, libc::MADV_DONTNEED) };
}

/// Has a forked child find zeros in these pages, which are anonymous. Kernels before 4.14 refuse.
pub(crate) fn wipe_on_fork(pages: Range<usize>) {
    // SAFETY: this changes nothing in this process.
    unsafe { advise(pages, libc::MADV_WIPEONFORK) };
}
