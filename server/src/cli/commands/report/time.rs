//! The report's part about frames, zones, counters, threads and CPU samples.

use super::cpu::{self, CpuArgs};
use crate::cli::text::{TextTable, write_note};
use crate::model::program::PoolId;
use crate::query::range::{Range, filter_of, without_filters};
use crate::query::time;
use crate::run::RunState;
use crate::words::{bytes, count, counted, duration};
use anyhow::{Result, bail};
use heapline_proto::v1::{
    CallTree, Capture, CounterStatistics, Figure, FrameStatistics, FramesQuery, Scope, ThreadTimes,
    ThreadsQuery, TimeRange, ZoneStatistics, ZonesQuery,
};
use heapline_proto::{OPEN_SPANS_SUFFIX, SPAN_LATENCY_SUFFIX};
use serde::{Serialize, Serializer};
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(clap::Args)]
#[command(next_help_heading = "Time")]
pub(super) struct TimeArgs {
    /// Print frames, zones, counters, threads and the CPU's call tree, and not the heap's sites
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    cpu: CpuArgs,
}

#[derive(Serialize)]
pub(super) struct TimeAnswers {
    capture: Capture,
    #[serde(skip_serializing_if = "Option::is_none")]
    frame_times: Option<FrameStatistics>,
    zones: Vec<ZoneStatistics>,
    counters: Vec<CounterStatistics>,
    threads: Vec<ThreadTimes>,
    /// Empty for a file of a format that has no samples.
    #[serde(serialize_with = "empty_if_none")]
    cpu: Option<CallTree>,
    /// What the zones leave out.
    thinned: Vec<TimeRange>,
    time_coverage: TimeCoverage,
    #[serde(skip)]
    has_heap: bool,
}

/// What the figures about time cover.
#[derive(Serialize)]
struct TimeCoverage {
    /// Threads and CPU samples too.
    zones: TimeRange,
    /// Counters too.
    frames: TimeRange,
    /// One of the heap's filters, which these figures do not heed.
    #[serde(skip_serializing_if = "Option::is_none")]
    ignored_filter: Option<&'static str>,
    #[serde(skip)]
    is_whole: bool,
}

impl TimeAnswers {
    pub fn wait_note(&self) -> &str {
        &self.capture.wait_note
    }
}

impl TimeArgs {
    pub fn is_asked(&self) -> bool {
        self.time || self.cpu != CpuArgs::default()
    }

    pub fn answers(&self, run: &RunState, scope: &Scope, limit: u32) -> Result<TimeAnswers> {
        let filter = filter_of(scope);
        if let Some(filter) = filter.filter(|_| self.is_asked()) {
            bail!(
                "frames, zones, counters, threads and CPU samples cannot be filtered by {filter}, which applies only to the heap's sites"
            );
        }
        let scope = &without_filters(scope);
        let capture = run.time().capture();
        let (zones, counters) = (
            time::zones(run, scope, &ZonesQuery::default())?,
            time::counters(run, scope)?,
        );
        let is_sampled = capture.samples > 0 || capture.sampler_on.is_some();
        Ok(TimeAnswers {
            frame_times: (capture.frames > 0)
                .then(|| time::frames(run, scope, &FramesQuery { limit }))
                .transpose()?,
            zones: zones.zones,
            counters: counters.counters,
            threads: time::threads(run, scope, &ThreadsQuery::default())?.threads,
            cpu: is_sampled
                .then(|| time::call_tree(run, scope, &self.cpu.query()))
                .transpose()?,
            thinned: zones.thinned,
            time_coverage: TimeCoverage {
                zones: zones.coverage.unwrap_or_default(),
                frames: counters.coverage.unwrap_or_default(),
                ignored_filter: filter,
                is_whole: Range::new(run, scope)?.is_whole(),
            },
            capture,
            has_heap: run.model.has(Figure::Heap, PoolId::HEAP),
        })
    }

    /// A digest has everything that the run has data for, unless it is of only some sites.
    pub fn write(
        &self,
        out: &mut dyn Write,
        answers: &TimeAnswers,
        limit: u32,
        is_digest: bool,
    ) -> io::Result<()> {
        let coverage = &answers.time_coverage;
        if !is_digest && !self.is_asked() || coverage.ignored_filter.is_some() {
            return Ok(());
        }
        if !coverage.is_whole && answers.capture.has_lanes {
            let [zones, frames] = [coverage.zones, coverage.frames]
                .map(|range| format!("{} to {}", duration(range.from_ns), duration(range.to_ns)));
            writeln!(
                out,
                "\nZones, threads and CPU samples are for {zones}; frames and counters for {frames}."
            )?;
        }
        for TimeRange { from_ns, to_ns } in &answers.thinned {
            let (from, to) = (duration(*from_ns), duration(*to_ns));
            writeln!(
                out,
                "\nThe figures below leave out {from} to {to}, which was thinned to save disk space."
            )?;
        }
        if is_digest || self.time {
            answers
                .frame_times
                .iter()
                .filter(|frames| frames.count > 0)
                .try_for_each(|frames| write_frames(out, frames, answers.has_heap))?;
            write_zones(out, &answers.zones, limit as usize)?;
            write_spans(out, &answers.zones, limit as usize)?;
            write_counters(out, &answers.counters)?;
            write_threads(out, &answers.threads, &answers.capture, limit as usize)?;
        }
        match &answers.cpu {
            Some(tree) if tree.samples > 0 || self.is_asked() => {
                cpu::write(out, tree, &self.cpu.query(), &answers.capture)
            }
            None if self.is_asked() => writeln!(out, "\nThis file has no CPU samples."),
            _ => Ok(()),
        }
    }
}

