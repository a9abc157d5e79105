//! The questions about time, each for the stretch that suits its grain.

use crate::query::range::Range;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{
    CallTree, CallTreeQuery, CounterTable, FrameStatistics, FramesQuery, LaneChart, LanesQuery,
    Scope, ThreadTable, ThreadsQuery, ZoneTable, ZonesQuery,
};

pub fn lanes(run: &RunState, scope: &Scope, query: &LanesQuery) -> Result<LaneChart> {
    let range = Range::unfiltered(run, scope, "lanes")?;
    Ok(run.time().lanes(range.exact(), query)?)
}

pub fn zones(run: &RunState, scope: &Scope, query: &ZonesQuery) -> Result<ZoneTable> {
    let range = Range::unfiltered(run, scope, "zones")?;
    Ok(ZoneTable {
        coverage: Some(range.coverage(range.exact())),
        ..run.time().zones(range.exact(), query)?
    })
}

pub fn threads(run: &RunState, scope: &Scope, query: &ThreadsQuery) -> Result<ThreadTable> {
    let range = Range::unfiltered(run, scope, "threads")?;
    Ok(ThreadTable {
        coverage: Some(range.coverage(range.exact())),
        ..run.time().threads(range.exact(), query)?
    })
}

pub fn call_tree(run: &RunState, scope: &Scope, query: &CallTreeQuery) -> Result<CallTree> {
    let range = Range::unfiltered(run, scope, "CPU samples")?;
    Ok(CallTree {
        coverage: Some(range.coverage(range.exact())),
        ..run.time().call_tree(range.exact(), query)?
    })
}

pub fn frames(run: &RunState, scope: &Scope, query: &FramesQuery) -> Result<FrameStatistics> {
    let range = Range::unfiltered(run, scope, "frames")?;
    let frames = range.frames()?;
    Ok(FrameStatistics {
        coverage: Some(range.coverage(frames)),
        ..run.time().frames(frames, query)?
    })
}

pub fn counters(run: &RunState, scope: &Scope) -> Result<CounterTable> {
    let range = Range::unfiltered(run, scope, "counters")?;
    let frames = range.frames()?;
    Ok(CounterTable {
        coverage: Some(range.coverage(frames)),
        ..run.time().counters(frames)?
    })
}
