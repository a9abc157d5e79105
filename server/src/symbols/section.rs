//! Memory for a section of a file.

use memmap2::{MmapMut, MmapOptions};
use std::ops::{Deref, DerefMut};

const LARGE_BYTES: usize = 1 << 20;

/// Faulting in tens of megabytes page by page takes longer than reading them, so a large section asks for all
/// its pages at once.
pub(super) enum Section {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Section {
    pub fn zeroed(length: u64) -> Option<Self> {
        match usize::try_from(length).ok()? {
            length @ ..LARGE_BYTES => Some(Self::Heap(vec![0; length])),
            length => MmapOptions::new()
                .len(length)
                .populate()
                .map_anon()
                .ok()
                .map(Self::Pages),
        }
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
            Self::Pages(pages) => pages,
        }
    }
}

impl DerefMut for Section {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Pages(pages) => pages,
        }
    }
}
