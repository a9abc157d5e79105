//! Each site's functions, worked out when a question first needs them and kept until names change.

use super::identity::{function_name_key, join_keys};
use super::ownership::Ownership;
use super::{Blame, SiteId, Table};
use crate::model::Model;

use std::sync::Arc;

#[derive(Clone, Default)]
pub struct SitePaths {
    /// What these were made from.
    ownership: Option<Arc<Ownership>>,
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
    /// The paths of at least these sites. Unless all frames are asked for, they are [folded](Blame::fold).
    pub fn paths(&self, runtime: bool, sites: impl Iterator<Item = SiteId>) -> Arc<SitePaths> {
        // Taken out, so that no other question waits while these are worked out.
        let kept = &self.paths[usize::from(runtime)];
        let mut paths = std::mem::take(&mut *kept.lock());
        let blame = self.blame();
        let is_current = |own: &Arc<Ownership>| Arc::ptr_eq(own, &blame.ownership);
        if !paths.ownership.as_ref().is_some_and(is_current) {
            paths = Arc::new(SitePaths {
                ownership: Some(Arc::clone(&blame.ownership)),
                ..SitePaths::default()
            });
        }
        let is_new = |&site: &SiteId| paths.of_site.get(site).is_none_or(|span| span.end == 0);
        let new: Vec<SiteId> = sites.filter(is_new).collect();
        if !new.is_empty() {
            Arc::make_mut(&mut paths).add(self, &blame, runtime, &new);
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

    fn add(
        &mut self,
        Model { tables, code, .. }: &Model,
        blame: &Blame,
        runtime: bool,
        sites: &[SiteId],
    ) {
        self.name_keys.resize(code.functions.len(), 0);
        for &site in sites {
            let (stack, start) = (tables.sites[site].stack, self.functions.len());
            if runtime {
                let frames = blame.trace(stack).frames;
                self.functions
                    .extend(frames.iter().map(|frame| frame.function));
            } else {
                blame.fold(stack, &mut self.functions);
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
