//! The peak, and the stacks that reached it.

use super::Selection;
use crate::model::program::SiteId;
use crate::query::stacks::{blamed_frame, stack_frames};
use crate::run::RunState;
use anyhow::{Result, ensure};
use heapline_proto::v1::{Figure, Peak, PeakMoment, PeakReach, Scope};
use std::collections::HashSet;

const MAX_MOMENTS: usize = 1000;

pub fn peak(run: &RunState, scope: &Scope) -> Result<Peak> {
    of_selection(&Selection::new(run, scope)?)
}

pub(super) fn of_selection(selection: &Selection) -> Result<Peak> {
    ensure!(
        selection.has(Figure::Peak),
        "this run has no figures for its peak"
    );
    let model = &selection.run.model;
    let pool = selection.to.pools.get(&selection.pool);
    let stack_of = |reach: &PeakReach| model.tables.sites[SiteId(reach.site)].stack;
    let mut seen = HashSet::new();
    let reaches = pool.iter().flat_map(|pool| &pool.peak_reaches);
    let mut reaches = reaches
        .filter(|reach| reach.site == 0 || selection.included[SiteId(reach.site)])
        .filter(|reach| seen.insert(stack_of(reach)));
    let moment = |reach: &PeakReach| PeakMoment {
        time_ns: reach.time_ns,
        site: reach.site,
        blamed: Some(blamed_frame(model, stack_of(reach))),
        stack: stack_frames(model, stack_of(reach)),
    };
    let moments = reaches.by_ref().take(MAX_MOMENTS).map(moment).collect();
    let mut coverage = selection.coverage.clone();
    if let more @ 1.. = reaches.count() {
        coverage
            .notes
            .push(format!("{more} more stacks reached the peak later."));
    }
    Ok(Peak {
        coverage: Some(coverage),
        bytes: pool.map_or(0, |pool| pool.totals.peak_bytes.cast_signed()),
        run: selection.run.id.clone(),
        process_id: model.info.process_id,
        moments,
    })
}
