//! Sizes, lifetimes and ages, and the figures of gprofng's heap reports, over one run or several.

use super::stacks::by_stack;
use super::{Selection, peak, tally};
use crate::model::heap::BucketCounts;
use crate::parallel::join;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::size_bucket;
use heapline_proto::v1::{Scope, Statistics, StatisticsQuery};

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
pub fn statistics(
    runs: &[&RunState],
    scope: &Scope,
    query: &StatisticsQuery,
) -> Result<Statistics> {
    let selections = runs
        .iter()
        .map(|run| Selection::new(run, scope))
        .collect::<Result<Vec<_>>>()?;
    let copies = selections.clone();
    let (answer, stacks) = join(
        || histograms_and_peak(selections, query),
        || by_stack(copies, query),
    );
    let (mut answer, stacks) = (answer?, stacks?);
    if let (Some(sizes), Some(total)) = (&mut answer.allocations, &stacks.total) {
        sizes.bytes = total.allocated_bytes.map(i64::cast_unsigned);
    }
    Ok(Statistics {
        total: stacks.total,
        stack_count: stacks.count,
        stacks: stacks.top,
        ..answer
    })
}

fn histograms_and_peak(selections: Vec<Selection>, query: &StatisticsQuery) -> Result<Statistics> {
    let mut answer = Statistics::default();
    let mut tallies = [(); 4].map(|()| Some(BucketCounts::default()));
    for mut selection in selections {
        for (sum, tally) in tallies.iter_mut().zip(tally::tallies(&mut selection)?) {
            *sum = sum.take().zip(tally).map(|(sum, tally)| sum.plus(&tally));
        }
        if let Ok(peak) = peak::of_selection(&selection)
            && answer
                .peak
                .as_ref()
                .is_none_or(|highest| peak.bytes > highest.bytes)
        {
            answer.peak = Some(peak);
        }
        let Some(coverage) = &mut answer.coverage else {
            answer.coverage = Some(selection.coverage);
            continue;
        };
        coverage.estimated |= selection.coverage.estimated;
        for note in selection.coverage.notes {
            if !coverage.notes.contains(&note) {
                coverage.notes.push(note);
            }
        }
    }

    let size_bounds: Vec<u64> = match query.gprofng {
        true => GPROFNG_BOUNDS.into(),
        false => (0..64)
            .flat_map(|shift| [1 << shift, size_bucket((1 << shift) + 1)])
            .collect(),
    };
    let time_bounds: Vec<u64> = (0..64).map(|shift| 1 << shift).collect();
    let [allocations, lifetimes, live, ages] = tallies;
    answer.allocations = allocations.map(|tally| tally.histogram(&size_bounds, false));
    answer.lifetimes = lifetimes.map(|tally| tally.histogram(&time_bounds, false));
    answer.live = live.map(|tally| tally.histogram(&size_bounds, true));
    answer.ages = ages.map(|tally| tally.histogram(&time_bounds, true));
    Ok(answer)
}
