//! The questions about time, each for the stretch that suits its grain.

use crate::query::range::Range;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::OPEN_SPANS_SUFFIX;
use heapline_proto::v1::{
    CallTree, CallTreeQuery, CounterTable, FrameStatistics, FramesQuery, LaneChart, LanesQuery,
    Scope, ThreadTable, ThreadsQuery, TreeClock, ZoneTable, ZonesQuery,
};

pub fn lanes(run: &RunState, scope: &Scope, query: &LanesQuery) -> Result<LaneChart> {
    let range = Range::unfiltered(run, scope, "lanes")?;
    Ok(run.time().lanes(range.exact(), query)?)
}

pub fn zones(run: &RunState, scope: &Scope, query: &ZonesQuery) -> Result<ZoneTable> {
    let range = Range::unfiltered(run, scope, "zones")?;
    let (time, names) = (run.time(), run.model.tables.names.rows());
    let mut table = time.zones(range.exact(), query)?;
    if names.iter().any(|name| name.ends_with(OPEN_SPANS_SUFFIX)) {
        let spans = time.spans(range.frames()?)?;
        for zone in &mut table.zones {
            zone.spans = spans.get(zone.name.as_str()).copied();
        }
    }
    table.coverage = Some(range.coverage(range.exact()));
    Ok(table)
}

pub fn threads(run: &RunState, scope: &Scope, query: &ThreadsQuery) -> Result<ThreadTable> {
    let range = Range::unfiltered(run, scope, "threads")?;
    Ok(ThreadTable {
        coverage: Some(range.coverage(range.exact())),
        ..run.time().threads(range.exact(), query)?
    })
}

pub fn call_tree(run: &RunState, scope: &Scope, query: &CallTreeQuery) -> Result<CallTree> {
    let subject = match query.clock() {
        TreeClock::Cpu => "CPU samples",
        _ => "a call tree of waits",
    };
    let range = Range::unfiltered(run, scope, subject)?;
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
