//! Each site's functions, worked out when a question first needs them and kept until names change.

use super::identity::{function_name_key, join_keys};
use super::{Role, SiteId, Table, code};
use crate::model::Model;

use std::sync::Arc;

#[derive(Clone, Default)]
pub struct SitePaths {
    /// The names that these were made from.
    code: code::Lengths,
    of_site: Table<SiteId, Path>,
    functions: Vec<u32>,
    /// The key of each function's name; 0 for one that is on no path.
    name_keys: Vec<u64>,
}

/// Empty until it is needed.
#[derive(Clone, Copy, Default)]
struct Path {
    start: usize,
    end: usize,
    key: u64,
}

impl Model {
    /// The paths of at least these sites. The runtime's frames are folded away unless they are asked for or
    /// a stack has no others.
    pub fn paths(&self, runtime: bool, sites: impl Iterator<Item = SiteId>) -> Arc<SitePaths> {
        // Taken out, so that no other question waits while these are worked out.
        let kept = &self.paths[usize::from(runtime)];
        let mut paths = std::mem::take(&mut *kept.lock());
        // Paths that a later state of the run made may hold functions that this one lacks.
        if paths.code != self.code.lengths() || paths.name_keys.len() > self.code.functions.len() {
            paths = Arc::new(SitePaths {
                code: self.code.lengths(),
                ..SitePaths::default()
            });
        }
        let is_new = |&site: &SiteId| paths.of_site.get(site).is_none_or(|span| span.end == 0);
        let new: Vec<SiteId> = sites.filter(is_new).collect();
        if !new.is_empty() {
            Arc::make_mut(&mut paths).add(self, runtime, &new);
        }
        *kept.lock() = Arc::clone(&paths);
        paths
    }
}

impl SitePaths {
    /// Innermost first.
    pub fn functions(&self, site: SiteId) -> &[u32] {
        let span = self.of_site[site];
        &self.functions[span.start..span.end]
    }

    /// The same for the same names in any run.
    pub fn key(&self, site: SiteId) -> u64 {
        self.of_site[site].key
    }

    fn add(&mut self, Model { tables, code, .. }: &Model, runtime: bool, sites: &[SiteId]) {
        self.name_keys.resize(code.functions.len(), 0);
        for &site in sites {
            let (stack, start) = (tables.sites[site].stack, self.functions.len());
            code.walk(tables, stack, |frame| {
                if runtime || frame.role == Role::Application {
                    self.functions.push(frame.function);
                }
            });
            if self.functions.len() == start {
                code.walk(tables, stack, |frame| self.functions.push(frame.function));
            }
            let key = self.functions[start..].iter().fold(0, |key, &function| {
                let known = &mut self.name_keys[function as usize];
                if *known == 0 {
                    *known = function_name_key(code, function);
                }
                join_keys(key, *known)
            });
            *self.of_site.reach(site, Path::default()) = Path {
                start,
                end: self.functions.len(),
                key,
            };
        }
    }
}
