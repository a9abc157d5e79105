//! Which sites a `Scope`'s filters and search leave.

use crate::model::Model;
use crate::model::program::{Blame, Duty, NameId, PoolId, Site, SiteId, StackId, Table};
use crate::query::search::Search;
use heapline_proto::v1::Scope;

/// The labels of the rows of sites that have no such name.
pub(super) const NO_CRATE: &str = "[no crate]";
pub(super) const NO_TAG: &str = "[no tag]";
pub(super) const NO_THREAD: &str = "[unnamed thread]";
pub(super) const NO_TYPE: &str = "[no type]";
pub(super) const NO_ZONE: &str = "[no zone]";

pub(super) fn included_sites(model: &Model, scope: &Scope, pool: PoolId) -> Table<SiteId, bool> {
    let Model { tables, code, .. } = model;
    let search = Search::new(&scope.search);
    let found = (!search.is_empty()).then(|| Found::new(model, &search));
    let is = |wanted: &Option<String>, name: NameId| {
        wanted
            .as_ref()
            .is_none_or(|wanted| wanted == tables.name(name))
    };
    let blame = model.blame();
    // A function that allocates only through inlined helpers is blamed for nothing, but is what a user would name.
    let is_host = scope.function.as_ref().is_some_and(|name| {
        let is_blamed = |site: &Site| code.is_called(blame.frame(site.stack).function, name);
        !tables.sites.rows()[1..].iter().any(is_blamed)
    });
    let is_inlined_into = |site: &Site, name: &str| {
        let trace = blame.trace(site.stack);
        let mut inlined = trace.frames[trace.at..]
            .windows(2)
            .take_while(|pair| pair[0].inlined);
        inlined.any(|pair| code.is_called(pair[1].function, name))
    };
    let blames = |site: &Site| {
        let function = blame.frame(site.stack).function;
        scope.function.as_ref().is_none_or(|name| {
            code.is_called(function, name) || is_host && is_inlined_into(site, name)
        }) && scope
            .crate_name
            .as_ref()
            .is_none_or(|name| name == code.crate_name(code.function(function).crate_name))
    };
    let includes = |id: SiteId, site: &Site| {
        let zone = tables.zone_name_id(site.zone);
        id != SiteId::NONE
            && site.pool == pool
            && scope.site.is_none_or(|wanted| wanted == id.0)
            && scope.stack.is_none_or(|wanted| wanted == site.stack.0)
            && is(&scope.tag, site.tag)
            && is(&scope.thread, site.thread)
            && is(&scope.type_name, site.type_name)
            && is(&scope.zone, zone)
            && found.as_ref().is_none_or(|found| found.has(site))
            && (scope.function.is_none() && scope.crate_name.is_none() || blames(site))
    };
    tables.sites.map(includes)
}

/// What a search finds, by id.
struct Found<'a> {
    model: &'a Model,
    blame: Blame<'a>,
    stacks: Table<StackId, bool>,
    names: Table<NameId, bool>,
    /// Whether the search is for the sites without a tag, a thread, a type and a zone.
    blanks: [bool; 4],
    /// By function, whether the search is for the sites that blame it; empty if that holds for none.
    blamed: Vec<bool>,
}

impl<'a> Found<'a> {
    fn new(model: &'a Model, search: &Search) -> Self {
        let Model { tables, code, .. } = model;
        let blame = model.blame();
        // Most stand-ins for addresses have been replaced, so only look at the functions that are in use.
        let mut functions = vec![None; code.functions.len()];
        let mut function_matches = |id: u32| {
            *functions[id as usize].get_or_insert_with(|| {
                let is_library = |library| search.is_whole(&code.function(library).name);
                search.matches_function(model, id)
                    || blame.library(id).is_some_and(is_library)
                    || matches!(code.function(id).duty, Duty::WorksFor(task) if search.matches_function(model, task))
            })
        };
        let locations: Vec<bool> = (0..tables.locations.len() as u32)
            .map(|location| {
                code.frames_at(location).iter().any(|frame| {
                    function_matches(frame.function)
                        || search.matches_file(code.file(frame), frame.line)
                })
            })
            .collect();
        let mut stacks = Table::default();
        for (id, stack) in tables.stacks.iter() {
            stacks.push(match id.is_root() {
                true => id != StackId::WHOLE && function_matches(id.0),
                false => locations[stack.location as usize] || stacks[stack.parent],
            });
        }

        let crates: Vec<bool> = code
            .crate_names()
            .map(|name| search.is_whole(if name.is_empty() { NO_CRATE } else { name }))
            .collect();
        // Neither these functions nor crates are found on stacks.
        let mut blamed = Vec::from_iter(code.functions.iter().map(|function| {
            crates[function.crate_name as usize]
                || function.library == 0 && search.is_whole(&function.name)
        }));
        blamed[StackId::WHOLE.0 as usize] |= function_matches(StackId::WHOLE.0);
        if !blamed.contains(&true) {
            blamed.clear();
        }
        let mut names = tables.names.map(|_, name| search.matches(name));
        for name in tables.zones.iter().map(|zone| NameId(zone.name)) {
            names[name] |= search.matches(&model.zone_label(name));
        }
        Self {
            model,
            blame,
            stacks,
            names,
            blamed,
            blanks: [NO_TAG, NO_THREAD, NO_TYPE, NO_ZONE].map(|label| search.is_whole(label)),
        }
    }

    fn has(&self, site: &Site) -> bool {
        let tables = &self.model.tables;
        let names = [
            site.tag,
            site.thread,
            site.type_name,
            tables.zone_name_id(site.zone),
        ];
        let is_named = |(name, blank): (NameId, bool)| {
            self.names[name] || blank && tables.name(name).is_empty()
        };
        self.stacks[site.stack]
            || names.into_iter().zip(self.blanks).any(is_named)
            || !self.blamed.is_empty()
                && self.blamed[self.blame.frame(site.stack).function as usize]
    }
}
