//! Sizes, lifetimes and ages, and the figures of gprofng's heap reports, over one run or several.

use super::figures::{Values, all_metrics, field, is_available};
use super::frames::blamed_name;
use super::scope::missing_detail;
use super::sites::site_row;
use super::{Selection, SiteFigures, figure, page, peak};
use crate::model::{Model, bucket_rows};
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::columns::{cell, from_deltas};
use heapline_proto::v1::{
    Figure, Figures, Histogram, HistogramBucket, Metric, Scope, SiteRow, Statistics, StatisticsQuery,
};
use heapline_proto::{blocks_per_sample, lifetime_bucket, size_bucket};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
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
    for (number, run) in runs.iter().enumerate() {
        let mut selection = Selection::new(run, scope)?;
        let [allocations, lifetimes] = counted(&selection)?;
        let [live, ages] = live_blocks(&mut selection)?;
        for (sum, tally) in tallies.iter_mut().zip([allocations, lifetimes, live, ages]) {
            *sum = sum.take().zip(tally).map(|(sum, tally)| sum.plus(&tally));
        }
        if let Ok(peak) = peak::of_selection(&selection)
            && answer.peak.as_ref().is_none_or(|highest| peak.bytes > highest.bytes)
        {
            answer.peak = Some(peak);
        }
        answer.coverage.get_or_insert_with(|| selection.coverage.clone());
        if query.limit > 0 || is_available(&run.model, selection.pool, query.metric()) {
            stacks.add(
                number,
                &SiteFigures::new(selection, query.metric())?,
                query.limit > 0,
                runs.len() > 1,
            );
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
    answer.stacks = stacks.top(runs, query);
    Ok(answer)
}

/// Counts and bytes by bucket. A bucket's place is twice the logarithm of its bound, rounded up, less one
/// for a bound that is not a power of two; that takes no search for each of millions of blocks.
#[derive(Clone)]
struct Tally {
    buckets: [HistogramBucket; 130],
    extremes: Option<(u64, u64)>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { buckets: [HistogramBucket::default(); 130], extremes: None }
    }
}

impl Tally {
    fn count(&mut self, up_to: u64, count: u64, bytes: u64) {
        let place = 2 * (64 - up_to.saturating_sub(1).leading_zeros()) + u32::from(up_to.is_power_of_two());
        let bucket = &mut self.buckets[place as usize];
        bucket.up_to = up_to;
        bucket.count = bucket.count.wrapping_add(count);
        bucket.bytes = Some(bucket.bytes.unwrap_or(0).wrapping_add(bytes));
    }

    fn widen(&mut self, (smallest, largest): (u64, u64)) {
        self.extremes =
            Some(self.extremes.map_or((smallest, largest), |old| (old.0.min(smallest), old.1.max(largest))));
    }

    fn used(&self) -> impl Iterator<Item = &HistogramBucket> {
        self.buckets.iter().filter(|bucket| bucket.count != 0)
    }

    fn plus(mut self, other: &Self) -> Self {
        other.used().for_each(|bucket| self.count(bucket.up_to, bucket.count, bucket.bytes.unwrap_or(0)));
        other.extremes.into_iter().for_each(|extremes| self.widen(extremes));
        self
    }

    fn histogram(&self, bounds: &[u64], with_bytes: bool) -> Histogram {
        let mut merged = BTreeMap::new();
        for bucket in self.used() {
            let place = bounds.partition_point(|&bound| bound < bucket.up_to);
            let from = place.checked_sub(1).map_or(0, |lower| bounds[lower] + 1);
            let up_to = bounds.get(place).copied().unwrap_or(u64::MAX);
            let sum = merged.entry(up_to).or_insert(HistogramBucket { from, up_to, count: 0, bytes: None });
            sum.count = sum.count.wrapping_add(bucket.count);
            sum.bytes = with_bytes.then(|| sum.bytes.unwrap_or(0).wrapping_add(bucket.bytes.unwrap_or(0)));
        }
        let total = |field: fn(&HistogramBucket) -> u64| self.used().map(field).fold(0, u64::wrapping_add);
        Histogram {
            buckets: merged.into_values().collect(),
            count: total(|bucket| bucket.count),
            bytes: with_bytes.then(|| total(|bucket| bucket.bytes.unwrap_or(0))),
            smallest: self.extremes.map(|extremes| extremes.0),
            largest: self.extremes.map(|extremes| extremes.1),
        }
    }
}

/// The sizes of the range's allocations, and the lifetimes of its frees.
fn counted(selection: &Selection) -> Result<[Option<Tally>; 2]> {
    let start_ns = selection.has_start().then_some(selection.from.time_ns);
    if start_ns
        .iter()
        .chain([&selection.to.time_ns])
        .any(|&time| missing_detail(selection.run, time).is_some())
    {
        return Ok([None, None]);
    }
    let mut tallies = counted_until(selection, selection.to.time_ns)?;
    if let Some(start_ns) = start_ns {
        for (tally, before) in tallies.iter_mut().zip(counted_until(selection, start_ns)?) {
            before.used().for_each(|bucket| tally.count(bucket.up_to, bucket.count.wrapping_neg(), 0));
        }
    }
    let [sizes, lifetimes] = tallies;
    Ok([selection.has(Figure::Sizes).then_some(sizes), selection.has(Figure::Lifetimes).then_some(lifetimes)])
}

