//! What a timeline draws, at a cost that follows its pixels.

use super::TimeData;
use super::walk::{Part, Step, Walk};
use crate::model::program::{Id, LaneId, NameId};
use crate::model::time::Interval;
use crate::model::time::pages::Piece;
use crate::model::time::rows::{self, LATEST_NS};
use crate::model::time::series::Series;
use crate::model::time::spans::{
    FIRST_ZONE_ROW, MARKS_ROW, MAX_DEPTH, PREEMPTED_ROW, SAMPLES_ROW, SpanRows, WAITING_ROW,
    WAITS_ROW, end_of, zone_span,
};
use crate::query::search::Search;
use heapline_proto::columns::sparse;
use heapline_proto::v1::{
    ChartFrames, ChartLane, ChartPlot, ChartSpans, FrameCost, FrameSeries, LaneChart, LanesQuery,
    MergedSpan, PlotKind, PlotPoint, PlotPoints, SpanRow, TimeNode, TimeRange, WaitLabel,
    ZoneLabel,
};
use std::collections::{BTreeMap, BTreeSet};
use std::io;

const DEFAULT_STEPS: u32 = 1000;
const MAX_STEPS: u32 = 8192;
const LANES_PER_PAGE: usize = 48;
const COUNTERS_PER_PAGE: usize = 24;

/// A lane's rows.
#[derive(Default)]
struct LaneRows {
    spans: BTreeMap<u32, Vec<MergedSpan>>,
    /// The rows whose last span is still open.
    open: BTreeSet<u32>,
}

#[derive(Default)]
struct WaitLabels {
    labels: Vec<WaitLabel>,
    /// By kind, call, stack, and the ender's stack and thread.
    indices: BTreeMap<(i32, u32, u32, u32, u64), u32>,
}

