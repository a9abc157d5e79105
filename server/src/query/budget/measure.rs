//! The figures that a budget can bound, after a warm-up, in a whole run or in one zone.

use crate::model::program::PoolId;
use crate::query::heap::figures::is_available;
use crate::query::heap::{Selection, SiteFigures, metric_name};
use crate::query::time::zones;
use crate::recording::merge;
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
    Allocations,
    AllocatedBytes,
    AllocationsPerFrame,
    FrameTime,
    /// Of a zone alone.
    Time,
}

#[derive(Clone, Copy)]
pub enum WarmUp {
    Nanoseconds(u64),
    Frames(u64),
}

/// A run's heap and frames, from the end of its warm-up.
pub struct Measured<'a> {
    pub(super) run: &'a RunState,
    /// 0 without a warm-up.
    from_ns: u64,
    zone: Option<ZoneStatistics>,
    /// The run is the sum of a tree, whose peak already leaves out the warm-up.
    is_sum: bool,
}

pub(super) struct Reading {
    pub value: u64,
    /// Where to look for the stacks behind it. Frame time has no metric.
    pub scope: Scope,
    pub metric: Option<Metric>,
    /// The worst frame's index, and how many are over the limit.
    pub frames: Option<(u64, u64)>,
    pub note: Option<String>,
}

