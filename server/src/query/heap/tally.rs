//! Counts a selection's allocations, frees and live blocks by size and by time.

use super::Selection;
use crate::model::heap::{Block, Bucket, BucketCounts, Ledger};
use crate::parallel::join;
use crate::query::range::missing_detail;
use crate::run::Counted;
use anyhow::Result;
use heapline_proto::blocks_per_sample;
use heapline_proto::v1::Figure;

/// The sizes of the range's allocations, the lifetimes of its frees, and the sizes and the ages of the
/// retained blocks, as far as the run knows each.
pub(super) fn tallies(selection: &mut Selection) -> Result<[Option<BucketCounts>; 4]> {
    let live = selection.ledger_when_live()?;
    let (counted, retained) = join(|| counted(selection), || retained(selection, &live));
    let ([allocations, lifetimes], ([sizes, ages], note)) = (counted?, retained?);
    selection.coverage.notes.extend(note);
    Ok([allocations, lifetimes, sizes, ages])
}

fn counted(selection: &Selection) -> Result<[Option<BucketCounts>; 2]> {
    let (start_ns, end_ns) = (
        selection.has_start().then_some(selection.from.time_ns),
        selection.to.time_ns,
    );
    if start_ns
        .iter()
        .chain([&end_ns])
        .any(|&time| missing_detail(selection.run, time).is_some())
    {
        return Ok([None, None]);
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
    let mut tallies = after?;
    for (tally, before) in tallies
        .iter_mut()
        .zip(before.transpose()?.into_iter().flatten())
    {
        tally.take_away(&before);
    }
    let [sizes, lifetimes] = tallies;
    Ok([
        selection.has(Figure::Sizes).then_some(sizes),
        selection.has(Figure::Lifetimes).then_some(lifetimes),
    ])
}

fn retained(
    selection: &Selection,
    live: &Ledger,
) -> Result<([Option<BucketCounts>; 2], Option<String>)> {
    if !selection.has(Figure::Blocks) || missing_detail(selection.run, live.time_ns).is_some() {
        return Ok(([None, None], None));
    }
    let (sample_bytes, time_ns) = (selection.sample_bytes(), live.time_ns);
    let add = move |[sizes, ages]: &mut [BucketCounts; 2], block: &Block| {
        let (size, age_ns) = (block.size, time_ns.saturating_sub(block.born_ns));
        let count = blocks_per_sample(sample_bytes, size);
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
