//! The questions of `view.proto`. The dashboard, the API, reports and exports all ask here.
//!
//! Invariant: a query only reads a run, and does no network I/O.

pub mod budget;
pub mod findings;
pub mod heap;
pub mod holders;
mod overview;
pub mod processes;
pub mod range;
pub mod resident;
pub mod search;
pub mod stacks;
mod table;
pub mod time;

pub use overview::{overview, summary};

use crate::model::program::BlameRules;
use crate::run::RunState;
use anyhow::{Result, bail};
use findings::findings;
use heap::{blocks, flame, peak, sites, statistics, timeline};
use heapline_proto::v1::Scope;
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use stacks::stack;

/// The run under the scope's rules of blame, if it has any.
pub fn with_blame_rules(mut run: RunState, scope: &Scope) -> RunState {
    let rules = BlameRules::of(scope);
    if rules != BlameRules::default() {
        run.model.blame_rules = rules.into();
    }
    run
}

/// Answers any question that is about one run.
pub fn answer(run: &RunState, scope: &Scope, query: &Query) -> Result<Kind> {
    Ok(match query {
        Query::Runs(_) => bail!("this question is not about one run"),
        Query::Overview(_) => Kind::Overview(overview(run)),
        Query::Timeline(query) => Kind::Timeline(timeline(run, scope, query)?),
        Query::Sites(query) => Kind::Sites(sites(run, scope, query)?),
        Query::Flame(query) => Kind::Flame(flame(run, scope, query)?),
        Query::Stack(query) => Kind::Stack(stack(run, query)?),
        Query::Findings(query) => Kind::Findings(findings(run, scope, query)?),
        Query::Peak(_) => Kind::Peak(peak(run, scope)?),
        Query::Blocks(query) => Kind::Blocks(blocks(run, scope, query)?),
        Query::Statistics(query) => Kind::Statistics(statistics(&[run], scope, query)?),
        Query::Resident(query) => Kind::Resident(resident::resident(run, scope, query)?),
        Query::Scans(_) => Kind::Scans(holders::scans(run)),
        Query::Holders(query) => Kind::Holders(holders::holders(run, scope, query)?),
        Query::Lanes(query) => Kind::Lanes(time::lanes(run, scope, query)?),
        Query::Zones(query) => Kind::Zones(time::zones(run, scope, query)?),
        Query::Frames(query) => Kind::Frames(time::frames(run, scope, query)?),
        Query::Counters(_) => Kind::Counters(time::counters(run, scope)?),
        Query::Threads(query) => Kind::Threads(time::threads(run, scope, query)?),
        Query::Cpu(query) => Kind::Cpu(time::call_tree(run, scope, query)?),
        Query::Waits(query) => Kind::Waits(time::waits(run, scope, query)?),
        _ => bail!("this server does not know that question"),
    })
}
