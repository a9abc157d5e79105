//! Each metric of a site, from its totals at the two ends of a range.

use super::Selection;
use super::leaks::{Amount, lost_with_suppressed};
use crate::model::heap::Block;
use crate::model::program::{PoolId, SiteId, Table};
use crate::model::{HeapScan, Model};
use crate::query::holders::{scan_at, scan_notes};
use crate::run::RunState;
use anyhow::{Result, ensure};
use heapline_proto::v1::{Figure, Figures, Metric, Scope};
use rustc_hash::FxHashMap;

const METRICS: usize = Metric::UnreachableBlocks as usize + 1;

/// Indexed by `Metric`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Values([i64; METRICS]);

impl Values {
    pub fn get(&self, metric: Metric) -> i64 {
        self.0[metric as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(sum, value)| *sum = sum.wrapping_add(value));
    }
}

pub struct SiteFigures<'a> {
    pub selection: Selection<'a>,
    /// Blocks and bytes by site, if the metric needs them.
    retained: Option<Table<SiteId, [i64; 2]>>,
    /// Allocations and bytes by site in the last moments, if the rates are for those.
    recent: Option<Table<SiteId, [i64; 2]>>,
    rate_ns: u64,
    /// The scan that gives the unreachable figures, if they are given.
    pub scan: Option<&'a HeapScan>,
    /// The parts of those figures that are suppressed with their holders.
    suppressed: FxHashMap<SiteId, Vec<(usize, Amount)>>,
}

impl<'a> SiteFigures<'a> {
    /// Fails if the run cannot supply the metric.
    pub fn new(mut selection: Selection<'a>, metric: Metric) -> Result<Self> {
        let (run, scope) = (selection.run, selection.scope);
        let end_ns = selection.to.time_ns;
        let scan = scan_at(run, selection.pool, end_ns);
        let scan = if needs_scan(metric) {
            let scan = scan?;
            selection.coverage.notes.extend(scan_notes(scan, end_ns));
            Some(scan)
        } else {
            // Beside another metric there is no place to say when it was, or what it may lack.
            scan.ok()
                .filter(|scan| scan.at_exit && scan.caveat.is_empty())
        };
        ensure!(
            is_available(&run.model, selection.pool, metric),
            "this run has no figures for {}",
            metric_name(metric)
        );

        let retained = needs_blocks(metric)
            .then(|| retained(&mut selection))
            .transpose()?;
        let is_present = run.live && [scope.from_ns, scope.to_ns, scope.last_ns] == [None; 3];
        let recent = is_present.then(|| {
            let mut recent = run.model.tables.sites.map(|_, _| [0; 2]);
            run.model
                .rates
                .rows()
                .for_each(|(site, count, bytes)| add(&mut recent[site], count, bytes));
            recent
        });
        let range_ns = selection.to.time_ns.saturating_sub(selection.from.time_ns);
        let rate_ns = if is_present {
            run.model.rates.duration_ns()
        } else {
            range_ns
        };
        Ok(Self {
            selection,
            retained,
            recent,
            rate_ns,
            scan,
            suppressed: (scan.filter(|_| scope.without_runtime_caches))
                .map(|scan| lost_with_suppressed(&run.model, scan))
                .unwrap_or_default(),
        })
    }

    /// Rates are left as counts, which add up exactly, until [`Self::value`] or [`Self::message`].
    pub fn of(&self, site: SiteId) -> Values {
        let Selection { from, to, pool, .. } = &self.selection;
        let (before, after) = (from.site(site), to.site(site));
        let allocations = after.allocations.wrapping_sub(before.allocations);
        let allocated_bytes = after.allocated_bytes.wrapping_sub(before.allocated_bytes);
        let growth_blocks = after.live_blocks.wrapping_sub(before.live_blocks);
        let growth_bytes = after.live_bytes.wrapping_sub(before.live_bytes);
        let row = |table: &Option<Table<SiteId, [i64; 2]>>| table.as_ref().map(|table| table[site]);
        let [retained_blocks, retained_bytes] = row(&self.retained).unwrap_or_default();
        let [recent_allocations, recent_bytes] =
            row(&self.recent).unwrap_or([allocations, allocated_bytes]);
        let lost = self
            .scan
            .map(|scan| scan.unreachable(site))
            .unwrap_or_default();
        let mut suppressed = Amount::default();
        (self.suppressed.get(&site).into_iter().flatten()).for_each(|part| suppressed += part.1);
        Values([
            after.live_bytes,
            after.live_blocks,
            allocations,
            allocated_bytes,
            to.held_at_peak(&after, *pool),
            allocations.wrapping_sub(growth_blocks),
            allocated_bytes.wrapping_sub(growth_bytes),
            growth_blocks,
            growth_bytes,
            retained_blocks,
            retained_bytes,
            allocations.wrapping_sub(retained_blocks),
            allocated_bytes.wrapping_sub(retained_bytes),
            after.temporaries.wrapping_sub(before.temporaries),
            after.reallocs.wrapping_sub(before.reallocs),
            recent_allocations,
            recent_bytes,
            lost.bytes.cast_signed() - suppressed.bytes,
            lost.blocks.cast_signed() - suppressed.blocks,
        ])
    }