fn counted_until(selection: &Selection, time_ns: u64) -> Result<[Tally; 2]> {
    let (mut sizes, mut lifetimes) = (Tally::default(), Tally::default());
    let model = &selection.run.model;
    if time_ns >= model.ledger.time_ns {
        for (site, _) in model.histograms.sites().iter().zip(&selection.included).filter(|(_, is_in)| **is_in)
        {
            site.sizes.iter().for_each(|&(up_to, count)| sizes.count(up_to, count, 0));
            site.lifetimes.iter().for_each(|&(up_to, count)| lifetimes.count(up_to, count, 0));
            site.extremes.into_iter().for_each(|extremes| sizes.widen(extremes));
        }
        return Ok([sizes, lifetimes]);
    }
    let includes = |site: u32| selection.included.get(site as usize) == Some(&true);
    selection.run.histograms_until(time_ns, |counts, replaces| {
        if replaces {
            (sizes, lifetimes) = Default::default();
        }
        for (_, up_to, count) in bucket_rows(&counts.sizes).filter(|row| includes(row.0)) {
            sizes.count(size_bucket(up_to), count, 0);
        }
        for (_, up_to, count) in bucket_rows(&counts.lifetimes).filter(|row| includes(row.0)) {
            lifetimes.count(lifetime_bucket(up_to), count, 0);
        }
        for (row, _) in from_deltas(&counts.site_delta).enumerate().filter(|&(_, site)| includes(site)) {
            sizes.widen((cell(&counts.smallest, row), cell(&counts.largest, row)));
        }
    })?;
    Ok([sizes, lifetimes])
}

/// The sizes and the ages of the retained blocks.
fn live_blocks(selection: &mut Selection) -> Result<[Option<Tally>; 2]> {
    let live = selection.ledger_when_live()?;
    if !selection.has(Figure::Blocks) || missing_detail(selection.run, live.time_ns).is_some() {
        return Ok([None, None]);
    }
    let (mut sizes, mut ages) = (Tally::default(), Tally::default());
    let sample_bytes = selection.sample_bytes();
    selection.retained_blocks(&live, |block| {
        let (size, age_ns) = (block.size, live.time_ns.saturating_sub(block.born_ns));
        let count = blocks_per_sample(sample_bytes, size);
        let up_to = if size <= 8 * MIB { size.next_power_of_two() } else { size_bucket(size) };
        sizes.count(up_to, count, count.wrapping_mul(size));
        sizes.widen((size, size));
        ages.count(lifetime_bucket(age_ns), count, count.wrapping_mul(size));
        ages.widen((age_ns, age_ns));
    })?;
    Ok([Some(sizes), Some(ages)])
}

/// Figures by stack, summed over runs.
#[derive(Default)]
struct Stacks {
    total: Option<Figures>,
    rows: FxHashMap<u64, StackRow>,
}

struct StackRow {
    /// Where the stack was first seen.
    run: usize,
    site: u32,
    sites: u32,
    figures: Figures,
}

impl Stacks {
    fn add(&mut self, run: usize, figures: &SiteFigures, with_rows: bool, across_runs: bool) {
        let model = &figures.selection.run.model;
        let mut total = Values::default();
        for site in figures.selection.sites() {
            let values = figures.of(site);
            total.add(&values);
            if with_rows && values != Values::default() {
                let stack = model.tables.sites[site as usize].stack;
                let key = if across_runs { fingerprint(model, stack) } else { stack.into() };
                let figures = figures.message(&values);
                let add = |row: &mut StackRow| {
                    (row.sites, row.figures) = (row.sites + 1, plus(row.figures, &figures))
                };
                self.rows.entry(key).and_modify(add).or_insert(StackRow { run, site, sites: 1, figures });
            }
        }
        let total = figures.message(&total);
        self.total = Some(self.total.map_or(total, |sum| plus(sum, &total)));
        if across_runs {
            // Peaks of different runs did not happen together.
            let rows = self.rows.values_mut().map(|row| &mut row.figures);
            rows.chain(&mut self.total).for_each(|figures| figures.peak_bytes = None);
        }
    }

    fn top(self, runs: &[&RunState], query: &StatisticsQuery) -> Vec<SiteRow> {
        let metric: Metric = query.metric();
        let mut rows: Vec<_> = self.rows.values().map(|row| (figure(&row.figures, metric), row)).collect();
        page(&mut rows, 0, query.limit, |a, b| {
            b.0.cmp(&a.0).then((a.1.run, a.1.site).cmp(&(b.1.run, b.1.site)))
        });
        let describe = |(_, row): (_, &StackRow)| {
            let model = &runs[row.run].model;
            SiteRow {
                key: model.tables.sites[row.site as usize].stack.to_string(),
                label: blamed_name(model, row.site),
                figures: Some(row.figures),
                sites: row.sites,
                ..site_row(model, row.site, true)
            }
        };
        rows.into_iter().map(describe).collect()
    }
}

fn plus(mut sum: Figures, more: &Figures) -> Figures {
    for metric in all_metrics() {
        let field = field(&mut sum, metric);
        *field = field.zip(figure(more, metric)).map(|(sum, more)| sum.wrapping_add(more));
    }
    sum
}

/// The same for the same calls in any run of the same build.
fn fingerprint(Model { tables, code, .. }: &Model, stack: u32) -> u64 {
    let mut hasher = DefaultHasher::new();
    tables.root_of(stack).hash(&mut hasher);
    for id in tables.locations_of(stack) {
        let location = tables.locations[id as usize];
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
    }
    hasher.finish()
}
