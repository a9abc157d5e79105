//! What deserves attention in a run.
//!
//! Invariant: the cost follows neither the run's length nor, beyond one pass over the ledger, its sites.
//! Growth is read from the model's trends, and all else from a few short stretches of detail.

mod churn;
mod explanation;
mod growth;
mod hitch;
mod shape;
#[cfg(test)]
mod tests;

pub(super) use explanation::explain_frame;

use super::stacks::blamed_frame;
use crate::model::Model;
use crate::model::program::{PoolId, SiteId};
use crate::model::time::Interval;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Figure, Finding, FindingKind, Findings, FindingsQuery, FramesQuery};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::cmp::Reverse;

const DEFAULT_LIMIT: usize = 20;
const MOST_OF_A_KIND: usize = 10;

pub fn findings(run: &RunState, query: &FindingsQuery) -> Result<Findings> {
    let frames = run.time().frames(
        Interval::ALL,
        &FramesQuery {
            limit: hitch::LISTED,
        },
    )?;
    // Each of these lists its own findings by weight, and the sort keeps that order.
    let mut findings = growth::of_sites(run);
    findings.extend(growth::of_resident_set(run));
    findings.extend(hitch::slow_frames(run, &frames)?);
    findings.extend(churn::findings(run, frames.median_ns)?);
    findings.sort_by_key(|finding| Reverse(finding.severity));
    let count = findings.len() as u32;
    findings.truncate(if query.limit == 0 {
        DEFAULT_LIMIT
    } else {
        query.limit as usize
    });
    Ok(Findings {
        findings,
        count,
        notes: notes(run),
    })
}

fn notes(run: &RunState) -> Vec<String> {
    let model = &run.model;
    if !model.has(Figure::Time, PoolId::HEAP) {
        return vec![
            "This profile does not say when things happened, so it has no findings.".into(),
        ];
    }
    let mut notes = Vec::new();
    let starts = model.trends.steps.starts();
    if starts
        .last()
        .zip(starts.first())
        .is_none_or(|(last, first)| (last - first) as f64 / 1e9 < shape::LEAK_SECONDS)
    {
        notes.push(format!(
            "Telling a leak from a warm-up takes {} s of growth.",
            shape::LEAK_SECONDS
        ));
    }
    if model.position.frames == 0 {
        notes.push("The program marks no frames, so none were examined.".into());
    }
    if model.info.heap_sample_bytes != 0 {
        notes.push(
            "The heap was sampled, so its figures are estimates and small growth goes unseen."
                .into(),
        );
    }
    if model.in_gap() {
        notes.push("The stream has a gap, so growth is as it stood before that.".into());
    }
    notes
}

/// The unit that findings blame: a function, within one pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Culprit {
    pool: PoolId,
    function: u32,
}

impl Culprit {
    fn of(model: &Model, site: SiteId) -> Self {
        let site = &model.tables.sites[site];
        Self {
            pool: site.pool,
            function: model.code.blamed(&model.tables, site.stack).function,
        }
    }
}

/// A finding about the function that this site blames, with a link to one metric of it.
fn about_site(
    run: &RunState,
    kind: FindingKind,
    site: SiteId,
    range: Interval,
    metric: &str,
) -> Finding {
    let (model, row) = (&run.model, &run.model.tables.sites[site]);
    let (frame, pool) = (
        blamed_frame(model, row.stack),
        model.tables.name(row.pool.name()),
    );
    // Growth keeps its key when it turns out to be a leak.
    let key = format!(
        "{metric}:{pool}:{}",
        model
            .code
            .key(model.code.blamed(&model.tables, row.stack).function)
    );
    let view = [
        ("metric", metric),
        ("pool", pool),
        ("row", &site.0.to_string()),
    ];
    Finding {
        site: Some(site.0),
        pool: pool.to_owned(),
        function: frame.function.clone(),
        short_name: frame.short_name,
        file: frame.file,
        line: frame.line,
        ..about_range(run, kind, key, range, &view)
    }
}

fn about_range(
    run: &RunState,
    kind: FindingKind,
    key: String,
    range: Interval,
    view: &[(&str, &str)],
) -> Finding {
    let mut link = format!("#v=1&run={}&range={}", run.id, milliseconds(range));
    for (name, value) in view.iter().filter(|(_, value)| !value.is_empty()) {
        let value = utf8_percent_encode(value, NON_ALPHANUMERIC)
            .to_string()
            .replace("%2D", "-");
        link.push_str(&format!("&{name}={value}"));
    }
    Finding {
        key,
        kind: kind.into(),
        from_ns: range.start_ns,
        to_ns: range.end_ns,
        link,
        ..Finding::default()
    }
}

/// A range as the dashboard's address spells it.
fn milliseconds(range: Interval) -> String {
    format!(
        "{}-{}",
        range.start_ns as f64 / 1e6,
        range.end_ns as f64 / 1e6
    )
}

/// What a sentence calls the blamed code.
fn subject(finding: &Finding) -> String {
    match finding.pool.as_str() {
        "" => finding.short_name.clone(),
        pool => format!("{} in the pool \"{pool}\"", finding.short_name),
    }
}
