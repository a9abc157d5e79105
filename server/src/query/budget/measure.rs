//! The figures that a budget can bound, after a warm-up, in a whole run or in one zone.

use super::losses::{gap_after, losses_after_warm_up};
use crate::model::program::PoolId;
use crate::query::heap::figures::is_available;
use crate::query::heap::{Leaks, Selection, SiteFigures, leaks, metric_name, pool};
use crate::query::holders::scan_at;
use crate::query::range::{filter_of, is_of_some_sites};
use crate::query::time::zones;
use crate::recording::{merge, tree_times};
use crate::run::RunState;
use crate::words::{counted, span};
use anyhow::{Context, Result, bail, ensure};
use heapline_proto::v1::{Figure, Metric, Point, Scope, ZoneStatistics, ZonesQuery};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Peak,
    Leak,
    Unreachable,
    Allocations,
    AllocatedBytes,
    AllocationsPerFrame,
    FrameTime,
    /// Of a zone alone.
    Time,
}

impl Measure {
    pub fn is_of_heap(self) -> bool {
        !matches!(self, Self::FrameTime | Self::Time)
    }

    pub fn is_of_frames(self) -> bool {
        matches!(self, Self::AllocationsPerFrame | Self::FrameTime)
    }
}

#[derive(Clone, Copy)]
pub enum WarmUp {
    Nanoseconds(u64),
    Frames(u64),
}

/// The runs of a process tree as one.
pub struct TreeSum {
    pub run: Arc<RunState>,
    from_ns: u64,
    /// The sum does not show what its members lack.
    doubts: Vec<String>,
}

impl TreeSum {
    /// Frames of warm-up are those of the first run.
    pub fn new(runs: &[&RunState], warm_up: Option<WarmUp>) -> Result<Self> {
        let from_ns = match warm_up {
            Some(WarmUp::Nanoseconds(time_ns)) => time_ns,
            _ => Measured::new(runs[0], warm_up)?.from_ns,
        };
        let mut doubts = Vec::new();
        for (run, start_ns) in runs.iter().zip(tree_times(runs).0) {
            let own = losses_after_warm_up(&run.model, from_ns.saturating_sub(start_ns));
            let process = run.model.info.process_id;
            doubts.extend(own.map(|doubt| format!("{doubt}, in process {process}")));
        }
        Ok(Self {
            run: merge(runs, &[from_ns], from_ns)?.read(),
            from_ns,
            doubts,
        })
    }
}

/// A run's heap and frames, from the end of its warm-up.
pub struct Measured<'a> {
    pub(super) run: &'a RunState,
    /// 0 without a warm-up.
    from_ns: u64,
    zone: Option<ZoneStatistics>,
    /// The sites that count, and their pool.
    filters: Scope,
    pub(super) pool: PoolId,
    /// If the run is the sum of a tree, whose peak already leaves out the warm-up.
    sum: Option<&'a TreeSum>,
}

pub(super) struct Reading {
    pub value: u64,
    /// Where to look for the stacks behind it. Frame time has no metric.
    pub scope: Scope,
    pub metric: Option<Metric>,
    /// The worst frame's index, and how many are over the limit.
    pub frames: Option<(u64, u64)>,
    pub note: Option<String>,
    /// For the measures of leaks.
    pub leaks: Option<Leaks>,
}

impl Reading {
    fn of_leaks(self, leaks: Leaks) -> Self {
        Self {
            value: leaks.bytes(),
            leaks: Some(leaks),
            ..self
        }
    }
}

impl<'a> Measured<'a> {
    pub fn new(run: &'a RunState, warm_up: Option<WarmUp>) -> Result<Self> {
        let position = &run.model.position;
        let whole = Self {
            run,
            from_ns: 0,
            zone: None,
            filters: Scope::default(),
            pool: PoolId::HEAP,
            sum: None,
        };
        let from_ns = match warm_up {
            None | Some(WarmUp::Frames(0) | WarmUp::Nanoseconds(0)) => {
                return Ok(whole);
            }
            Some(WarmUp::Nanoseconds(time_ns)) => time_ns,
            Some(WarmUp::Frames(frames)) => {
                let mut end_ns = None;
                run.points(PoolId::HEAP, 0..=u64::MAX, |point| {
                    end_ns =
                        end_ns
                            .or((point.frames > 0 && point.frame >= frames - 1)
                                .then_some(point.end_ns));
                })?;
                let has = counted(position.frames as i64, "frame");
                end_ns.with_context(|| {
                    format!("the warm-up is longer than the run, which has {has}")
                })?
            }
        };
        ensure!(
            run.model.has(Figure::Time, PoolId::HEAP),
            "this profile has no times, so a warm-up cannot be skipped"
        );
        ensure!(
            from_ns < position.time_ns,
            "the warm-up leaves nothing of the run, which lasts {}",
            span(position.time_ns)
        );
        Ok(Self { from_ns, ..whole })
    }

