//! Counter and gauge statistics.

use super::TimeData;
use super::walk::{Part, summary_if_inside};
use crate::model::program::NameId;
use crate::model::time::Interval;
use crate::model::time::pages::Piece;
use crate::model::time::series::{PlotKey, held_point, merge_point};
use heapline_proto::v1::{
    CounterStatistics, CounterTable, FrameSeries, PlotKind, PlotPoint, PlotPoints, SpanStatistics,
    TimeRange,
};
use heapline_proto::{OPEN_SPANS_SUFFIX, SPAN_LATENCY_SUFFIX};
use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::BTreeMap;
use std::io;

#[derive(Default)]
struct Gathered {
    /// All points that begin in the range, merged.
    inside: BTreeMap<PlotKey, PlotPoint>,
    /// Each gauge's last point before the range.
    before: BTreeMap<PlotKey, PlotPoint>,
    frames: u64,
}

impl TimeData<'_> {
    /// What a copy of the range needs beside the values that were given in it: the gauges and the heap as they stood
    /// at its start, or after a gap. By time.
    pub(crate) fn held_values(&self, range: Interval) -> io::Result<Vec<(PlotKey, PlotPoint)>> {
        let (mut at_start, mut later, mut last) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        let around = Interval::new(range.start_ns.saturating_sub(1), range.end_ns);
        self.for_each_series(around, |series| {
            let lasts =
                |plot: &&PlotPoints| matches!(plot.kind(), PlotKind::Gauge | PlotKind::Heap);
            for plot in series.plots.iter().filter(lasts) {
                let key = (plot.kind(), NameId(plot.name));
                for point in plot
                    .points
                    .iter()
                    .filter(|point| point.start_ns < range.end_ns)
                {
                    let is_news = last.insert(key, point.last) != Some(point.last);
                    match (point.start_ns.cmp(&range.start_ns), point.count) {
                        (Less, _) | (Equal, 0) => {
                            _ = at_start.insert(key, held_point(range.start_ns, point.last))
                        }
                        (Equal, _) => _ = at_start.remove(&key),
                        (Greater, 0) if is_news => later.push((key, *point)),
                        (Greater, _) => {}
                    }
                }
            }
            Ok(())
        })?;
        later.sort_by_key(|(_, point)| point.start_ns);
        Ok(at_start.into_iter().chain(later).collect())
    }

    /// By the name of each `tracing` span that has gauges.
    pub(super) fn spans(&self, range: Interval) -> io::Result<BTreeMap<&str, SpanStatistics>> {
        let mut spans = BTreeMap::<&str, SpanStatistics>::new();
        for ((_, name), all) in self.gather_plots(range)?.0.inside {
            let name = self.names.name(name);
            if let Some(span) = name.strip_suffix(OPEN_SPANS_SUFFIX) {
                spans.entry(span).or_default().open = all.last as u64;
            } else if let Some(span) = name
                .strip_suffix(SPAN_LATENCY_SUFFIX)
                .filter(|_| all.count > 0)
            {
                let span = spans.entry(span).or_default();
                span.closed = all.count;
                span.mean_ns = (all.sum / all.count as f64 * 1e6) as u64;
                span.max_ns = (all.max * 1e6) as u64;
            }
        }
        Ok(spans)
    }

    fn gather_plots(&self, range: Interval) -> io::Result<(Gathered, Vec<TimeRange>)> {
        let mut gathered = Gathered::default();
        let step = |node: &_| summary_if_inside(range, node);
        let thinned =
            self.walk(range, &step, &[Piece::Series])
                .of_series()
                .run(|part| match part {
                    Part::Summary(summary) => summary
                        .series
                        .iter()
                        .for_each(|series| gathered.add(series, range)),
                    Part::Series(series) => gathered.add(series, range),
                    Part::Snapshot(_) | Part::Thinned { .. } => {}
                })?;
        for (key, PlotPoint { last, .. }) in std::mem::take(&mut gathered.before) {
            gathered.inside.entry(key).or_insert(PlotPoint {
                min: last,
                max: last,
                last,
                ..Default::default()
            });
        }
        Ok((gathered, thinned))
    }

    pub fn counters(&self, range: Interval) -> io::Result<CounterTable> {
        let (gathered, thinned) = self.gather_plots(range)?;
        let counters = gathered.inside.into_iter().map(|((kind, name), all)| {
            let name = self.names.name(name).to_owned();
            if kind == PlotKind::Gauge {
                gauge(name, all)
            } else {
                counter(name, all, gathered.frames)
            }
        });
        let mut counters: Vec<_> = counters.collect();
        counters.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(CounterTable {
            counters,
            thinned,
            coverage: None,
        })
    }
}

impl Gathered {
    fn add(&mut self, series: &FrameSeries, range: Interval) {
        let frames = series
            .frames
            .iter()
            .filter(|frame| range.contains(frame.start_ns));
        self.frames = frames.fold(self.frames, |count, frame| {
            count.saturating_add(frame.merged()).saturating_add(1)
        });
        for plot in series
            .plots
            .iter()
            .filter(|plot| matches!(plot.kind(), PlotKind::Counter | PlotKind::Gauge))
        {
            let key = (plot.kind(), NameId(plot.name));
            for point in &plot.points {
                if range.contains(point.start_ns) {
                    self.inside
                        .entry(key)
                        .and_modify(|all| merge_point(all, point))
                        .or_insert(*point);
                } else if point.start_ns < range.start_ns && key.0 == PlotKind::Gauge {
                    self.before.insert(key, *point);
                }
            }
        }
    }
}

fn counter(name: String, all: PlotPoint, frames: u64) -> CounterStatistics {
    let (min, max) = if all.count < frames {
        (all.min.min(0.0), all.max.max(0.0))
    } else {
        (all.min, all.max)
    };
    let mean = all.sum / all.count.max(frames) as f64;
    CounterStatistics {
        name,
        gauge: false,
        sum: Some(all.sum),
        mean,
        min,
        max,
        last: None,
    }
}

fn gauge(name: String, all: PlotPoint) -> CounterStatistics {
    let mean = if all.count == 0 {
        all.last
    } else {
        all.sum / all.count as f64
    };
    CounterStatistics {
        name,
        gauge: true,
        sum: None,
        mean,
        min: all.min,
        max: all.max,
        last: Some(all.last),
    }
}
