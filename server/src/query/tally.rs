//! Counts a selection's allocations, frees and live blocks by size and by time.

use super::Selection;
use super::scope::missing_detail;
use crate::model::{Block, Bucket, Ledger, bucket_rows};
use crate::run::join;
use anyhow::Result;
use heapline_proto::blocks_per_sample;
use heapline_proto::columns::{cell, from_deltas};
use heapline_proto::v1::{Figure, Histogram, HistogramBucket};
use std::collections::BTreeMap;

#[derive(Clone)]
pub(super) struct Tally {
    /// A count and bytes, by [`Bucket`].
    buckets: [[u64; 2]; Bucket::COUNT],
    /// The smallest is above the largest while there is none.
    extremes: (u64, u64),
}

impl Default for Tally {
    fn default() -> Self {
        Self { buckets: [[0; 2]; Bucket::COUNT], extremes: (u64::MAX, 0) }
    }
}

impl Tally {
    fn count(&mut self, bucket: Bucket, count: u64, bytes: u64) {
        let sums = &mut self.buckets[bucket.index()];
        *sums = [sums[0].wrapping_add(count), sums[1].wrapping_add(bytes)];
    }

    fn widen(&mut self, (smallest, largest): (u64, u64)) {
        if smallest < self.extremes.0 || largest > self.extremes.1 {
            self.extremes = (self.extremes.0.min(smallest), self.extremes.1.max(largest));
        }
    }

    fn used(&self) -> impl Iterator<Item = (Bucket, [u64; 2])> {
        Bucket::all().map(|bucket| (bucket, self.buckets[bucket.index()])).filter(|(_, sums)| sums[0] != 0)
    }

    pub fn plus(mut self, other: &Self) -> Self {
        other.used().for_each(|(bucket, [count, bytes])| self.count(bucket, count, bytes));
        self.widen(other.extremes);
        self
    }

    pub fn histogram(&self, bounds: &[u64], with_bytes: bool) -> Histogram {
        let mut merged = BTreeMap::new();
        for (bucket, [count, bytes]) in self.used() {
            let place = bounds.partition_point(|&bound| bound < bucket.up_to());
            let from = place.checked_sub(1).map_or(0, |lower| bounds[lower] + 1);
            let up_to = bounds.get(place).copied().unwrap_or(u64::MAX);
            let sum = merged.entry(up_to).or_insert(HistogramBucket { from, up_to, count: 0, bytes: None });
            sum.count = sum.count.wrapping_add(count);
            sum.bytes = with_bytes.then(|| sum.bytes.unwrap_or(0).wrapping_add(bytes));
        }
        let total = |field: usize| self.used().map(|(_, sums)| sums[field]).fold(0, u64::wrapping_add);
        let extremes = Some(self.extremes).filter(|(smallest, largest)| smallest <= largest);
        Histogram {
            buckets: merged.into_values().collect(),
            count: total(0),
            bytes: with_bytes.then(|| total(1)),
            smallest: extremes.map(|extremes| extremes.0),
            largest: extremes.map(|extremes| extremes.1),
        }
    }
}

/// The sizes of the range's allocations, the lifetimes of its frees, and the sizes and the ages of the
/// retained blocks, as far as the run knows each.
pub(super) fn tallies(selection: &mut Selection) -> Result<[Option<Tally>; 4]> {
    let live = selection.ledger_when_live()?;
    let (counted, retained) = join(|| counted(selection), || retained(selection, &live));
    let ([allocations, lifetimes], ([sizes, ages], note)) = (counted?, retained?);
    selection.coverage.notes.extend(note);
    Ok([allocations, lifetimes, sizes, ages])
}

fn counted(selection: &Selection) -> Result<[Option<Tally>; 2]> {
    let (start_ns, end_ns) = (selection.has_start().then_some(selection.from.time_ns), selection.to.time_ns);
    if start_ns.iter().chain([&end_ns]).any(|&time| missing_detail(selection.run, time).is_some()) {
        return Ok([None, None]);
    }
    let until = |time_ns| counted_until(selection, time_ns);
    let (after, before) = join(|| until(end_ns), || start_ns.map(until));
    let mut tallies = after?;
    for (tally, before) in tallies.iter_mut().zip(before.transpose()?.into_iter().flatten()) {
        before.used().for_each(|(bucket, [count, _])| tally.count(bucket, count.wrapping_neg(), 0));
    }
    let [sizes, lifetimes] = tallies;
    Ok([selection.has(Figure::Sizes).then_some(sizes), selection.has(Figure::Lifetimes).then_some(lifetimes)])
}

fn counted_until(selection: &Selection, time_ns: u64) -> Result<[Tally; 2]> {
    let (mut sizes, mut lifetimes) = (Tally::default(), Tally::default());
    let model = &selection.run.model;
    let includes = |site: u32| selection.included[site as usize];
    let histograms = &model.histograms;
    if let Some(later) = histograms.added_since(time_ns) {
        let undone = later.clone().map(|addition| ([&addition.sizes, &addition.lifetimes], u64::MAX));
        for (counts, sign) in undone.chain([([&histograms.sizes, &histograms.lifetimes], 1)]) {
            for (tally, counts) in [&mut sizes, &mut lifetimes].into_iter().zip(counts) {
                let rows = counts.rows().filter(|row| includes(row.0));
                rows.for_each(|(_, bucket, count)| tally.count(bucket, count.wrapping_mul(sign), 0));
            }
        }
        histograms.extremes_before(later).filter(|row| includes(row.0)).for_each(|row| sizes.widen(row.1));
        return Ok([sizes, lifetimes]);
    }
    let includes = |site: u32| selection.included.get(site as usize) == Some(&true);
    selection.run.histograms_until(time_ns, |counts, replaces| {
        if replaces {
            (sizes, lifetimes) = Default::default();
        }
        let rows = |buckets| bucket_rows(buckets).filter(|row| includes(row.0));
        rows(&counts.sizes).for_each(|(_, up_to, count)| sizes.count(Bucket::of_size(up_to), count, 0));
        rows(&counts.lifetimes)
            .for_each(|(_, up_to, count)| lifetimes.count(Bucket::of_time(up_to), count, 0));
        for (row, _) in from_deltas(&counts.site_delta).enumerate().filter(|&(_, site)| includes(site)) {
            sizes.widen((cell(&counts.smallest, row), cell(&counts.largest, row)));
        }
    })?;
    Ok([sizes, lifetimes])
}

fn retained(selection: &Selection, live: &Ledger) -> Result<([Option<Tally>; 2], Option<String>)> {
    if !selection.has(Figure::Blocks) || missing_detail(selection.run, live.time_ns).is_some() {
        return Ok(([None, None], None));
    }
    let (sample_bytes, time_ns) = (selection.sample_bytes(), live.time_ns);
    let add = move |[sizes, ages]: &mut [Tally; 2], block: &Block| {
        let (size, age_ns) = (block.size, time_ns.saturating_sub(block.born_ns));
        let count = blocks_per_sample(sample_bytes, size);
        sizes.count(Bucket::of_size(size), count, count.wrapping_mul(size));
        sizes.widen((size, size));
        ages.count(Bucket::of_time(age_ns), count, count.wrapping_mul(size));
        ages.widen((age_ns, age_ns));
    };
    let (parts, note) = selection.retained_blocks(live, |_| true, Default::default, add)?;
    let sum = |index: usize| Some(parts.iter().fold(Tally::default(), |sum, part| sum.plus(&part[index])));
    Ok(([sum(0), sum(1)], note))
}
