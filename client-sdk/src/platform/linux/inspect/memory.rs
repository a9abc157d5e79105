//! A process's memory, read a page at a time. A bad address is an error, and harms nobody.

use super::Process;
use rustc_hash::FxHashMap;
use std::{fs::File, io, os::unix::fs::FileExt};

const PAGE: usize = 4096;
const MAX_PAGES: usize = 256;

pub(crate) struct Memory {
    file: File,
    /// Where `pages` has each page that was read since we last forgot them.
    known: FxHashMap<u64, usize>,
    pages: Vec<[u8; PAGE]>,
    stretch: Vec<u8>,
}

impl Memory {
    pub fn of(process: Process) -> io::Result<Self> {
        Ok(Self {
            file: File::open(process.folder_of(process.id()).join("mem"))?,
            known: FxHashMap::default(),
            pages: Vec::new(),
            stretch: Vec::new(),
        })
    }

    /// Has each page read again when it is next needed.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// `None` also for a word that lies in two pages.
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let offset = address as usize % PAGE;
        let page = self.page(address - offset as u64)?;
        Some(u64::from_le_bytes(*page[offset..].first_chunk()?))
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        let offset = address as usize % PAGE;
        if length <= PAGE - offset {
            return Some(&self.page(address - offset as u64)?[offset..][..length]);
        }
        self.stretch.clear();
        self.stretch.try_reserve_exact(length).ok()?;
        self.stretch.resize(length, 0);
        self.file.read_exact_at(&mut self.stretch, address).ok()?;
        Some(&self.stretch)
    }

    fn page(&mut self, start: u64) -> Option<&[u8; PAGE]> {
        if let Some(&index) = self.known.get(&start) {
            return Some(&self.pages[index]);
        }
        if self.known.len() == MAX_PAGES {
            self.forget();
        }
        let index = self.known.len();
        if index == self.pages.len() {
            self.pages.try_reserve(1).ok()?;
            self.pages.push([0; PAGE]);
        }
        self.file
            .read_exact_at(&mut self.pages[index], start)
            .ok()?;
        self.known.insert(start, index);
        Some(&self.pages[index])
    }
}