impl<'a> Measured<'a> {
    pub fn new(run: &'a RunState, warm_up: Option<WarmUp>) -> Result<Self> {
        let position = &run.model.position;
        let from_ns = match warm_up {
            None | Some(WarmUp::Frames(0) | WarmUp::Nanoseconds(0)) => {
                return Ok(Self {
                    run,
                    from_ns: 0,
                    zone: None,
                    is_sum: false,
                });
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
        Ok(Self {
            run,
            from_ns,
            zone: None,
            is_sum: false,
        })
    }

    /// Sums the runs of a process tree for [`Self::of_sum`]. Frames of warm-up are those of the first.
    pub fn sum(runs: &[&RunState], warm_up: Option<WarmUp>) -> Result<(Arc<RunState>, u64)> {
        let from_ns = match warm_up {
            Some(WarmUp::Nanoseconds(time_ns)) => time_ns,
            _ => Measured::new(runs[0], warm_up)?.from_ns,
        };
        Ok((merge(runs, &[from_ns], from_ns)?.read(), from_ns))
    }

    pub fn of_sum((sum, from_ns): &'a (Arc<RunState>, u64)) -> Result<Self> {
        let measured = Self::new(sum, Some(WarmUp::Nanoseconds(*from_ns)))?;
        Ok(Self {
            is_sum: true,
            ..measured
        })
    }

    /// Keeps to the zone of this full or short name.
    pub fn in_zone(self, name: &str) -> Result<Self> {
        let zones = zones(self.run, &self.scope(), &ZonesQuery::default())?.zones;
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
            ..Scope::default()
        }
    }

    /// Whether the run has the figures at all.
    pub fn has(&self, measure: Measure) -> bool {
        let has_frames = self.run.model.position.frames > 0;
        let has_metric = self
            .metric(measure)
            .is_none_or(|metric| is_available(&self.run.model, PoolId::HEAP, metric));
        has_metric
            && (has_frames || !matches!(measure, Measure::AllocationsPerFrame | Measure::FrameTime))
    }

    /// Why these measures might be wrong, as the ends of sentences about the recording.
    pub fn doubts(&self, measures: &[Measure]) -> Vec<String> {
        let model = &self.run.model;
        let mut doubts = Vec::new();
        if !self.run.is_complete() {
            doubts.push(format!(
                "stops at {}, before the end of the run",
                span(model.position.time_ns)
            ));
        }
        // Totals since the start are exact in spite of gaps and thinning.
        let of_frames = measures
            .iter()
            .any(|measure| matches!(measure, Measure::AllocationsPerFrame | Measure::FrameTime));
        if self.zone.is_some() && self.from_ns == 0 && model.thinned_until_ns > 0 {
            doubts.push(format!(
                "was thinned until {}",
                span(model.thinned_until_ns)
            ));
        }
        if (of_frames || self.from_ns > 0 || self.zone.is_some())
            && let Some(gap) = model
                .position
                .gaps
                .iter()
                .find(|gap| gap.to_ns > self.from_ns)
        {
            doubts.push(format!(
                "has a gap from {} to {}",
                span(gap.from_ns),
                span(gap.to_ns)
            ));
        }
        let merged = model
            .position
            .frames
            .saturating_sub(self.run.time.counts().frames);
        if (of_frames || self.zone.is_some()) && merged > 0 && model.position.gaps.is_empty() {
            doubts.push(format!("has no figures for {merged} of its frames"));
        }
        if 0 < self.from_ns && self.from_ns < model.thinned_until_ns {
            doubts.push(format!(
                "was thinned until {}, past the end of the warm-up",
                span(model.thinned_until_ns)
            ));
        }
        doubts
    }

    fn metric(&self, measure: Measure) -> Option<Metric> {
        match measure {
            Measure::Peak => Some(Metric::PeakBytes),
            Measure::Leak if self.from_ns == 0 => Some(Metric::LiveBytes),
            Measure::Leak if self.run.model.has(Figure::Blocks, PoolId::HEAP) => {
                Some(Metric::RetainedBytes)
            }
            Measure::Leak => Some(Metric::GrowthBytes),
            Measure::Allocations | Measure::AllocationsPerFrame => Some(Metric::Allocations),
            Measure::AllocatedBytes => Some(Metric::AllocatedBytes),
            Measure::FrameTime | Measure::Time => None,
        }
    }

    pub(super) fn read(&self, measure: Measure, limit: u64) -> Result<Reading> {
        let metric = self.metric(measure);
        if let Some(metric) = metric {
            let name = metric_name(metric);
            ensure!(
                is_available(&self.run.model, PoolId::HEAP, metric),
                "this run has no figures for {name}"
            );
        }
        let scope = Scope {
            without_runtime_caches: measure == Measure::Leak,
            ..self.scope()
        };
        let whole = Reading {
            value: 0,
            scope,
            metric,
            frames: None,
            note: None,
        };
        match &self.zone {
            Some(zone) if measure != Measure::Leak => return of_zone(zone, measure, whole),
            None => ensure!(
                measure != Measure::Time,
                "time is measured for each call of a zone; name one with --zone"
            ),
            Some(_) => {}
        }
        let totals = self.run.model.totals(PoolId::HEAP);
        match (measure, metric) {
            (Measure::AllocationsPerFrame, _) => {
                self.worst_frame(whole, limit, |point| point.frame_allocations)
            }
            (Measure::FrameTime | Measure::Time, _) | (_, None) => {
                self.worst_frame(whole, limit, |point| point.frame_ns)
            }
            (Measure::Peak, _) if self.from_ns == 0 || self.is_sum => Ok(Reading {
                value: totals.peak_bytes,
                ..whole
            }),
            (Measure::Peak, _) => self.later_peak(whole, totals.peak_bytes),
            (Measure::Leak | Measure::Allocations | Measure::AllocatedBytes, Some(metric)) => {
                let figures = SiteFigures::new(Selection::new(self.run, &whole.scope)?, metric)?;
                let sum = figures
                    .weights(metric)
                    .fold(0i64, |sum, (_, value)| sum.saturating_add(value));
                Ok(Reading {
                    value: sum.max(0).cast_unsigned(),
                    ..whole
                })
            }
        }
    }

    fn later_peak(&self, whole: Reading, peak_bytes: u64) -> Result<Reading> {
        let mut highest = Point::default();
        self.run
            .points(PoolId::HEAP, self.from_ns + 1..=u64::MAX, |point| {
                if point.high_bytes > highest.high_bytes {
                    highest = *point;
                }
            })?;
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
                ..Scope::default()
            },
            metric: Some(Metric::LiveBytes),
            frames: None,
            note: Some(note.into()),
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
