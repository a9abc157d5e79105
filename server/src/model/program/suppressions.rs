//! Leaks that the user knows of, by the patterns of LeakSanitizer and heaptrack.

use super::ownership::is_like;
use super::spelling::without_clone_suffix;
use super::{Blame, Role, StackId};
use crate::model::Model;
use rustc_hash::FxHashMap;

/// Matches any part of a function's name, or of the path of a source file or a module. `*` stands for any text, a
/// leading `^` for the start, and `$` for the end.
#[derive(Clone, PartialEq, Eq)]
pub struct Suppression {
    written: String,
    /// For the whole text, with `*` alone.
    whole: String,
}

impl Suppression {
    pub fn new(pattern: &str) -> Self {
        let (start, rest) = pattern
            .strip_prefix('^')
            .map_or(("*", pattern), |rest| ("", rest));
        // Both tools stop reading at a `$`.
        let (middle, end) = rest
            .split_once('$')
            .map_or((rest, "*"), |(before, _)| (before, ""));
        Self {
            written: pattern.to_owned(),
            whole: [start, middle, end].concat(),
        }
    }

    fn matches(&self, text: &str) -> bool {
        !text.is_empty() && (text == self.written || is_like(text, &self.whole))
    }
}

/// By location, the index of the first suppression that matches it. Empty if there are none.
pub(super) fn by_location(model: &Model, suppressions: &[Suppression]) -> Vec<Option<usize>> {
    if suppressions.is_empty() {
        return Vec::new();
    }
    let Model { tables, code, .. } = model;
    let mut known = FxHashMap::default();
    let mut first = |text| {
        let find = || suppressions.iter().position(|it| it.matches(text));
        *known.entry(text).or_insert_with(find)
    };
    let of_location = |(id, location): (u32, &super::tables::Location)| {
        let frames = code.frames_at(id);
        // The user's patterns are not meant for the profiler's frames, which are on every stack.
        let own = frames
            .iter()
            .rposition(|frame| frame.role == Role::Profiler);
        if own == Some(frames.len() - 1) {
            return None;
        }
        let named = frames[own.map_or(0, |at| at + 1)..]
            .iter()
            .filter(|_| code.is_named(id));
        let texts = named.flat_map(|frame| {
            let name = &*code.function(frame.function).name;
            [name, without_clone_suffix(name), code.file(frame)]
        });
        [tables.modules[location.module as usize].path.as_str()]
            .into_iter()
            .chain(texts)
            .find_map(&mut first)
    };
    (0..)
        .zip(tables.locations.iter())
        .map(of_location)
        .collect()
}

impl Blame<'_> {
    /// The index of the suppression that matches this stack, from its innermost frame on.
    pub fn suppression(&self, stack: StackId) -> Option<usize> {
        let suppressed = &self.ownership.suppressed;
        if suppressed.is_empty() {
            return None;
        }
        (self.tables.locations_of(stack)).find_map(|location| *suppressed.get(location as usize)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_any_part_unless_it_is_anchored() {
        let matches = |pattern| Suppression::new(pattern).matches("net::open(char*)::open");
        for pattern in [
            "open",
            "^net",
            "open$",
            "^net*open$",
            "n*(*)",
            "*",
            "^*$",
            "open$x",
        ] {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in [
            "Open",
            "^open",
            "net$",
            "^net::open$",
            "open*net",
            " open",
            "n?t",
            "t^",
        ] {
            assert!(!matches(pattern), "{pattern}");
        }
        assert!(!Suppression::new("*").matches(""));
        assert!(Suppression::new("a$LT$b").matches("a$LT$b"));
    }
}
