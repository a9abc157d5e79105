//! Sites that keep growing, and a resident set that grows without the heap.

use super::shape::{self, Growth, LEAK_SECONDS, Pace};
use super::{Culprit, MOST_OF_A_KIND, about_range, about_site, subject};
use crate::model::heap::{Followed, Trend};
use crate::model::program::{PoolId, SiteId};
use crate::model::time::Interval;
use crate::run::RunState;
use crate::words::{bytes, counted, span};
use heapline_proto::v1::{Figure, Finding, FindingKind, Severity};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Growth that is not yet a leak is worth a mention only from this size on.
const NOTICED_BYTES: f64 = 32.0 * 1024.0;
const SERIOUS_BYTES_PER_SECOND: f64 = 1024.0;
/// The resident set moves by this much for reasons of the system's own.
const RESIDENT_BYTES: f64 = 4.0 * 1024.0 * 1024.0;
/// Until growth has lasted this long, its finding names the innocent causes that look the same.
const DOUBT_NS: u64 = 120_000_000_000;
const TREND_POINTS: u64 = 64;

/// The sum of some trends, in the steps that any of them has.
struct GrowthSeries<'a> {
    /// When each step starts; one more entry than `lows` has.
    starts_ns: &'a [u64],
    lows: Vec<f64>,
    swing: f64,
    /// The work done by the start of each step; empty if that is not known for them all.
    work: &'a [u64],
}

impl<'a> GrowthSeries<'a> {
    fn sum<'t>(run: &'a RunState, trends: impl Iterator<Item = &'t Trend> + Clone) -> Self {
        let steps = trends
            .clone()
            .map(|trend| trend.lows().len())
            .max()
            .unwrap_or(0);
        let (mut lows, mut swing) = (vec![0.0; steps], 0.0);
        for trend in trends {
            let missing = steps - trend.lows().len();
            let Some(&first) = trend.lows().first() else {
                continue;
            };
            let padded = std::iter::repeat_n(&first, missing).chain(trend.lows());
            lows.iter_mut()
                .zip(padded)
                .for_each(|(sum, &low)| *sum += low as f64);
            swing = f64::max(swing, trend.swing() as f64);
        }
        let starts = run.model.trends.steps.starts();
        let work = work_done(run);
        let work = work
            .len()
            .checked_sub(steps)
            .map_or(&[][..], |first| &work[first..]);
        let mut series = Self {
            starts_ns: &starts[starts.len() - steps - 1..],
            lows,
            swing,
            work,
        };
        if run.model.position.ended {
            series.drop_shutdown();
        }
        series
    }

    /// A program that frees everything as it exits was growing all the same.
    fn drop_shutdown(&mut self) {
        let end_ns = self.starts_ns[self.lows.len()];
        let shutdown_ns = end_ns.saturating_sub((end_ns / 50).max(2_000_000_000));
        let first = self
            .starts_ns
            .partition_point(|&start| start < shutdown_ns)
            .saturating_sub(1);
        if let Some(top) =
            (first..self.lows.len()).max_by(|&a, &b| self.lows[a].total_cmp(&self.lows[b]))
        {
            self.lows.truncate(top + 1);
            self.starts_ns = &self.starts_ns[..top + 2];
        }
    }

    fn growth(&self) -> Option<Growth> {
        let starts: Vec<f64> = self
            .starts_ns
            .iter()
            .map(|&start| start as f64 / 1e9)
            .collect();
        let work: Vec<f64> = self.work.iter().map(|&work| work as f64).collect();
        shape::growth(&starts, &work, &self.lows, self.swing)
    }

    fn range(&self, growth: &Growth) -> Interval {
        Interval::new(
            self.starts_ns[growth.first],
            self.starts_ns[self.lows.len()],
        )
    }

    fn low_at(&self, time_ns: u64) -> f64 {
        let step = self
            .starts_ns
            .partition_point(|&start| start <= time_ns)
            .saturating_sub(1);
        self.lows
            .get(step)
            .or(self.lows.last())
            .copied()
            .unwrap_or(0.0)
    }

    fn gain(&self, range: Interval) -> f64 {
        self.low_at(range.end_ns) - self.low_at(range.start_ns)
    }

    fn sampled(&self, range: Interval) -> Vec<u64> {
        let time = |point| range.start_ns + range.length_ns() / TREND_POINTS * point;
        (0..TREND_POINTS)
            .map(|point| self.low_at(time(point)) as u64)
            .collect()
    }
}