impl TimeData<'_> {
    pub fn lanes(&self, range: Interval, query: &LanesQuery) -> io::Result<LaneChart> {
        let end_ns = if range.end_ns == Interval::ALL.end_ns {
            self.model.end_ns + 1
        } else {
            range.end_ns
        };
        let asked = Interval::new(range.start_ns.min(LATEST_NS), end_ns.min(LATEST_NS));
        let steps = if query.steps == 0 {
            DEFAULT_STEPS
        } else {
            query.steps.min(MAX_STEPS)
        };
        let resolution_ns = asked.length_ns().div_ceil(steps.into()).next_power_of_two();
        // Whole steps merge the same way wherever the range begins.
        let range = Interval::new(
            asked.start_ns & !(resolution_ns - 1),
            asked.end_ns.next_multiple_of(resolution_ns),
        );
        let (rows, series, thinned) = self.gather(range, resolution_ns)?;

        let filter = Search::new(&query.filter);
        let lanes = self.lanes_to_show(rows, range, &filter);
        let (built_in, counters) = self.plots_to_show(series.plots, range, &filter);
        let pages = lanes
            .len()
            .div_ceil(LANES_PER_PAGE)
            .max(counters.len().div_ceil(COUNTERS_PER_PAGE))
            .max(1);
        let page = (query.page as usize).min(pages - 1);
        let lanes = lanes
            .into_iter()
            .skip(page * LANES_PER_PAGE)
            .take(LANES_PER_PAGE);
        let mut wait_labels = WaitLabels::default();
        let lanes: Vec<_> = lanes
            .map(|(number, rows)| self.lane_columns(number, rows, &mut wait_labels))
            .collect();
        let plots = built_in.iter().chain(
            counters
                .iter()
                .skip(page * COUNTERS_PER_PAGE)
                .take(COUNTERS_PER_PAGE),
        );
        let used: BTreeSet<u32> = lanes
            .iter()
            .flat_map(|lane| &lane.zones)
            .flat_map(|row| &row.zone)
            .copied()
            .collect();
        let zone_filter = Search::new(&query.zone_filter);
        let label = |zone| {
            let label = self.zone_label(zone);
            ZoneLabel {
                matches: zone_filter.matches_zone(&label),
                ..label
            }
        };
        Ok(LaneChart {
            from_ns: range.start_ns,
            to_ns: range.end_ns,
            resolution_ns,
            zones: used.into_iter().map(label).collect(),
            lanes,
            frames: Some(frame_columns(&series.frames)),
            plots: plots.map(|plot| self.plot_columns(plot)).collect(),
            gaps: series.gaps,
            thinned,
            pages: pages as u32,
            estimated: self.estimated,
            wait_labels: wait_labels.labels,
        })
    }

    fn gather(
        &self,
        range: Interval,
        resolution_ns: u64,
    ) -> io::Result<(Vec<SpanRow>, FrameSeries, Vec<TimeRange>)> {
        let mut spans = SpanRows::new(range, resolution_ns);
        let mut series = Series::default();
        // What comes before the range is kept for now: a gauge may have been set there.
        let not_after = |start_ns: u64, _| start_ns < range.end_ns;
        let step = |node: &TimeNode| {
            if node.resolution_ns <= resolution_ns {
                Step::UseSummary
            } else {
                Step::Descend
            }
        };
        let walk = Walk {
            read_series: true,
            ..self.walk(range, &step, &[Piece::Rows, Piece::Series])
        };
        let thinned = walk.run(|part| match part {
            Part::Summary(summary) => {
                summary
                    .rows
                    .iter()
                    .for_each(|row| spans.add_row(row, |_| true));
                summary
                    .series
                    .iter()
                    .for_each(|stored| series.add_stored(stored, not_after));
            }
            Part::Series(stored) => series.add_stored(stored, not_after),
            Part::Snapshot(snapshot) => {
                snapshot
                    .lanes
                    .iter()
                    .for_each(|lane| spans.add_lane(self.model.lanes.number(lane), lane));
            }
            Part::Thinned { coarse, during } => {
                let ends_during = |end_ns: u64| end_ns > during.start_ns && end_ns <= during.end_ns;
                coarse
                    .rows
                    .iter()
                    .for_each(|row| spans.add_row(row, |span| ends_during(end_of(span))));
                let keep = |start_ns, end_ns| not_after(start_ns, end_ns) && ends_during(end_ns);
                coarse
                    .series
                    .iter()
                    .for_each(|stored| series.add_stored(stored, keep));
            }
        })?;
        let mut series = series.finish(resolution_ns);
        series
            .frames
            .retain(|frame| frame.start_ns.saturating_add(frame.duration_ns) >= range.start_ns);
        series.gaps.retain(|gap| gap.to_ns >= range.start_ns);
        Ok((spans.finish(), series, thinned))
    }

    fn lanes_to_show(
        &self,
        rows: Vec<SpanRow>,
        range: Interval,
        filter: &Search,
    ) -> Vec<(LaneId, LaneRows)> {
        let known = self.model.lanes.identities().len();
        let mut lanes: BTreeMap<LaneId, LaneRows> = BTreeMap::new();
        if known <= LANES_PER_PAGE {
            lanes.extend(
                self.model
                    .lanes
                    .identities()
                    .ids()
                    .map(|number| (number, LaneRows::default())),
            );
        }
        for row in rows {
            lanes
                .entry(LaneId(row.lane))
                .or_default()
                .spans
                .insert(row.row, row.spans);
        }
        for lane in self.open_lanes() {
            let open = rows::zones(&lane.open_zones)
                .filter(|zone| range.touches(zone.start_ns, zone.end_ns()));
            for zone in open.filter(|zone| zone.depth < MAX_DEPTH) {
                let rows = lanes.entry(self.model.lanes.number(lane)).or_default();
                rows.spans
                    .entry(FIRST_ZONE_ROW + zone.depth)
                    .or_default()
                    .push(zone_span(zone));
                rows.open.insert(FIRST_ZONE_ROW + zone.depth);
            }
        }
        lanes.retain(|&number, _| number.row() < known && filter.matches(&self.lane_name(number)));
        let mut lanes: Vec<_> = lanes.into_iter().collect();
        lanes.sort_by_key(|(number, _)| self.thread_id(*number).is_none());
        lanes
    }

    /// The heap, pauses and overhead; and the counters and gauges, by name.
    fn plots_to_show(
        &self,
        mut plots: Vec<PlotPoints>,
        range: Interval,
        filter: &Search,
    ) -> (Vec<PlotPoints>, Vec<PlotPoints>) {
        for plot in &mut plots {
            let before = plot
                .points
                .partition_point(|point| point.start_ns <= range.start_ns);
            plot.points.drain(..before.saturating_sub(1));
        }
        let (mut counters, built_in): (Vec<_>, Vec<_>) = plots
            .into_iter()
            .partition(|plot| matches!(plot.kind(), PlotKind::Counter | PlotKind::Gauge));
        counters.retain(|plot| filter.matches(self.names.name(NameId(plot.name))));
        counters.sort_by_key(|plot| self.names.name(NameId(plot.name)));
        (built_in, counters)
    }

    fn lane_columns(
        &self,
        number: LaneId,
        mut rows: LaneRows,
        known: &mut WaitLabels,
    ) -> ChartLane {
        let waits = rows.spans.remove(&WAITS_ROW).map(|mut spans| {
            for span in &mut spans {
                let key = (
                    span.wait_kind,
                    span.call,
                    span.zone,
                    span.ender_stack,
                    span.ender_thread,
                );
                span.zone = *known.indices.entry(key).or_insert_with(|| {
                    known.labels.push(self.wait_label(span));
                    known.labels.len() as u32 - 1
                });
            }
            span_columns(&spans, false)
        });
        let columns = |row: u32| {
            rows.spans
                .get(&row)
                .map(|spans| span_columns(spans, rows.open.contains(&row)))
        };
        let last_row = rows.spans.last_key_value().map_or(0, |(&row, _)| row);
        ChartLane {
            lane: number.0,
            name: self.lane_name(number),
            thread_id: self.thread_id(number),
            zones: (FIRST_ZONE_ROW..=last_row)
                .map(|row| columns(row).unwrap_or_default())
                .collect(),
            waiting: columns(WAITING_ROW),
            preempted: columns(PREEMPTED_ROW),
            samples: columns(SAMPLES_ROW),
            marks: columns(MARKS_ROW),
            waits,
        }
    }

    fn plot_columns(&self, plot: &PlotPoints) -> ChartPlot {
        let column = |figure: fn(&PlotPoint) -> f64| plot.points.iter().map(figure).collect();
        ChartPlot {
            kind: plot.kind,
            name: self.names.name(NameId(plot.name)).to_owned(),
            start_ns: column(|point| point.start_ns as f64),
            duration_ns: column(|point| point.duration_ns as f64),
            min: column(|point| point.min),
            max: column(|point| point.max),
            last: column(|point| point.last),
        }
    }
}

