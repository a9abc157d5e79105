//! What deserves attention in a run, or in a range of it.
//!
//! Invariant: the cost follows neither the run's length nor, beyond a pass over the ledger and the scan, its sites.
//! Growth is read from the model's trends, and all else from a few short stretches of detail.

mod causes;
mod churn;
mod costs;
mod culprits;
mod explanation;
mod growth;
mod hitch;
mod lost;
mod plateau;
mod resident;
mod series;
mod shape;
mod tasks;
#[cfg(test)]
mod tests;
mod waiting;
mod wording;

pub(super) use explanation::explain_frame;

use super::holders::scan_notes;
use super::range::Range;
use super::stacks::blamed_frame;
use crate::model::HeapScan;
use crate::model::heap::Ledger;
use crate::model::program::{Frame, PoolId, SiteId, written_name};
use crate::model::time::Interval;
use crate::parallel;
use crate::run::RunState;
use crate::words::counted;
use anyhow::Result;
use culprits::{Culprits, Party};
use heapline_proto::v1::{
    Figure, Finding, FindingKind, Findings, FindingsQuery, FramesQuery, Scope,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use series::Window;
use std::cmp::Reverse;
use std::sync::Arc;

const DEFAULT_LIMIT: usize = 20;
const MOST_OF_A_KIND: usize = 10;

/// With fewer steps, growth is seldom recognised.
const FEW_STEPS: usize = 8;

/// One look at a range.
struct Examination<'a> {
    run: &'a RunState,
    /// The totals at its two ends.
    from: Arc<Ledger>,
    to: Arc<Ledger>,
    culprits: Culprits<'a>,
    /// The range's last.
    scan: Option<&'a HeapScan>,
    /// How many causes of growth, and how many losses, were too slight to be listed.
    unlisted: [usize; 2],
}

pub fn findings(run: &RunState, scope: &Scope, query: &FindingsQuery) -> Result<Findings> {
    let range = Range::new(run, scope)?;
    let listed = FramesQuery {
        limit: hitch::LISTED,
    };
    // A frame is slow by the standard of the whole run. A range from the start is the run as it then stood.
    let standard = match range.from_ns == 0 && !range.is_whole() {
        true => range.frames()?,
        false => Interval::ALL,
    };
    let mut frames = run.time().frames(standard, &listed)?;
    if range.from_ns > 0 && frames.count > 0 {
        frames.slowest = run.time().frames(range.frames()?, &listed)?.slowest;
    }
    let (mut examination, window) = Examination::begin(run, &range)?;
    // Each of these lists its own findings by weight, and the sort keeps that order.
    let mut findings = examination.growth(&window)?;
    findings.extend(examination.resident_growth(&window));
    findings.extend(hitch::slow_frames(run, &frames)?);
    findings.extend(examination.churn(frames.median_ns)?);
    findings
        .sort_by_key(|finding| Reverse((finding.severity, finding.kind() != FindingKind::Level)));
    let count = findings.len() as u32;
    findings.truncate(if query.limit == 0 {
        DEFAULT_LIMIT
    } else {
        query.limit as usize
    });
    let mut notes = notes(run, &range, &window);
    for (unlisted, what) in
        (examination.unlisted.into_iter()).zip(["Slower growth", "What is lost"])
    {
        let places = counted(unlisted as i64, "more place");
        notes.extend((unlisted > 0).then(|| format!("{what} in {places} is not listed.")));
    }
    notes.extend(
        examination
            .scan
            .into_iter()
            .flat_map(|scan| scan_notes(scan, range.to_ns)),
    );
    Ok(Findings {
        findings,
        count,
        notes,
    })
}

fn notes(run: &RunState, range: &Range, window: &Window) -> Vec<String> {
    let model = &run.model;
    if !model.has(Figure::Time, PoolId::HEAP) {
        return vec![
            "This profile does not say when things happened, so it has no findings.".into(),
        ];
    }
    let mut notes = Vec::new();
    let heard_ns = model.trends.steps.starts().first().copied();
    let length_ns = range
        .to_ns
        .saturating_sub(range.from_ns.max(heard_ns.unwrap_or(u64::MAX)));
    if (length_ns as f64) < shape::STEADY_SECONDS * 1e9 {
        notes.push(format!(
            "Telling steady growth from a warm-up takes {} s.",
            shape::STEADY_SECONDS
        ));
    } else if window.step_count() < FEW_STEPS {
        notes.push("The history of this range is too coarse to judge growth by. Choose a longer one, or one of under 2 minutes.".into());
    }
    if model.position.frames == 0 {
        notes.push("The program marks no frames, so none were examined.".into());
    }
    if model.sample_bytes(PoolId::HEAP) != 0 {
        notes.push(
            "The heap was sampled, so its figures are estimates and small growth goes unseen."
                .into(),
        );
    }
    if model
        .stretches_in(heapline_proto::v1::HeapMode::Off)
        .any(|(_, to_ns)| to_ns.is_some())
    {
        notes.push("The heap was off for a while, so recorded blocks that replace missing ones look like growth.".into());
    }
    if model.in_gap() {
        notes.push("The stream has a gap, so growth is as it stood before that.".into());
    }
    notes
}

