//! Sizes, lifetimes and ages, and the figures of gprofng's heap reports, over one run or several.

use super::figures::{Values, all_metrics, field, is_available};
use super::frames::blamed_name;
use super::sites::site_row;
use super::{Selection, SiteFigures, figure, page, peak, tally};
use crate::model::{Model, Tally};
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::size_bucket;
use heapline_proto::v1::{Figures, Scope, SiteRow, Statistics, StatisticsQuery};
use rustc_hash::FxHashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;
const GPROFNG_BOUNDS: [u64; 15] = [
    KIB,
    8 * KIB,
    32 * KIB,
    128 * KIB,
    256 * KIB,
    512 * KIB,
    MIB,
    10 * MIB,
    100 * MIB,
    GIB,
    10 * GIB,
    100 * GIB,
    TIB,
    10 * TIB,
    u64::MAX,
];

/// A histogram that a run cannot supply is absent for them all.
pub fn statistics(runs: &[&RunState], scope: &Scope, query: &StatisticsQuery) -> Result<Statistics> {
    let mut answer = Statistics::default();
    let mut tallies = [(); 4].map(|()| Some(Tally::default()));
    let mut stacks = Stacks::default();
    for run in runs {
        let mut selection = Selection::new(run, scope)?;
        for (sum, tally) in tallies.iter_mut().zip(tally::tallies(&mut selection)?) {
            *sum = sum.take().zip(tally).map(|(sum, tally)| sum.plus(&tally));
        }
        if let Ok(peak) = peak::of_selection(&selection)
            && answer.peak.as_ref().is_none_or(|highest| peak.bytes > highest.bytes)
        {
            answer.peak = Some(peak);
        }
        answer.coverage.get_or_insert_with(|| selection.coverage.clone());
        if query.limit > 0 || is_available(&run.model, selection.pool, query.metric()) {
            stacks.add(SiteFigures::new(selection, query.metric())?, query, runs.len() > 1);
        }
    }

    let size_bounds: Vec<u64> = match query.gprofng {
        true => GPROFNG_BOUNDS.into(),
        false => (0..64).flat_map(|shift| [1 << shift, size_bucket((1 << shift) + 1)]).collect(),
    };
    let time_bounds: Vec<u64> = (0..64).map(|shift| 1 << shift).collect();
    let [allocations, lifetimes, live, ages] = tallies;
    answer.allocations = allocations.map(|tally| tally.histogram(&size_bounds, false));
    answer.lifetimes = lifetimes.map(|tally| tally.histogram(&time_bounds, false));
    answer.live = live.map(|tally| tally.histogram(&size_bounds, true));
    answer.ages = ages.map(|tally| tally.histogram(&time_bounds, true));
    if let (Some(sizes), Some(total)) = (&mut answer.allocations, &stacks.total) {
        sizes.bytes = total.allocated_bytes.map(i64::cast_unsigned);
    }
    answer.total = stacks.total;
    answer.stack_count = stacks.rows.len() as u64;
    answer.stacks = stacks.top(query);
    if runs.len() > 1 {
        // Peaks of different runs did not happen together.
        let rows = answer.stacks.iter_mut().flat_map(|row| &mut row.figures);
        rows.chain(&mut answer.total).for_each(|figures| figures.peak_bytes = None);
    }
    Ok(answer)
}

/// Figures by stack, summed over runs.
#[derive(Default)]
struct Stacks<'a> {
    total: Option<Figures>,
    rows: FxHashMap<u64, StackRow>,
    /// Each run, with the row of each of its sites. Only the rows that are shown get all their figures.
    runs: Vec<(SiteFigures<'a>, Vec<(u32, u64)>)>,
}

struct StackRow {
    /// Where the stack was first seen.
    run: usize,
    site: u32,
    sites: u32,
    value: i64,
}

impl<'a> Stacks<'a> {
    fn add(&mut self, figures: SiteFigures<'a>, query: &StatisticsQuery, across_runs: bool) {
        let (model, run) = (&figures.selection.run.model, self.runs.len());
        let (mut total, mut members) = (Values::default(), Vec::new());
        self.rows.reserve(if query.limit > 0 { figures.selection.sites().count() } else { 0 });
        let mut fingerprints = Fingerprints::new(model);
        for site in figures.selection.sites() {
            let values = figures.of(site);
            total.add(&values);
            if query.limit > 0 && values != Values::default() {
                let stack = model.tables.sites[site as usize].stack;
                let key = if across_runs { fingerprints.of_stack(stack) } else { stack.into() };
                let row = self.rows.entry(key).or_insert(StackRow { run, site, sites: 0, value: 0 });
                row.sites += 1;
                row.value = row.value.wrapping_add(figures.value(&values, query.metric()));
                members.push((site, key));
            }
        }
        add(&mut self.total, figures.message(&total));
        self.runs.push((figures, members));
    }

    fn top(&self, query: &StatisticsQuery) -> Vec<SiteRow> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        page(&mut rows, 0, query.limit, |(_, a), (_, b)| {
            b.value.cmp(&a.value).then((a.run, a.site).cmp(&(b.run, b.site)))
        });
        let mut sums: FxHashMap<u64, Option<Figures>> = rows.iter().map(|(key, _)| (**key, None)).collect();
        for (figures, members) in &self.runs {
            for (site, key) in members {
                sums.get_mut(key).into_iter().for_each(|sum| add(sum, figures.message(&figures.of(*site))));
            }
        }
        let describe = |(key, row): (&u64, &StackRow)| {
            let model = &self.runs[row.run].0.selection.run.model;
            SiteRow {
                key: model.tables.sites[row.site as usize].stack.to_string(),
                label: blamed_name(model, row.site),
                figures: sums[key],
                sites: row.sites,
                ..site_row(model, row.site, true)
            }
        };
        rows.into_iter().map(describe).collect()
    }
}

fn add(sum: &mut Option<Figures>, more: Figures) {
    *sum = Some(sum.map_or(more, |sum| plus(sum, &more)));
}

fn plus(mut sum: Figures, more: &Figures) -> Figures {
    for metric in all_metrics() {
        let field = field(&mut sum, metric);
        *field = field.zip(figure(more, metric)).map(|(sum, more)| sum.wrapping_add(more));
    }
    sum
}

/// The same for the same calls in any run of the same build.
struct Fingerprints<'a> {
    model: &'a Model,
    /// By location; 0 until it is needed.
    locations: Vec<u64>,
}

impl<'a> Fingerprints<'a> {
    fn new(model: &'a Model) -> Self {
        Self { model, locations: vec![0; model.tables.locations.len()] }
    }

    fn of_stack(&mut self, stack: u32) -> u64 {
        let tables = &self.model.tables;
        let mix =
            |key: u64, id| (key.rotate_left(23) ^ self.of_location(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        tables.locations_of(stack).fold(tables.root_of(stack).into(), mix)
    }

    fn of_location(&mut self, id: u32) -> u64 {
        let (Model { tables, code, .. }, known) = (self.model, &mut self.locations[id as usize]);
        if *known == 0 {
            let (location, mut hasher) = (tables.locations[id as usize], DefaultHasher::new());
            let module = &tables.modules[location.module as usize];
            match location.module {
                // Without a module, an address means nothing in another process.
                0 => code
                    .frames_at(id)
                    .iter()
                    .for_each(|frame| (&code.function(frame.function).name, frame.line).hash(&mut hasher)),
                _ if module.build_id.is_empty() => (&module.path, location.address).hash(&mut hasher),
                _ => (&module.build_id, location.address).hash(&mut hasher),
            }
            *known = hasher.finish();
        }
        *known
    }
}
