//! What the user says about whose code is whose.

use super::Standing;
use crate::model::Model;
use crate::model::program::code::Function;
use crate::model::program::{Role, Suppression, file_name, short_name, written_name};
use heapline_proto::v1::Scope;

/// A pattern is a function, a crate, a library, a file or a folder, where `*` stands for any text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct BlameRules {
    /// Blame the innermost frame outside the runtime, whoever wrote it.
    pub innermost: bool,
    pub own: Vec<String>,
    pub not_own: Vec<String>,
    /// The leaks that nobody is to be blamed for.
    pub suppressions: Vec<Suppression>,
}

impl BlameRules {
    pub fn of(scope: &Scope) -> Self {
        Self {
            innermost: scope.innermost,
            own: scope.own.clone(),
            not_own: scope.not_own.clone(),
            suppressions: Vec::new(),
        }
    }

    /// Where patterns disagree, the longer one counts.
    pub(super) fn apply(&self, model: &Model, standings: &mut [Standing]) {
        if self.own.is_empty() && self.not_own.is_empty() {
            return;
        }
        let code = &model.code;
        for (function, standing) in code.functions.iter().zip(standings) {
            let (written, file) = (written_name(&function.name), code.text(function.file));
            let short = short_name(written);
            let library = code.function(function.library).crate_name;
            let names = [
                &*function.name,
                written,
                &short,
                short.rsplit("::").next().unwrap_or_default(),
                code.crate_name(function.crate_name),
                code.crate_name(library),
                file_name(file),
            ];
            let longest = |patterns: &[String]| {
                let fits = |pattern: &&String| match pattern.contains('/') {
                    true => is_like(file, &format!("*{pattern}*")),
                    false => names
                        .iter()
                        .any(|name| !name.is_empty() && is_like(name, pattern)),
                };
                patterns.iter().filter(fits).map(String::len).max()
            };
            *standing = match (longest(&self.own), longest(&self.not_own)) {
                _ if !can_change(function) => *standing,
                (own @ Some(_), not_own) if own >= not_own => Standing::Own,
                (_, Some(_)) if *standing == Standing::Own => Standing::Dependency,
                _ => *standing,
            };
        }
    }
}

fn can_change(function: &Function) -> bool {
    function.role == Role::Application && function.library != 0
}

pub(in crate::model::program) fn is_like(text: &str, pattern: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return text == pattern;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = text
        .strip_prefix(first)
        .and_then(|text| text.strip_suffix(last));
    let after = |text: &'_ str, part| text.find(part).map(|at| at + str::len(part));
    inside.is_some_and(|inside| {
        (middle.split('*'))
            .try_fold(inside, |text, part| Some(&text[after(text, part)?..]))
            .is_some()
    })
}
