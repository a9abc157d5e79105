//! What a recording lacks, as the ends of sentences about it.

use crate::model::Model;
use crate::words::span;

/// Totals since the start are exact in spite of gaps and thinning.
pub(super) fn losses_after_warm_up(model: &Model, from_ns: u64) -> impl Iterator<Item = String> {
    let thinned = (from_ns < model.thinned_until_ns).then(|| {
        let until = span(model.thinned_until_ns);
        format!("was thinned until {until}, past the end of the warm-up")
    });
    let losses = gap_after(model, from_ns).into_iter().chain(thinned);
    losses.filter(move |_| from_ns > 0)
}

pub(super) fn gap_after(model: &Model, time_ns: u64) -> Option<String> {
    let gap = model.position.gaps.iter().find(|gap| gap.to_ns > time_ns)?;
    let [from, to] = [gap.from_ns, gap.to_ns].map(span);
    Some(format!("has a gap from {from} to {to}"))
}
