//! Takes timed things in any order, and sends them as snapshots in time order.

use super::Builder;
use super::nesting::{ImportedZone, nest};
use crate::formats::import::input::{Result, bad};
use crate::formats::import::limits;
use heapline_proto::columns::{sparse, to_deltas};
use heapline_proto::v1::{self, Snapshot};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// Queries cost what their snapshots hold, so snapshots are kept small.
const SNAPSHOT_ITEMS: usize = 2_000;
/// Selections snap to cuts, so a file is cut at least this often.
const LEAST_SNAPSHOTS: u64 = 500;
/// Differences of times within this stay in range. It is 146 years.
const MAX_TIME_NS: i64 = i64::MAX / 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::formats) struct ImportedLane(u32);

struct Lane {
    /// `None` for a track.
    thread: Option<u64>,
    name: String,
    spans: Vec<ImportedZone>,
}

/// Something that happens, or ends, at one time.
enum Item {
    Zone {
        start: i64,
        zone: u32,
        depth: u32,
        children_ns: u64,
        allocated: u32,
    },
    Mark(Box<str>),
    Sample {
        stack: u32,
        periods: u64,
    },
    OffCpu {
        start: i64,
    },
    Value {
        name: u32,
        value: f64,
        kind: ValueKind,
    },
    FrameStart,
    FrameEnd,
}

pub(in crate::formats) enum ValueKind {
    /// A part of a counter's sum for the frame.
    Sum,
    /// With all that the gauge was given, unless that is the one value.
    Gauge(Option<Box<v1::GaugeValues>>),
}

impl ValueKind {
    /// A gauge's value from before the file.
    pub fn held() -> Self {
        Self::Gauge(Some(Box::default()))
    }

    pub fn given([count, sum, min, max]: [f64; 4]) -> Self {
        let count = count as u64;
        Self::Gauge(Some(Box::new(v1::GaugeValues {
            count,
            sum,
            min,
            max,
        })))
    }
}

/// Times are nanoseconds from any origin.
#[derive(Default)]
pub(in crate::formats) struct Timeline {
    lanes: Vec<Lane>,
    track_names: HashSet<String>,
    items: Vec<(i64, ImportedLane, Item)>,
    /// Blocks and bytes, for the few zones that have them.
    allocated: Vec<[u64; 2]>,
    held: usize,
    periods: u64,
    extent: Option<(i64, i64)>,
    /// A zone that outlasts its parent by no more than this was rounded, and is trimmed.
    pub slack_ns: i64,
}

impl Timeline {
    /// `id` must differ from every other thread's.
    pub fn thread(&mut self, id: u64, name: &str) -> ImportedLane {
        self.add_lane(Some(id), name)
    }

    /// A track is known by its name, so one that is taken gets a number.
    pub fn track(&mut self, name: &str) -> ImportedLane {
        let mut name = name.to_owned();
        while !self.track_names.insert(name.clone()) {
            name += &format!(" #{}", self.lanes.len());
        }
        self.add_lane(None, &name)
    }

    pub fn rename(&mut self, lane: ImportedLane, name: String) {
        self.lanes[lane.0 as usize].name = name;
    }

    /// The earliest and latest time so far.
    pub fn extent(&self) -> Option<(i64, i64)> {
        self.extent
    }

    /// Makes the run include `time`.
    pub fn cover(&mut self, time: i64) -> Result<()> {
        if !(-MAX_TIME_NS..=MAX_TIME_NS).contains(&time) {
            bad!("the time {time} ns is out of range");
        }
        self.extent = Some(self.extent.map_or((time, time), |(first, last)| {
            (first.min(time), last.max(time))
        }));
        Ok(())
    }

