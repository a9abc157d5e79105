//! Sites that keep growing.

use super::causes::{Cause, Growing, causes};
use super::culprits::{Culprit, Party};
use super::resident::time_left;
use super::series::{Judged, Window};
use super::shape::{LEAK_SECONDS, Pace};
use super::{Examination, MOST_OF_A_KIND, subject};
use crate::model::heap::Followed;
use crate::model::program::SiteId;
use crate::words::{bytes, counted, span};
use anyhow::Result;
use heapline_proto::v1::{Figure, Finding, FindingKind, Severity};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::once;

/// Growth that is not yet a leak is worth a mention only from this size on.
const NOTICED_BYTES: f64 = 32.0 * 1024.0;
const SERIOUS_BYTES_PER_SECOND: f64 = 1024.0;
/// Until growth has lasted this long, its finding names the innocent causes that look the same.
const DOUBT_NS: u64 = 120_000_000_000;
/// Only so many culprits are examined for common causes, and only so many parts of one are named.
const MOST_JOINED: usize = 64;
const NAMED_PARTS: usize = 5;
/// So many callers seldom all leak what they got from one function.
const GUILTY_WRAPPER_CALLERS: usize = 5;

impl Examination<'_> {
    /// What grows, worst first, once wrappers that leak for all their callers are blamed themselves.
    fn growing_parts<'w>(&mut self, window: &'w Window) -> Vec<Growing<'w>> {
        let model = &self.run.model;
        let mut by_culprit: BTreeMap<Culprit, Vec<&Followed>> = BTreeMap::new();
        for followed in &window.trends.sites {
            let stack = model.tables.sites[followed.site].stack;
            if !self.culprits.blame.is_runtime_cache(stack) {
                let culprit = self.culprits.of(followed.site);
                by_culprit.entry(culprit).or_default().push(followed);
            }
        }
        by_culprit.retain(|culprit, _| model.has(Figure::LiveBytes, culprit.pool));
        // For each wrapper: its callers, and those of them that grow.
        let (mut found, mut callers) = (Vec::new(), BTreeMap::<u32, (usize, usize)>::new());
        for (culprit, sites) in by_culprit {
            let wrapper = self
                .culprits
                .blame
                .inferred_wrapper(model.tables.sites[sites[0].site].stack);
            let part = growing(window, culprit, sites);
            if let Some((all, grown)) = wrapper.map(|wrapper| callers.entry(wrapper).or_default()) {
                (*all, *grown) = (*all + 1, *grown + usize::from(part.is_some()));
            }
            found.extend(part);
        }
        callers
            .retain(|_, (all, grown)| *grown >= GUILTY_WRAPPER_CALLERS && 5 * *grown >= 4 * *all);
        if !callers.is_empty() {
            callers
                .into_keys()
                .for_each(|wrapper| self.culprits.count_as_own(wrapper));
            return self.growing_parts(window);
        }
        found.sort_by_key(|part| Reverse(part.weight()));
        found.truncate(MOST_JOINED);
        found
    }

    pub(super) fn growth(&mut self, window: &Window) -> Result<Vec<Finding>> {
        let found = self.growing_parts(window);

        let mut causes = causes(found, &mut self.culprits);
        let pace = |cause: &Cause| cause.judged().growth.pace;
        causes.retain(|cause| pace(cause) == Pace::Steady || cause.bytes() >= NOTICED_BYTES);
        causes.sort_by_key(|cause| Reverse((pace(cause), cause.bytes_per_second() as u64)));
        let (leaks, others) =
            causes.split_at(causes.partition_point(|cause| pace(cause) == Pace::Steady));
        let shown = [leaks, others].map(|causes| causes.iter().take(MOST_OF_A_KIND));
        let shown: Vec<&Cause> = shown.into_iter().flatten().collect();

        self.unlisted = causes.len() - shown.len();
        let held = self.held(&shown);
        let of_tasks = shown.iter().filter(|cause| cause.is_task);
        let mut tasks = self.tasks(&Vec::from_iter(of_tasks.map(|cause| cause.party)))?;
        let mut findings = Vec::new();
        for (cause, held) in shown.into_iter().zip(held) {
            let mut finding = self.describe(window, cause, held);
            if let Some(tasks) = tasks.remove(&cause.party) {
                tasks.describe(&mut finding);
            }
            findings.push(finding);
        }
        findings.extend(self.waiting(tasks));
        Ok(findings)
    }

    /// Each cause's live bytes and blocks. A function may have sites that are too small to be followed.
    fn held(&mut self, causes: &[&Cause]) -> Vec<[i64; 2]> {
        let ledger = &self.to;
        let holds = |site: SiteId| [ledger.site(site).live_bytes, ledger.site(site).live_blocks];
        let plus = |a: [i64; 2], b: [i64; 2]| [0, 1].map(|index| a[index].saturating_add(b[index]));
        let parts = causes.iter().flat_map(|cause| &cause.parts);
        let mut held: FxHashMap<Culprit, [i64; 2]> =
            parts.map(|part| (part.culprit, [0; 2])).collect();
        let sites = ledger.sites().take_while(|_| !causes.is_empty());
        for site in sites.filter(|&site| holds(site) != [0; 2]) {
            if let Some(sums) = held.get_mut(&self.culprits.of(site)) {
                *sums = plus(*sums, holds(site));
            }
        }
        let of_part = |part: &Growing| match part.is_whole {
            true => held[&part.culprit],
            false => holds(part.heaviest()),
        };
        let of_cause = |cause: &&Cause| cause.parts.iter().map(of_part).fold([0; 2], plus);
        causes.iter().map(of_cause).collect()
    }

    fn describe(
        &mut self,
        window: &Window,
        cause: &Cause,
        [live_bytes, live_blocks]: [i64; 2],
    ) -> Finding {
        let (model, judged, rate) = (&self.run.model, cause.judged(), cause.bytes_per_second());
        let Judged {
            growth,
            range,
            idle_ns,
        } = *judged;
        let kind = match growth.pace {
            Pace::Steady => FindingKind::Leak,
            _ => FindingKind::Growth,
        };
        let finding = self.about(kind, (cause.party, cause.site), range, "growth-bytes");
        let sites = cause.parts.iter().flat_map(|part| &part.sites);
        let series = window.sum(sites.map(|site| &site.0.trend));

        let subject = match cause.is_task {
            true => format!("The task {}", subject(&finding)),
            false if finding.through.is_empty() => subject(&finding),
            false => format!("{}, through {},", subject(&finding), finding.through),
        };
        let (severity, summary, verdict) = wording(&subject, judged, rate);
        let is_at_end = model.position.ended && self.to.time_ns == model.ledger.time_ns;
        let holds = if is_at_end && (live_bytes as f64) < series.low_at(range.end_ns) / 2.0 {
            "It was freed only as the program ended.".to_owned()
        } else if model.has(Figure::LiveBlocks, cause.parts[0].culprit.pool) {
            format!(
                "It holds {} in {}.",
                bytes(live_bytes),
                counted(live_blocks, "block")
            )
        } else {
            format!("It holds {}.", bytes(live_bytes))
        };
        let gained = format!(
            "It gained {} in {}.",
            bytes(cause.bytes() as i64),
            span(range.length_ns())
        );
        let mut evidence = vec![gained, holds];
        let (zone, in_zones) = self.zones_of(cause);
        evidence.extend(self.parts_of(cause).into_iter().chain(in_zones));
        evidence.extend(self.callers_of(cause));
        if !matches!(cause.party, Party::Function(_)) {
            evidence.push("None of your code is on these stacks. Look for what keeps the values that the library makes.".into());
        }
        if idle_ns > 0 {
            evidence.push(format!(
                "The program has been idle for {} since, and gave none of it back.",
                span(idle_ns)
            ));
        }
        evidence.push(verdict);
        evidence.extend(time_left(model, range.end_ns).filter(|_| severity == Severity::High));
        if growth.follows_work {
            let unit = match model.position.frames {
                0 => "for the same work",
                _ => "in each frame",
            };
            evidence.push(format!(
                "The program's own pace changed meanwhile; the gain {unit} did not."
            ));
        }
        if growth.pace == Pace::Steady && range.length_ns() < DOUBT_NS {
            evidence.push("A cache that is still filling looks the same. If it levels off under load, this finding goes.".into());
        }
        Finding {
            severity: severity.into(),
            summary,
            evidence,
            zone,
            bytes_per_second: Some(rate.round()),
            trend_bytes: series.sampled(range),
            ..finding
        }
    }

    fn parts_of(&self, cause: &Cause) -> Option<String> {
        let parts = cause.parts.iter().map(|part| {
            let stack = self.run.model.tables.sites[part.heaviest()].stack;
            let name = self.label(self.culprits.blame.frame(stack).function);
            (name, part.judged.growth.bytes)
        });
        (cause.parts.len() > 1).then(|| format!("It is allocated by {}.", shares(parts.collect())))
    }

    /// A program's own containers are blamed for what they hold, so their callers say whose it is.
    fn callers_of(&mut self, cause: &Cause) -> Option<String> {
        let chain = self.culprits.chain(cause.site);
        let callers = chain
            .iter()
            .skip_while(|link| link.party != cause.party)
            .skip(1);
        let callers =
            callers.take_while(|link| link.is_direct && !self.culprits.is_main(link.party));
        let names = Vec::from_iter(
            callers
                .take(NAMED_PARTS)
                .map(|link| self.label(link.frame.function)),
        );
        let verb = if cause.is_task { "spawned" } else { "called" };
        (!names.is_empty()).then(|| format!("It is mostly {verb} from {}.", names.join(" < ")))
    }

    /// The zone that has most of the growth, and a sentence about all that have some.
    fn zones_of(&self, cause: &Cause) -> (String, Option<String>) {
        let (tables, mut gains) = (&self.run.model.tables, BTreeMap::new());
        for &(followed, gain) in cause.parts.iter().flat_map(|part| &part.sites) {
            let zone = tables.zone_name(tables.sites[followed.site].zone);
            *gains.entry(zone).or_insert(0.0) += gain.max(0) as f64;
        }
        let total: f64 = gains.values().sum();
        gains.retain(|zone, gain| !zone.is_empty() && *gain > total / 20.0);
        let most = gains.iter().find(|(_, gain)| **gain > total / 2.0);
        let most = most.map_or(String::new(), |(zone, _)| (*zone).to_owned());
        let quoted = gains
            .iter()
            .map(|(zone, &gain)| (format!("\"{zone}\""), gain));
        let sentence = match gains.len() {
            _ if matches!(cause.party, Party::Zone(_)) => None,
            1 if !most.is_empty() => Some(format!("It grows in the zone \"{most}\".")),
            0 | 1 => None,
            _ => Some(format!(
                "It grows in the zones {}.",
                shares(quoted.collect())
            )),
        };
        (most, sentence)
    }
}