/// A program with frames works by the frame. In any other, the blocks that it is done with stand for its
/// requests. Those that it keeps do not count, or every cache would grow evenly with its own allocations.
fn work_done(run: &RunState) -> &[u64] {
    let Some([frames, frees]) = &run.model.trends.work else {
        return &[];
    };
    if run.model.position.frames > 0 {
        frames.lows()
    } else {
        frees.lows()
    }
}

struct Growing<'a> {
    growth: Growth,
    series: GrowthSeries<'a>,
    sites: Vec<&'a Followed>,
    /// The growth is the function's, and not that of one of its callers alone.
    is_whole: bool,
}

pub(super) fn of_sites(run: &RunState) -> Vec<Finding> {
    let model = &run.model;
    let mut by_culprit: BTreeMap<Culprit, Vec<&Followed>> = BTreeMap::new();
    for followed in &model.trends.sites {
        by_culprit
            .entry(Culprit::of(model, followed.site))
            .or_default()
            .push(followed);
    }
    by_culprit.retain(|culprit, _| model.has(Figure::LiveBytes, culprit.pool));
    let mut found: Vec<Growing> = by_culprit
        .into_values()
        .filter_map(|sites| growing(run, sites))
        .collect();
    found.retain(|found| found.growth.pace == Pace::Steady || found.growth.bytes >= NOTICED_BYTES);
    found.sort_by(|a, b| worse(&b.growth, &a.growth));
    let (leaks, others) =
        found.split_at(found.partition_point(|found| found.growth.pace == Pace::Steady));
    let shown: Vec<&Growing> = leaks
        .iter()
        .take(MOST_OF_A_KIND)
        .chain(others.iter().take(MOST_OF_A_KIND))
        .collect();

    // A function may have sites that are too small to be followed.
    let culprit = |found: &Growing| Culprit::of(model, found.sites[0].site);
    let mut held: FxHashMap<Culprit, [i64; 2]> =
        shown.iter().map(|found| (culprit(found), [0; 2])).collect();
    let holds = |site: SiteId| {
        [
            model.ledger.site(site).live_bytes,
            model.ledger.site(site).live_blocks,
        ]
    };
    for site in model
        .ledger
        .sites()
        .take_while(|_| !shown.is_empty())
        .filter(|&site| holds(site) != [0; 2])
    {
        if let Some(sums) = held.get_mut(&Culprit::of(model, site)) {
            *sums = [0, 1].map(|index| sums[index].saturating_add(holds(site)[index]));
        }
    }
    let held = |found: &Growing| {
        if found.is_whole {
            held[&culprit(found)]
        } else {
            holds(found.sites[0].site)
        }
    };
    shown
        .into_iter()
        .map(|found| describe(run, found, held(found)))
        .collect()
}

fn worse(a: &Growth, b: &Growth) -> std::cmp::Ordering {
    a.pace
        .cmp(&b.pace)
        .then(a.bytes_per_second.total_cmp(&b.bytes_per_second))
}

/// A function's sites together show a leak that is spread over many callers. One by one, they show a leak
/// that another caller's ups and downs would hide.
fn growing<'a>(run: &'a RunState, sites: Vec<&'a Followed>) -> Option<Growing<'a>> {
    let whole = GrowthSeries::sum(run, sites.iter().map(|followed| &followed.trend));
    let together = whole.growth();
    let alone = |&followed: &&'a Followed| {
        let series = GrowthSeries::sum(run, std::iter::once(&followed.trend));
        let growth = series
            .growth()
            .filter(|growth| Some(growth.pace) > together.map(|growth| growth.pace))?;
        // Otherwise the memory only moves from one caller to another.
        let range = series.range(&growth);
        let since = whole
            .starts_ns
            .partition_point(|&start| start < range.start_ns)
            .min(whole.lows.len());
        let (earlier, later) = whole.lows[since..].split_at((whole.lows.len() - since) / 2);
        let least = |lows: &[f64]| lows.iter().copied().fold(f64::INFINITY, f64::min);
        (least(later) - least(earlier) >= growth.bytes / 4.0).then(|| Growing {
            growth,
            series,
            sites: vec![followed],
            is_whole: false,
        })
    };
    let may_hide = sites.len() > 1 && together.is_none_or(|growth| growth.pace != Pace::Steady);
    let hidden = may_hide.then(|| {
        sites
            .iter()
            .filter_map(alone)
            .max_by(|a, b| worse(&a.growth, &b.growth))
    });
    hidden.flatten().or_else(|| {
        Some(Growing {
            growth: together?,
            series: whole,
            sites,
            is_whole: true,
        })
    })
}