    /// On a track, zones of different `group`s overlap without nesting. Threads use group 0.
    pub fn zone(
        &mut self,
        lane: ImportedLane,
        group: u32,
        zone: u32,
        start: i64,
        end: i64,
    ) -> Result<()> {
        self.cover(start)?;
        self.hold(end)?;
        let span = ImportedZone {
            start,
            end: end.max(start),
            zone,
            group,
            ..ImportedZone::default()
        };
        self.lanes[lane.0 as usize].spans.push(span);
        Ok(())
    }

    /// Gives the blocks and bytes that were allocated in the zone last added to `lane`.
    pub fn allocated_in_last_zone(&mut self, lane: ImportedLane, allocated: [u64; 2]) {
        if let Some(span) = self.lanes[lane.0 as usize].spans.last_mut() {
            self.allocated.push(allocated);
            span.allocated = self.allocated.len() as u32;
        }
    }

    pub fn mark(&mut self, lane: ImportedLane, time: i64, text: &str) -> Result<()> {
        self.add(
            time,
            lane,
            Item::Mark(text[..text.floor_char_boundary(limits::STRING_BYTES)].into()),
        )
    }

    pub fn sample(
        &mut self,
        lane: ImportedLane,
        time: i64,
        stack: u32,
        periods: u64,
    ) -> Result<()> {
        match self
            .periods
            .checked_add(periods)
            .filter(|&sum| sum <= i64::MAX as u64)
        {
            Some(sum) => self.periods = sum,
            None => bad!("the total of the samples does not fit in 63 bits"),
        }
        if periods == 0 {
            Ok(())
        } else {
            self.add(time, lane, Item::Sample { stack, periods })
        }
    }

    pub fn off_cpu(&mut self, lane: ImportedLane, start: i64, end: i64) -> Result<()> {
        self.cover(start)?;
        self.add(end.max(start), lane, Item::OffCpu { start })
    }

    /// `value` must be finite.
    pub fn gauge(&mut self, time: i64, name: u32, value: f64) -> Result<()> {
        self.value(time, name, value, ValueKind::Gauge(None))
    }

    /// `value` must be finite.
    pub fn value(&mut self, time: i64, name: u32, value: f64, kind: ValueKind) -> Result<()> {
        self.add(time, ImportedLane(0), Item::Value { name, value, kind })
    }

    /// A frame that need not begin where the last one ended.
    pub fn frame(&mut self, start: i64, end: i64) -> Result<()> {
        if start < end {
            self.add(start, ImportedLane(0), Item::FrameStart)?;
        }
        self.end_frame(end)
    }

    pub fn end_frame(&mut self, time: i64) -> Result<()> {
        self.add(time, ImportedLane(0), Item::FrameEnd)
    }

    /// Sends a whole file, with its earliest time as zero.
    pub fn send(mut self, builder: &mut Builder) -> Result<()> {
        let (origin, last) = self.extent.unwrap_or_default();
        let duration = (last - origin) as u64;
        let step = duration.div_ceil(LEAST_SNAPSHOTS).max(1);
        let mut items = self.sorted(builder);
        let mut rest = &mut items[..];
        loop {
            let step_end = ((builder.now_ns() / step + 1) * step).min(duration);
            let (count, end_ns) = next_cut(rest, origin, builder.now_ns(), step_end);
            let (taken, later) = rest.split_at_mut(count);
            self.send_snapshot(
                taken,
                origin,
                Snapshot {
                    end_ns,
                    ..Snapshot::default()
                },
                builder,
            )?;
            rest = later;
            if rest.is_empty() && end_ns == duration {
                return Ok(());
            }
        }
    }

