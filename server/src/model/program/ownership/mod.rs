//! Whose code each function is: the user's own, a dependency's or the runtime's.
//!
//! No list of known libraries is involved. The run's own paths, crates and stacks decide, and then the user's rules.

mod project;
mod rules;
mod scripts;
mod wrappers;

pub(super) use project::library_in;
pub use rules::BlameRules;
pub(super) use rules::is_like;

use super::roles::Duty;
use super::{Role, code, suppressions};
use crate::model::Model;
use project::Project;
use std::sync::Arc;

/// Viewers of one run may have different rules.
const KEPT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Own,
    /// The user's, but it only gets memory for its callers.
    Wrapper,
    Dependency,
    Runtime,
}

#[derive(Clone)]
pub(crate) struct Ownership {
    /// By function.
    standings: Vec<Standing>,
    /// Dependencies and wrappers count as the user's, and tasks and caches have no frames.
    pub(super) is_innermost: bool,
    pub(super) has_backtrace_cache: bool,
    /// By location, the first of the user's suppressions that matches.
    pub(super) suppressed: Vec<Option<usize>>,
    made_from: Basis,
}

#[derive(Clone, PartialEq)]
struct Basis {
    names: code::Lengths,
    functions: usize,
    sites: usize,
    rules: Arc<BlameRules>,
}

/// The latest first.
pub(crate) type KeptOwnership = Vec<Arc<Ownership>>;

impl Model {
    pub(super) fn ownership(&self) -> Arc<Ownership> {
        let basis = Basis {
            names: self.code.lengths(),
            functions: self.code.functions.len(),
            sites: wrappers::sites_to_examine(self.tables.sites.len()),
            rules: Arc::clone(&self.blame_rules),
        };
        let fits = |kept: &&Arc<Ownership>| kept.made_from == basis;
        if let Some(kept) = self.ownership.lock().iter().find(fits) {
            return Arc::clone(kept);
        }
        let made = Arc::new(Ownership::new(self, basis));
        let mut kept = self.ownership.lock();
        kept.truncate(KEPT - 1);
        kept.insert(0, Arc::clone(&made));
        made
    }
}

impl Ownership {
    #[inline]
    pub(super) fn of(&self, function: u32) -> Standing {
        self.standings[function as usize]
    }

    pub(super) fn count_as_own(&mut self, function: u32) {
        self.standings[function as usize] = Standing::Own;
    }

    fn new(model: &Model, made_from: Basis) -> Self {
        let (functions, rules) = (&model.code.functions, &made_from.rules);
        let (mut project, scripts) = (Project::of(model), scripts::Scripts::of(model));
        let standing = |function: &code::Function| match function.role {
            Role::Runtime | Role::Profiler => Standing::Runtime,
            _ if rules.innermost => Standing::Own,
            _ if !scripts
                .has(function)
                .unwrap_or_else(|| project.has(function)) =>
            {
                Standing::Dependency
            }
            _ if function.duty == Duty::Allocates => Standing::Wrapper,
            _ => Standing::Own,
        };
        let mut standings: Vec<Standing> = functions.iter().map(standing).collect();
        if !rules.innermost {
            wrappers::mark(model, made_from.sites, &mut standings);
        }
        rules.apply(model, &mut standings);
        Self {
            standings,
            is_innermost: rules.innermost,
            suppressed: suppressions::by_location(model, &rules.suppressions),
            has_backtrace_cache: (functions.iter())
                .any(|function| function.duty == Duty::ReadsDebugInfo),
            made_from,
        }
    }
}