fn describe(run: &RunState, found: &Growing, [live_bytes, live_blocks]: [i64; 2]) -> Finding {
    let Growing {
        growth,
        series,
        sites,
        ..
    } = found;
    let (range, rate) = (series.range(growth), growth.bytes_per_second);
    let gain = |followed: &Followed| {
        GrowthSeries::sum(run, std::iter::once(&followed.trend)).gain(range) as i64
    };
    let site = sites
        .iter()
        .max_by_key(|followed| (gain(followed), followed.site))
        .map_or(SiteId::NONE, |followed| followed.site);
    let kind = if growth.pace == Pace::Steady {
        FindingKind::Leak
    } else {
        FindingKind::Growth
    };
    let finding = about_site(run, kind, site, range, "growth-bytes");

    let (subject, per_second) = (subject(&finding), bytes(rate as i64));
    let (severity, summary, verdict) = match growth.pace {
        Pace::Steady => (
            if rate >= SERIOUS_BYTES_PER_SECOND {
                Severity::High
            } else {
                Severity::Medium
            },
            format!("{subject} grows steadily by {per_second} a second, and looks like a leak."),
            format!(
                "At this rate it takes {} more each hour.",
                bytes((rate * 3600.0) as i64)
            ),
        ),
        Pace::Unproven if growth.doubles => (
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
            format!("{subject} is growing by {per_second} a second; it may only be warming up."),
            format!("It takes {LEAK_SECONDS} s of even growth to rule that out."),
        ),
        Pace::Slowing => (
            Severity::Low,
            format!("{subject} is growing by {per_second} a second, but ever more slowly."),
            "A cache that is filling does the same.".to_owned(),
        ),
    };
    let holds =
        if run.model.position.ended && (live_bytes as f64) < series.low_at(range.end_ns) / 2.0 {
            "It was freed only as the program ended.".to_owned()
        } else if run
            .model
            .has(Figure::LiveBlocks, run.model.tables.sites[site].pool)
        {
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
        bytes(growth.bytes as i64),
        span(range.length_ns())
    );
    let mut evidence = vec![gained, holds, verdict];
    if growth.follows_work {
        let unit = if run.model.position.frames > 0 {
            "in each frame"
        } else {
            "for the same work"
        };
        evidence.push(format!(
            "The program's own pace changed meanwhile; the gain {unit} did not."
        ));
    }
    if growth.pace == Pace::Steady && range.length_ns() < DOUBT_NS {
        evidence.push(
            "A cache that is still filling looks the same. If it levels off, this finding goes."
                .into(),
        );
    }
    Finding {
        severity: severity.into(),
        summary,
        evidence,
        bytes_per_second: Some(rate.round()),
        trend_bytes: series.sampled(range),
        ..finding
    }
}

pub(super) fn of_resident_set(run: &RunState) -> Option<Finding> {
    let trends = run
        .model
        .trends
        .process
        .as_ref()
        .filter(|_| run.model.has(Figure::LiveBytes, PoolId::HEAP))?;
    let [resident, heap] = trends
        .each_ref()
        .map(|trend| GrowthSeries::sum(run, std::iter::once(trend)));
    let growth = resident
        .growth()
        .filter(|growth| growth.pace == Pace::Steady && growth.bytes >= RESIDENT_BYTES)?;
    let range = resident.range(&growth);
    // The pages of a heap that rose and fell again may well stay resident.
    let heap_top = heap.sampled(range).into_iter().max()? as f64;
    let heap_gain = heap_top - heap.low_at(range.start_ns);
    if heap_gain > growth.bytes / 4.0 {
        return None;
    }
    let evidence = vec![
        format!(
            "In {} it gained {}, and the heap at most {}.",
            span(range.length_ns()),
            bytes(growth.bytes as i64),
            bytes(heap_gain.max(0.0) as i64)
        ),
        "Look for C code that calls malloc, mapped files, thread stacks, fragmentation, or a large block that is \
         being filled."
            .to_owned(),
    ];
    let rate = bytes(growth.bytes_per_second as i64);
    Some(Finding {
        severity: Severity::High.into(),
        summary: format!("The resident set grows by {rate} a second while the heap stays flat."),
        evidence,
        bytes_per_second: Some(growth.bytes_per_second.round()),
        trend_bytes: resident.sampled(range),
        ..about_range(
            run,
            FindingKind::RssGrowth,
            "rss".into(),
            range,
            &[("metric", "growth-bytes")],
        )
    })
}
