//! The functions that a profile asks its viewers to hide, along with all that they call.

use crate::formats::import::builder::Builder;
use regex_lite::{Regex, RegexBuilder};

/// Matching costs the pattern's size for each letter of each name.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// How the pattern in each release's export begins. Our own views fold those frames, and can unfold them.
const OURS: &str = "<?(alloc::alloc::|alloc::raw_vec::";

#[derive(Default)]
pub(super) struct Hidden {
    drop: Option<Regex>,
    keep: Option<Regex>,
}

impl Hidden {
    pub fn new(drop: &str, keep: &str, builder: &mut Builder) -> Self {
        let compile = |pattern: &str| {
            let whole = || {
                RegexBuilder::new(&format!("^({pattern})$"))
                    .size_limit(MAX_COMPILED_BYTES)
                    .build()
            };
            (!pattern.is_empty() && !pattern.starts_with(OURS))
                .then(whole)
                .transpose()
        };
        match (compile(drop), compile(keep)) {
            (Ok(drop), Ok(keep)) => Self { drop, keep },
            (Err(error), _) | (_, Err(error)) => {
                builder.warn(format!(
                    "The profile's drop_frames or keep_frames cannot be used ({error}), so all frames are shown."
                ));
                Self::default()
            }
        }
    }

    pub fn has(&self, function: &str) -> bool {
        let matches = |pattern: &Option<Regex>| {
            (pattern.as_ref()).is_some_and(|pattern| pattern.is_match(without_parameters(function)))
        };
        matches(&self.drop) && !matches(&self.keep)
    }
}

fn without_parameters(function: &str) -> &str {
    let name = function.strip_prefix('.').unwrap_or(function);
    let mut brackets = name.match_indices('(').map(|(at, _)| name.split_at(at));
    let opens_parameters = |(before, rest): &(&str, &str)| {
        let is_call_operator = before.ends_with("operator") && rest.starts_with("()");
        !is_call_operator && !rest.starts_with("(anonymous namespace)")
    };
    brackets
        .find(opens_parameters)
        .map_or(name, |(before, _)| before)
}
