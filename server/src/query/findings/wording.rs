//! Puts growth into words.

use super::causes::Cause;
use super::culprits::Party;
use super::resident::time_left;
use super::series::{Judged, Window};
use super::shape::{LEAK_SECONDS, Pace, STEADY_SECONDS};
use super::{Examination, subject};
use crate::model::program::{PoolId, SiteId};
use crate::query::holders::MainHolder;
use crate::words::{bytes, counted, span};
use heapline_proto::v1::{Figure, Finding, FindingKind, Severity};
use std::collections::BTreeMap;

const SERIOUS_BYTES_PER_SECOND: f64 = 1024.0;
const NAMED_PARTS: usize = 5;

impl Examination<'_> {
    /// `held` is its live bytes and blocks.
    pub(super) fn describe(
        &mut self,
        window: &Window,
        cause: &Cause,
        [live_bytes, live_blocks]: [i64; 2],
        holder: Option<MainHolder>,
    ) -> Finding {
        let (model, judged, rate) = (&self.run.model, cause.judged(), cause.bytes_per_second());
        let (mut finding, pool) = (
            self.about_growth(window, cause),
            cause.parts[0].culprit.pool,
        );
        let subject = match cause.is_task {
            true => format!("The task {}", subject(&finding)),
            false => subject_and_way(&finding),
        };
        finding.holder = holder.as_ref().map_or(String::new(), |it| it.label.clone());
        let last_level = finding.trend_bytes.last().map_or(0, |&level| level as i64);
        let (summary, verdict) = wording(&subject, cause, last_level, &finding.holder);
        finding.summary = summary;
        let is_serious = cause.pace() >= Pace::Steady && rate >= SERIOUS_BYTES_PER_SECOND;
        finding.set_severity(match cause.pace() {
            Pace::Lasting if is_serious => Severity::High,
            Pace::Lasting | Pace::Steady => Severity::Medium,
            _ => Severity::Low,
        });

        let is_at_end = model.position.ended && self.to.time_ns == model.ledger.time_ns;
        let holds = if is_at_end && live_bytes < last_level / 2 {
            "It was freed only as the program ended.".to_owned()
        } else if model.has(Figure::LiveBlocks, pool) {
            format!(
                "It holds {} in {}.",
                bytes(live_bytes),
                counted(live_blocks, "block")
            )
        } else {
            format!("It holds {}.", bytes(live_bytes))
        };
        let evidence = &mut finding.evidence;
        let chain = holder.map(|holder| format!("By the scan, {}.", holder.sentence));
        evidence.splice(1..1, std::iter::once(holds).chain(chain));
        evidence.extend(self.parts_of(cause));
        let verb = if cause.is_task { "spawned" } else { "called" };
        evidence.extend(self.callers_of((cause.party, cause.site), verb));
        if !cause.is_growing() {
            return finding;
        }
        if !matches!(cause.party, Party::Function(_)) {
            evidence.push("None of your code is on these stacks. Look for what keeps the values that the library makes.".into());
        }
        if judged.idle_ns > 0 {
            let idle = span(judged.idle_ns);
            evidence.push(format!(
                "The program has been idle for {idle} since, and gave none of it back."
            ));
        }
        if cause.pace() >= Pace::Steady {
            let hourly = bytes((rate * 3600.0) as i64);
            evidence.push(format!("At this rate it takes {hourly} more each hour."));
        }
        evidence.extend(time_left(model, judged.range.end_ns).filter(|_| is_serious));
        if judged.growth.follows_work {
            let unit = match model.position.frames {
                0 => "for the same work",
                _ => "in each frame",
            };
            evidence.push(format!(
                "The program's own pace changed meanwhile; the gain {unit} did not."
            ));
        }
        evidence.push(verdict);
        if self.scan.is_none() && pool == PoolId::HEAP {
            evidence
                .push("A scan of the heap would tell whether it is lost, or who holds it.".into());
        }
        finding
    }

    /// What is so whether the growth is held or lost: how much, when and in which zones.
    pub(super) fn about_growth(&mut self, window: &Window, cause: &Cause) -> Finding {
        let Judged {
            range, level_ns, ..
        } = *cause.judged();
        let kind = match cause.pace() {
            Pace::Lasting => FindingKind::Leak,
            Pace::Level => FindingKind::Level,
            _ => FindingKind::Growth,
        };
        let sites = cause.parts.iter().flat_map(|part| &part.sites);
        let series = window.sum(sites.map(|site| &site.0.trend));
        let gained = format!(
            "It gained {} in {}.",
            bytes(cause.bytes() as i64),
            span(range.length_ns() - level_ns)
        );
        let (zone, in_zones) = self.zones_of(cause);
        Finding {
            evidence: std::iter::once(gained).chain(in_zones).collect(),
            zone,
            bytes_per_second: cause.is_growing().then(|| cause.bytes_per_second().round()),
            trend_bytes: series.sampled(range),
            ..self.about(kind, (cause.party, cause.site), range, "growth-bytes")
        }
    }

    fn parts_of(&self, cause: &Cause) -> Option<String> {
        let parts = cause
            .parts
            .iter()
            .map(|part| (self.blamed(part.heaviest()), part.judged.growth.bytes));
        (cause.parts.len() > 1).then(|| format!("It is allocated by {}.", shares(parts.collect())))
    }

    /// A program's own containers are blamed for what they hold, so their callers say whose it is.
    pub(super) fn callers_of(
        &mut self,
        (party, site): (Party, SiteId),
        verb: &str,
    ) -> Option<String> {
        let chain = self.culprits.chain(site);
        let callers = chain.iter().skip_while(|link| link.party != party).skip(1);
        let callers =
            callers.take_while(|link| link.is_direct && !self.culprits.is_main(link.party));
        let names = Vec::from_iter(
            callers
                .take(NAMED_PARTS)
                .map(|link| self.label(link.frame.function)),
        );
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
        let grows = if cause.is_growing() { "grows" } else { "grew" };
        let sentence = match gains.len() {
            _ if matches!(cause.party, Party::Zone(_)) => None,
            1 if !most.is_empty() => Some(format!("It {grows} in the zone \"{most}\".")),
            0 | 1 => None,
            _ => Some(format!(
                "It {grows} in the zones {}.",
                shares(quoted.collect())
            )),
        };
        (most, sentence)
    }
}

