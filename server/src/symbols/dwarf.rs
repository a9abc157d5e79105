//! Inlined frames, files and lines from a module's DWARF.

use super::demangle::{demangle, is_mangled};
use super::file::SymbolFile;
use super::scopes::{Scopes, declared_name};
use super::section::Section;
use super::split::SplitFiles;
use addr2line::gimli::{self, AttributeValue, EndianSlice, RunTimeEndian, SectionId};
use addr2line::{Context, Frame};
use heapline_proto::v1::SourceFrame;

pub(super) type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

struct Lookup<'a> {
    context: Context<Slice<'a>>,
    package: Option<gimli::DwarfPackage<Slice<'a>>>,
}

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
        owner: (Sections, SplitFiles),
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
    pub fn load(file: &SymbolFile, shared: Option<&SymbolFile>) -> Option<Self> {
        let names = NEEDED.map(SectionId::name);
        let sections = [
            file.sections(names)?,
            shared
                .and_then(|file| file.sections(names))
                .unwrap_or_default(),
        ];
        let endian = file.endian();
        let loaded = Loaded::try_new((sections, SplitFiles::of(file)), |(sections, split)| {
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
            gimli::Result::Ok(Lookup {
                context: Context::from_dwarf(dwarf)?,
                package: split.package(),
            })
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
        self.loaded
            .with_dependent(|(_, split), Lookup { context, package }| {
                let unit = split.finish(package.as_ref(), context.find_dwarf_and_unit(address))?;
                let mut found = split
                    .finish(package.as_ref(), context.find_frames(address))
                    .ok()?;
                let mut frames = Vec::new();
                let mut next = found.next().ok()?;
                while let Some(frame) = next {
                    next = found.next().ok()?;
                    let outermost = next.is_none();
                    // Without its unit's file, the line may be that of any function that was inlined here.
                    let is_skeleton = frame.function.is_none() && unit.dwo_id.is_some();
                    if is_skeleton || outermost && was_discarded(unit, &frame) {
                        return None;
                    }
                    let name = frame
                        .function
                        .as_ref()
                        .map(|name| name.name.to_string_lossy())
                        .unwrap_or_default();
                    let language = frame
                        .function
                        .as_ref()
                        .and_then(|name| name.language)
                        .or_else(|| language_of(unit));
                    let function = if is_mangled(&name) {
                        let declared = || declared_name(unit, frame.dw_die_offset?);
                        with_async_argument(demangle(&name), declared)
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
                        // Its own brackets would be taken for its parameters.
                        let parameters = if name == "operator()" { "()" } else { "" };
                        scope.unwrap_or_default() + &name + parameters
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

    pub fn lacks_split_files(&self) -> bool {
        self.loaded.borrow_owner().1.lacked_one()
    }

    pub fn bytes(&self) -> usize {
        let (sections, split) = self.loaded.borrow_owner();
        let own = sections.iter().flatten().map(|section| section.len());
        own.sum::<usize>() + split.bytes()
    }
}

/// A function that spawns a task or calls a handler gets the `async fn` that it was compiled for as a type argument.
fn with_async_argument(function: String, declared: impl FnOnce() -> Option<String>) -> String {
    const ENDS: [&str; 2] = ["::{async_fn_env#", "::{async_block_env#"];
    let spawns = function
        .rsplit("::")
        .next()
        .is_some_and(|name| name.starts_with("spawn"));
    let argument = || {
        let declared = declared()?;
        let mut types = declared.split(['<', '>', ' ', '(', ')', ',', '&']).skip(1);
        // The SDK's own future only carries the program's.
        let future = types.find(|path| {
            ENDS.iter().any(|end| path.contains(end)) && !path.starts_with("heapline::")
        })?;
        Some(format!("{}#0}}", future.rsplit_once('#')?.0))
    };
    let is_wanted = (spawns || function.contains("handler::Handler<")) && !function.contains("::<");
    match is_wanted.then(argument).flatten() {
        Some(argument) => format!("{function}::<{argument}>"),
        None => function,
    }
}

/// Linkers leave a function that they dropped at address 0, from where a long one overlaps real code.
fn was_discarded(unit: gimli::UnitRef<Slice>, frame: &Frame<Slice>) -> bool {
    let start = frame
        .dw_die_offset
        .and_then(|offset| unit.entry(offset).ok()?.attr_value(gimli::DW_AT_low_pc));
    start.is_some_and(|start: AttributeValue<Slice>| unit.attr_address(start) == Ok(Some(0)))
}

/// A split unit's language is not in its skeleton.
fn language_of(unit: gimli::UnitRef<Slice>) -> Option<gimli::DwLang> {
    match unit
        .entries()
        .next_dfs()
        .ok()??
        .attr_value(gimli::DW_AT_language)?
    {
        AttributeValue::Language(language) => Some(language),
        _ => None,
    }
}

fn is_c(language: gimli::DwLang) -> bool {
    matches!(
        language,
        gimli::DW_LANG_C | gimli::DW_LANG_C89 | gimli::DW_LANG_C99 | gimli::DW_LANG_C11
    )
}
