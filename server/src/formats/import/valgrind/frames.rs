//! Valgrind's descriptions of code: `0x1091EE: parse (level.c:5)` and `0x48417B4: ??? (in /usr/lib/libz.so)`.

use crate::formats::import::builder::Builder;
use crate::formats::import::input::Result;
use crate::model::program::file_name;
use crate::symbols::demangle;
use heapline_proto::v1::SourceFrame;
use rustc_hash::FxHashMap;

const UNKNOWN: &str = "???";

/// Locations by description. An address has several where functions were inlined.
#[derive(Default)]
pub(super) struct Frames(FxHashMap<Box<str>, Option<u32>>);

impl Frames {
    /// `None` for Valgrind's own stand-in for the allocator.
    pub fn location(&mut self, description: &str, builder: &mut Builder) -> Result<Option<u32>> {
        if let Some(&known) = self.0.get(description) {
            return Ok(known);
        }
        let (address, module, frame) = parse(description);
        let is_valgrind = file_name(module).starts_with("vgpreload_")
            || file_name(&frame.file) == "vg_replace_malloc.c";
        let mut location = None;
        if !is_valgrind {
            let module = builder.tables.module(module)?;
            let frames = Vec::from_iter((frame.function != UNKNOWN).then_some(frame));
            location = Some(builder.tables.location(module, address, frames)?);
        }
        self.0.insert(description.into(), location);
        Ok(location)
    }
}

fn parse(description: &str) -> (u64, &str, SourceFrame) {
    let addressed = description.split_once(": ").and_then(|(address, rest)| {
        Some((
            u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?,
            rest,
        ))
    });
    let (address, rest) = addressed.unwrap_or((0, description));
    let open = rest.strip_suffix(')').unwrap_or_default();
    let (function, module, file, line) = match (open.split_once(" (in "), without_number(open)) {
        (Some((function, module)), _) => (function, module, "", 0),
        (None, Some(place)) => {
            // The Rust crate that writes DHAT's format adds a column.
            let (rest, line) = without_number(place.0).unwrap_or(place);
            let (function, file) = rest.rsplit_once(" (").unwrap_or((rest, ""));
            (function, "", if file == UNKNOWN { "" } else { file }, line)
        }
        (None, None) => (rest, "", "", 0),
    };
    let frame = SourceFrame {
        function: demangle(function),
        file: file.into(),
        line,
    };
    (address, module, frame)
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}
