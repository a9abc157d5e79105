//! The unit that findings blame: a function as its author wrote it, with its closures and its tasks.

use crate::model::Model;
use crate::model::program::{Blame, Duty, Frame, NameId, PoolId, SiteId, written_name};
use rustc_hash::FxHashMap;
use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Culprit {
    pub pool: PoolId,
    pub party: Party,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Party {
    /// One of the functions that have the written name.
    Function(u32),
    /// All that libraries allocate in this zone, with no frame of the user's.
    Zone(NameId),
    /// What a library allocates outside any zone.
    Library(u32),
}

/// One of the user's functions on a stack.
pub(super) struct Link {
    pub party: Party,
    pub frame: Frame,
    /// It calls the one before itself, and not through a dependency, as middleware calls a handler.
    pub is_direct: bool,
}

pub(super) struct Culprits<'a> {
    pub model: &'a Model,
    pub blame: Blame<'a>,
    by_name: HashMap<String, u32>,
    by_function: FxHashMap<u32, u32>,
    by_site: Vec<Option<Party>>,
}

impl<'a> Culprits<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self {
            model,
            blame: model.blame(),
            by_name: HashMap::new(),
            by_function: FxHashMap::default(),
            by_site: Vec::new(),
        }
    }

    pub fn count_as_own(&mut self, function: u32) {
        self.blame.count_as_own(function);
        self.by_site.clear();
    }

    pub fn of(&mut self, site: SiteId) -> Culprit {
        let at = site.0 as usize;
        self.by_site.resize(self.by_site.len().max(at + 1), None);
        let party = self.by_site[at].unwrap_or_else(|| self.party_of(site));
        self.by_site[at] = Some(party);
        Culprit {
            pool: self.model.tables.sites[site].pool,
            party,
        }
    }

    fn party_of(&mut self, site: SiteId) -> Party {
        let site = &self.model.tables.sites[site];
        let (function, zone) = (
            self.blame.frame(site.stack).function,
            self.model.tables.zone_name_id(site.zone),
        );
        match self.model.code.function(function).duty {
            Duty::Library if zone == NameId(0) => Party::Library(function),
            Duty::Library => Party::Zone(zone),
            _ => self.party(function),
        }
    }

    pub fn party(&mut self, function: u32) -> Party {
        Party::Function(*self.by_function.entry(function).or_insert_with(|| {
            let name = written_name(&self.model.code.key(function)).to_owned();
            *self.by_name.entry(name).or_insert(function)
        }))
    }

    pub fn is_task(&self, site: SiteId) -> bool {
        let frame = self.blame.frame(self.model.tables.sites[site].stack);
        self.model.code.function(frame.function).duty == Duty::Task
    }

    /// The user's functions on a site's stack from the blamed one outwards, each at its innermost frame.
    pub fn chain(&mut self, site: SiteId) -> Vec<Link> {
        let trace = self.blame.trace(self.model.tables.sites[site].stack);
        let (mut chain, mut is_direct) = (Vec::<Link>::new(), true);
        for &frame in &trace.frames[trace.at..] {
            let function = self.model.code.function(frame.function);
            if function.duty == Duty::RunsTasks {
                break;
            }
            if self.blame.is_own(frame.function) && function.library != 0 {
                let party = self.party(frame.function);
                if chain.iter().all(|known| known.party != party) {
                    chain.push(Link {
                        party,
                        frame,
                        is_direct,
                    });
                }
                is_direct = true;
            }
            is_direct &= self.blame.library(frame.function).is_none();
        }
        chain
    }

    /// Everything is under `main`, so it explains nothing.
    pub fn is_main(&self, party: Party) -> bool {
        matches!(party, Party::Function(id)
            if written_name(&self.model.code.function(id).name).rsplit("::").next() == Some("main"))
    }
}
