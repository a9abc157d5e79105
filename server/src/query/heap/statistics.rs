//! Sizes, lifetimes and ages, and the figures of gprofng's heap reports, over one run or several.

use super::stacks::by_stack;
use super::tally::{Tallies, tallies};
use super::{Selection, peak};
use crate::model::heap::BucketCounts;
use crate::parallel::join;
use crate::query::range::{Range, seconds};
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
    let select = |(&run, scope)| Selection::new(run, scope);
    let selections = runs.iter().map(|run| (run, scope)).map(select);
    let (answer, lagging) = of_selections(selections.collect::<Result<_>>()?, query)?;
    if !lagging.contains(&true) {
        return Ok(answer);
    }
    let (mut scopes, mut notes) = (vec![scope.clone(); runs.len()], Vec::new());
    for ((run, scope), _) in runs
        .iter()
        .zip(&mut scopes)
        .zip(lagging)
        .filter(|row| row.1)
    {
        let [from_ns, to_ns] = Range::new(run, scope)?.histogram_cuts()?;
        if from_ns == to_ns {
            notes.push("The program has sent no histograms for this range.".to_owned());
            continue;
        }
        (scope.from_ns, scope.to_ns) = (Some(from_ns), Some(to_ns));
        scope.live_at_ns = scope.live_at_ns.map(|time_ns| time_ns.max(to_ns));
        let [from, to] = [from_ns, to_ns].map(seconds);
        notes.push(format!(
            "These figures are for {from} to {to}, because the program's SDK sends histograms only once a second."
        ));
    }
    let selections = runs.iter().zip(&scopes).map(select);
    let (mut answer, _) = of_selections(selections.collect::<Result<_>>()?, query)?;
    answer.coverage.get_or_insert_default().notes.extend(notes);
    Ok(answer)
}

/// Also tells, for each selection, whether its histograms lag its totals.
fn of_selections(
    selections: Vec<Selection>,
    query: &StatisticsQuery,
) -> Result<(Statistics, Vec<bool>)> {
    let copies = selections.clone();
    let (answer, stacks) = join(
        || histograms_and_peak(selections, query),
        || by_stack(copies, query),
    );
    let ((mut answer, lagging), stacks) = (answer?, stacks?);
    if let (Some(sizes), Some(total)) = (&mut answer.allocations, &stacks.total) {
        sizes.bytes = total.allocated_bytes.map(i64::cast_unsigned);
    }
    (answer.total, answer.stack_count, answer.stacks) = (stacks.total, stacks.count, stacks.top);
    Ok((answer, lagging))
}

fn histograms_and_peak(
    selections: Vec<Selection>,
    query: &StatisticsQuery,
) -> Result<(Statistics, Vec<bool>)> {
    let (mut answer, mut lagging) = (Statistics::default(), Vec::new());
    let mut sums = [(); 4].map(|()| Some(BucketCounts::default()));
    let mut has_extremes = true;
    for mut selection in selections {
        let Tallies { counts, lags } = tallies(&mut selection)?;
        lagging.push(lags);
        answer.lifetimes_estimated |= selection.run.model.info.lifetimes_estimated;
        has_extremes &= counts[0]
            .as_ref()
            .is_none_or(|sizes| sizes.total() == 0 || sizes.extremes().is_some());
        for (sum, tally) in sums.iter_mut().zip(counts) {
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
    let [mut allocations, lifetimes, live, ages] = sums;
    if let Some(sizes) = allocations.as_mut().filter(|_| !has_extremes) {
        sizes.set_extremes(None);
    }
    answer.allocations = allocations.map(|tally| tally.histogram(&size_bounds, false));
    answer.lifetimes = lifetimes.map(|tally| tally.histogram(&time_bounds, false));
    answer.live = live.map(|tally| tally.histogram(&size_bounds, true));
    answer.ages = ages.map(|tally| tally.histogram(&time_bounds, true));
    Ok((answer, lagging))
}
