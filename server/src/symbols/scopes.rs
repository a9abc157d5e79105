//! What the linker's names lack: the paths of inlined functions that have none, such as lambdas and those in an
//! anonymous C++ namespace, and the type arguments of Rust functions.

use super::dwarf::Slice;
use addr2line::gimli::{self, AttributeValue, Section, UnitOffset, UnitRef};
use std::collections::HashMap;
use std::ops::Range;

/// Damaged links could go on for ever.
const MOST_LINKS: usize = 8;
const MOST_NESTED: usize = 32;

/// A namespace, type or function, and the entries that it encloses.
struct Scope {
    entries: Range<usize>,
    parent: Option<usize>,
    tag: gimli::DwTag,
    /// Counts the unnamed types of a function from 1. They are its lambdas.
    number: usize,
}

/// The scopes of each unit that has been asked about, in the order in which they open, by where the unit is in memory.
#[derive(Default)]
pub(super) struct Scopes(HashMap<usize, Vec<Scope>>);

impl Scopes {
    /// What goes before the name of the function inlined at `entry`, such as `game::World::`.
    pub fn path(&mut self, unit: UnitRef<Slice>, entry: UnitOffset) -> Option<String> {
        self.path_within(unit, entry, MOST_NESTED)
    }

    fn path_within(
        &mut self,
        unit: UnitRef<Slice>,
        entry: UnitOffset,
        depth: usize,
    ) -> Option<String> {
        let depth = depth.checked_sub(1)?;
        at_declaration(unit, entry, MOST_LINKS, &mut |unit, declared| {
            let section = unit.dwarf.debug_info.reader().as_ptr().addr();
            let scopes = (self.0.entry(section + unit.header.offset().0))
                .or_insert_with(|| read(unit).unwrap_or_default());
            let last = scopes.partition_point(|scope| scope.entries.start < declared.0);
            let around = std::iter::successors(last.checked_sub(1), |&index| scopes[index].parent)
                .map(|index| &scopes[index])
                .find(|scope| scope.entries.contains(&declared.0));
            let Some(scope) = around else {
                return Some(String::new());
            };
            let offset = UnitOffset(scope.entries.start);
            let name = declared_name(unit, offset).filter(|_| scope.number == 0);
            let name = name.unwrap_or_else(|| match (scope.tag, scope.number) {
                (gimli::DW_TAG_namespace, _) => "(anonymous namespace)".into(),
                (_, 0) => "{unnamed type}".into(),
                (_, number) => format!("{{lambda#{number}}}"),
            });
            Some(format!(
                "{}{name}::",
                self.path_within(unit, offset, depth)?
            ))
        })
    }
}

/// For a Rust function, this has its type arguments.
pub(super) fn declared_name(unit: UnitRef<Slice>, entry: UnitOffset) -> Option<String> {
    at_declaration(unit, entry, MOST_LINKS, &mut own_name)
}

fn own_name(unit: UnitRef<Slice>, entry: UnitOffset) -> Option<String> {
    let name = unit.entry(entry).ok()?.attr_value(gimli::DW_AT_name)?;
    Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned())
}

/// An inlined copy leads to a definition, and that to a declaration. After link-time optimisation, or `dwz`, those
/// are in other units.
fn at_declaration(
    unit: UnitRef<Slice>,
    offset: UnitOffset,
    links: usize,
    visit: &mut dyn FnMut(UnitRef<Slice>, UnitOffset) -> Option<String>,
) -> Option<String> {
    let (entry, links) = (unit.entry(offset).ok()?, links.checked_sub(1)?);
    let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
    let (dwarf, next) = match origin.or(entry.attr_value(gimli::DW_AT_specification)) {
        None => return visit(unit, offset),
        Some(AttributeValue::UnitRef(next)) => return at_declaration(unit, next, links, visit),
        Some(AttributeValue::DebugInfoRef(next)) => (unit.dwarf, next),
        Some(AttributeValue::DebugInfoRefSup(next)) => (unit.dwarf.sup()?, next),
        Some(_) => return None,
    };
    let mut headers = dwarf.units();
    let (offset, header) = std::iter::from_fn(|| headers.next().ok()?)
        .find_map(|header| Some((next.to_unit_offset(&header)?, header)))?;
    at_declaration(
        dwarf.unit(header).ok()?.unit_ref(dwarf),
        offset,
        links,
        visit,
    )
}

fn read(unit: UnitRef<Slice>) -> gimli::Result<Vec<Scope>> {
    let mut scopes: Vec<Scope> = Vec::new();
    // Each with its depth, its index and how many lambdas it has had.
    let mut open: Vec<(isize, usize, usize)> = Vec::new();
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        while let Some((_, index, _)) = open.pop_if(|(opened, ..)| *opened >= depth) {
            scopes[index].entries.end = offset.0;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes())?;
        let tag = abbreviation.tag();
        let is_type = match tag {
            _ if !abbreviation.has_children() => continue,
            gimli::DW_TAG_namespace | gimli::DW_TAG_subprogram => false,
            gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
                true
            }
            _ => continue,
        };
        let is_unnamed = || own_name(unit, offset).is_none_or(|name| name.starts_with("<lambda"));
        let number = match open.last_mut() {
            Some((_, index, lambdas))
                if is_type && scopes[*index].tag == gimli::DW_TAG_subprogram && is_unnamed() =>
            {
                *lambdas += 1;
                *lambdas
            }
            _ => 0,
        };
        scopes.push(Scope {
            entries: offset.0..usize::MAX,
            parent: open.last().map(|around| around.1),
            tag,
            number,
        });
        open.push((depth, scopes.len() - 1, 0));
    }
    Ok(scopes)
}
