//! A pool over time, from the coarsest points that fill the screen.

use super::scope;
use crate::model::heap::bucket_points;
use crate::query::overview::{gaps, pool_summary};
use crate::query::range::Range;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Point, Scope, Timeline, TimelineQuery};

const DEFAULT_POINTS: u32 = 500;
const MAX_POINTS: u32 = 20_000;

/// More than this many are not read from disk, however few coarse points there are.
const MAX_FINE_POINTS: u64 = 500_000;

pub fn timeline(run: &RunState, scope: &Scope, query: &TimelineQuery) -> Result<Timeline> {
    let model = &run.model;
    let pool = scope::pool(model, &scope.pool)?;
    let of_any_pool = Scope {
        pool: String::new(),
        ..scope.clone()
    };
    let Range { from_ns, to_ns, .. } = Range::unfiltered(run, &of_any_pool, "a pool's history")?;
    let wanted = if query.points == 0 {
        DEFAULT_POINTS
    } else {
        query.points.min(MAX_POINTS)
    } as usize;

    let all = model.history.coarse(pool);
    let first = all.partition_point(|point| point.end_ns < from_ns);
    let coarse = &all[first
        ..all
            .len()
            .min(all.partition_point(|point| point.end_ns < to_ns) + 1)
            .max(first)];
    let snapshots = coarse
        .iter()
        .fold(0, |sum: u64, point| sum.saturating_add(point.snapshots));
    let is_enough =
        coarse.len() >= wanted || snapshots == coarse.len() as u64 || snapshots > MAX_FINE_POINTS;

    let mut fine = Vec::new();
    let points = if is_enough || run.lost_after_ns().is_some() {
        coarse
    } else {
        // The last coarse point reaches beyond the range, and holds the fine one that straddles its end.
        let end_ns = coarse.last().map_or(to_ns, |point| point.end_ns);
        run.points(pool, from_ns..=end_ns, |point| fine.push(*point))?;
        &fine
    };
    let overlaps = |point: &&Point| {
        (point.end_ns > from_ns || from_ns == 0)
            && (point.start_ns < to_ns || point.end_ns <= to_ns)
    };
    let summary = pool_summary(model, pool);
    Ok(Timeline {
        from_ns,
        to_ns,
        points: at_most(wanted, points.iter().filter(overlaps)),
        gaps: gaps(model)
            .filter(|gap| gap.to_ns >= from_ns && gap.from_ns <= to_ns)
            .collect(),
        thinned_until_ns: model.thinned_until_ns,
        peak_bytes: summary.peak_bytes,
        peak_ns: summary.peak_ns,
    })
}

fn at_most<'a>(count: usize, points: impl Iterator<Item = &'a Point> + Clone) -> Vec<Point> {
    if points.clone().count() <= count {
        return points.copied().collect();
    }
    let ends = || points.clone().map(|point| point.end_ns);
    let span_ns = ends().max().unwrap_or(0) - ends().min().unwrap_or(0);
    // The width moves in steps, and the buckets lie at its multiples, so that a live chart stands still.
    let exact_ns = span_ns
        .checked_div(count as u64 - 1)
        .unwrap_or(u64::MAX / 4)
        .saturating_add(1);
    let width_ns = exact_ns
        .checked_next_multiple_of(1 << exact_ns.ilog2().saturating_sub(2))
        .unwrap_or(exact_ns);
    let mut merged = Vec::new();
    points.for_each(|point| bucket_points(&mut merged, width_ns, point));
    merged
}
