//! The questions of `view.proto`. The dashboard, the API, reports and exports all ask here.
//!
//! Invariant: a query only reads a run, and does no network I/O.

mod blocks;
pub mod budget;
mod diff;
mod figures;
mod findings;
pub mod flame;
mod frames;
mod overview;
mod peak;
mod scope;
mod sites;
mod source;
mod stacks;
mod statistics;
mod tally;
mod timeline;

pub use blocks::blocks;
pub use diff::{diff, diff_flame};
pub use figures::{SiteFigures, all_metrics, default_metric, figure, metric_name};
pub use findings::findings;
pub use flame::flame;
pub use frames::{describe, stack, stack_frames};
pub use overview::{overview, summary};
pub use peak::peak;
pub use scope::{Selection, time_interval, time_range};
pub use sites::sites;
pub use source::{SourceRoots, source};
pub use statistics::statistics;
pub use timeline::timeline;

use crate::run::RunState;
use anyhow::{Result, bail};
use heapline_proto::v1::Scope;
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;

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
