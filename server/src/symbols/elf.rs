//! One open ELF file.
//!
//! Files are read, never mapped: a mapped file that is truncated kills the reader.

use super::hidden;
use super::section::Section;
use addr2line::gimli::RunTimeEndian;
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// Tells versions of a file apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub size: u64,
    pub modified_unix_ns: u64,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let modified = metadata
            .modified()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            size: metadata.len(),
            modified_unix_ns: modified.unwrap_or_default().as_nanos() as u64,
        }
    }
}

pub(super) struct Elf {
    file: File,
    pub path: PathBuf,
    pub stamp: Stamp,
    pub build_id: Vec<u8>,
    /// The name and CRC-32 of the file that its debug info was moved to.
    pub debug_link: Option<(String, u32)>,
    /// The path and build id of the file with debug info that it shares with others.
    pub shared_link: Option<(String, Vec<u8>)>,
    little_endian: bool,
    pub has_debug_info: bool,
    pub has_symbol_table: bool,
    /// Fedora and Android strip a file, but leave its local functions' names in a compressed section.
    pub has_packed_symbols: bool,
}

type Parsed<'a> = object::File<'a, &'a ReadCache<&'a File>>;

impl Elf {
    /// Opens `path` if it is a regular ELF file.
    pub fn open(path: &Path) -> Option<Self> {
        // Merely opening a pipe or a device can block or have effects.
        fs::metadata(path)
            .ok()
            .filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
        let file = File::open(path).ok()?;
        let stamp = Stamp::from(&file.metadata().ok()?);
        let cache = ReadCache::new(&file);
        let parsed = parse(&cache)?;
        let has = |name| {
            parsed
                .section_by_name(name)
                .and_then(|section| section.file_range())
                .is_some()
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Some(Self {
            path: path.into(),
            stamp,
            build_id: parsed
                .build_id()
                .ok()
                .flatten()
                .unwrap_or_default()
                .to_vec(),
            debug_link: parsed
                .gnu_debuglink()
                .ok()
                .flatten()
                .map(|(name, crc)| (text(name), crc)),
            shared_link: parsed
                .gnu_debugaltlink()
                .ok()
                .flatten()
                .map(|(path, id)| (text(path), id.to_vec())),
            little_endian: parsed.is_little_endian(),
            has_debug_info: has(".debug_info"),
            has_symbol_table: has(".symtab"),
            has_packed_symbols: has(".gnu_debugdata"),
            file: file.try_clone().ok()?,
        })
    }

    pub fn endian(&self) -> RunTimeEndian {
        match self.little_endian {
            true => RunTimeEndian::Little,
            false => RunTimeEndian::Big,
        }
    }

    /// Compilers sign a file in a section that stripping leaves.
    pub fn is_rust(&self) -> bool {
        self.sections([".comment"]).is_some_and(|[text]| {
            text.split(|&byte| byte == 0)
                .any(|line| line.starts_with(b"rustc "))
        })
    }

    pub fn crc(&self) -> Option<u32> {
        (&self.file).rewind().ok()?;
        let mut reader = flate2::CrcReader::new(&self.file);
        io::copy(&mut reader, &mut io::sink()).ok()?;
        Some(reader.crc().sum())
    }

    /// The named sections, decompressed; empty where the file has none.
    pub fn sections<const N: usize>(&self, names: [&str; N]) -> Option<[Section; N]> {
        self.read(|parsed| {
            let sections: Option<Vec<_>> = names
                .iter()
                .map(|name| self.section(parsed, name))
                .collect();
            sections?.try_into().ok()
        })
    }

    pub fn symbol_table(&self) -> Option<SymbolTable> {
        self.read(|parsed| {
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
            // Of several names for one function, the public one has the fewest underscores in front.
            let rank = |function: &Function| {
                let name = names.get(function.name..).unwrap_or_default();
                (
                    name.iter().take_while(|&&byte| byte == b'_').count(),
                    function.name,
                )
            };
            functions
                .sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b))));
            functions.dedup_by_key(|function| function.start);
            Some(SymbolTable { functions, names })
        })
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
            (&self.file).seek(SeekFrom::Start(offset)).ok()?;
            (&self.file).read_exact(&mut code).ok()?;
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

    /// Gives nothing if the file has been written to since it was identified.
    fn read<T>(&self, read: impl FnOnce(&Parsed) -> Option<T>) -> Option<T> {
        let value = read(&parse(&ReadCache::new(&self.file))?)?;
        (Stamp::from(&self.file.metadata().ok()?) == self.stamp).then_some(value)
    }

    fn section(&self, parsed: &Parsed, name: &str) -> Option<Section> {
        let Some(section) = parsed.section_by_name(name) else {
            return Some(Section::default());
        };
        let range = section.compressed_file_range().ok()?;
        let mut data =
            Section::zeroed(Some(range.compressed_size).filter(|&size| size <= self.stamp.size)?)?;
        (&self.file).seek(SeekFrom::Start(range.offset)).ok()?;
        (&self.file).read_exact(&mut data).ok()?;
        if range.format == object::CompressionFormat::None {
            return Some(data);
        }
        let whole = object::CompressedFileRange { offset: 0, ..range };
        Some(Section::Heap(
            whole.data(&*data).ok()?.decompress().ok()?.into_owned(),
        ))
    }
}

fn parse<'a>(cache: &'a ReadCache<&'a File>) -> Option<Parsed<'a>> {
    let is_elf = matches!(
        object::FileKind::parse(cache),
        Ok(object::FileKind::Elf32 | object::FileKind::Elf64)
    );
    is_elf.then(|| object::File::parse(cache).ok()).flatten()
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

struct Function {
    start: u64,
    size: u64,
    /// An offset into the table's names.
    name: usize,
}

pub(super) struct SymbolTable {
    /// By ascending start.
    functions: Vec<Function>,
    names: Section,
}

impl SymbolTable {
    /// The function that contains `address`. The nearest one before it would often be wrong.
    pub fn name(&self, address: u64) -> Option<&str> {
        let after = self
            .functions
            .partition_point(|function| function.start <= address);
        let function = self.functions[..after]
            .last()
            .filter(|found| address - found.start < found.size)?;
        std::ffi::CStr::from_bytes_until_nul(self.names.get(function.name..)?)
            .ok()?
            .to_str()
            .ok()
    }

    pub fn bytes(&self) -> usize {
        self.names.len() + size_of_val(self.functions.as_slice())
    }
}
