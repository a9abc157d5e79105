//! The text that users type to find something, in any view.

use crate::model::Model;
use crate::model::program::{Spelling, file_name};
use heapline_proto::v1::ZoneLabel;

/// Matches any part of a name, in any case. `*` stands for any text and `?` for one character.
pub struct Search {
    text: String,
}

impl Search {
    pub fn new(text: &str) -> Self {
        // A name that was cut to fit can be searched for as it is shown.
        Self {
            text: fold(text.trim()).replace('…', "*"),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        // Taking each part at its first match needs no backtracking.
        self.text
            .split('*')
            .try_fold(fold(name).as_str(), after)
            .is_some()
    }

    /// For names such as `[no tag]`, which nobody means by a part of them.
    pub fn is_whole(&self, name: &str) -> bool {
        self.text == fold(name)
    }

    pub fn matches_zone(&self, zone: &ZoneLabel) -> bool {
        self.matches(&zone.name) || self.matches(&zone.short_name)
    }

    /// By its full name, or by any shorter one that a view may show or have shown.
    pub fn matches_function(&self, model: &Model, id: u32) -> bool {
        if self.matches(&model.code.key(id)) {
            return true;
        }
        // One word of a shorter spelling is in the full name too.
        if self
            .text
            .chars()
            .all(|letter| letter.is_alphanumeric() || letter == '_')
        {
            return false;
        }
        let spelling = Spelling::of(&model.code.function(id).name);
        [spelling.plain(), spelling.typed(), model.function_label(id)]
            .iter()
            .any(|name| self.matches(name))
    }

    /// Only a text that looks like a file's name is compared with one, and only a path with its folders:
    /// otherwise the project's name would find everything.
    pub fn matches_file(&self, path: &str, line: u32) -> bool {
        let file = match self.text.contains(['/', '\\']) {
            true => path,
            false if self.text.contains('.') => file_name(path),
            false => "",
        };
        !file.is_empty() && self.matches(&format!("{file}:{line}"))
    }
}

/// A closure may be written after a space or after `::`.
fn fold(text: &str) -> String {
    let lower = text.to_lowercase();
    if lower.contains('{') {
        lower.replace("::{", " {")
    } else {
        lower
    }
}

/// What follows the first place in the name that the part matches.
fn after<'a>(name: &'a str, part: &str) -> Option<&'a str> {
    if !part.contains('?') {
        return name.split_once(part).map(|(_, rest)| rest);
    }
    name.char_indices().find_map(|(at, _)| {
        let mut rest = name[at..].chars();
        let fits = |wanted| {
            rest.next()
                .is_some_and(|letter| wanted == '?' || wanted == letter)
        };
        part.chars().all(fits).then_some(rest.as_str())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_anywhere_in_any_case() {
        let matches = |pattern| Search::new(pattern).matches("game::Größe::update_all");
        for pattern in [
            "",
            "*",
            "UPDATE ",
            "game*all",
            "grö?e",
            "e::*::u",
            "all*",
            "Größe::up…",
        ] {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["all*game", "update?all?", "grö??e", "render"] {
            assert!(!matches(pattern), "{pattern}");
        }
    }
}