/// The subject of a sentence about what was allocated.
pub(super) fn subject_and_way(finding: &Finding) -> String {
    match finding.through.as_str() {
        "" => subject(finding),
        through => format!("{}, through {through},", subject(finding)),
    }
}

/// The summary, and what would change it.
fn wording(subject: &str, cause: &Cause, level: i64, holder: &str) -> (String, String) {
    let (judged, rate) = (cause.judged(), bytes(cause.bytes_per_second() as i64));
    let (grows, is_growing, when) = match judged.idle_ns {
        0 => ("grows", "is growing", ""),
        _ => ("grew", "grew", " under load"),
    };
    let held = match holder {
        "" => String::new(),
        holder => format!(", held by {holder}"),
    };
    match cause.pace() {
        Pace::Lasting => (
            format!(
                "{subject} {grows} steadily by {rate} a second{when}{held}, and looks like a leak."
            ),
            "Only a very slow cache does the same. If it levels off under load, this finding goes."
                .into(),
        ),
        Pace::Steady => (
            format!("{subject} {grows} steadily by {rate} a second{when}{held}."),
            format!(
                "A leak does this, and so does a cache until it is full. It is called a leak after {LEAK_SECONDS} s."
            ),
        ),
        Pace::Unproven if judged.growth.doubles => (
            format!(
                "{subject} keeps doubling, as a vector does that grows by {rate} a second{held}."
            ),
            format!(
                "It is steady once it doubles again, {STEADY_SECONDS} s or more after it began."
            ),
        ),
        Pace::Unproven => (
            format!(
                "{subject} {is_growing} by {rate} a second{when}{}.",
                if holder.is_empty() {
                    "; it may only be warming up"
                } else {
                    &held
                }
            ),
            format!("It takes {STEADY_SECONDS} s of even growth to rule out a warm-up."),
        ),
        Pace::Slowing => (
            format!("{subject} is growing by {rate} a second{held}, but ever more slowly."),
            "A cache that is filling does the same.".into(),
        ),
        Pace::Level => (
            format!(
                "{subject} filled up, and has been level at {} for {}{held}.",
                bytes(level),
                span(judged.level_ns)
            ),
            String::new(),
        ),
    }
}

/// `a (70%) and b (30%)`, largest first.
pub(super) fn shares(mut parts: Vec<(String, f64)>) -> String {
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