    pub fn value(&self, values: &Values, metric: Metric) -> i64 {
        self.scaled(values.get(metric), metric)
    }

    /// Turns a sum of one metric's [`Values`] into its value.
    pub fn scaled(&self, sum: i64, metric: Metric) -> i64 {
        match is_rate(metric) {
            true if self.rate_ns == 0 => 0,
            true => (sum as f64 * 1e9 / self.rate_ns as f64).round() as i64,
            false => sum,
        }
    }

    /// The included sites for which the metric is not zero, with its value.
    pub fn weights(&self, metric: Metric) -> impl Iterator<Item = (SiteId, i64)> {
        let weight = move |site| (site, self.value(&self.of(site), metric));
        self.selection
            .sites()
            .map(weight)
            .filter(|&(_, value)| value != 0)
    }

    pub fn total(&self, sites: impl Iterator<Item = SiteId>) -> Figures {
        let mut sum = Values::default();
        sites.for_each(|site| sum.add(&self.of(site)));
        self.message(&sum)
    }

    pub fn message(&self, values: &Values) -> Figures {
        let mut figures = Figures::default();
        for metric in available(&self.selection.run.model, self.selection.pool) {
            if (self.retained.is_some() || !needs_blocks(metric))
                && (self.scan.is_some() || !needs_scan(metric))
                && (self.rate_ns > 0 || !is_rate(metric))
            {
                *field(&mut figures, metric) = Some(self.value(values, metric));
            }
        }
        figures
    }
}

fn retained(selection: &mut Selection) -> Result<Table<SiteId, [i64; 2]>> {
    let live = selection.ledger_when_live()?;

    if !selection.has_start() && live.next_snapshot == selection.to.next_snapshot {
        return Ok(selection
            .included
            .map(|site, _| [live.site(site).live_blocks, live.site(site).live_bytes]));
    }
    let weigh = selection.weigher();
    let count = |sums: &mut Table<SiteId, [i64; 2]>, block: &Block| {
        let count = weigh(block);
        add(&mut sums[block.site], count, count.wrapping_mul(block.size));
    };
    let (parts, note) = selection.retained_blocks(
        &live,
        |_| true,
        || selection.included.map(|_, _| [0; 2]),
        count,
    )?;
    selection.coverage.notes.extend(note);
    let plus = |mut sums: Table<SiteId, [i64; 2]>, part: Table<SiteId, [i64; 2]>| {
        for (site, [count, bytes]) in part.iter() {
            add(
                &mut sums[site],
                count.cast_unsigned(),
                bytes.cast_unsigned(),
            );
        }
        sums
    };
    Ok(parts.into_iter().reduce(plus).unwrap_or_default())
}

fn add(sums: &mut [i64; 2], count: u64, bytes: u64) {
    *sums = [
        sums[0].wrapping_add_unsigned(count),
        sums[1].wrapping_add_unsigned(bytes),
    ];
}

fn needs_blocks(metric: Metric) -> bool {
    matches!(
        metric,
        Metric::RetainedBlocks
            | Metric::RetainedBytes
            | Metric::ChurnedBlocks
            | Metric::ChurnedBytes
    )
}

fn needs_scan(metric: Metric) -> bool {
    matches!(metric, Metric::UnreachableBytes | Metric::UnreachableBlocks)
}

