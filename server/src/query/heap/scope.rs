//! Turns a `Scope` into two cuts and a set of sites.

use super::filters::included_sites;
use super::leaks::leave_out_excused;
use crate::model::Model;
use crate::model::heap::{Block, Ledger};
use crate::model::program::{PoolId, SiteId, Table};
use crate::query::range::{Cut, Range, cut_after, missing_detail, seconds};
use crate::run::RunState;
use anyhow::{Result, bail, ensure};
use heapline_proto::blocks_per_sample;
use heapline_proto::v1::{Coverage, Figure, HeapMode, HeapPeriod, Scope};
use std::ops::RangeInclusive;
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
        let mut notes = Vec::from_iter(from.note.into_iter().chain(to.note));
        let (from, to) = (from.totals, to.totals);
        let pool = pool(&run.model, &scope.pool)?;
        let mut included = included_sites(&run.model, scope, pool);
        if scope.without_runtime_caches {
            notes.extend(leave_out_excused(&run.model, &to, &mut included));
        }
        notes.extend(modes_note(&run.model, pool, births(&from, &to)));
        let estimated = run.model.sample_bytes_of(pool, 0..=to.time_ns) != 0;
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
            included,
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

    /// 0 unless some of the blocks that were born in the range stand for several.
    pub fn sample_bytes(&self) -> u64 {
        self.run
            .model
            .sample_bytes_of(self.pool, births(&self.from, &self.to))
    }

    /// Tells how many blocks a listed one stands for.
    pub fn weigher(&self) -> impl Fn(&Block) -> u64 + Sync + use<'a> {
        let (model, pool) = (&self.run.model, self.pool);
        let throughout = model
            .heap_periods(pool)
            .is_empty()
            .then(|| model.sample_bytes(pool));
        move |&Block { size, born_ns, .. }| {
            let of_its_period = || model.sample_bytes_of(pool, born_ns..=born_ns);
            blocks_per_sample(throughout.unwrap_or_else(of_its_period), size)
        }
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
        let born = births(&self.from, &self.to);
        let included = &self.included;
        let wanted = move |block: &Block| wanted(block) & included[block.site];
        let (parts, all_known) =
            self.run
                .blocks_at((self.pool, live.time_ns), born, wanted, start, add)?;
        let note = "The program was still sending its live blocks, so some are missing.";
        Ok((parts, (!all_known).then(|| note.into())))
    }
}

/// The times of the blocks that were born between two cuts.
fn births(from: &Ledger, to: &Ledger) -> RangeInclusive<u64> {
    from.time_ns + u64::from(from.next_snapshot > 0)..=to.time_ns
}

/// Which blocks the figures cover, if those up to the range's end were recorded in more than one way.
fn modes_note(model: &Model, pool: PoolId, born_ns: RangeInclusive<u64>) -> Option<String> {
    let so_far = model.periods_of(pool, 0..=*born_ns.end());
    let has = |periods: &[HeapPeriod], mode| periods.iter().any(|period| period.mode() == mode);
    let note = match model.periods_of(pool, born_ns) {
        [only] if only.mode() == HeapMode::Exact && so_far.len() > 1 => {
            "The blocks that were born in this range are exact, unlike some earlier ones among the live, freed and peak figures."
        }
        [only] if only.mode() == HeapMode::Off => {
            "The heap was off in this range, so only frees of earlier blocks were recorded."
        }
        own if has(own, HeapMode::Sampled) => {
            let exact = model.when_in(HeapMode::Exact)?;
            return Some(format!(
                "Only the blocks that were born {exact} are exact, and only they count as temporaries."
            ));
        }
        _ => return None,
    };
    Some(note.into())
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
