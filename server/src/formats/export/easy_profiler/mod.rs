//! An easy_profiler 2.1 capture: zones, instants, off-CPU time, frames and counters.

mod spool;

use crate::formats::easy_schema::{self as schema, Kind, MAGIC};
use crate::model::program::NameId;
use crate::model::time::Interval;
use crate::model::time::rows::{self, Zone};
use crate::model::time::series::PlotKey;
use crate::query::range::Range;
use crate::query::time::TimeData;
use crate::run::RunState;
use anyhow::{Result, ensure};
use heapline_proto::v1::{FrameSeries, Lane, Mark, PlotKind, PlotPoint};
use rustc_hash::FxHashMap;
use spool::Spool;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

const VERSION: u32 = 2 << 24 | 1 << 16;
/// Added to every time, because a capture that starts at 0 counts as having no start.
const EPOCH_NS: u64 = 1_000_000_000;
/// easy_profiler refuses a file with deeper blocks.
const MAX_DEPTH: u32 = 253;
/// A record's size is a u16, and a descriptor has two texts.
const MAX_TEXT_BYTES: usize = 32_000;
/// Made-up thread ids start here, beyond those that systems give.
const FIRST_SPARE_ID: u64 = 1 << 62;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Zone(u32),
    Value(NameId, ValueRole),
    Mark,
    Frame,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ValueRole {
    Gauge,
    Held,
    Given,
    Sum,
}

#[derive(Clone, Copy)]
struct Lists {
    switches: usize,
    records: usize,
}

struct Capture<'a> {
    time: TimeData<'a>,
    range: Interval,
    /// The range of frames and values.
    whole_frames: Interval,
    /// By time. They wait for the frame that they lie in.
    values: VecDeque<(PlotKey, PlotPoint)>,
    /// By whether it is a track, and id. `None` is the thread of frames and counters.
    threads: BTreeMap<Option<(bool, u64)>, (String, Lists)>,
    spool: Spool,
    descriptor_ids: FxHashMap<Subject, u32>,
    descriptors: Vec<u8>,
    bookmarks: Vec<Mark>,
    too_deep: u64,
}

/// Writes the zones that overlap the range, cut to it, and the frames and values of `whole_frames`.
pub(super) fn write(
    run: &RunState,
    asked: Range,
    whole_frames: Interval,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let (time, range) = (run.time(), asked.exact());
    let mut held = time.held_values(whole_frames)?;
    held.retain(|((kind, _), _)| *kind == PlotKind::Gauge);
    let mut capture = Capture {
        time,
        range,
        whole_frames,
        values: held.into(),
        threads: BTreeMap::new(),
        spool: Spool::default(),
        descriptor_ids: FxHashMap::default(),
        descriptors: Vec::new(),
        bookmarks: Vec::new(),
        too_deep: 0,
    };
    let thinned = time.for_each_snapshot(range, |snapshot| {
        snapshot
            .lanes
            .iter()
            .try_for_each(|lane| capture.add_lane(lane))
    })?;
    time.for_each_series(whole_frames, |series| capture.add_series(series))?;
    capture.add_values_before(u64::MAX)?;
    for lane in time.open_lanes() {
        let open: Vec<Zone> = rows::zones(&lane.open_zones).collect();
        open.into_iter()
            .rev()
            .try_for_each(|zone| capture.add_zone(lane, zone))?;
    }
    ensure!(
        !capture.descriptors.is_empty(),
        "there are no zones, frames or counters to write for easy_profiler"
    );
    ensure!(
        capture.spool.items <= u32::MAX.into(),
        "easy_profiler cannot hold this many zones; export a range"
    );
    let covered = asked.coverage(whole_frames);
    capture.write(
        run.model.info.process_id,
        (covered.from_ns, covered.to_ns),
        out,
    )?;

    let mut notes = super::thinned_notes(&thinned);
    if capture.too_deep > 0 {
        notes.push(format!(
            "{} zones were left out, being nested deeper than easy_profiler allows.",
            capture.too_deep
        ));
    }
    Ok(notes)
}