fn is_rate(metric: Metric) -> bool {
    matches!(
        metric,
        Metric::AllocationsPerSecond | Metric::BytesPerSecond
    )
}

/// Live bytes, or else the first metric that the scope's pool has.
pub fn default_metric(run: &RunState, scope: &Scope) -> Option<Metric> {
    metrics_of(run, scope).next()
}

/// Those that the scope's pool has.
pub fn metrics_of<'a>(run: &'a RunState, scope: &Scope) -> impl Iterator<Item = Metric> + use<'a> {
    let pool = super::scope::pool(&run.model, &scope.pool).unwrap_or(PoolId::HEAP);
    available(&run.model, pool)
}

pub fn all_metrics() -> impl Iterator<Item = Metric> {
    (0..).map_while(|number| Metric::try_from(number).ok())
}

pub(crate) fn available(model: &Model, pool: PoolId) -> impl Iterator<Item = Metric> {
    all_metrics().filter(move |&metric| is_available(model, pool, metric))
}

pub(crate) fn is_available(model: &Model, pool: PoolId, metric: Metric) -> bool {
    use Figure::*;
    let needs: &[Figure] = match metric {
        Metric::LiveBytes => &[LiveBytes],
        Metric::LiveBlocks => &[LiveBlocks],
        Metric::Allocations => &[AllocationCounts],
        Metric::AllocatedBytes => &[AllocatedBytes],
        Metric::PeakBytes => &[Peak],
        Metric::Frees => &[AllocationCounts, LiveBlocks],
        Metric::FreedBytes => &[AllocatedBytes, LiveBytes],
        Metric::GrowthBlocks => &[LiveBlocks, Time],
        Metric::GrowthBytes => &[LiveBytes, Time],
        Metric::RetainedBlocks | Metric::RetainedBytes => &[Blocks],
        Metric::ChurnedBlocks => &[Blocks, AllocationCounts],
        Metric::ChurnedBytes => &[Blocks, AllocatedBytes],
        Metric::Temporaries => &[Temporaries],
        Metric::Reallocs => &[Reallocs],
        Metric::AllocationsPerSecond => &[AllocationCounts, Time],
        Metric::BytesPerSecond => &[AllocatedBytes, Time],
        Metric::UnreachableBytes | Metric::UnreachableBlocks => {
            let mut scans = model.scans.until(model.position.time_ns).iter();
            return scans.any(|scan| scan.covers(pool));
        }
    };
    needs.iter().all(|&figure| model.has(figure, pool))
}

/// The metric as users spell it, such as `live-bytes`.
pub fn metric_name(metric: Metric) -> String {
    metric
        .as_str_name()
        .trim_start_matches("METRIC_")
        .to_lowercase()
        .replace('_', "-")
}

pub fn figure(figures: &Figures, metric: Metric) -> Option<i64> {
    *field(&mut { *figures }, metric)
}

pub(crate) fn field(figures: &mut Figures, metric: Metric) -> &mut Option<i64> {
    match metric {
        Metric::LiveBytes => &mut figures.live_bytes,
        Metric::LiveBlocks => &mut figures.live_blocks,
        Metric::Allocations => &mut figures.allocations,
        Metric::AllocatedBytes => &mut figures.allocated_bytes,
        Metric::PeakBytes => &mut figures.peak_bytes,
        Metric::Frees => &mut figures.frees,
        Metric::FreedBytes => &mut figures.freed_bytes,
        Metric::GrowthBlocks => &mut figures.growth_blocks,
        Metric::GrowthBytes => &mut figures.growth_bytes,
        Metric::RetainedBlocks => &mut figures.retained_blocks,
        Metric::RetainedBytes => &mut figures.retained_bytes,
        Metric::ChurnedBlocks => &mut figures.churned_blocks,
        Metric::ChurnedBytes => &mut figures.churned_bytes,
        Metric::Temporaries => &mut figures.temporaries,
        Metric::Reallocs => &mut figures.reallocs,
        Metric::AllocationsPerSecond => &mut figures.allocations_per_second,
        Metric::BytesPerSecond => &mut figures.bytes_per_second,
        Metric::UnreachableBytes => &mut figures.unreachable_bytes,
        Metric::UnreachableBlocks => &mut figures.unreachable_blocks,
    }
}
