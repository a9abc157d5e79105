//! Trace Event JSON, as Perfetto, speedscope and Chrome read it.

use super::nesting::{Nesting, TraceSlice};
use crate::model::program::NameId;
use crate::model::time::Interval;
use crate::model::time::rows::{self, Zone};
use crate::model::time::series::PlotKey;
use crate::query::time::TimeData;
use heapline_proto::v1::{FrameSeries, Lane, PlotKind, PlotPoint, RunInfo, TimeRange};
use rustc_hash::FxHashMap;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

/// Frames and tracks are made-up threads, with ids above those that a system gives out.
const FRAMES_THREAD: u64 = 1 << 30;

/// Zones wait for the outermost one to end, so that parents come first. Past this many they are written
/// anyway, and the zones around them go on a thread of their own.
const MAX_WAITING_ZONES: usize = 1 << 20;

struct Trace<'a> {
    time: &'a TimeData<'a>,
    range: Interval,
    /// The range of frames and plots.
    whole_frames: Interval,
    /// Where each counter's latest sum ends.
    sum_ends: BTreeMap<PlotKey, u64>,
    process: u32,
    out: &'a mut dyn Write,
    /// By lane id and whether it is a track.
    threads: BTreeMap<(u64, bool), Thread>,
    /// Each descriptor's name and category, as JSON members.
    labels: FxHashMap<u32, String>,
    frames: Nesting,
    made_up_threads: u64,
}

struct Thread {
    name: String,
    /// A lane whose zones overlap without nesting takes several of the trace's threads. Each is here with its id.
    parts: Vec<(u64, Nesting)>,
    waiting: Vec<Zone>,
}

