//! Debug info that the compiler left outside the module: in a `.dwo` file for each unit, or in one `.dwp` package.

use super::dwarf::Slice;
use super::file::SymbolFile;
use super::section::Section;
use addr2line::gimli::{self, Dwarf, DwarfPackage, SectionId};
use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use typed_arena::Arena;

/// Owns the sections that have been read.
pub(super) struct SplitFiles {
    package: PathBuf,
    sections: Arena<Section>,
    bytes: Cell<usize>,
    lacked_one: Cell<bool>,
}

impl SplitFiles {
    pub fn of(module: &SymbolFile) -> Self {
        Self {
            package: module.path.with_added_extension("dwp"),
            sections: Arena::new(),
            bytes: Cell::new(0),
            lacked_one: Cell::new(false),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Whether a unit's file was needed and not found.
    pub fn lacked_one(&self) -> bool {
        self.lacked_one.get()
    }

    pub fn package(&self) -> Option<DwarfPackage<Slice<'_>>> {
        let file = SymbolFile::open(&self.package)?;
        let empty = Slice::new(&[], file.endian());
        DwarfPackage::load(|id| self.section(&file, id), empty).ok()
    }

    /// Finishes a lookup, with the units that it asks for.
    pub fn finish<'a, L: LookupContinuation<Buf = Slice<'a>>>(
        &'a self,
        package: Option<&DwarfPackage<Slice<'a>>>,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let packed =
                        package.and_then(|all| all.find_cu(load.dwo_id, &load.parent).ok()?);
                    let unit = packed.or_else(|| self.unit(&load));
                    self.lacked_one.set(self.lacked_one.get() || unit.is_none());
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }

    /// The file counts only if it has the id that the module expects.
    fn unit<'a>(&'a self, load: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<Slice<'a>>> {
        let text = |path: Slice| PathBuf::from(&*path.to_string_lossy());
        let name = text(load.path?);
        let built = load.comp_dir.map(text).unwrap_or_default().join(&name);
        let beside = self.package.with_file_name(name.file_name()?);
        let read = |path: &Path| {
            let file = SymbolFile::open(path)?;
            let mut dwarf = Dwarf::load(|id| self.section(&file, id)).ok()?;
            dwarf.make_dwo(&load.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        };
        read(&built).or_else(|| read(&beside))
    }

    fn section(&self, file: &SymbolFile, id: SectionId) -> gimli::Result<Slice<'_>> {
        let read = id.dwo_name().and_then(|name| file.sections([name]));
        let [section] = read.unwrap_or_default();
        self.bytes.set(self.bytes.get() + section.len());
        Ok(Slice::new(self.sections.alloc(section), file.endian()))
    }
}
