//! Frames, plots and gaps, merged down to a resolution in a way that keeps their extremes.

use super::Interval;
use crate::model::program::NameId;
use heapline_proto::v1::{FrameCost, FrameSeries, PlotKind, PlotPoint, PlotPoints, TimeRange};
use std::collections::BTreeMap;

pub(crate) type PlotKey = (PlotKind, NameId);

#[derive(Clone, Default)]
pub(crate) struct Series {
    pub frames: Vec<FrameCost>,
    pub plots: BTreeMap<PlotKey, Vec<PlotPoint>>,
    pub gaps: Vec<TimeRange>,
}

impl Series {
    pub fn add_point(&mut self, key: PlotKey, point: PlotPoint) {
        self.plots.entry(key).or_default().push(point);
    }

    /// Adds what `keep` accepts, given its start and end.
    pub fn add_stored(&mut self, stored: &FrameSeries, keep: impl Fn(u64, u64) -> bool) {
        let lasting =
            |start_ns: u64, duration_ns: u64| keep(start_ns, start_ns.saturating_add(duration_ns));
        self.frames.extend(
            stored
                .frames
                .iter()
                .filter(|frame| lasting(frame.start_ns, frame.duration_ns)),
        );
        self.gaps.extend(
            stored
                .gaps
                .iter()
                .filter(|gap| keep(gap.from_ns, gap.to_ns)),
        );
        for plot in &stored.plots {
            let points = plot
                .points
                .iter()
                .filter(|point| lasting(point.start_ns, point.duration_ns));
            self.plots
                .entry((plot.kind(), NameId(plot.name)))
                .or_default()
                .extend(points);
        }
    }

    /// Sorts and merges. A resolution of 0 merges nothing.
    pub fn finish(mut self, resolution_ns: u64) -> FrameSeries {
        self.frames.sort_by_key(|frame| frame.start_ns);
        self.frames.dedup_by(|next, kept| {
            let together = (next.start_ns ^ kept.start_ns) < resolution_ns;
            if together {
                let merged = Some(
                    kept.merged()
                        .saturating_add(next.merged())
                        .saturating_add(1),
                );
                *kept = FrameCost {
                    merged,
                    ..if next.duration_ns > kept.duration_ns {
                        *next
                    } else {
                        *kept
                    }
                };
            }
            together
        });
        let plots = self
            .plots
            .into_iter()
            .filter(|(_, points)| !points.is_empty());
        let plots = plots.map(|((kind, name), mut points)| {
            points.sort_by_key(|point| point.start_ns);
            points.dedup_by(|next, kept| {
                let together = (next.start_ns ^ kept.start_ns) < resolution_ns;
                if together {
                    merge_point(kept, next);
                }
                together
            });
            PlotPoints {
                kind: kind.into(),
                name: name.0,
                points,
            }
        });
        FrameSeries {
            frames: self.frames,
            plots: plots.collect(),
            gaps: join_gaps(self.gaps, resolution_ns),
        }
    }

    /// The stretch from the earliest start to the latest end.
    pub fn bounds(&self) -> Option<Interval> {
        let frames = self
            .frames
            .iter()
            .map(|frame| (frame.start_ns, frame.duration_ns));
        let points = self
            .plots
            .values()
            .flatten()
            .map(|point| (point.start_ns, point.duration_ns));
        let gaps = self
            .gaps
            .iter()
            .map(|gap| Interval::new(gap.from_ns, gap.to_ns));
        let intervals = frames
            .chain(points)
            .map(|(start, length)| Interval::new(start, start.saturating_add(length)));
        intervals.chain(gaps).reduce(Interval::union)
    }
}

/// One value over an interval.
pub(crate) fn point(during: Interval, value: f64) -> PlotPoint {
    let (start_ns, duration_ns) = (during.start_ns, during.length_ns());
    PlotPoint {
        start_ns,
        duration_ns,
        count: 1,
        sum: value,
        min: value,
        max: value,
        last: value,
    }
}

/// Repeats a value that was set earlier.
pub(crate) fn held_point(time_ns: u64, value: f64) -> PlotPoint {
    PlotPoint {
        count: 0,
        sum: 0.0,
        ..point(Interval::new(time_ns, time_ns), value)
    }
}

/// The extremes are of the values that were given, and of held ones only if there are no others.
pub(crate) fn merge_point(kept: &mut PlotPoint, later: &PlotPoint) {
    if (kept.count, kept.duration_ns, kept.start_ns) == (0, 0, later.start_ns) {
        // A block repeats a held value, but this one was replaced at once.
        *kept = *later;
        return;
    }
    let end_ns = later.start_ns.saturating_add(later.duration_ns);
    kept.duration_ns = kept.duration_ns.max(end_ns.saturating_sub(kept.start_ns));
    (kept.min, kept.max) = match (kept.count, later.count) {
        (0, 1..) => (later.min, later.max),
        (1.., 0) => (kept.min, kept.max),
        _ => (kept.min.min(later.min), kept.max.max(later.max)),
    };
    kept.count = kept.count.saturating_add(later.count);
    kept.sum += later.sum;
    kept.last = later.last;
}

/// Sorts gaps, and joins those that are at most `distance_ns` apart.
pub(crate) fn join_gaps(mut gaps: Vec<TimeRange>, distance_ns: u64) -> Vec<TimeRange> {
    gaps.sort_by_key(|gap| gap.from_ns);
    gaps.dedup_by(|next, kept| {
        let together = next.from_ns.saturating_sub(kept.to_ns) <= distance_ns;
        if together {
            kept.to_ns = kept.to_ns.max(next.to_ns);
        }
        together
    });
    gaps
}