    /// Sends what has been added since the last call as part of `snapshot`. Times must count from zero.
    pub fn send_within(&mut self, snapshot: Snapshot, builder: &mut Builder) -> Result<()> {
        let mut items = self.sorted(builder);
        self.send_snapshot(&mut items, 0, snapshot, builder)
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    fn add_lane(&mut self, thread: Option<u64>, name: &str) -> ImportedLane {
        self.lanes.push(Lane {
            thread,
            name: name.into(),
            spans: Vec::new(),
        });
        ImportedLane(self.lanes.len() as u32 - 1)
    }

    fn add(&mut self, time: i64, lane: ImportedLane, item: Item) -> Result<()> {
        self.hold(time)?;
        self.items.push((time, lane, item));
        Ok(())
    }

    fn hold(&mut self, time: i64) -> Result<()> {
        self.held += 1;
        if self.held > limits::HELD_ITEMS {
            bad!(
                "there are more than {} zones, samples and events, which is the limit",
                limits::HELD_ITEMS
            );
        }
        self.cover(time)
    }

    /// Nests each lane's spans, and gives everything by the time at which it ends.
    fn sorted(&mut self, builder: &mut Builder) -> Vec<(i64, ImportedLane, Item)> {
        let mut items = std::mem::take(&mut self.items);
        items.reserve_exact(std::mem::take(&mut self.held) - items.len());
        for index in 0..self.lanes.len() {
            let mut spans = std::mem::take(&mut self.lanes[index].spans);
            // Where producers write each zone as it ends, the later of two equal ones is the parent.
            if spans.is_sorted_by_key(|span| span.end) {
                spans.reverse();
            }
            let nested = nest(&mut spans, self.slack_ns);
            builder.note_many(
                "Zones that partly overlap another, moved to extra tracks",
                nested.overlapping,
            );
            builder.note_many(
                "Zones trimmed by a rounding error to end with their parent",
                nested.trimmed,
            );
            let tracks = self.tracks(index, nested.extra_tracks, &spans);
            spans.sort_by_key(|span| (span.end, span.start == span.end, Reverse(span.depth)));
            items.extend(spans.into_iter().map(
                |ImportedZone {
                     start,
                     end,
                     zone,
                     depth,
                     children_ns,
                     allocated,
                     track,
                     ..
                 }| {
                    (
                        end,
                        tracks[track as usize],
                        Item::Zone {
                            start,
                            zone,
                            depth,
                            children_ns,
                            allocated,
                        },
                    )
                },
            ));
        }
        // A frame ends after all else that ends at its time, and a gauge set then belongs to the next.
        items.sort_by_key(|(time, _, item)| (*time, item.rank()));
        items
    }

    /// The lanes for `ImportedZone::track` 0 to `extra`. A lane without spans of its own serves as its first track.
    fn tracks(&mut self, index: usize, extra: u32, spans: &[ImportedZone]) -> Vec<ImportedLane> {
        let unused = extra > 0 && spans.iter().all(|span| span.track > 0);
        let mut tracks = vec![ImportedLane(index as u32); 1 + usize::from(unused)];
        while tracks.len() <= extra as usize {
            let number = tracks.len() + usize::from(!unused);
            let name = match &self.lanes[index] {
                Lane {
                    thread: Some(id),
                    name,
                    ..
                } => format!("{name} [{id}] ({number})"),
                Lane { name, .. } => format!("{name} ({number})"),
            };
            tracks.push(self.track(name.trim_start()));
        }
        tracks
    }

    fn send_snapshot(
        &self,
        items: &mut [(i64, ImportedLane, Item)],
        origin: i64,
        mut snapshot: Snapshot,
        builder: &mut Builder,
    ) -> Result<()> {
        let mut lanes: BTreeMap<ImportedLane, v1::Lane> = BTreeMap::new();
        for (time, lane, item) in items {
            match *item {
                Item::Value {
                    name,
                    value,
                    ref kind,
                } => {
                    let (gauge, given) = match kind {
                        ValueKind::Sum => (false, None),
                        ValueKind::Gauge(given) => (true, given.as_deref().copied()),
                    };
                    let frame = builder.next.frame;
                    snapshot.counters.push(v1::CounterValue {
                        name,
                        gauge,
                        frame,
                        value,
                        given,
                    });
                }
                Item::FrameStart => builder.next.frame_start_ns = builder.now_ns(),
                Item::FrameEnd => snapshot.ends_frame = true,
                _ => item.append(
                    *time,
                    origin,
                    &self.allocated,
                    lanes.entry(*lane).or_default(),
                ),
            }
        }
        for (ImportedLane(index), mut columns) in lanes {
            let lane = &self.lanes[index as usize];
            columns.name = builder.tables.name(&lane.name)?;
            (columns.id, columns.track) = (
                lane.thread.unwrap_or(columns.name.into()),
                lane.thread.is_none(),
            );
            snapshot.lanes.push(with_deltas(columns));
        }
        builder.snapshot(snapshot)
    }
}

/// How many of `items` the next snapshot takes, and when it ends.
fn next_cut(
    items: &[(i64, ImportedLane, Item)],
    origin: i64,
    start_ns: u64,
    step_end: u64,
) -> (usize, u64) {
    for (index, (time, _, item)) in items.iter().enumerate() {
        let time_ns = (time - origin) as u64;
        if time_ns > step_end {
            return (index, step_end);
        }
        // A value holds, and a frame runs, from the start of its snapshot.
        if matches!(item, Item::Value { .. } | Item::FrameStart) && time_ns > start_ns {
            return (index, time_ns);
        }
        if matches!(item, Item::FrameEnd) || index + 1 == SNAPSHOT_ITEMS {
            return (index + 1, time_ns);
        }
    }
    (items.len(), step_end)
}

impl Item {
    fn rank(&self) -> u8 {
        match self {
            Self::FrameEnd => 1,
            Self::Value { .. } | Self::FrameStart => 2,
            _ => 0,
        }
    }