/// A function's sites together show a leak that is spread over many callers. One by one, they show a leak
/// that another caller's ups and downs would hide.
fn growing<'a>(window: &Window, culprit: Culprit, sites: Vec<&'a Followed>) -> Option<Growing<'a>> {
    let found = |judged: Judged, sites: &[&'a Followed], is_whole| {
        let gain =
            |followed: &Followed| window.sum(once(&followed.trend)).gain(judged.range) as i64;
        let mut sites = Vec::from_iter(sites.iter().map(|&followed| (followed, gain(followed))));
        sites.sort_by_key(|&(followed, gain)| Reverse((gain, followed.site)));
        Growing {
            culprit,
            judged,
            sites,
            is_whole,
        }
    };
    let whole = window.sum(sites.iter().map(|followed| &followed.trend));
    let together = whole.judge();
    let pace = together.map(|judged| judged.growth.pace);
    let alone = |&followed: &&'a Followed| {
        let judged = window.sum(once(&followed.trend)).judge()?;
        // Without a lift of the whole, the memory only moves from one caller to another.
        let is_hidden = Some(judged.growth.pace) > pace
            && whole.lift_since(judged.range.start_ns) >= judged.growth.bytes / 4.0;
        is_hidden.then(|| found(judged, &[followed], false))
    };
    let may_hide = sites.len() > 1 && pace != Some(Pace::Steady);
    let hidden = may_hide.then(|| sites.iter().filter_map(alone).max_by_key(Growing::weight));
    hidden
        .flatten()
        .or_else(|| Some(found(together?, &sites, true)))
}