    pub fn of_sum(sum: &'a TreeSum) -> Result<Self> {
        let measured = Self::new(&sum.run, Some(WarmUp::Nanoseconds(sum.from_ns)))?;
        Ok(Self {
            sum: Some(sum),
            ..measured
        })
    }

    /// Keeps to the sites that pass a scope's filters.
    pub fn filtered(self, filters: &Scope) -> Result<Self> {
        Ok(Self {
            pool: pool(&self.run.model, &filters.pool)?,
            filters: filters.clone(),
            ..self
        })
    }

    /// Whether the filters leave no site at all, as a misspelt one does.
    pub fn has_no_sites(&self) -> Result<bool> {
        let is_empty = |selection: Selection| selection.sites().next().is_none();
        Ok(self.filter().is_some() && is_empty(Selection::new(self.run, &self.filters)?))
    }

    fn filter(&self) -> Option<&'static str> {
        filter_of(&self.filters)
    }

    /// Keeps to the zone of this full or short name.
    pub fn in_zone(self, name: &str) -> Result<Self> {
        let range = Scope {
            from_ns: Some(self.from_ns),
            ..Scope::default()
        };
        let zones = zones(self.run, &range, &ZonesQuery::default())?.zones;
        let zone = zones.iter().find(|zone| zone.name == name);
        let zone = zone.or_else(|| zones.iter().find(|zone| zone.short_name == name));
        let zone = zone.with_context(|| {
            let known = Vec::from_iter(zones.iter().take(10).map(|zone| &zone.name));
            let when = if self.from_ns > 0 { " after the warm-up" } else { "" };
            match known[..] {
                [] => format!("no zone at all was entered{when}"),
                _ => format!("no zone named {name:?} was entered{when}; those with the most time are {known:?}"),
            }
        })?;
        Ok(Self {
            zone: Some(zone.clone()),
            ..self
        })
    }

    /// Whether the zone has others inside it, whose leaks are not its own.
    pub fn has_inner_zones(&self) -> bool {
        self.zone
            .as_ref()
            .is_some_and(|zone| zone.self_ns < zone.total_ns)
    }

    /// How often the zone was called. A span counts once, however often it was polled.
    pub(super) fn calls(&self) -> Option<u64> {
        let zone = self.zone.as_ref()?;
        let spans = zone.spans.map(|spans| spans.closed + spans.open);
        Some(
            spans
                .filter(|&spans| spans > 0)
                .unwrap_or(zone.count)
                .max(1),
        )
    }

    fn scope(&self) -> Scope {
        Scope {
            from_ns: Some(self.from_ns),
            zone: self.zone.as_ref().map(|zone| zone.name.clone()),
            ..self.filters.clone()
        }
    }

    /// Whether the run has the figures at all.
    pub fn has(&self, measure: Measure) -> bool {
        let has_frames = self.run.model.position.frames > 0 && self.filter().is_none();
        let has_metric = self
            .metric(measure)
            .is_none_or(|metric| is_available(&self.run.model, self.pool, metric));
        has_metric && (has_frames || !measure.is_of_frames())
    }

    /// Why this measure might be wrong, as the ends of sentences about the recording.
    pub fn doubts(&self, measure: Measure) -> Vec<String> {
        let model = &self.run.model;
        let mut doubts = Vec::new();
        if !self.run.is_complete() {
            doubts.push(format!(
                "stops at {}, before the end of the run",
                span(model.position.time_ns)
            ));
        }
        doubts.extend(losses_after_warm_up(model, self.from_ns));
        doubts.extend(self.sum.iter().flat_map(|sum| sum.doubts.clone()));
        let of_frames = measure.is_of_frames();
        if self.zone.is_some() && self.from_ns == 0 && model.thinned_until_ns > 0 {
            doubts.push(format!(
                "was thinned until {}",
                span(model.thinned_until_ns)
            ));
        }
        if (of_frames || self.zone.is_some()) && self.from_ns == 0 {
            doubts.extend(gap_after(model, 0));
        }
        let merged = model
            .position
            .frames
            .saturating_sub(self.run.time.counts().frames);
        if (of_frames || self.zone.is_some()) && merged > 0 && model.position.gaps.is_empty() {
            doubts.push(format!("has no figures for {merged} of its frames"));
        }
        if measure == Measure::Unreachable
            && let Some(scan) = model.scans.at(model.position.time_ns)
            && !scan.at_exit
        {
            doubts.push(format!(
                "was last scanned at {}, in part or not at its exit",
                span(scan.time_ns)
            ));
        }
        doubts
    }

    fn metric(&self, measure: Measure) -> Option<Metric> {
        match measure {
            Measure::Peak => Some(Metric::PeakBytes),
            Measure::Leak if self.from_ns == 0 => Some(Metric::LiveBytes),
            Measure::Leak if self.run.model.has(Figure::Blocks, self.pool) => {
                Some(Metric::RetainedBytes)
            }
            Measure::Leak => Some(Metric::GrowthBytes),
            Measure::Unreachable => Some(Metric::UnreachableBytes),
            Measure::Allocations | Measure::AllocationsPerFrame => Some(Metric::Allocations),
            Measure::AllocatedBytes => Some(Metric::AllocatedBytes),
            Measure::FrameTime | Measure::Time => None,
        }
    }

    pub(super) fn read(&self, measure: Measure, limit: u64) -> Result<Reading> {
        let metric = self.metric(measure);
        if measure == Measure::Unreachable {
            scan_at(self.run, self.pool, u64::MAX)?;
        }
        if let Some(metric) = metric {
            let name = metric_name(metric);
            ensure!(
                is_available(&self.run.model, self.pool, metric),
                "this run has no figures for {name}"
            );
        }
        if let Some(filter) = self.filter() {
            ensure!(
                measure.is_of_heap() && !measure.is_of_frames(),
                "budgets of frames and of time cannot be filtered by {filter}; check them apart"
            );
        }
        let whole = Reading {
            value: 0,
            scope: self.scope(),
            metric,
            frames: None,
            note: None,
            leaks: None,
        };
        match &self.zone {
            Some(zone) if !self.is_by_site(measure) => return of_zone(zone, measure, whole),
            None => ensure!(
                measure != Measure::Time,
                "time is measured for each call of a zone; name one with --zone"
            ),
            Some(_) => {}
        }
        let totals = self.run.model.totals(self.pool);
        match (measure, metric) {
            (Measure::AllocationsPerFrame, _) => {
                self.worst_frame(whole, limit, |point| point.frame_allocations)
            }
            (Measure::FrameTime | Measure::Time, _) | (_, None) => {
                self.worst_frame(whole, limit, |point| point.frame_ns)
            }
            (Measure::Peak, _) => {
                let peak = match self.from_ns == 0 || self.sum.is_some() {
                    true => Reading {
                        value: totals.peak_bytes,
                        ..whole
                    },
                    false => self.later_peak(whole, totals.peak_bytes)?,
                };
                match is_of_some_sites(&self.filters) {
                    true => self.sum_of_sites(peak),
                    false => Ok(peak),
                }
            }
            (Measure::Leak, Some(metric)) => {
                Ok(whole.of_leaks(leaks(self.run, &self.scope(), metric)?))
            }
            (Measure::Unreachable, _) => self.unreachable(whole),
            (Measure::Allocations | Measure::AllocatedBytes, _) => self.sum_of_sites(whole),
        }
    }

    /// Whether a zone's figure is that of the sites whose innermost zone it is, and not the zone's own.
    pub fn is_by_site(&self, measure: Measure) -> bool {
        match measure {
            Measure::Leak | Measure::Unreachable => true,
            Measure::Allocations | Measure::AllocatedBytes => self.filter().is_some(),
            _ => false,
        }
    }

    /// A scan does not say when a block was born, so each site counts with at most what it has kept since the warm-up.
    fn unreachable(&self, whole: Reading) -> Result<Reading> {
        let lost = leaks(self.run, &whole.scope, Metric::UnreachableBytes)?;
        match self.metric(Measure::Leak).filter(|_| self.from_ns > 0) {
            Some(metric) => {
                let kept = leaks(self.run, &whole.scope, metric)?;
                Ok(whole.of_leaks(lost.at_most(&kept)))
            }
            None => Ok(whole.of_leaks(lost)),
        }
    }

    fn sum_of_sites(&self, reading: Reading) -> Result<Reading> {
        let metric = reading.metric.unwrap_or_default();
        let figures = SiteFigures::new(Selection::new(self.run, &reading.scope)?, metric)?;
        let sum = (figures.weights(metric)).fold(0i64, |sum, (_, value)| sum.saturating_add(value));
        Ok(Reading {
            value: sum.max(0).cast_unsigned(),
            ..reading
        })
    }

    fn later_peak(&self, whole: Reading, peak_bytes: u64) -> Result<Reading> {
        let mut highest = Point::default();
        self.run
            .points(self.pool, self.from_ns + 1..=u64::MAX, |point| {
                if point.high_bytes > highest.high_bytes {
                    highest = *point;
                }
            })?;
        // A pool has no points for as long as it stands still.
        let live_bytes = self.run.model.totals(self.pool).live_bytes;
        if highest.high_bytes < live_bytes {
            (highest.high_bytes, highest.end_ns) = (live_bytes, self.run.model.position.time_ns);
        }
        if highest.high_bytes >= peak_bytes {
            return Ok(Reading {
                value: highest.high_bytes,
                ..whole
            });
        }
        let note = "The run's own peak fell in the warm-up, so the stacks are those at the first cut after this one.";
        Ok(Reading {
            value: highest.high_bytes,
            scope: Scope {
                to_ns: Some(highest.end_ns),
                ..self.filters.clone()
            },
            metric: Some(Metric::LiveBytes),
            note: Some(note.into()),
            ..whole
        })
    }

    fn worst_frame(&self, whole: Reading, limit: u64, cost: fn(&Point) -> u64) -> Result<Reading> {
        let (mut worst, mut over) = (None::<Point>, 0);
        self.run
            .points(PoolId::HEAP, self.from_ns..=u64::MAX, |point| {
                // A point of several frames is thinned history, and keeps only their extremes.
                if point.frames > 1 || (point.frames == 1 && point.frame_start_ns >= self.from_ns) {
                    over += u64::from(cost(point) > limit);
                    worst = worst
                        .filter(|worst| cost(worst) >= cost(point))
                        .or(Some(*point));
                }
            })?;
        let worst = worst.context(match self.run.model.position.frames {
            0 => "this run has no frames; the program marks them with heapline::frame()",
            _ => "no whole frame follows the warm-up",
        })?;
        let (from_ns, to_ns) = (
            worst.frame_start_ns,
            worst.frame_start_ns.saturating_add(worst.frame_ns),
        );
        Ok(Reading {
            value: cost(&worst),
            scope: Scope {
                from_ns: Some(from_ns),
                to_ns: Some(to_ns),
                ..Scope::default()
            },
            frames: Some((worst.frame, over)),
            note: (worst.frames > 1)
                .then(|| "That part of the run was thinned, so the frame is a nearby one.".into()),
            ..whole
        })
    }
}

/// These figures include the zones inside it, while a site knows only its innermost zone.
fn of_zone(zone: &ZoneStatistics, measure: Measure, whole: Reading) -> Result<Reading> {
    let value = match measure {
        Measure::Allocations => zone.allocations,
        Measure::AllocatedBytes => zone.allocated_bytes,
        Measure::Time => Some(zone.total_ns),
        _ => bail!(
            "a zone has no peak and no frames; it has allocations, allocated bytes, leaks and time"
        ),
    };
    let has_inner = whole.metric.is_some() && zone.self_ns < zone.total_ns;
    Ok(Reading {
        value: value.context("this run does not say what its zones allocated")?,
        note: has_inner
            .then(|| "The zones inside it count too, but their stacks are not listed.".into()),
        ..whole
    })
}
