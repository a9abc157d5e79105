//! The questions of `view.proto`. The dashboard, the API, reports and exports all ask here.
//!
//! Invariant: a query only reads a run, and does no network I/O.

pub mod budget;
pub mod findings;
pub mod heap;
mod overview;
pub mod stacks;
pub mod time;

pub use overview::{overview, summary};

use crate::run::RunState;
use anyhow::{Result, bail};
use findings::findings;
use heap::{blocks, flame, peak, sites, statistics, time_interval, timeline};
use heapline_proto::v1::Scope;
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use stacks::stack;

/// Answers any question that is about one run.
pub fn answer(run: &RunState, scope: &Scope, query: &Query) -> Result<Kind> {
    Ok(match query {
        Query::Runs(_) => bail!("this question is not about one run"),
        Query::Overview(_) => Kind::Overview(overview(run)),
        Query::Timeline(query) => Kind::Timeline(timeline(run, scope, query)?),
        Query::Sites(query) => Kind::Sites(sites(run, scope, query)?),
        Query::Flame(query) => Kind::Flame(flame(run, scope, query)?),
        Query::Stack(query) => Kind::Stack(stack(run, query)?),
        Query::Findings(query) => Kind::Findings(findings(run, query)?),
        Query::Peak(_) => Kind::Peak(peak(run, scope)?),
        Query::Blocks(query) => Kind::Blocks(blocks(run, scope, query)?),
        Query::Statistics(query) => Kind::Statistics(statistics(&[run], scope, query)?),
        Query::Lanes(query) => Kind::Lanes(run.time().lanes(time_interval(run, scope)?, query)?),
        Query::Zones(query) => Kind::Zones(run.time().zones(time_interval(run, scope)?, query)?),
        Query::Frames(query) => Kind::Frames(run.time().frames(time_interval(run, scope)?, query)?),
        Query::Counters(_) => Kind::Counters(run.time().counters(time_interval(run, scope)?)?),
        Query::Threads(query) => {
            Kind::Threads(run.time().threads(time_interval(run, scope)?, query)?)
        }
        Query::Cpu(query) => Kind::Cpu(run.time().call_tree(time_interval(run, scope)?, query)?),
        _ => bail!("this server does not know that question"),
    })
}

/// Sorts and keeps one page of `items`, in time linear in the rest.
fn page<T>(
    items: &mut Vec<T>,
    offset: u32,
    limit: u32,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) {
    let end = page_end(offset, limit);
    if end < items.len() {
        items.select_nth_unstable_by(end, &order);
        items.truncate(end);
    }
    let offset = items.len().min(offset as usize);
    if 0 < offset && offset < items.len() {
        items.select_nth_unstable_by(offset, &order);
    }
    items.drain(..offset);
    items.sort_unstable_by(order);
}

fn page_end(offset: u32, limit: u32) -> usize {
    offset as usize + if limit == 0 { 100 } else { limit as usize }
}