/// The severity, the summary, and what follows from it.
fn wording(subject: &str, judged: &Judged, rate: f64) -> (Severity, String, String) {
    let per_second = bytes(rate as i64);
    let (grows, is_growing, when) = match judged.idle_ns {
        0 => ("grows", "is growing", ""),
        _ => ("grew", "grew", " under load"),
    };
    match judged.growth.pace {
        Pace::Steady => (
            match rate >= SERIOUS_BYTES_PER_SECOND {
                true => Severity::High,
                false => Severity::Medium,
            },
            format!(
                "{subject} {grows} steadily by {per_second} a second{when}, and looks like a leak."
            ),
            format!(
                "At this rate it takes {} more each hour.",
                bytes((rate * 3600.0) as i64)
            ),
        ),
        Pace::Unproven if judged.growth.doubles => (
            Severity::Low,
            format!(
                "{subject} keeps doubling, as a vector does that grows by {per_second} a second."
            ),
            format!(
                "It looks like a leak once it doubles again, {LEAK_SECONDS} s or more after it began."
            ),
        ),
        Pace::Unproven => (
            Severity::Low,
            format!(
                "{subject} {is_growing} by {per_second} a second{when}; it may only be warming up."
            ),
            format!("It takes {LEAK_SECONDS} s of even growth to rule that out."),
        ),
        Pace::Slowing => (
            Severity::Low,
            format!("{subject} is growing by {per_second} a second, but ever more slowly."),
            "A cache that is filling does the same.".to_owned(),
        ),
    }
}

/// `a (70%) and b (30%)`, largest first.
fn shares(mut parts: Vec<(String, f64)>) -> String {
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    let total: f64 = parts.iter().map(|part| part.1).sum();
    let share = |(name, amount): &(String, f64)| match 100.0 * amount / total {
        ..1.0 => format!("{name} (under 1%)"),
        percent => format!("{name} ({percent:.0}%)"),
    };
    let mut names = Vec::from_iter(parts.iter().take(NAMED_PARTS).map(share));
    names
        .extend((parts.len() > NAMED_PARTS).then(|| format!("{} more", parts.len() - NAMED_PARTS)));
    let last = names.pop().unwrap_or_default();
    format!("{} and {last}", names.join(", "))
}
