//! Recognises memory that has filled up and now stays level, as a cache does.

use super::shape::median;
use std::ops::Range;

pub(super) const LEAST_BYTES: f64 = 256.0 * 1024.0;
const LEAST_FILL_SECONDS: f64 = 4.0;
const LEAST_LEVEL_SECONDS: f64 = 10.0;

pub(super) struct Plateau {
    /// The steps in which it filled. It has been level since.
    pub fill: Range<usize>,
    pub bytes: f64,
    /// The level also falls, so entries come and go.
    pub evicts: bool,
}

/// Takes the same steps as [`super::shape::growth`].
pub(super) fn plateau(starts: &[f64], work: &[f64], lows: &[f64]) -> Option<Plateau> {
    let (steps, now) = (lows.len(), *starts.last()?);
    // The first step has what the site allocates all at once.
    let base = *lows.get(1)?;
    let recent = starts.partition_point(|&start| start < now - LEAST_LEVEL_SECONDS);
    let top = median(&mut lows[recent.min(steps - 1)..].to_vec());
    let bytes = Some(top - base).filter(|&bytes| bytes >= LEAST_BYTES)?;
    let share = |step: usize| (lows[step] - base) / bytes;
    let full = (1..steps).find(|&step| share(step) >= 0.95)?;
    let first = (1..full).rfind(|&step| share(step) <= 0.02)?;

    let rises = Vec::from_iter((first + 1..=full).filter(|&step| lows[step] > lows[step - 1]));
    let waits = rises.windows(2).map(|two| starts[two[1]] - starts[two[0]]);
    let (fill_seconds, level_seconds) = (starts[full] - starts[first], now - starts[full]);
    // A staircase, or a vector that doubles, may only be between two steps.
    let patience = waits.fold(fill_seconds / 3.0, |most, wait| most.max(2.5 * wait));
    let is_gradual = rises.len() >= 3
        && (rises.iter()).all(|&step| share(step) - share(step - 1) < 0.6)
        && fill_seconds >= LEAST_FILL_SECONDS;
    if !is_gradual
        || level_seconds < patience.max(LEAST_LEVEL_SECONDS)
        || (full..steps).any(|step| share(step) < 0.8)
    {
        return None;
    }

    let falls = lows[full..].windows(2).filter(|two| two[1] < two[0]);
    let evicts = falls.count() >= ((steps - full) / 5).max(2);
    let mean_share = |from: f64, to: f64| {
        let within = |step: usize| (starts[step + 1].min(to) - starts[step].max(from)).max(0.0);
        let sum: f64 = (full..steps).map(|step| share(step) * within(step)).sum();
        sum / (to - from)
    };
    let middle = now - level_seconds / 2.0;
    let drift = mean_share(middle, now) - mean_share(starts[full], middle);
    // A leak is level too while its program is idle.
    let pace = |from: usize, to: usize| (work[to] - work[from]) / (starts[to] - starts[from]);
    let is_busy = !work.is_empty() && pace(full, steps) > pace(first, full) / 2.0;
    (drift < if evicts { 0.06 } else { 0.015 } && (evicts || is_busy)).then_some(Plateau {
        fill: first..full,
        bytes,
        evicts,
    })
}
