//! The variables and imports that an ELF file's symbol tables name.

use super::elf::{self, field};
use std::{ffi::CStr, fs::File, ops::Range};

const FULL_TABLE: u32 = 2;
const DYNAMIC_TABLE: u32 = 11;
const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
const OBJECT: u8 = 1;
const THREAD_LOCAL: u8 = 6;
const MAX_NAME_BYTES: usize = 1000;

#[derive(Default)]
pub(crate) struct Symbols {
    entries: Vec<u8>,
    names: Vec<u8>,
}

struct Symbol {
    name_at: usize,
    kind: u8,
    is_defined: bool,
    addresses: Range<u64>,
}

/// Variables by address, each with where its name is.
#[derive(Default)]
pub(crate) struct Variables(Vec<(Range<u64>, usize)>, Vec<u8>);

impl Symbols {
    /// All that the file has.
    pub(super) fn all(file: &File) -> Option<Self> {
        Self::read(file, FULL_TABLE).or_else(|| Self::dynamic(file))
    }

    pub(super) fn dynamic(file: &File) -> Option<Self> {
        Self::read(file, DYNAMIC_TABLE)
    }

    fn read(file: &File, kind: u32) -> Option<Self> {
        let header = elf::read(file, 0, 64)?;
        let length = u64::from(u16::from_le_bytes(field(&header, 60)?)) * SECTION_BYTES as u64;
        let sections = elf::read(file, u64::from_le_bytes(field(&header, 40)?), length)?;
        let sections = sections.as_chunks::<SECTION_BYTES>().0;
        let content = |section: &[u8]| {
            let [offset, size] = [24, 32].map(|at| field(section, at).map(u64::from_le_bytes));
            elf::read(file, offset?, size?)
        };
        let table = sections
            .iter()
            .find(|section| section[4..8] == kind.to_le_bytes())?;
        Some(Self {
            entries: content(table)?,
            names: content(sections.get(u32::from_le_bytes(field(table, 40)?) as usize)?)?,
        })
    }

    fn iter(&self) -> impl Iterator<Item = Symbol> {
        self.entries
            .as_chunks::<SYMBOL_BYTES>()
            .0
            .iter()
            .filter_map(|entry| {
                let [start, size] = [8, 16].map(|at| field(entry, at).map(u64::from_le_bytes));
                Some(Symbol {
                    name_at: u32::from_le_bytes(field(entry, 0)?) as usize,
                    kind: entry[4] & 0xf,
                    is_defined: entry[6..8] != [0, 0],
                    addresses: start?..start?.checked_add(size?)?,
                })
            })
    }

    /// The names of what the file defines, or else of what it takes from others.
    pub fn names(&self, is_defined: bool) -> impl Iterator<Item = &[u8]> {
        let wanted = self
            .iter()
            .filter(move |symbol| symbol.is_defined == is_defined);
        wanted.map(|symbol| name_at(&self.names, symbol.name_at))
    }

    /// The addresses of thread-locals are offsets among those of the file.
    pub fn into_variables(self, are_thread_local: bool) -> Variables {
        let kind = if are_thread_local {
            THREAD_LOCAL
        } else {
            OBJECT
        };
        let wanted = self
            .iter()
            .filter(|it| it.is_defined && it.kind == kind && !it.addresses.is_empty());
        let mut all = Vec::from_iter(wanted.map(|symbol| (symbol.addresses, symbol.name_at)));
        // Of several names for one variable, the last is used, and the shortest is the likeliest to be known.
        all.sort_by_cached_key(|(addresses, at)| {
            (addresses.start, !name_at(&self.names, *at).len())
        });
        Variables(all, self.names)
    }
}

impl Variables {
    /// The start and the name of the variable at this address.
    pub fn at(&self, address: u64) -> Option<(u64, &[u8])> {
        let after = self
            .0
            .partition_point(|(addresses, _)| addresses.start <= address);
        let (addresses, at) = self.0[..after]
            .last()
            .filter(|(addresses, _)| address < addresses.end)?;
        let name = name_at(&self.1, *at);
        Some((addresses.start, &name[..name.len().min(MAX_NAME_BYTES)]))
    }
}

fn name_at(names: &[u8], at: usize) -> &[u8] {
    let name = CStr::from_bytes_until_nul(names.get(at..).unwrap_or_default());
    name.unwrap_or_default().to_bytes()
}
