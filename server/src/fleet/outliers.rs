//! Finds the processes that hold far more than their peers.

use super::summary::Process;
use std::collections::HashMap;

/// With fewer processes, nothing says which of them is the odd one.
const MIN_PEERS: usize = 3;

/// An outlier is above the median by so many median deviations, and by a quarter of the median. Unlike a
/// mean and a standard deviation, these are not moved by the outliers themselves.
const DEVIATIONS: i64 = 5;

#[derive(Clone, Copy)]
struct Spread {
    median: i64,
    /// `None` with too few peers.
    limit: Option<i64>,
}

impl Spread {
    fn of(mut bytes: Vec<i64>) -> Self {
        let middle = |values: &mut [i64]| *values.select_nth_unstable((values.len() - 1) / 2).1;
        let median = middle(&mut bytes);
        bytes
            .iter_mut()
            .for_each(|bytes| *bytes = bytes.saturating_sub(median).saturating_abs());
        let margin = middle(&mut bytes)
            .saturating_mul(DEVIATIONS)
            .max(median / 4);
        Self {
            median,
            limit: (bytes.len() >= MIN_PEERS).then_some(median.saturating_add(margin)),
        }
    }
}

/// Versions are judged apart, so that a rollout does not make outliers of all that have the new one.
pub(super) fn mark(processes: &mut [Process]) {
    if processes.is_empty() {
        return;
    }
    let all = Spread::of(processes.iter().map(|process| process.live_bytes).collect());
    let mut versions = HashMap::<String, Vec<i64>>::new();
    for process in &*processes {
        versions
            .entry(process.version.clone())
            .or_default()
            .push(process.live_bytes);
    }
    let versions: HashMap<_, _> = versions
        .into_iter()
        .map(|(version, bytes)| (version, Spread::of(bytes)))
        .collect();
    for process in processes {
        let peers = Some(versions[&process.version])
            .filter(|peers| peers.limit.is_some())
            .unwrap_or(all);
        process.median_live_bytes = peers.median;
        process.outlier = peers.limit.is_some_and(|limit| process.live_bytes > limit);
    }
}
