//! Turns a `Scope` into two cuts and a set of sites.

use crate::model::Model;
use crate::model::heap::{Block, Ledger};
use crate::model::program::{NameId, PoolId, Site, SiteId, StackId, Table};
use crate::query::range::{Cut, Range, cut_after, missing_detail, seconds};
use crate::run::RunState;
use anyhow::{Result, bail, ensure};
use heapline_proto::v1::{Coverage, Figure, Scope};
use std::sync::Arc;

#[derive(Clone)]
pub struct Selection<'a> {
    pub run: &'a RunState,
    pub scope: &'a Scope,
    pub pool: PoolId,
    /// The totals at the range's two ends.
    pub from: Arc<Ledger>,
    pub to: Arc<Ledger>,
    pub included: Table<SiteId, bool>,
    pub coverage: Coverage,
}

impl<'a> Selection<'a> {
    pub fn new(run: &'a RunState, scope: &'a Scope) -> Result<Self> {
        let [from, to] = Range::new(run, scope)?.cuts()?;
        let notes = from.note.into_iter().chain(to.note).collect();
        let (from, to) = (from.totals, to.totals);
        let pool = pool(&run.model, &scope.pool)?;
        let estimated = run.model.sample_bytes(pool) != 0;
        let coverage = Coverage {
            from_ns: from.time_ns,
            to_ns: to.time_ns,
            notes,
            estimated,
            partial: pool == PoolId::HEAP && !run.model.blind_spots().is_empty(),
        };
        Ok(Self {
            run,
            scope,
            pool,
            from,
            to,
            included: included_sites(&run.model, scope, pool),
            coverage,
        })
    }

    /// The included sites that had done anything by the range's end.
    pub fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.to.sites().filter(|&site| self.included[site])
    }

    pub fn has(&self, figure: Figure) -> bool {
        self.run.model.has(figure, self.pool)
    }

    /// Whether the range leaves out the start of the run.
    pub fn has_start(&self) -> bool {
        self.from.next_snapshot > 0
    }

    /// 0 unless each listed block stands for several.
    pub fn sample_bytes(&self) -> u64 {
        self.run.model.sample_bytes(self.pool)
    }

    /// The totals at `live_at_ns`.
    pub(crate) fn ledger_when_live(&mut self) -> Result<Arc<Ledger>> {
        let Some(time_ns) = self.scope.live_at_ns else {
            return Ok(Arc::clone(&self.to));
        };
        let Cut {
            totals: ledger,
            note,
        } = cut_after(self.run, time_ns)?;
        self.coverage.notes.extend(note);
        ensure!(
            ledger.time_ns >= self.to.time_ns,
            "the time at which blocks must be live is before the range's end"
        );
        Ok(ledger)
    }

    /// Adds up, in parts, the wanted ones of the included blocks that were born in the range and were live at
    /// this cut. Also gives the note to add if some were missing.
    pub(crate) fn retained_blocks<T: Send>(
        &self,
        live: &Ledger,
        wanted: impl Fn(&Block) -> bool + Sync,
        start: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, &Block) + Sync,
    ) -> Result<(Vec<T>, Option<String>)> {
        ensure!(
            self.has(Figure::Blocks),
            "this run does not list its blocks"
        );
        if let Some(reason) = missing_detail(self.run, live.time_ns) {
            bail!(
                "single blocks are unknown at {}, because {reason}",
                seconds(live.time_ns)
            );
        }
        let born = if self.has_start() {
            self.from.time_ns + 1
        } else {
            0
        }..=self.to.time_ns;
        let included = &self.included;
        let wanted = move |block: &Block| wanted(block) && included[block.site];
        let (parts, all_known) =
            self.run
                .blocks_at((self.pool, live.time_ns), born, wanted, start, add)?;
        let note = "The program was still sending its live blocks, so some are missing.";
        Ok((parts, (!all_known).then(|| note.into())))
    }
}

pub(crate) fn pool(model: &Model, name: &str) -> Result<PoolId> {
    let ids = || {
        model
            .position
            .pools
            .iter()
            .map(|totals| PoolId(totals.pool))
            .filter(|&pool| pool != PoolId::HEAP)
    };
    match ids().find(|&pool| model.tables.name(pool.name()) == name) {
        _ if name.is_empty() => Ok(PoolId::HEAP),
        Some(pool) => Ok(pool),
        None => {
            let known: Vec<&str> = ids().map(|pool| model.tables.name(pool.name())).collect();
            bail!("this run has no pool named {name:?}; beside the heap it has {known:?}")
        }
    }
}

fn included_sites(model: &Model, scope: &Scope, pool: PoolId) -> Table<SiteId, bool> {
    let Model { tables, code, .. } = model;
    let search = (!scope.search.is_empty()).then(|| Search::new(model, &scope.search));
    let is = |wanted: &Option<String>, name: NameId| {
        wanted
            .as_ref()
            .is_none_or(|wanted| wanted == tables.name(name))
    };
    let blames = |site: &Site| {
        let function = code.function(code.blamed(tables, site.stack).function);
        scope
            .function
            .as_ref()
            .is_none_or(|name| **name == *function.name)
            && scope
                .crate_name
                .as_ref()
                .is_none_or(|name| name == code.crate_name(function.crate_name))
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
            && search.as_ref().is_none_or(|search| {
                search.stacks[site.stack]
                    || [site.tag, site.thread, site.type_name, zone]
                        .iter()
                        .any(|&name| search.names[name])
            })
            && (scope.function.is_none() && scope.crate_name.is_none() || blames(site))
    };
    tables.sites.map(includes)
}

/// Which stacks and names hold some text, by id.
struct Search {
    stacks: Table<StackId, bool>,
    names: Table<NameId, bool>,
}

impl Search {
    fn new(Model { tables, code, .. }: &Model, text: &str) -> Self {
        let text = text.to_lowercase();
        let holds = |name: &str| name.to_lowercase().contains(&text);
        // Most stand-ins for addresses have been replaced, so only look at the functions that are in use.
        let mut functions = vec![None; code.functions.len()];
        let mut function_holds = |id: u32| {
            *functions[id as usize].get_or_insert_with(|| matches(&code.function(id).name, &text))
        };
        let locations: Vec<bool> = (0..tables.locations.len() as u32)
            .map(|location| {
                code.frames_at(location)
                    .iter()
                    .any(|frame| function_holds(frame.function))
            })
            .collect();
        let mut stacks = Table::default();
        for (id, stack) in tables.stacks.iter() {
            stacks.push(match id.is_root() {
                true => id != StackId::WHOLE && function_holds(id.0),
                false => locations[stack.location as usize] || stacks[stack.parent],
            });
        }
        Self {
            stacks,
            names: tables.names.map(|_, name| holds(name)),
        }
    }
}

/// Whether a function's full or short name holds this lower-case text.
pub(crate) fn matches(function: &str, text: &str) -> bool {
    function.to_lowercase().contains(text)
        || text.contains("::")
            && crate::model::program::short_name(function)
                .to_lowercase()
                .contains(text)
}
