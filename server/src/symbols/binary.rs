//! What is known about one module, read when it is first needed.

use super::advice::{self, CARGO, SUPPLY};
use super::demangle::{demangle, is_mangled, without_suffix};
use super::dwarf::DebugInfo;
use super::file::Format;
use super::panic_paths::PanicPaths;
use super::pdb::Pdb;
use super::search::{Found, Search};
use super::table::SymbolTable;
use heapline_proto::v1::SourceFrame;
use rustc_hash::FxHashMap;

const MAX_ANSWERS: usize = 1 << 15;
/// A few inlined frames, with their names and files.
const USUAL_ANSWER_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Binary {
    found: Found,
    /// For the symbol table and the debug info, the outer option says whether reading was tried.
    table: Option<Option<SymbolTable>>,
    debug_info: Option<Option<DebugInfo>>,
    pdb: Option<Option<Pdb>>,
    panic_paths: Option<PanicPaths>,
    /// Copies of one program ask about the same addresses.
    answers: FxHashMap<u64, Vec<SourceFrame>>,
}

impl Binary {
    /// Takes the result of a new search, unless the file that is already open is as good.
    pub fn adopt(&mut self, found: Found) {
        if !self.at_hand() || found.file.as_ref().is_some_and(|file| file.has_debug_info) {
            *self = Self {
                found,
                ..Self::default()
            };
        }
    }

    pub fn at_hand(&self) -> bool {
        self.found.file.is_some()
    }

    pub fn has_debug_info(&self) -> bool {
        self.found
            .file
            .as_ref()
            .is_some_and(|file| file.has_debug_info)
    }

    /// Innermost first.
    pub fn frames(&mut self, address: u64, search: &Search) -> Vec<SourceFrame> {
        if let Some(frames) = self.answers.get(&address) {
            return frames.clone();
        }
        let frames = self.look_up(address, search);
        if self.answers.len() >= MAX_ANSWERS {
            self.answers.clear();
        }
        self.answers.insert(address, frames.clone());
        frames
    }

    fn look_up(&mut self, address: u64, search: &Search) -> Vec<SourceFrame> {
        let Some(file) = &self.found.file else {
            return Vec::new();
        };
        let image = self
            .found
            .image
            .as_ref()
            .filter(|_| file.format == Format::Pdb);
        let read = || {
            image
                .and_then(|image| image.symbol_table())
                .or_else(|| file.symbol_table())
        };
        let Some(table) = self.table.get_or_insert_with(read) else {
            self.found = Found {
                replaced: true,
                ..Found::default()
            };
            return Vec::new();
        };
        let symbol = table.name(address);
        let mut frames = Vec::new();
        if file.format == Format::Pdb {
            let pdb = self.pdb.get_or_insert_with(|| Pdb::load(file)).as_ref();
            match pdb.map(|pdb| pdb.frames(address, table.start(address))) {
                Some(Ok(found)) => frames = found,
                // One part of the file that is damaged costs only its own names.
                _ => self.debug_info = Some(None),
            }
        } else if file.has_debug_info && !self.found.names_only {
            let load = || DebugInfo::load(file, search.shared_debug_info(file).as_ref());
            if let Some(debug_info) = self.debug_info.get_or_insert_with(load) {
                frames = debug_info
                    .frames(address.wrapping_add(file.base), symbol)
                    .unwrap_or_default();
            }
        }
        if let Some(symbol) = symbol {
            if frames.is_empty() {
                frames.push(SourceFrame::default());
            }
            if let Some(outermost) = frames.last_mut().filter(|frame| frame.function.is_empty()) {
                outermost.function = demangle(if is_mangled(symbol) {
                    symbol
                } else {
                    without_suffix(symbol)
                });
                if !file.has_debug_info {
                    let constants = || file.is_rust().then(|| file.sections([".rodata"])).flatten();
                    let find = || {
                        constants().map_or_else(PanicPaths::default, |[all]| PanicPaths::find(&all))
                    };
                    let paths = self.panic_paths.get_or_insert_with(find);
                    outermost.file = paths.file_of(&outermost.function).unwrap_or_default();
                }
            }
        }
        frames.retain(|frame| !frame.function.is_empty());
        frames
    }

    pub fn bytes(&self) -> usize {
        self.table
            .iter()
            .flatten()
            .map(SymbolTable::bytes)
            .sum::<usize>()
            + self
                .debug_info
                .iter()
                .flatten()
                .map(DebugInfo::bytes)
                .sum::<usize>()
            + self.pdb.iter().flatten().map(Pdb::bytes).sum::<usize>()
            + self.answers.len() * USUAL_ANSWER_BYTES
    }

    pub fn warning(&self, path: &str) -> Option<String> {
        let Some(file) = &self.found.file else {
            return match path {
                _ if self.found.replaced => Some(format!(
                    "{path} has changed since it was loaded. For the build that ran, {SUPPLY}."
                )),
                // The kernel maps this one from no file.
                "[vdso]" | "linux-vdso.so.1" => None,
                _ if path.ends_with("/libheapline.so") || advice::needs_no_names(path) => None,
                _ => Some(format!(
                    "No symbols were found for {path}. To name its functions, {SUPPLY}."
                )),
            };
        };
        match (&self.debug_info, &self.found.wrong_debug_file) {
            (Some(None), _) => Some(format!(
                "The debug info of {path} is damaged or was overwritten, so lines and inlined functions are \
                 missing. Rebuild it and run again."
            )),
            (Some(Some(debug_info)), _) if debug_info.lacks_split_files() => Some(format!(
                "Some .dwo files of {path} are missing or of another build, so lines and inlined functions are too. \
                 Put them, or its .dwp file, beside it."
            )),
            (Some(Some(debug_info)), _) if debug_info.saw_short_names() => Some(format!(
                "{path} has only line tables, so inlined functions lack their module paths. To get them, {CARGO}."
            )),
            _ if file.has_debug_info => None,
            (_, Some(wrong)) => Some(format!(
                "{} belongs to another build of {path} and was ignored. For the build that ran, {SUPPLY}.",
                wrong.display()
            )),
            _ => advice::without_debug_info(path, file),
        }
    }
}
