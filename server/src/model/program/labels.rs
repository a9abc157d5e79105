//! What functions and zones are called on screen: the shortest spelling that no other in the run shares.

use super::scripts::package_of;
use super::spelling::{Spelling, is_path, short_name, written_name};
use super::{Code, NameId, Role, Tables};
use crate::model::Model;
use rustc_hash::FxHashMap;
use std::collections::HashMap;

/// Functions that only a longer spelling would tell apart share their plain name.
const LONGEST_FUNCTION_LABEL: usize = 64;

/// Follows the functions and zones as they arrive, so a label may grow but never shrinks.
#[derive(Default)]
pub(crate) struct Labels {
    functions: Distinct,
    known_functions: usize,
    /// By the id of the zone's name.
    zones: Distinct,
    known_zones: usize,
}

impl Model {
    pub fn function_label(&self, id: u32) -> String {
        let (code, mut labels) = (&self.code, self.labels.lock());
        // Only the application's are told apart: nobody needs `Vec::push` spelt out for each type.
        let is_own =
            |&id: &u32| code.function(id).role == Role::Application && code.function(id).is_named();
        for new in (labels.known_functions as u32..code.functions.len() as u32).filter(is_own) {
            labels.functions.add(new, |id| function_ladder(code, id));
        }
        labels.known_functions = labels.known_functions.max(code.functions.len());
        labels
            .functions
            .label(id)
            .unwrap_or_else(|| short_name(&code.function(id).name))
    }

    /// For a call that is a detail: `serde_json::from_slice` says more than `de::from_slice`.
    pub fn call_label(&self, id: u32) -> String {
        let function = self.code.function(id);
        let (label, crate_name) = (
            short_name(written_name(&function.name)),
            self.code.crate_name(function.crate_name),
        );
        match label.split_once("::") {
            _ if function.is_script() && package_of(self.code.unit_of(id)).is_some() => {
                format!("{crate_name}.{label}")
            }
            Some((module, name))
                if module.starts_with(char::is_lowercase)
                    && function.role == Role::Application
                    && function.name.starts_with(&format!("{crate_name}::")) =>
            {
                format!("{crate_name}::{name}")
            }
            _ => label,
        }
    }

    pub fn zone_label(&self, name: NameId) -> String {
        let (tables, mut labels) = (&self.tables, self.labels.lock());
        for zone in tables.zones.iter().skip(labels.known_zones) {
            labels
                .zones
                .add(zone.name, |id| zone_ladder(tables, NameId(id)));
        }
        labels.known_zones = labels.known_zones.max(tables.zones.len());
        labels
            .zones
            .label(name.0)
            .unwrap_or_else(|| tables.name(name).to_owned())
    }
}

fn function_ladder(code: &Code, id: u32) -> Vec<String> {
    let spelling = Spelling::of(&code.function(id).name);
    let mut ladder = spelling.ladder();
    ladder.retain(|label| label.len() <= LONGEST_FUNCTION_LABEL);
    let (plain, unit) = (spelling.plain(), code.unit_of(id));
    let tails = unit
        .rmatch_indices(['/', '\\'])
        .map(|(at, _)| &unit[at + 1..]);
    ladder.extend(
        tails
            .chain([unit])
            .filter(|tail| !tail.is_empty())
            .map(|tail| format!("{plain} ({tail})")),
    );
    ladder
}

fn zone_ladder(tables: &Tables, name: NameId) -> Vec<String> {
    match tables.name(name) {
        path if is_path(path) => Spelling::of(path).ladder(),
        words => vec![words.to_owned()],
    }
}

/// Gives each id the first spelling on its ladder that no other id has reached.
#[derive(Default)]
struct Distinct {
    /// Who holds a spelling, or `None` once it was wanted twice.
    holders: HashMap<String, Option<u32>>,
    /// `None` for an id that shares all its spellings.
    labels: FxHashMap<u32, Option<String>>,
}

impl Distinct {
    fn add(&mut self, id: u32, ladder: impl Fn(u32) -> Vec<String>) {
        let mut climbing = Vec::from_iter((!self.labels.contains_key(&id)).then_some(id));
        while let Some(id) = climbing.pop() {
            let label =
                ladder(id)
                    .into_iter()
                    .find(|spelling| match self.holders.get_mut(spelling) {
                        Some(holder) => {
                            climbing.extend(holder.take());
                            false
                        }
                        None => true,
                    });
            self.holders
                .extend(label.clone().map(|label| (label, Some(id))));
            self.labels.insert(id, label);
        }
    }

    fn label(&self, id: u32) -> Option<String> {
        self.labels.get(&id)?.clone()
    }
}