fn span_columns(spans: &[MergedSpan], open: bool) -> ChartSpans {
    let column =
        |figure: fn(&MergedSpan) -> u64| sparse(spans.iter().map(|span| figure(span) as f64));
    ChartSpans {
        start_ns: spans.iter().map(|span| span.start_ns as f64).collect(),
        duration_ns: column(|span| span.duration_ns),
        more: column(|span| span.count.saturating_sub(1)),
        idle_ns: column(|span| span.duration_ns.saturating_sub(span.busy_ns)),
        zone: sparse(spans.iter().map(|span| span.zone)),
        children_ns: column(|span| span.children_ns),
        allocations: column(|span| span.allocations),
        allocated_bytes: column(|span| span.allocated_bytes),
        text: sparse(spans.iter().map(|span| span.text.clone())),
        open,
    }
}

fn frame_columns(frames: &[FrameCost]) -> ChartFrames {
    let column =
        |figure: fn(&FrameCost) -> u64| sparse(frames.iter().map(|frame| figure(frame) as f64));
    ChartFrames {
        start_ns: frames.iter().map(|frame| frame.start_ns as f64).collect(),
        index: column(|frame| frame.index),
        duration_ns: column(|frame| frame.duration_ns),
        more: column(|frame| frame.merged()),
        allocations: column(|frame| frame.allocations),
        allocated_bytes: column(|frame| frame.allocated_bytes),
        gc_ns: column(|frame| frame.gc_ns),
        overhead_ns: column(|frame| frame.overhead_ns),
        collector_ns: column(|frame| frame.collector_ns),
    }
}
