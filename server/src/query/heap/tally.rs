//! Counts a selection's allocations, frees and live blocks by size and by time.

use super::Selection;
use crate::model::heap::{Block, Bucket, BucketCounts, Ledger};
use crate::parallel::join;
use crate::query::range::missing_detail;
use crate::run::Counted;
use anyhow::Result;
use heapline_proto::v1::Figure;

#[derive(Default)]
pub(super) struct Tallies {
    /// The sizes of the range's allocations, the lifetimes of its frees, and the sizes and the ages of the
    /// retained blocks, as far as the run knows each.
    pub counts: [Option<BucketCounts>; 4],
    /// Sizes and lifetimes are left out, because they were not counted up to the range's cuts.
    pub lags: bool,
}

pub(super) fn tallies(selection: &mut Selection) -> Result<Tallies> {
    let live = selection.ledger_when_live()?;
    let (counted, retained) = join(|| counted(selection), || retained(selection, &live));
    let (mut tallies, ([sizes, ages], note)) = (counted?, retained?);
    selection.coverage.notes.extend(note);
    (tallies.counts[2], tallies.counts[3]) = (sizes, ages);
    Ok(tallies)
}

fn counted(selection: &Selection) -> Result<Tallies> {
    let (start_ns, end_ns) = (
        selection.has_start().then_some(selection.from.time_ns),
        selection.to.time_ns,
    );
    if start_ns
        .iter()
        .chain([&end_ns])
        .any(|&time| missing_detail(selection.run, time).is_some())
    {
        return Ok(Tallies::default());
    }
    let (included, pool) = (&selection.included, selection.pool);
    let mut sites = selection.run.model.tables.sites.iter().skip(1);
    let whole_pool = sites
        .all(|(id, site)| included[id] || site.pool != pool)
        .then_some(pool);
    let until = |time_ns| {
        selection.run.tallies_until(
            time_ns,
            Counted {
                included,
                whole_pool,
            },
        )
    };
    let (after, before) = join(|| until(end_ns), || start_ns.map(until));
    let (after, before) = (after?, before.transpose()?.unwrap_or_default());
    if !is_in_step(selection, &after, &selection.to)
        || !is_in_step(selection, &before, &selection.from)
    {
        return Ok(Tallies {
            lags: true,
            ..Tallies::default()
        });
    }
    let [mut sizes, mut lifetimes] = after;
    sizes.take_away(&before[0]);
    lifetimes.take_away(&before[1]);
    sizes.set_extremes(extremes(selection, &sizes, &before[0])?);
    let counts = [
        selection.has(Figure::Sizes).then_some(sizes),
        selection.has(Figure::Lifetimes).then_some(lifetimes),
        None,
        None,
    ];
    Ok(Tallies {
        counts,
        lags: false,
    })
}

/// Whether the histograms until a cut have counted each allocation and free of its totals.
fn is_in_step(selection: &Selection, [sizes, lifetimes]: &[BucketCounts; 2], cut: &Ledger) -> bool {
    let (allocations, live) =
        selection
            .sites()
            .map(|site| cut.site(site))
            .fold((0u64, 0i64), |sum, site| {
                (
                    sum.0.wrapping_add_signed(site.allocations),
                    sum.1.wrapping_add(site.live_blocks),
                )
            });
    (!selection.has(Figure::Sizes) || sizes.total() == allocations)
        && (!selection.has(Figure::Lifetimes)
            || lifetimes.total() == allocations.wrapping_sub(live.cast_unsigned()))
}

/// Those of the range alone. `sizes` has the range's counts, but the extremes since the run began.
fn extremes(
    selection: &Selection,
    sizes: &BucketCounts,
    before: &BucketCounts,
) -> Result<Option<(u64, u64)>> {
    let Some(limits) = sizes.size_limits() else {
        return Ok(None);
    };
    let are_new = |(old, now): ((u64, u64), (u64, u64))| now.0 < old.0 && now.1 > old.1;
    if limits.0 == limits.1 || before.extremes().zip(sizes.extremes()).is_none_or(are_new) {
        return Ok(Some(limits));
    }
    let cuts = selection.from.time_ns..selection.to.time_ns;
    Ok(selection
        .run
        .size_extremes(cuts, &selection.included, sizes.total(), limits)?)
}

fn retained(
    selection: &Selection,
    live: &Ledger,
) -> Result<([Option<BucketCounts>; 2], Option<String>)> {
    if !selection.has(Figure::Blocks) || missing_detail(selection.run, live.time_ns).is_some() {
        return Ok(([None, None], None));
    }
    let (weigh, time_ns) = (selection.weigher(), live.time_ns);
    let add = move |[sizes, ages]: &mut [BucketCounts; 2], block: &Block| {
        let (size, age_ns) = (block.size, time_ns.saturating_sub(block.born_ns));
        let count = weigh(block);
        sizes.count(Bucket::of_size(size), count, count.wrapping_mul(size));
        sizes.widen((size, size));
        ages.count(Bucket::of_time(age_ns), count, count.wrapping_mul(size));
        ages.widen((age_ns, age_ns));
    };
    let (parts, note) = selection.retained_blocks(live, |_| true, Default::default, add)?;
    let sum = |index: usize| {
        Some(
            parts
                .iter()
                .fold(BucketCounts::default(), |sum, part| sum.plus(&part[index])),
        )
    };
    Ok(([sum(0), sum(1)], note))
}