fn empty_if_none<S: Serializer>(tree: &Option<CallTree>, serializer: S) -> Result<S::Ok, S::Error> {
    match tree {
        Some(tree) => tree.serialize(serializer),
        None => serde_json::Map::new().serialize(serializer),
    }
}

fn quantile(nanoseconds: u64, approximate: bool) -> String {
    format!(
        "{}{}",
        if approximate { "~" } else { "" },
        duration(nanoseconds)
    )
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

fn write_frames(out: &mut dyn Write, frames: &FrameStatistics, has_heap: bool) -> io::Result<()> {
    let [median, p99] =
        [frames.median_ns, frames.p99_ns].map(|time| quantile(time, frames.approximate));
    writeln!(
        out,
        "\nSlowest of {} (median {median}, p99 {p99})",
        counted(frames.count as i64, "frame")
    )?;
    let mut table = TextTable::new([
        "time",
        "at",
        "allocations",
        "allocated",
        "GC",
        "overhead",
        "",
    ]);
    for frame in &frames.slowest {
        table.row([
            duration(frame.duration_ns),
            duration(frame.start_ns),
            or_dash(has_heap.then(|| count(frame.allocations))),
            or_dash(has_heap.then(|| bytes(frame.allocated_bytes))),
            duration(frame.gc_ns),
            duration(frame.overhead_ns),
            format!("frame {}", frame.index),
        ]);
    }
    table.write(out)
}

fn write_zones(out: &mut dyn Write, zones: &[ZoneStatistics], limit: usize) -> io::Result<()> {
    if zones.is_empty() {
        return Ok(());
    }
    let approximate = if zones.iter().any(|zone| zone.approximate) {
        " (~ is within 1.6%)"
    } else {
        ""
    };
    writeln!(out, "\nZones{approximate}")?;
    let mut table = TextTable::new([
        "count",
        "total",
        "self",
        "median",
        "p99",
        "max",
        "allocated",
        "",
    ]);
    for zone in zones.iter().take(limit) {
        table.row([
            count(zone.count),
            duration(zone.total_ns),
            duration(zone.self_ns),
            quantile(zone.median_ns, zone.approximate),
            quantile(zone.p99_ns, zone.approximate),
            duration(zone.max_ns),
            or_dash(zone.allocated_bytes.map(bytes)),
            if zone.open > 0 {
                format!("{} ({} still open)", zone.name, zone.open)
            } else {
                zone.name.clone()
            },
        ]);
    }
    write_with_rest(out, table, zones.len(), limit)
}

fn write_spans(out: &mut dyn Write, zones: &[ZoneStatistics], limit: usize) -> io::Result<()> {
    let mut spans = Vec::from_iter(
        zones
            .iter()
            .filter_map(|zone| Some((zone.spans?, &zone.name))),
    );
    if spans.is_empty() {
        return Ok(());
    }
    spans.sort_by_key(|(span, _)| Reverse((span.open, span.mean_ns.saturating_mul(span.closed))));
    writeln!(out, "\nSpans, from their creation until they closed")?;
    let mut table = TextTable::new(["open", "closed", "mean", "max", ""]);
    for &(span, name) in spans.iter().take(limit) {
        let [mean, max] = [span.mean_ns, span.max_ns]
            .map(|time| or_dash((span.closed > 0).then(|| duration(time))));
        table.row([
            count(span.open),
            count(span.closed),
            mean,
            max,
            name.clone(),
        ]);
    }
    write_with_rest(out, table, spans.len(), limit)
}

fn write_counters(out: &mut dyn Write, counters: &[CounterStatistics]) -> io::Result<()> {
    let is_of_span =
        |name: &str| name.ends_with(OPEN_SPANS_SUFFIX) || name.ends_with(SPAN_LATENCY_SUFFIX);
    let counters = Vec::from_iter(counters.iter().filter(|counter| !is_of_span(&counter.name)));
    if counters.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nCounters per frame, and gauges")?;
    let number = |value: f64| {
        if value.fract() == 0.0 {
            value.to_string()
        } else {
            format!("{value:.3}")
        }
    };
    let mut table = TextTable::new(["sum", "mean", "min", "max", "last", ""]);
    for counter in counters {
        let figures = [
            counter.sum,
            Some(counter.mean),
            Some(counter.min),
            Some(counter.max),
            counter.last,
        ];
        table.row(
            figures
                .map(|figure| or_dash(figure.map(number)))
                .into_iter()
                .chain([counter.name.clone()]),
        );
    }
    table.write(out)
}

fn write_threads(
    out: &mut dyn Write,
    threads: &[ThreadTimes],
    capture: &Capture,
    limit: usize,
) -> io::Result<()> {
    if capture.zones == 0 && capture.off_cpu_stretches == 0 || threads.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nThreads")?;
    write_note(out, &capture.context_switch_note)?;
    let mut table = TextTable::new(["in zones", "waiting", "preempted", "CPU periods", ""]);
    for thread in threads.iter().take(limit) {
        table.row([
            duration(thread.zone_ns),
            or_dash(thread.waiting_ns.map(duration)),
            or_dash(thread.preempted_ns.map(duration)),
            count(thread.samples),
            format!(
                "{} ({})",
                thread.name,
                thread.thread_id.map_or("track".into(), |id| id.to_string())
            ),
        ]);
    }
    write_with_rest(out, table, threads.len(), limit)
}

fn write_with_rest(
    out: &mut dyn Write,
    mut table: TextTable,
    rows: usize,
    limit: usize,
) -> io::Result<()> {
    if rows > limit {
        table.note(format!("and {} more; see --limit", rows - limit));
    }
    table.write(out)
}
