//! The functions of an ELF file.

use super::file::{Parsed, SymbolFile};
use super::hidden;
use super::section::Section;
use super::table::{Function, SymbolTable};
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ObjectSymbol, ReadRef, SymbolKind};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

impl SymbolFile {
    pub(super) fn elf_table(&self, parsed: &Parsed) -> Option<SymbolTable> {
        let mut functions = match parsed {
            object::File::Elf32(elf) => functions(elf, self.has_symbol_table),
            object::File::Elf64(elf) => functions(elf, self.has_symbol_table),
            _ => return None,
        };
        let mut names = self.section(
            parsed,
            if self.has_symbol_table {
                ".strtab"
            } else {
                ".dynstr"
            },
        )?;
        if let Some((packed, packed_names)) = self.packed_symbols(parsed) {
            let moved = |function: Function| Function {
                name: function.name + names.len(),
                ..function
            };
            functions.extend(packed.into_iter().map(moved));
            names = Section::Heap([&*names, &packed_names].concat());
        }
        if !self.has_symbol_table && !self.has_packed_symbols {
            for (name, range) in self
                .hidden_functions(parsed, &functions, &names)
                .unwrap_or_default()
            {
                functions.push(Function {
                    start: range.start,
                    size: range.end - range.start,
                    name: names.len(),
                });
                names = Section::Heap([&*names, name.as_bytes(), b"\0"].concat());
            }
        }
        Some(SymbolTable::new(functions, names))
    }

    fn hidden_functions(
        &self,
        parsed: &Parsed,
        exported: &[Function],
        names: &[u8],
    ) -> Option<Vec<(&'static str, Range<u64>)>> {
        let is_glibc = self.path.file_name()?.to_str()?.starts_with("libc.so.6");
        if !is_glibc || parsed.architecture() != object::Architecture::X86_64 {
            return None;
        }
        let (text, frames) = (
            parsed.section_by_name(".text")?,
            parsed.section_by_name(".eh_frame_hdr")?,
        );
        let starts = hidden::function_starts(frames.data().ok()?, frames.address())?;
        let find = |(name, target): (&str, &'static str)| {
            let is_it = |function: &&Function| {
                let rest = names
                    .get(function.name..)
                    .and_then(|rest| rest.strip_prefix(name.as_bytes()));
                rest.is_some_and(|rest| rest.first() == Some(&0))
            };
            let &Function { start, size, .. } = exported.iter().find(is_it)?;
            let mut code = vec![0; size.min(4096) as usize];
            let offset = start
                .checked_sub(text.address())?
                .checked_add(text.file_range()?.0)?;
            let mut file = self.handle().ok()?;
            file.seek(SeekFrom::Start(offset)).ok()?;
            file.read_exact(&mut code).ok()?;
            let range = hidden::jump_target(&code, start, &starts)?;
            let is_named = exported
                .iter()
                .any(|function| function.start == range.start);
            (!is_named && !range.is_empty()).then_some((target, range))
        };
        Some(hidden::JUMPS.into_iter().filter_map(find).collect())
    }

    fn packed_symbols(&self, parsed: &Parsed) -> Option<(Vec<Function>, Vec<u8>)> {
        let packed =
            (self.has_packed_symbols && !self.has_symbol_table).then_some(".gnu_debugdata")?;
        let (packed, mut unpacked) = (self.section(parsed, packed)?, Vec::new());
        lzma_rs::xz_decompress(&mut &*packed, &mut unpacked).ok()?;
        let inner = object::File::parse(&*unpacked).ok()?;
        let names = inner.section_by_name(".strtab")?.data().ok()?.to_vec();
        match &inner {
            object::File::Elf32(elf) => Some((functions(elf, true), names)),
            object::File::Elf64(elf) => Some((functions(elf, true), names)),
            _ => None,
        }
    }
}

fn functions<'a, H: FileHeader, R: ReadRef<'a>>(
    elf: &ElfFile<'a, H, R>,
    all: bool,
) -> Vec<Function> {
    let symbols = if all {
        elf.symbols()
    } else {
        elf.dynamic_symbols()
    };
    symbols
        .filter(|symbol| {
            symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && symbol.size() > 0
        })
        .map(|symbol| Function {
            start: symbol.address(),
            size: symbol.size(),
            name: symbol.elf_symbol().st_name(elf.endian()) as usize,
        })
        .collect()
}
