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

/// Spares trying every pattern on every name.
struct Index<'a> {
    suppressions: &'a [Suppression],
    /// Each pattern under the rarest of the four bytes in a row that a match must have.
    by_clue: FxHashMap<&'a [u8], Vec<usize>>,
    without_clue: Vec<usize>,
}

impl<'a> Index<'a> {
    fn new(suppressions: &'a [Suppression]) -> Self {
        let clues = |it: &'a Suppression| it.whole.split('*').flat_map(clues);
        let mut uses = FxHashMap::<_, usize>::default();
        for clue in suppressions.iter().flat_map(clues) {
            *uses.entry(clue).or_default() += 1;
        }
        let (mut by_clue, mut without_clue) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for (index, suppression) in suppressions.iter().enumerate() {
            match clues(suppression).min_by_key(|clue| uses[clue]) {
                Some(clue) => by_clue.entry(clue).or_default().push(index),
                None => without_clue.push(index),
            }
        }
        Self {
            suppressions,
            by_clue,
            without_clue,
        }
    }

    fn first_match(&self, text: &str) -> Option<usize> {
        let likely = clues(text).filter_map(|clue| self.by_clue.get(clue));
        let tried = likely.flatten().chain(&self.without_clue).copied();
        tried
            .filter(|&index| self.suppressions[index].matches(text))
            .min()
    }
}

fn clues(text: &str) -> impl Iterator<Item = &[u8]> {
    text.as_bytes().windows(4)
}

/// By location, the index of the first suppression that matches it. Empty if there are none.
pub(super) fn by_location(model: &Model, suppressions: &[Suppression]) -> Vec<Option<usize>> {
    if suppressions.is_empty() {
        return Vec::new();
    }
    let Model { tables, code, .. } = model;
    let (index, mut known) = (Index::new(suppressions), FxHashMap::default());
    let mut first = |text| *known.entry(text).or_insert_with(|| index.first_match(text));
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
    fn the_index_finds_the_first_pattern_that_matches() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[u8], lengths| {
            let letter =
                |dice: &mut fastrand::Rng| char::from(letters[dice.usize(..letters.len())]);
            String::from_iter((0..dice.usize(lengths)).map(|_| letter(&mut dice)))
        };
        let mut found = std::collections::BTreeSet::new();
        for _ in 0..40 {
            let written = Vec::from_iter((0..12).map(|_| word(b"aaabbbccc*^$", 3..9)));
            let patterns = Vec::from_iter(written.iter().map(|it| Suppression::new(it)));
            let index = Index::new(&patterns);
            for text in (0..50).map(|_| word(b"abc", 0..24)).chain(written.clone()) {
                let first = patterns.iter().position(|it| it.matches(&text));
                assert_eq!(index.first_match(&text), first, "{text} in {written:?}");
                found.insert(first);
            }
        }
        assert_eq!(found.len(), 13);
    }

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