/// Writes the zones that overlap the range, cut to it, and the frames and plots of `whole_frames`. Returns what has been thinned.
pub(super) fn write(
    time: &TimeData,
    run: &RunInfo,
    note: Option<&str>,
    range: Interval,
    whole_frames: Interval,
    out: &mut dyn Write,
) -> io::Result<Vec<TimeRange>> {
    let process = run.process_id.max(1);
    let name =
        json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": run.app}});
    let note = note
        .map(|note| format!(r#""otherData":{},"#, json!({"note": note})))
        .unwrap_or_default();
    write!(
        out,
        "{{\"displayTimeUnit\":\"ms\",{note}\"traceEvents\":[\n{name}"
    )?;
    let mut trace = Trace {
        time,
        range,
        whole_frames,
        sum_ends: BTreeMap::new(),
        process,
        out,
        threads: BTreeMap::new(),
        labels: FxHashMap::default(),
        frames: Nesting::default(),
        made_up_threads: 0,
    };
    let thinned = time.for_each_snapshot(range, |snapshot| {
        snapshot
            .lanes
            .iter()
            .try_for_each(|lane| trace.add_lane(lane))
    })?;
    for lane in time.open_lanes() {
        rows::zones(&lane.open_zones).try_for_each(|zone| trace.add_zone(lane, zone))?;
    }
    for mut thread in std::mem::take(&mut trace.threads).into_values() {
        trace.write_zones(&mut thread)?;
    }

    if time.capture().frames > 0 {
        trace.name_thread(FRAMES_THREAD, "Frames")?;
    }
    for (key, point) in time.held_values(whole_frames)? {
        trace.write_value(key, &point, r#","role":"held""#)?;
    }
    time.for_each_series(whole_frames, |series| {
        trace
            .write_frames(series)
            .and_then(|()| trace.write_plots(series))
    })?;
    for (key, end_ns) in std::mem::take(&mut trace.sum_ends) {
        if end_ns < whole_frames.end_ns.min(time.model.end_ns) {
            trace.write_rest(key, end_ns)?;
        }
    }
    trace.out.write_all(b"\n]}\n")?;
    Ok(thinned)
}

impl Trace<'_> {
    fn add_lane(&mut self, lane: &Lane) -> io::Result<()> {
        for zone in rows::zones(&lane.zones) {
            self.add_zone(lane, zone)?;
            // A track's spans come in any order, so they all wait.
            let whole = zone.depth == 0 && !lane.track;
            let key = (lane.id, lane.track);
            let is_due = |thread: &Thread| whole || thread.waiting.len() >= MAX_WAITING_ZONES;
            if self.threads.get(&key).is_some_and(is_due)
                && let Some(mut thread) = self.threads.remove(&key)
            {
                self.write_zones(&mut thread)?;
                self.threads.insert(key, thread);
            }
        }
        for mark in &lane.marks {
            if self.range.contains(mark.time_ns) {
                let (thread, name) = (self.thread(lane)?.parts[0].0, json!(mark.text));
                let members = format_args!(
                    r#""ph":"i","s":"t","name":{name},"ts":{}"#,
                    Micros(mark.time_ns)
                );
                self.event(thread, members)?;
            }
        }
        Ok(())
    }

    fn add_zone(&mut self, lane: &Lane, zone: Zone) -> io::Result<()> {
        if self.cut(zone.start_ns, zone.duration_ns).is_some() {
            self.thread(lane)?.waiting.push(zone);
        }
        Ok(())
    }

    /// Names the thread when it first appears.
    fn thread(&mut self, lane: &Lane) -> io::Result<&mut Thread> {
        let key = (lane.id, lane.track);
        if !self.threads.contains_key(&key) {
            let id = if lane.track || lane.id >= FRAMES_THREAD {
                self.make_up_thread()
            } else {
                lane.id
            };
            let name = self.time.name_of(lane);
            self.name_thread(id, &name)?;
            self.threads.insert(
                key,
                Thread {
                    name,
                    parts: vec![(id, Nesting::default())],
                    waiting: Vec::new(),
                },
            );
        }
        Ok(self.threads.get_mut(&key).expect("it was just inserted"))
    }

    fn make_up_thread(&mut self) -> u64 {
        self.made_up_threads += 1;
        FRAMES_THREAD + self.made_up_threads
    }

    /// The first of the thread's parts in which the span nests.
    fn place(&mut self, thread: &mut Thread, span: TraceSlice) -> io::Result<(u64, TraceSlice)> {
        if let Some(placed) = thread
            .parts
            .iter_mut()
            .find_map(|(id, nesting)| Some((*id, nesting.place(span)?)))
        {
            return Ok(placed);
        }
        let (id, mut nesting) = (self.make_up_thread(), Nesting::default());
        let placed = nesting.place(span).unwrap_or(span);
        thread.parts.push((id, nesting));
        self.name_thread(id, &format!("{} ({})", thread.name, thread.parts.len()))?;
        Ok((id, placed))
    }

    fn name_thread(&mut self, thread: u64, name: &str) -> io::Result<()> {
        self.event(
            thread,
            format_args!(
                r#""ph":"M","name":"thread_name","args":{}"#,
                json!({"name": name})
            ),
        )
    }

    fn write_zones(&mut self, thread: &mut Thread) -> io::Result<()> {
        let mut zones = std::mem::take(&mut thread.waiting);
        zones.sort_by_key(|zone| (zone.start_ns, Reverse(zone.duration_ns), zone.depth));
        let mut labels = std::mem::take(&mut self.labels);
        for zone in zones {
            let Some(during) = self.cut(zone.start_ns, zone.duration_ns) else {
                continue;
            };
            let (id, during) = self.place(thread, during)?;
            let label = labels.entry(zone.descriptor).or_insert_with(|| {
                let label = self.time.zone_label(zone.descriptor);
                format!(
                    r#""name":{},"cat":"{}""#,
                    json!(label.name),
                    if label.gc_pause { "gc" } else { "zone" }
                )
            });
            self.event(
                id,
                format_args!(
                    "{label},{during}{}",
                    Allocated(zone.allocations, zone.allocated_bytes)
                ),
            )?;
        }
        self.labels = labels;
        Ok(())
    }

    fn write_frames(&mut self, series: &FrameSeries) -> io::Result<()> {
        for frame in &series.frames {
            let (start_ns, duration_ns) = (frame.start_ns, frame.duration_ns);
            if self.whole_frames.contains(start_ns)
                && let Some(during) = self.frames.place(TraceSlice {
                    start_ns,
                    duration_ns,
                })
            {
                let (index, allocated) = (
                    frame.index,
                    Allocated(frame.allocations, frame.allocated_bytes),
                );
                self.event(
                    FRAMES_THREAD,
                    format_args!(r#""name":"Frame {index}","cat":"frame",{during}{allocated}"#),
                )?;
            }
        }
        Ok(())
    }

    fn write_plots(&mut self, series: &FrameSeries) -> io::Result<()> {
        let range = self.whole_frames;
        for plot in &series.plots {
            let key = (plot.kind(), NameId(plot.name));
            let is_given = |point: &&PlotPoint| point.count > 0 && range.contains(point.start_ns);
            for point in plot.points.iter().filter(is_given) {
                match key.0 {
                    PlotKind::Counter => self.write_sum(key, point)?,
                    PlotKind::Gauge if point.count > 1 => {
                        let given = json!([point.count, finite(point.sum), point.min, point.max]);
                        self.write_value(key, point, &format!(r#","given":{given}"#))?;
                    }
                    PlotKind::Gauge | PlotKind::Heap => self.write_value(key, point, "")?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn write_sum(&mut self, key: PlotKey, point: &PlotPoint) -> io::Result<()> {
        let end_ns = point.start_ns.saturating_add(point.duration_ns);
        if let Some(last_end_ns) = self.sum_ends.insert(key, end_ns)
            && last_end_ns < point.start_ns
        {
            self.write_rest(key, last_end_ns)?;
        }
        self.write_value(key, point, r#","role":"sum""#)
    }

    /// A reader holds each value until the next, but a counter is zero in a frame without it.
    fn write_rest(&mut self, key: PlotKey, start_ns: u64) -> io::Result<()> {
        let zero = PlotPoint {
            start_ns,
            ..PlotPoint::default()
        };
        self.write_value(key, &zero, r#","role":"rest""#)
    }

    /// `members` are for our own importer. In `args` each would be a series.
    fn write_value(
        &mut self,
        (kind, name): PlotKey,
        point: &PlotPoint,
        members: &str,
    ) -> io::Result<()> {
        let name = match kind {
            PlotKind::Heap => json!("Live heap bytes"),
            _ => json!(self.time.names.name(name)),
        };
        let value = json!(finite(point.last));
        self.event(
            0,
            format_args!(
                r#""ph":"C","name":{name},"ts":{},"args":{{"value":{value}}}{members}"#,
                Micros(point.start_ns)
            ),
        )
    }

    fn event(&mut self, thread: u64, members: fmt::Arguments) -> io::Result<()> {
        write!(
            self.out,
            ",\n{{{members},\"pid\":{},\"tid\":{thread}}}",
            self.process
        )
    }

    /// The part in the range, if there is any.
    fn cut(&self, start_ns: u64, duration_ns: u64) -> Option<TraceSlice> {
        let inside = self.range.part_of(start_ns, duration_ns)?;
        Some(TraceSlice {
            start_ns: inside.start_ns,
            duration_ns: inside.length_ns(),
        })
    }
}

/// A sum may have overflowed, and JSON has no infinity.
fn finite(value: f64) -> f64 {
    value.clamp(f64::MIN, f64::MAX)
}

/// The members that make an event a complete one.
impl fmt::Display for TraceSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            r#""ph":"X","ts":{},"dur":{}"#,
            Micros(self.start_ns),
            Micros(self.duration_ns)
        )
    }
}

/// The blocks and bytes that an event allocated. They stay out of its `args`, which speedscope takes as part of
/// the name: no two instances of a zone would add up.
struct Allocated(u64, u64);

impl fmt::Display for Allocated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(0, 0) => Ok(()),
            Self(blocks, bytes) => {
                write!(
                    f,
                    r#","heap":{{"allocations":{blocks},"allocated_bytes":{bytes}}}"#
                )
            }
        }
    }
}

/// Nanoseconds, written as microseconds without rounding.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
