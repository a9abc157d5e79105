//! Inlined frames, files and lines from a module's DWARF.

use super::demangle::{demangle, is_mangled};
use super::elf::Elf;
use super::scopes::Scopes;
use super::section::Section;
use addr2line::gimli::{self, AttributeValue, EndianSlice, RunTimeEndian, SectionId};
use addr2line::{Context, Frame};
use heapline_proto::v1::SourceFrame;

pub(super) type Slice<'a> = EndianSlice<'a, RunTimeEndian>;
type Lookup<'a> = Context<Slice<'a>>;

/// The rest describe variables and macros, and are often the larger part.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

/// The sections of the module's file, and of the file that it shares with others.
type Sections = [[Section; NEEDED.len()]; 2];

self_cell::self_cell!(
    struct Loaded {
        owner: Sections,
        #[not_covariant]
        dependent: Lookup,
    }
);

pub(super) struct DebugInfo {
    loaded: Loaded,
    scopes: Scopes,
    saw_short_names: bool,
}

impl DebugInfo {
    pub fn load(file: &Elf, shared: Option<&Elf>) -> Option<Self> {
        let names = NEEDED.map(SectionId::name);
        let sections = [
            file.sections(names)?,
            shared
                .and_then(|file| file.sections(names))
                .unwrap_or_default(),
        ];
        let endian = if file.little_endian {
            RunTimeEndian::Little
        } else {
            RunTimeEndian::Big
        };
        let loaded = Loaded::try_new(sections, |sections| {
            let section = |file: usize, id| {
                let index = NEEDED.iter().position(|needed| *needed == id);
                gimli::Result::Ok(Slice::new(
                    index.map_or(&[], |index| &sections[file][index]),
                    endian,
                ))
            };
            let mut dwarf = gimli::Dwarf::load(|id| section(0, id))?;
            dwarf.load_sup(|id| section(1, id))?;
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            Context::from_dwarf(dwarf)
        });
        Some(Self {
            loaded: loaded.ok()?,
            scopes: Scopes::default(),
            saw_short_names: false,
        })
    }

    /// Innermost first. A function is left unnamed if `symbol`, from the symbol table, names it better.
    pub fn frames(&mut self, address: u64, symbol: Option<&str>) -> Option<Vec<SourceFrame>> {
        address.checked_add(1)?;
        self.loaded.with_dependent(|_, lookup| {
            let unit = lookup.find_dwarf_and_unit(address).skip_all_loads()?;
            let mut found = lookup.find_frames(address).skip_all_loads().ok()?;
            let mut frames = Vec::new();
            let mut next = found.next().ok()?;
            while let Some(frame) = next {
                next = found.next().ok()?;
                let outermost = next.is_none();
                if outermost && was_discarded(unit, &frame) {
                    return None;
                }
                let name = frame
                    .function
                    .as_ref()
                    .map(|name| name.name.to_string_lossy())
                    .unwrap_or_default();
                let language = frame.function.as_ref().and_then(|name| name.language);
                let function = if is_mangled(&name) {
                    demangle(&name)
                } else if outermost && symbol.is_some_and(is_mangled) {
                    String::new()
                } else if outermost || name.is_empty() || language.is_none_or(is_c) {
                    // glibc calls itself through aliases with this prefix.
                    name.trim_start_matches("__GI_").to_owned()
                } else {
                    let scope = frame
                        .dw_die_offset
                        .and_then(|entry| self.scopes.path(unit, entry));
                    self.saw_short_names |= language == Some(gimli::DW_LANG_Rust)
                        && scope.as_ref().is_some_and(String::is_empty);
                    scope.unwrap_or_default() + &name
                };
                let (file, line) = frame
                    .location
                    .map_or((None, None), |place| (place.file, place.line));
                frames.push(SourceFrame {
                    function,
                    file: file.unwrap_or("").into(),
                    line: line.unwrap_or(0),
                });
            }
            Some(frames)
        })
    }

    /// Whether some inlined Rust function came without its path.
    pub fn saw_short_names(&self) -> bool {
        self.saw_short_names
    }

    pub fn bytes(&self) -> usize {
        self.loaded
            .borrow_owner()
            .iter()
            .flatten()
            .map(|section| section.len())
            .sum()
    }
}

/// Linkers leave a function that they dropped at address 0, from where a long one overlaps real code.
fn was_discarded(unit: gimli::UnitRef<Slice>, frame: &Frame<Slice>) -> bool {
    let start = frame
        .dw_die_offset
        .and_then(|offset| unit.entry(offset).ok()?.attr_value(gimli::DW_AT_low_pc));
    start.is_some_and(|start: AttributeValue<Slice>| unit.attr_address(start) == Ok(Some(0)))
}

fn is_c(language: gimli::DwLang) -> bool {
    matches!(
        language,
        gimli::DW_LANG_C | gimli::DW_LANG_C89 | gimli::DW_LANG_C99 | gimli::DW_LANG_C11
    )
}
