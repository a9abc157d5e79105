//! The identity and the functions of a Windows executable or library.

use super::section::Section;
use super::table::{Function, SymbolTable};
use object::read::pe::{ExportTarget, ImageNtHeaders, PeFile64};
use object::{Architecture, LittleEndian, Object, ObjectSymbol, ReadRef, SymbolKind, pe};
use rustc_hash::FxHashMap;

/// As `Module.build_id` in the schema describes it.
pub(super) fn build_id<'a>(image: &PeFile64<'a, impl ReadRef<'a>>) -> Vec<u8> {
    if let Ok(Some(code_view)) = image.pdb_info() {
        return [&code_view.guid()[..], &code_view.age().to_le_bytes()].concat();
    }
    let (file, optional) = (
        image.nt_headers().file_header(),
        image.nt_headers().optional_header(),
    );
    match [
        file.time_date_stamp,
        optional.size_of_image,
        optional.check_sum,
    ]
    .map(|field| field.get(LittleEndian))
    {
        [0, ..] => Vec::new(),
        fields => fields.map(u32::to_le_bytes).concat(),
    }
}

pub(super) fn pdb_path<'a>(image: &PeFile64<'a, impl ReadRef<'a>>) -> Option<String> {
    let path = String::from_utf8_lossy(image.pdb_info().ok()??.path());
    Some(path.replace('\\', "/")).filter(|path| !path.is_empty())
}

/// Symbols and exports have no sizes, so only those count that begin a function of the unwind table.
pub(super) fn table<'a>(image: &PeFile64<'a, impl ReadRef<'a>>) -> SymbolTable {
    let mut ends = function_ends(image).unwrap_or_default();
    let symbols = image
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text);
    let symbols = symbols.filter_map(|symbol| {
        let start = symbol
            .address()
            .checked_sub(image.relative_address_base())?;
        Some((start, symbol.name_bytes().ok()?))
    });
    let exports = image
        .export_table()
        .ok()
        .flatten()
        .and_then(|table| table.exports().ok());
    let exports = exports
        .into_iter()
        .flatten()
        .filter_map(|export| match export.target {
            ExportTarget::Address(start) => Some((start.into(), export.name?)),
            _ => None,
        });
    let (mut functions, mut names) = (Vec::new(), Vec::new());
    for (start, name) in exports.chain(symbols) {
        if let Some(size) = ends.get(&start).and_then(|end| end.checked_sub(start)) {
            functions.push(Function {
                start,
                size,
                name: names.len(),
            });
            names.extend(name.iter().chain(&[0]));
        }
    }
    // The rest get an empty name.
    functions
        .iter()
        .for_each(|function| _ = ends.remove(&function.start));
    functions.extend(ends.into_iter().map(|(start, end)| Function {
        start,
        size: end.saturating_sub(start),
        name: names.len(),
    }));
    names.push(0);
    SymbolTable::new(functions, Section::Heap(names))
}

/// By their starts.
fn function_ends<'a>(image: &PeFile64<'a, impl ReadRef<'a>>) -> Option<FxHashMap<u64, u64>> {
    (image.architecture() == Architecture::X86_64).then_some(())?;
    let directory = image.data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?;
    let (words, _) = directory
        .data(image.data(), &image.section_table())
        .ok()?
        .as_chunks();
    let address = |word| u64::from(u32::from_le_bytes(word));
    Some(
        words
            .as_chunks()
            .0
            .iter()
            .map(|&[start, end, _]| (address(start), address(end)))
            .collect(),
    )
}