impl Capture<'_> {
    /// Nesting is implied by the order: everything comes in the order in which it ended.
    fn add_lane(&mut self, lane: &Lane) -> io::Result<()> {
        let range = self.range;
        let mut marks = lane
            .marks
            .iter()
            .filter(|mark| range.contains(mark.time_ns))
            .peekable();
        for zone in rows::zones(&lane.zones) {
            while let Some(mark) = marks.next_if(|mark| mark.time_ns <= zone.end_ns()) {
                self.add_mark(lane, mark)?;
            }
            self.add_zone(lane, zone)?;
        }
        marks.try_for_each(|mark| self.add_mark(lane, mark))?;
        for stretch in rows::off_cpu(&lane.off_cpu) {
            if let Some([start, end]) = self
                .cut(stretch.start_ns, stretch.duration_ns)
                .filter(|[start, end]| start != end)
            {
                // The thread and process that took over are unknown.
                let list = self.lists(Some(lane)).switches;
                self.spool.push(list, &[&start, &end, &[0; 9]])?;
            }
        }
        Ok(())
    }

    fn add_zone(&mut self, lane: &Lane, zone: Zone) -> io::Result<()> {
        let Some(times) = self.cut(zone.start_ns, zone.duration_ns) else {
            return Ok(());
        };
        if zone.depth >= MAX_DEPTH {
            self.too_deep += 1;
            return Ok(());
        }
        self.add_record(Some(lane), Subject::Zone(zone.descriptor), times, &[0])
    }

    fn add_mark(&mut self, lane: &Lane, mark: &Mark) -> io::Result<()> {
        if lane.track
            && self.bookmarks.len() < u16::MAX.into()
            && self.time.name_of(lane) == schema::BOOKMARK_TRACK
        {
            self.bookmarks.push(mark.clone());
            return Ok(());
        }
        self.add_record(
            Some(lane),
            Subject::Mark,
            [ticks(mark.time_ns); 2],
            &c_string(&mark.text),
        )
    }

    fn add_series(&mut self, series: &FrameSeries) -> io::Result<()> {
        let range = self.whole_frames;
        for plot in series
            .plots
            .iter()
            .filter(|plot| matches!(plot.kind(), PlotKind::Counter | PlotKind::Gauge))
        {
            let points = plot
                .points
                .iter()
                .filter(|point| point.count > 0 && range.contains(point.start_ns));
            self.values
                .extend(points.map(|&point| ((plot.kind(), NameId(plot.name)), point)));
        }
        self.values
            .make_contiguous()
            .sort_by_key(|(_, point)| point.start_ns);
        for frame in series
            .frames
            .iter()
            .filter(|frame| range.contains(frame.start_ns))
        {
            let end_ns = frame.start_ns.saturating_add(frame.duration_ns);
            self.add_values_before(end_ns)?;
            self.add_record(
                None,
                Subject::Frame,
                [frame.start_ns, end_ns].map(ticks),
                &[0],
            )?;
        }
        if self.time.model.counts().frames == 0 {
            // No frame will come, and the sums of the stretch after the last one are still to settle.
            let sums = self
                .values
                .iter()
                .rfind(|((kind, _), _)| *kind == PlotKind::Counter);
            self.add_values_before(sums.map_or(0, |(_, point)| point.start_ns))?;
        }
        Ok(())
    }

    fn add_values_before(&mut self, end_ns: u64) -> io::Result<()> {
        while let Some(((kind, name), point)) = self
            .values
            .pop_front_if(|(_, point)| point.start_ns < end_ns)
        {
            let role = match (kind, point.count) {
                (PlotKind::Counter, _) => ValueRole::Sum,
                (_, 0) => ValueRole::Held,
                _ => ValueRole::Gauge,
            };
            if role == ValueRole::Gauge && point.count > 1 {
                let given = [point.count as f64, point.sum, point.min, point.max];
                self.add_value(point.start_ns, name, ValueRole::Given, &given)?;
            }
            self.add_value(point.start_ns, name, role, &[point.last])?;
        }
        Ok(())
    }

    fn add_value(
        &mut self,
        time_ns: u64,
        name: NameId,
        role: ValueRole,
        numbers: &[f64],
    ) -> io::Result<()> {
        let series = match role {
            ValueRole::Gauge | ValueRole::Held => u64::from(name.0),
            _ => (role as u64) << 32 | u64::from(name.0),
        };
        // No name, the payload's length, its type, whether it is an array, the series and the payload.
        let mut rest = vec![
            0,
            0,
            8 * numbers.len() as u8,
            0,
            schema::DOUBLE,
            u8::from(numbers.len() > 1),
        ];
        rest.extend(series.to_le_bytes());
        rest.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        self.add_record(None, Subject::Value(name, role), [ticks(time_ns); 2], &rest)
    }

    fn add_record(
        &mut self,
        lane: Option<&Lane>,
        subject: Subject,
        times: [[u8; 8]; 2],
        rest: &[u8],
    ) -> io::Result<()> {
        let (list, descriptor) = (self.lists(lane).records, self.descriptor(subject)?);
        self.spool.push(
            list,
            &[times.as_flattened(), &descriptor.to_le_bytes(), rest],
        )
    }

    fn lists(&mut self, lane: Option<&Lane>) -> Lists {
        let new = || {
            let name = lane.map_or(schema::FRAME_THREAD.into(), |lane| self.time.name_of(lane));
            (
                name,
                Lists {
                    switches: self.spool.new_list(),
                    records: self.spool.new_list(),
                },
            )
        };
        self.threads
            .entry(lane.map(|lane| (lane.track, lane.id)))
            .or_insert_with(new)
            .1
    }

    fn descriptor(&mut self, subject: Subject) -> io::Result<u32> {
        if let Some(&id) = self.descriptor_ids.get(&subject) {
            return Ok(id);
        }
        let label = self.time.zone_label(if let Subject::Zone(zone) = subject {
            zone
        } else {
            0
        });
        let (kind, name) = match subject {
            Subject::Zone(_) => (Kind::Block, c_string(&label.name)),
            Subject::Value(name, ValueRole::Given) => {
                let name = self.time.names.name(name);
                (
                    Kind::Value,
                    c_string(&format!("{name} (count, sum, least, most)")),
                )
            }
            Subject::Value(name, _) => (Kind::Value, c_string(self.time.names.name(name))),
            Subject::Mark => (Kind::Event, c_string("event")),
            Subject::Frame => (Kind::Block, c_string("Heapline frame")),
        };
        let file = match subject {
            Subject::Value(_, ValueRole::Sum) => schema::SUM_FILE,
            Subject::Value(_, ValueRole::Held) => schema::HELD_FILE,
            Subject::Value(_, ValueRole::Given) => schema::GIVEN_FILE,
            _ => &label.file,
        };
        let id = self.descriptor_ids.len() as u32;
        let numbers = [
            id,
            label.line,
            label
                .colour
                .map_or(schema::DEFAULT_COLOUR, |rgb| rgb | 0xff00_0000),
        ];
        let (numbers, switched_on, name_length) = (
            numbers.map(u32::to_le_bytes),
            1,
            (name.len() as u16).to_le_bytes(),
        );
        let parts = [
            numbers.as_flattened(),
            &[kind as u8, switched_on],
            &name_length,
            &name,
            &c_string(file),
        ];
        write_item(&parts, &mut self.descriptors)?;
        self.descriptor_ids.insert(subject, id);
        Ok(id)
    }

    /// The start and end of the part in the range, if there is any.
    fn cut(&self, start_ns: u64, duration_ns: u64) -> Option<[[u8; 8]; 2]> {
        self.range
            .part_of(start_ns, duration_ns)
            .map(|inside| [inside.start_ns, inside.end_ns].map(ticks))
    }

    fn write(
        &mut self,
        process: u32,
        (from_ns, to_ns): (u64, u64),
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let descriptors = self.descriptor_ids.len();
        // A frequency of 0 says that ticks are nanoseconds.
        let wide = [
            process.into(),
            0,
            EPOCH_NS + from_ns,
            EPOCH_NS + to_ns,
            self.spool.bytes,
            (self.descriptors.len() - 2 * descriptors) as u64,
        ];
        let counts = [
            self.spool.items as u32,
            descriptors as u32,
            self.threads.len() as u32,
            self.bookmarks.len() as u32,
        ];
        out.write_all([MAGIC, VERSION.to_le_bytes()].as_flattened())?;
        out.write_all(wide.map(u64::to_le_bytes).as_flattened())?;
        out.write_all(counts.map(u32::to_le_bytes).as_flattened())?;
        out.write_all(&self.descriptors)?;
        for (spare_id, (key, (name, lists))) in (FIRST_SPARE_ID..).zip(&self.threads) {
            let id = if let Some((false, id @ 1..FIRST_SPARE_ID)) = key {
                *id
            } else {
                spare_id
            };
            out.write_all(&id.to_le_bytes())?;
            write_item(&[&c_string(name)], out)?;
            self.spool.write(lists.switches, out)?;
            self.spool.write(lists.records, out)?;
        }
        out.write_all(&MAGIC)?;
        for mark in &self.bookmarks {
            write_item(
                &[
                    &ticks(mark.time_ns),
                    &schema::DEFAULT_COLOUR.to_le_bytes(),
                    &c_string(&mark.text),
                ],
                out,
            )?;
        }
        out.write_all(if self.bookmarks.is_empty() {
            &[]
        } else {
            &MAGIC
        })
    }
}

/// Writes the parts behind their total size, and returns that.
fn write_item(parts: &[&[u8]], out: &mut dyn Write) -> io::Result<usize> {
    let size = parts.iter().map(|part| part.len()).sum();
    out.write_all(&(size as u16).to_le_bytes())?;
    parts
        .iter()
        .try_for_each(|part| out.write_all(part))
        .map(|()| size)
}

fn ticks(time_ns: u64) -> [u8; 8] {
    time_ns.saturating_add(EPOCH_NS).to_le_bytes()
}

fn c_string(text: &str) -> Vec<u8> {
    (text[..text.floor_char_boundary(MAX_TEXT_BYTES)].replace('\0', " ") + "\0").into_bytes()
}