impl<'a> Examination<'a> {
    fn begin(run: &'a RunState, range: &Range) -> Result<(Self, Window<'a>)> {
        let [from, to] = range.cuts()?.map(|cut| cut.totals);
        let mut culprits = Culprits::new(&run.model);
        // Blaming the sites can take as long as reading a short range again, so the two go side by side.
        let holders = to.sites().filter(|&site| to.site(site).live_blocks != 0);
        let (window, ()) = parallel::join(
            || Window::new(run, range, [&from, &to]),
            || holders.for_each(|site| _ = culprits.of(site)),
        );
        let scan = lost::last_scan(run.model.scans.until(to.time_ns), from.time_ns);
        let examination = Self {
            run,
            from,
            to,
            culprits,
            scan,
            unlisted: [0; 2],
        };
        Ok((examination, window?))
    }

    /// A finding about a party on this site's stack, with a link to one metric of the site.
    fn about(
        &mut self,
        kind: FindingKind,
        (party, site): (Party, SiteId),
        range: Interval,
        metric: &str,
    ) -> Finding {
        let (model, row) = (&self.run.model, &self.run.model.tables.sites[site]);
        let (blamed, pool) = (
            self.culprits.blame.frame(row.stack),
            model.tables.name(row.pool.name()),
        );
        let chain = self.culprits.chain(site);
        let outwards = || chain.iter().skip_while(|link| link.party != party);
        let frame = outwards().next().map_or(blamed, |link| link.frame);
        let place = self.place_of(party, frame);
        let place = place.or(outwards()
            .map(|link| link.frame)
            .find(|frame| frame.file != 0));
        let (name, short_name) = match party {
            Party::Zone(zone) => (
                model.tables.name(zone).to_owned(),
                format!(
                    "{} in the zone \"{}\"",
                    self.label(frame.function),
                    model.tables.name(zone)
                ),
            ),
            _ => (
                written_name(&model.code.key(frame.function)).to_owned(),
                self.label(frame.function),
            ),
        };
        let through = match frame.function == model.blame().frame(row.stack).function {
            true => blamed_frame(model, row.stack).through,
            false => String::new(),
        };
        // Growth keeps its key when it turns out to be a leak.
        let key = format!("{metric}:{pool}:{name}");
        let view = [
            ("metric", metric),
            ("pool", pool),
            ("row", &site.0.to_string()),
        ];
        Finding {
            site: Some(site.0),
            pool: pool.to_owned(),
            function: model.code.function(frame.function).name.to_string(),
            short_name,
            file: place.map_or("", |place| model.code.file(&place)).to_owned(),
            line: place.map_or(0, |place| place.line),
            through,
            ..about_range(self.run, kind, key, range, &view)
        }
    }

    /// A task or a handler has no line of its own, so any line in its function will do.
    fn place_of(&self, party: Party, frame: Frame) -> Option<Frame> {
        let (tables, code) = (&self.run.model.tables, &self.run.model.code);
        let function = code.function(frame.function);
        if !function.duty.is_stand_in() || !matches!(party, Party::Function(_)) {
            return Some(frame).filter(|frame| frame.file != 0);
        }
        let name = written_name(&function.name);
        let is_inside = |other: &&Frame| {
            let other = &code.function(other.function).name;
            other.starts_with(name) && written_name(other) == name
        };
        let frames =
            (1..tables.locations.len() as u32).flat_map(|location| code.frames_at(location));
        frames
            .filter(is_inside)
            .filter(|frame| frame.line != 0)
            .min_by_key(|frame| frame.line)
            .copied()
    }

    fn blamed(&self, site: SiteId) -> String {
        let stack = self.run.model.tables.sites[site].stack;
        self.label(self.culprits.blame.frame(stack).function)
    }

    fn label(&self, function: u32) -> String {
        written_name(&self.run.model.function_label(function)).to_owned()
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