    /// Leaves absolute times in the delta columns.
    fn append(&mut self, time: i64, origin: i64, all_allocated: &[[u64; 2]], lane: &mut v1::Lane) {
        match *self {
            Self::Zone {
                start,
                zone,
                depth,
                children_ns,
                allocated,
            } => {
                let [blocks, bytes] = allocated
                    .checked_sub(1)
                    .map_or([0, 0], |index| all_allocated[index as usize]);
                let zones = lane.zones.get_or_insert_default();
                zones.zone.push(zone);
                zones.start_ns_delta.push(start - origin);
                zones.duration_ns.push((time - start) as u64);
                zones.depth.push(depth);
                zones.children_ns.push(children_ns);
                zones.allocations.push(blocks);
                zones.allocated_bytes.push(bytes);
            }
            Self::Mark(ref mut text) => {
                lane.marks.push(v1::Mark {
                    time_ns: (time - origin) as u64,
                    text: std::mem::take(text).into(),
                });
            }
            Self::Sample { stack, periods } => {
                let samples = lane.samples.get_or_insert_default();
                samples.stack.push(stack);
                samples.time_ns_delta.push(time - origin);
                samples.extra_periods.push(periods - 1);
            }
            Self::OffCpu { start } => {
                let off_cpu = lane.off_cpu.get_or_insert_default();
                off_cpu.start_ns_delta.push(start - origin);
                off_cpu.duration_ns.push((time - start) as u64);
            }
            Self::Value { .. } | Self::FrameStart | Self::FrameEnd => {}
        }
    }
}

fn with_deltas(mut lane: v1::Lane) -> v1::Lane {
    if let Some(zones) = &mut lane.zones {
        zones.start_ns_delta = to_deltas(zones.start_ns_delta.drain(..));
        zones.allocations = sparse(zones.allocations.drain(..));
        zones.allocated_bytes = sparse(zones.allocated_bytes.drain(..));
    }
    if let Some(samples) = &mut lane.samples {
        samples.time_ns_delta = to_deltas(samples.time_ns_delta.drain(..));
        samples.extra_periods = sparse(samples.extra_periods.drain(..));
    }
    if let Some(off_cpu) = &mut lane.off_cpu {
        off_cpu.start_ns_delta = to_deltas(off_cpu.start_ns_delta.drain(..));
    }
    lane
}
