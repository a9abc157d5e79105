//! One file that may name a module's code: ELF, PE or PDB.
//!
//! Files are read, never mapped: a mapped file that is truncated kills the reader.

use super::section::Section;
use super::table::SymbolTable;
use super::{pdb, pe};
use addr2line::gimli::RunTimeEndian;
use object::{Object, ObjectSection, ReadCache};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// Tells versions of a file apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub size: u64,
    pub modified_unix_ns: u64,
}

impl Stamp {
    /// Fails if the file is another by now.
    pub fn reopen(self, path: &Path) -> io::Result<File> {
        let is_it = |metadata: Metadata| match Self::from(&metadata) == self {
            true => Ok(()),
            false => Err(io::Error::other("the file has changed")),
        };
        is_it(fs::metadata(path)?)?;
        let file = File::open(path)?;
        is_it(file.metadata()?).map(|()| file)
    }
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

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Format {
    #[default]
    Elf,
    Pe,
    Pdb,
}

#[derive(Default)]
pub(super) struct SymbolFile {
    /// Windows' files are opened for each reading, since its linkers cannot replace one that is held open.
    file: Option<File>,
    pub format: Format,
    /// Add to a module's address to get the one that the file's DWARF has.
    pub base: u64,
    pub path: PathBuf,
    pub stamp: Stamp,
    pub build_id: Vec<u8>,
    /// The name and CRC-32 of the file that its debug info was moved to. A PDB has no such checksum.
    pub debug_link: Option<(String, u32)>,
    /// The path and build id of the file with debug info that it shares with others.
    pub shared_link: Option<(String, Vec<u8>)>,
    big_endian: bool,
    pub has_debug_info: bool,
    pub has_symbol_table: bool,
    /// Fedora and Android strip a file, but leave its local functions' names in a compressed section.
    pub has_packed_symbols: bool,
}

pub(super) type Parsed<'a> = object::File<'a, &'a ReadCache<&'a File>>;

impl SymbolFile {
    /// Opens `path` if it is a regular file of one of the formats.
    pub fn open(path: &Path) -> Option<Self> {
        // Merely opening a pipe or a device can block or have effects.
        fs::metadata(path)
            .ok()
            .filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
        let file = File::open(path).ok()?;
        let stamp = Stamp::from(&file.metadata().ok()?);
        let (cache, path) = (ReadCache::new(&file), path.to_owned());
        let Some(parsed) = parse(&cache) else {
            let (build_id, has_debug_info) = pdb::identify(&file, path.clone(), stamp)?;
            return Some(Self {
                format: Format::Pdb,
                path,
                stamp,
                build_id,
                has_debug_info,
                ..Self::default()
            });
        };
        let has = |name| {
            parsed
                .section_by_name(name)
                .and_then(|section| section.file_range())
                .is_some()
        };
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if let object::File::Pe64(image) = &parsed {
            return Some(Self {
                format: Format::Pe,
                base: image.relative_address_base(),
                path,
                stamp,
                build_id: pe::build_id(image),
                debug_link: pe::pdb_path(image).map(|path| (path, 0)),
                has_debug_info: has(".debug_info"),
                has_symbol_table: image.symbols().next().is_some(),
                ..Self::default()
            });
        }
        Some(Self {
            format: Format::Elf,
            base: 0,
            path,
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
            big_endian: !parsed.is_little_endian(),
            has_debug_info: has(".debug_info"),
            has_symbol_table: has(".symtab"),
            has_packed_symbols: has(".gnu_debugdata"),
            file: Some(file.try_clone().ok()?),
        })
    }

    pub fn endian(&self) -> RunTimeEndian {
        match self.big_endian {
            true => RunTimeEndian::Big,
            false => RunTimeEndian::Little,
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
        let mut file = self.handle().ok()?;
        file.rewind().ok()?;
        let mut reader = flate2::CrcReader::new(file);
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
        if self.format == Format::Pdb {
            return self.handle().ok().map(|_| SymbolTable::default());
        }
        self.read(|parsed| match parsed {
            object::File::Pe64(image) => Some(pe::table(image)),
            _ => self.elf_table(parsed),
        })
    }

    pub(super) fn handle(&self) -> io::Result<File> {
        self.file
            .as_ref()
            .map_or_else(|| self.stamp.reopen(&self.path), File::try_clone)
    }

    /// Gives nothing if the file has been written to since it was identified.
    fn read<T>(&self, read: impl FnOnce(&Parsed) -> Option<T>) -> Option<T> {
        let file = self.handle().ok()?;
        let value = read(&parse(&ReadCache::new(&file))?)?;
        (Stamp::from(&file.metadata().ok()?) == self.stamp).then_some(value)
    }

    pub(super) fn section(&self, parsed: &Parsed, name: &str) -> Option<Section> {
        let Some(section) = parsed.section_by_name(name) else {
            return Some(Section::default());
        };
        let range = section.compressed_file_range().ok()?;
        let mut data =
            Section::zeroed(Some(range.compressed_size).filter(|&size| size <= self.stamp.size)?)?;
        let mut file = self.handle().ok()?;
        file.seek(SeekFrom::Start(range.offset)).ok()?;
        file.read_exact(&mut data).ok()?;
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
    let is_known = matches!(
        object::FileKind::parse(cache),
        Ok(object::FileKind::Elf32 | object::FileKind::Elf64 | object::FileKind::Pe64)
    );
    is_known.then(|| object::File::parse(cache).ok()).flatten()
}
