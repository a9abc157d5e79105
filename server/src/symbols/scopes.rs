//! Paths for inlined functions that have no linker name, such as those in an anonymous C++ namespace.

use super::dwarf::Slice;
use addr2line::gimli::{self, AttributeValue, UnitOffset, UnitRef, UnitSectionOffset};
use std::collections::HashMap;
use std::ops::Range;

/// A namespace or type, and the entries that it encloses.
struct Scope {
    entries: Range<usize>,
    parent: Option<usize>,
    name: String,
}

/// The scopes of each unit that has been asked about, in the order in which they open.
#[derive(Default)]
pub(super) struct Scopes(HashMap<UnitSectionOffset, Vec<Scope>>);

impl Scopes {
    /// What goes before the name of the function inlined at `entry`, such as `game::World::`.
    pub fn path(&mut self, unit: UnitRef<Slice>, entry: UnitOffset) -> Option<String> {
        let declared = declaration(unit, entry)?.0;
        let scopes = self
            .0
            .entry(unit.header.offset())
            .or_insert_with(|| read(unit).unwrap_or_default());
        let last = scopes
            .partition_point(|scope| scope.entries.start < declared)
            .checked_sub(1);
        let mut names: Vec<&str> = std::iter::successors(last, |&index| scopes[index].parent)
            .filter(|&index| scopes[index].entries.contains(&declared))
            .flat_map(|index| ["::", &scopes[index].name])
            .collect();
        names.reverse();
        Some(names.concat())
    }
}

/// Gives nothing for a declaration in another unit.
fn declaration(unit: UnitRef<Slice>, mut offset: UnitOffset) -> Option<UnitOffset> {
    // An inlined copy leads to a definition, and that to a declaration. Damaged links could go on for ever.
    for _ in 0..8 {
        let entry = unit.entry(offset).ok()?;
        match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification))
        {
            Some(AttributeValue::UnitRef(next)) => offset = next,
            Some(_) => return None,
            None => return Some(offset),
        }
    }
    None
}

fn read(unit: UnitRef<Slice>) -> gimli::Result<Vec<Scope>> {
    let mut scopes: Vec<Scope> = Vec::new();
    let mut open: Vec<(isize, usize)> = Vec::new();
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        while let Some((_, index)) = open.pop_if(|(opened, _)| *opened >= depth) {
            scopes[index].entries.end = offset.0;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes())?;
        let unnamed = match abbreviation.tag() {
            _ if !abbreviation.has_children() => continue,
            gimli::DW_TAG_namespace => "(anonymous namespace)",
            gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
                "{unnamed type}"
            }
            _ => continue,
        };
        let name = unit
            .entry(offset)?
            .attr_value(gimli::DW_AT_name)
            .and_then(|name| unit.attr_string(name).ok());
        let name = name.map_or(unnamed.into(), |name| name.to_string_lossy().into_owned());
        scopes.push(Scope {
            entries: offset.0..usize::MAX,
            parent: open.last().map(|(_, index)| *index),
            name,
        });
        open.push((depth, scopes.len() - 1));
    }
    Ok(scopes)
}
