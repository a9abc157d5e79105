//! Memory for a section of a file.

use memmap2::MmapMut;
use std::ops::{Deref, DerefMut};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Faulting in tens of megabytes page by page takes several times as long as reading them, so a large section
/// asks for huge pages.
pub(super) enum Section {
    Heap(Vec<u8>),
    /// With the length that is in use.
    Pages(MmapMut, usize),
}

impl Section {
    pub fn zeroed(length: u64) -> Option<Self> {
        let length = usize::try_from(length).ok()?;
        if length < HUGE_PAGE_BYTES / 2 {
            return Some(Self::Heap(vec![0; length]));
        }
        let pages = MmapMut::map_anon(length.checked_next_multiple_of(HUGE_PAGE_BYTES)?).ok()?;
        // Small pages serve too.
        #[cfg(target_os = "linux")]
        drop(pages.advise(memmap2::Advice::HugePage));
        Some(Self::Pages(pages, length))
    }
}

impl Default for Section {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Pages(pages, length) => &pages[..*length],
        }
    }
}

impl DerefMut for Section {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Pages(pages, length) => &mut pages[..*length],
        }
    }
}
