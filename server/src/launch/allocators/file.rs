//! The file of an executable or library that a process has loaded.

use crate::model::program::file_name;
use crate::symbols::Symbolizer;
use heapline::__launcher::allocators::messages::JUMP_BYTES;
use heapline_proto::v1::Module;
use object::elf::{PF_X, STB_LOCAL, STT_FUNC};
use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::{Endianness, Object, ObjectSection, ReadCache};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

/// No entry of an allocator is nearly this long.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// The C++ names that an allocator defines: `new`, `delete`, and tcmalloc's own.
const CPP_OF_ALLOCATORS: [&str; 5] = ["_Znw", "_Zna", "_Zdl", "_Zda", "_ZN8tcmalloc"];
/// A program waits while its constants are searched, and fresh pages for all of them would cost more than the search.
const PIECE_BYTES: usize = 128 << 10;

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

pub(in crate::launch) struct ProgramFile {
    file: File,
    cache: ReadCache<File>,
    path: String,
    /// Whether it is the executable. Of a library, only what it exports is looked at.
    pub is_program: bool,
}

#[derive(Clone, Copy)]
pub(in crate::launch) struct Function {
    /// As the file counts it.
    pub address: u64,
    pub size: u64,
    pub is_global: bool,
}

/// A file's functions, less those of C++ and Rust that are no part of an allocator.
#[derive(Default)]
pub(in crate::launch) struct Functions {
    by_name: FxHashMap<Box<str>, Function>,
    /// False if the file was stripped, and no debug file was found.
    pub has_local_names: bool,
}

impl Functions {
    pub fn get(&self, name: &str) -> Option<Function> {
        self.by_name.get(name).copied()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(|name| &**name)
    }

    fn add(&mut self, elf: &Elf<'_>, are_exported: bool) -> Option<()> {
        let table = match are_exported {
            true => elf.elf_dynamic_symbol_table(),
            false => elf.elf_symbol_table(),
        };
        // Asking for each name would read the file once for each.
        let names = elf.section_by_index(table.string_section()).ok()?;
        let (names, endian) = (names.data().ok()?, elf.endian());
        for symbol in table.symbols() {
            if symbol.st_type() != STT_FUNC || symbol.is_undefined(endian) {
                continue;
            }
            let is_global = symbol.st_bind() != STB_LOCAL;
            self.has_local_names |= !is_global;
            let name = names.get(symbol.st_name(endian) as usize..)?;
            let starts_with = |start: &str| name.starts_with(start.as_bytes());
            if ["_Z", "_R"].into_iter().any(starts_with)
                && !CPP_OF_ALLOCATORS.into_iter().any(starts_with)
            {
                continue;
            }
            let Ok(name) = CStr::from_bytes_until_nul(name).ok()?.to_str() else {
                continue;
            };
            let function = Function {
                address: symbol.st_value(endian),
                size: symbol.st_size(endian),
                is_global,
            };
            let known = self.by_name.entry(name.into()).or_insert(function);
            if is_global && !known.is_global {
                *known = function;
            }
        }
        Some(())
    }
}

impl ProgramFile {
    /// `path` is the one that the process knows it by.
    pub fn new(file: File, path: String, is_program: bool) -> Option<Self> {
        file.metadata().ok().filter(|status| status.is_file())?;
        Some(Self {
            cache: ReadCache::new(file.try_clone().ok()?),
            file,
            path,
            is_program,
        })
    }

    pub fn name(&self) -> &str {
        file_name(&self.path)
    }

    fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&self.cache).ok()
    }

    pub fn links_the_sdk(&self) -> bool {
        (self.elf()).is_some_and(|elf| elf.section_by_name(".note.heapline").is_some())
    }

    /// `process` is one that has the file loaded.
    pub fn functions(&self, symbolizer: &Symbolizer, process: u32) -> Functions {
        let mut functions = Functions::default();
        let Some(elf) = self.elf() else {
            return functions;
        };
        functions.add(&elf, true);
        if self.is_program {
            functions.add(&elf, false);
        }
        if self.is_program
            && !functions.has_local_names
            && let Some(module) = self.module(&elf)
            && let Some(path) = symbolizer.best_file(&module, process)
            && let Ok(debug_file) = File::open(path).map(ReadCache::new)
            && let Ok(debug_file) = Elf::parse(&debug_file)
        {
            functions.add(&debug_file, false);
        }
        functions
    }

    fn module(&self, elf: &Elf<'_>) -> Option<Module> {
        let status = self.file.metadata().ok()?;
        Some(Module {
            path: self.path.clone(),
            build_id: elf.build_id().ok()?.unwrap_or_default().to_vec(),
            file_size: status.size(),
            file_modified_unix_ns: (status.mtime().wrapping_mul(1_000_000_000))
                .wrapping_add(status.mtime_nsec())
                .cast_unsigned(),
            ..Module::default()
        })
    }

    /// The index of the first of these that the file's constants contain.
    pub fn first_text(&self, texts: &[&str]) -> Option<usize> {
        let (start, length) = self.elf()?.section_by_name(".rodata")?.file_range()?;
        first_within(&self.file, start..start.saturating_add(length), texts)
    }

    /// The addresses of each segment of code, and where it starts in the file.
    pub fn code_segments(&self) -> Vec<(Range<u64>, u64)> {
        let Some(elf) = self.elf() else {
            return Vec::new();
        };
        let (headers, endian) = (elf.elf_program_headers().iter(), elf.endian());
        let code = headers.filter(|header| {
            header.p_type(endian) == object::elf::PT_LOAD && header.p_flags(endian).contains(PF_X)
        });
        code.map(|header| {
            let start = header.p_vaddr(endian);
            let end = start.saturating_add(header.p_memsz(endian));
            (start..end, header.p_offset(endian))
        })
        .collect()
    }

    /// The function's instructions, and enough of what follows to tell whether that is padding.
    pub fn code(&self, function: Function) -> Option<Vec<u8>> {
        let mut segments = self.code_segments().into_iter();
        let (range, offset) = segments.find(|(range, _)| range.contains(&function.address))?;
        let wanted = Some(function.size).filter(|&size| size <= MAX_FUNCTION_BYTES)?;
        let length = (wanted + 4 * JUMP_BYTES as u64).min(range.end - function.address);
        let mut code = vec![0; length as usize];
        let offset = offset.checked_add(function.address - range.start)?;
        self.file.read_exact_at(&mut code, offset).ok()?;
        Some(code)
    }
}

fn first_within(file: &File, Range { start, end }: Range<u64>, texts: &[&str]) -> Option<usize> {
    let overlap = texts.iter().map(|text| text.len()).max()?;
    let mut buffer = vec![0; PIECE_BYTES + overlap];
    let first_in_piece = |at: u64| {
        let length = (end - at).min(buffer.len() as u64);
        let piece = &mut buffer[..length as usize];
        file.read_exact_at(piece, at).ok()?;
        Some((texts.iter()).position(|text| memchr::memmem::find(piece, text.as_bytes()).is_some()))
    };
    let pieces = (start..end).step_by(PIECE_BYTES);
    pieces.map_while(first_in_piece).flatten().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_wherever_it_lies_in_the_range() {
        let (text, piece) = ("<jemalloc>", PIECE_BYTES as u64);
        let range = 7..2 * piece + 100;
        for at in [0..20, piece - 20..piece + 20, range.end - 20..range.end]
            .into_iter()
            .flatten()
        {
            let file = tempfile::tempfile().unwrap();
            file.set_len(3 * piece).unwrap();
            file.write_all_at(text.as_bytes(), at).unwrap();
            let is_inside = at >= range.start && at + text.len() as u64 <= range.end;
            let found = first_within(&file, range.clone(), &["no", text]);
            assert_eq!(found, is_inside.then_some(1), "{at}");
        }
    }
}
