//! The variables and imports that an ELF file's symbol tables name.

use super::elf::{self, field};
use std::{ffi::CStr, fs::File, ops::Range};

const FULL_TABLE: u32 = 2;
const DYNAMIC_TABLE: u32 = 11;
const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
const OBJECT: u8 = 1;
const THREAD_LOCAL: u8 = 6;
const MAX_NAME_BYTES: u64 = 1000;
/// A table is read in pieces, since the program waits and fresh memory costs more than reading does.
const PIECE_BYTES: u64 = 2048 * SYMBOL_BYTES as u64;

/// Where a file has a table and its names.
pub(crate) struct Symbols<'a> {
    file: &'a File,
    entries: Range<u64>,
    names: Range<u64>,
}

struct Symbol {
    name_at: u32,
    kind: u8,
    is_defined: bool,
    addresses: Range<u64>,
}

#[derive(Default)]
pub(crate) struct Variables<'a> {
    /// Ascending, each with where its name is.
    places: Vec<(Range<u64>, u32)>,
    symbols: Option<Symbols<'a>>,
}

impl<'a> Symbols<'a> {
    /// All that the file has.
    pub(super) fn all(file: &'a File) -> Option<Self> {
        Self::find(file, FULL_TABLE).or_else(|| Self::dynamic(file))
    }

    pub(super) fn dynamic(file: &'a File) -> Option<Self> {
        Self::find(file, DYNAMIC_TABLE)
    }

    fn find(file: &'a File, kind: u32) -> Option<Self> {
        let header = elf::read(file, 0, 64)?;
        let length = u64::from(u16::from_le_bytes(field(&header, 60)?)) * SECTION_BYTES as u64;
        let sections = elf::read(file, u64::from_le_bytes(field(&header, 40)?), length)?;
        let sections = sections.as_chunks::<SECTION_BYTES>().0;
        let content = |section: &[u8]| {
            let [offset, size] = [24, 32].map(|at| field(section, at).map(u64::from_le_bytes));
            Some(offset?..offset?.checked_add(size?)?)
        };
        let table = sections
            .iter()
            .find(|section| section[4..8] == kind.to_le_bytes())?;
        Some(Self {
            file,
            entries: content(table)?,
            names: content(sections.get(u32::from_le_bytes(field(table, 40)?) as usize)?)?,
        })
    }

    fn each(&self, mut visit: impl FnMut(Symbol)) -> Option<()> {
        for at in self.entries.clone().step_by(PIECE_BYTES as usize) {
            let piece = elf::read(self.file, at, PIECE_BYTES.min(self.entries.end - at))?;
            let entries = piece.as_chunks::<SYMBOL_BYTES>().0.iter();
            let symbols = entries.filter_map(|entry| {
                let [start, size] = [8, 16].map(|at| field(entry, at).map(u64::from_le_bytes));
                Some(Symbol {
                    name_at: u32::from_le_bytes(field(entry, 0)?),
                    kind: entry[4] & 0xf,
                    is_defined: entry[6..8] != [0, 0],
                    addresses: start?..start?.checked_add(size?)?,
                })
            });
            symbols.for_each(&mut visit);
        }
        Some(())
    }

    /// Whether the file defines such a name, or else takes one from others.
    pub fn has(&self, is_defined: bool, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        let names = elf::read(
            self.file,
            self.names.start,
            self.names.end - self.names.start,
        );
        let (names, mut is_found) = (names.unwrap_or_default(), false);
        self.each(|symbol| {
            is_found |= symbol.is_defined == is_defined
                && is_wanted(name_at(&names, symbol.name_at as usize));
        });
        is_found
    }

    fn name(&self, at: u32) -> Option<Vec<u8>> {
        let start = self.names.start.checked_add(at.into())?;
        let length = self.names.end.checked_sub(start)?.min(MAX_NAME_BYTES);
        let mut name = elf::read(self.file, start, length)?;
        name.push(0);
        Some(name_at(&name, 0).into())
    }

    /// The addresses of thread-locals are offsets among those of the file.
    pub fn into_variables(self, are_thread_local: bool) -> Variables<'a> {
        let kind = if are_thread_local {
            THREAD_LOCAL
        } else {
            OBJECT
        };
        let mut places = Vec::new();
        self.each(|symbol| {
            if symbol.is_defined && symbol.kind == kind && !symbol.addresses.is_empty() {
                places.push((symbol.addresses, symbol.name_at));
            }
        });
        places.sort_unstable_by_key(|(addresses, _)| (addresses.start, addresses.end));
        Variables {
            places,
            symbols: Some(self),
        }
    }
}

impl Variables<'_> {
    /// The symbols that begin where the last one at or before this address does, and reach it.
    fn at(&self, address: u64) -> impl Iterator<Item = &(Range<u64>, u32)> {
        let before = &self.places[..self.places.partition_point(|(it, _)| it.start <= address)];
        let start = before.last().map(|(addresses, _)| addresses.start);
        (before.iter().rev()).take_while(move |(it, _)| Some(it.start) == start && address < it.end)
    }

    /// Where the variable at this address begins.
    pub fn start(&self, address: u64) -> Option<u64> {
        Some(self.at(address).next()?.0.start)
    }

    /// Of several names for one variable, the shortest is the likeliest to be known.
    pub fn name(&self, address: u64) -> Option<Vec<u8>> {
        let symbols = self.symbols.as_ref()?;
        let names = self.at(address).filter_map(|&(_, at)| symbols.name(at));
        names.min_by_key(Vec::len)
    }
}

fn name_at(names: &[u8], at: usize) -> &[u8] {
    let name = CStr::from_bytes_until_nul(names.get(at..).unwrap_or_default());
    name.unwrap_or_default().to_bytes()
}
