//! easy_profiler captures, versions 1.3 to 2.1.

use super::builder::{Builder, ImportedLane, Timeline, ValueKind};
use super::input::{Input, Result, Stop, bad, text};
use crate::formats::easy_schema::{self as schema, Kind, MAGIC};
use heapline_proto::v1::{Figure, ZoneDescriptor};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// Each element of an array becomes a gauge, up to this many.
const ARRAY_ELEMENTS: usize = 16;

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(&MAGIC)
}

struct Header {
    process_id: u64,
    ticks_per_second: u64,
    capture: [u64; 2],
    descriptors: u32,
    /// The counts of threads and bookmarks, which only version 2.1 has.
    threads_and_bookmarks: Option<(u32, u16)>,
}

struct Descriptor {
    kind: Kind,
    name: String,
    file: String,
    zone: ZoneDescriptor,
}

struct Reader<'a, 'b> {
    builder: &'a mut Builder<'b>,
    header: Header,
    descriptors: Vec<Option<Descriptor>>,
    threads: FxHashMap<u64, ImportedLane>,
    timeline: Timeline,
    /// The outermost blocks of the main thread, which easy_profiler calls its frames.
    main_roots: Vec<(i64, i64)>,
    /// The file came from us, and says itself where frames end.
    has_frame_thread: bool,
    /// In a file of ours, all that the gauge in the next record was given.
    given: Option<ValueKind>,
}

pub(super) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    let header = header(input, builder)?;
    builder.run.process_id = header.process_id as u32;
    builder.lacks(&[Figure::Heap, Figure::ZoneAllocations]);
    let mut reader = Reader {
        builder,
        header,
        descriptors: Vec::new(),
        threads: FxHashMap::default(),
        timeline: Timeline::default(),
        main_roots: Vec::new(),
        has_frame_thread: false,
        given: None,
    };
    let outcome = reader.body(input);
    input.allow_cut(outcome)?;
    if !reader.has_frame_thread {
        reader
            .main_roots
            .iter()
            .try_for_each(|&(_, end)| reader.timeline.end_frame(end))?;
    }
    reader.timeline.send(reader.builder)
}

/// The header's totals are ignored, because real files have wrong ones.
fn header(input: &mut Input, builder: &mut Builder) -> Result<Header> {
    let [_, _, _, _, patch_low, patch_high, minor, major] = input.array()?;
    builder.run.producer = format!(
        "easy_profiler {major}.{minor}.{}",
        u16::from_le_bytes([patch_low, patch_high])
    );
    if !((1, 3)..=(2, 1)).contains(&(major, minor)) {
        bad!(
            "this file is from {}, and versions 1.3 to 2.1 are supported",
            builder.run.producer
        );
    }
    let mut number = || input.array().map(u64::from_le_bytes);
    let (process_id, ticks_per_second, capture) = (number()?, number()?, [number()?, number()?]);
    let totals: [u8; 24] = input.array()?;
    let descriptors =
        u32::from_le_bytes(Fields(&totals[if major == 1 { 12 } else { 20 }..]).take()?);
    let mut threads_and_bookmarks = None;
    if (major, minor) == (2, 1) {
        threads_and_bookmarks = Some((
            u32::from_le_bytes(input.array()?),
            u16::from_le_bytes(input.array()?),
        ));
        input.array::<2>()?;
    }
    Ok(Header {
        process_id,
        ticks_per_second,
        capture,
        descriptors,
        threads_and_bookmarks,
    })
}

impl Reader<'_, '_> {
    fn body(&mut self, input: &mut Input) -> Result<()> {
        if self.header.capture[0] != 0 && self.header.capture[0] <= self.header.capture[1] {
            for ticks in self.header.capture {
                self.timeline.cover(self.nanoseconds(ticks)?)?;
            }
        }
        let mut bytes = Vec::new();
        for _ in 0..self.header.descriptors {
            let fields = item(input, &mut bytes)?;
            let descriptor = if fields.0.is_empty() {
                None
            } else {
                Some(self.descriptor(fields)?)
            };
            self.descriptors.push(descriptor);
        }
        let Some((threads, bookmarks)) = self.header.threads_and_bookmarks else {
            while !input.at_end()? {
                self.thread(input, &mut bytes)?;
            }
            return Ok(());
        };
        for _ in 0..threads {
            self.thread(input, &mut bytes)?;
        }
        marker(input)?;
        if bookmarks > 0 {
            let lane = self.timeline.track(schema::BOOKMARK_TRACK);
            for _ in 0..bookmarks {
                let mut fields = item(input, &mut bytes)?;
                let (time_ns, _colour) = (i64::from_le_bytes(fields.take()?), fields.take::<4>()?);
                let text = fields.text();
                self.timeline.mark(
                    lane,
                    time_ns,
                    if text.is_empty() { "bookmark" } else { &text },
                )?;
            }
            marker(input)?;
        }
        Ok(())
    }

    fn descriptor(&mut self, mut fields: Fields) -> Result<Descriptor> {
        let (_id, line) = (fields.take::<4>()?, i32::from_le_bytes(fields.take()?));
        let (colour, [kind, _switches]) = (u32::from_le_bytes(fields.take()?), fields.take()?);
        let Some(kind) = [Kind::Event, Kind::Block, Kind::Value]
            .into_iter()
            .find(|known| *known as u8 == kind)
        else {
            bad!("a descriptor has the unknown kind {kind}");
        };
        let name_length = u16::from_le_bytes(fields.take()?);
        let name = Fields(fields.slice(name_length.into())?)
            .text()
            .into_owned();
        let file = fields.text().into_owned();
        let zone = ZoneDescriptor {
            name: self.builder.tables.name(&name)?,
            file: self.builder.tables.name(&file)?,
            line: line.max(0) as u32,
            colour: (colour != schema::DEFAULT_COLOUR).then_some(colour & 0xff_ffff),
            gc_pause: false,
        };
        Ok(Descriptor {
            kind,
            name,
            file,
            zone,
        })
    }

    fn thread(&mut self, input: &mut Input, bytes: &mut Vec<u8>) -> Result<()> {
        let id = u64::from_le_bytes(input.array()?);
        let name = item(input, bytes)?.text().into_owned();
        let lane = *self
            .threads
            .entry(id)
            .or_insert_with(|| self.timeline.thread(id, &name));
        self.has_frame_thread |= name == schema::FRAME_THREAD;
        for _ in 0..u32::from_le_bytes(input.array()?) {
            let (start, end) = self.times(&mut item(input, bytes)?)?;
            self.timeline.off_cpu(lane, start, end)?;
        }
        for _ in 0..u32::from_le_bytes(input.array()?) {
            self.record(item(input, bytes)?, lane, &name)?;
        }
        Ok(())
    }

    fn record(&mut self, mut fields: Fields, lane: ImportedLane, thread: &str) -> Result<()> {
        let ((start, end), id) = (self.times(&mut fields)?, u32::from_le_bytes(fields.take()?));
        let Some(Some(descriptor)) = self.descriptors.get(id as usize) else {
            bad!("a record uses descriptor {id}, which the file does not define");
        };
        let run_time_name = fields.text();
        let name = if run_time_name.is_empty() {
            &descriptor.name
        } else {
            &*run_time_name
        };
        match descriptor.kind {
            Kind::Value if descriptor.file == schema::GIVEN_FILE => {
                fields.take::<14>()?;
                let mut number = || fields.number(schema::DOUBLE);
                self.given = Some(ValueKind::given([
                    number()?,
                    number()?,
                    number()?,
                    number()?,
                ]));
                Ok(())
            }
            Kind::Value => {
                let kind = match &*descriptor.file {
                    schema::SUM_FILE => Some(ValueKind::Sum),
                    schema::HELD_FILE => Some(ValueKind::held()),
                    _ => self.given.take(),
                };
                value(
                    fields,
                    name,
                    kind,
                    (lane, start),
                    &mut self.timeline,
                    self.builder,
                )
            }
            Kind::Event => self.timeline.mark(lane, start, name),
            Kind::Block if thread == schema::FRAME_THREAD => self.timeline.frame(start, end),
            Kind::Block => {
                if thread == "Main" {
                    while self
                        .main_roots
                        .pop_if(|(root_start, _)| *root_start >= start)
                        .is_some()
                    {}
                    self.main_roots.push((start, end));
                }
                let name = self.builder.tables.name(name)?;
                let zone = self.builder.tables.zone(ZoneDescriptor {
                    name,
                    ..descriptor.zone
                })?;
                self.timeline.zone(lane, 0, zone, start, end)
            }
        }
    }

    fn times(&self, fields: &mut Fields) -> Result<(i64, i64)> {
        let (start, end) = (
            u64::from_le_bytes(fields.take()?),
            u64::from_le_bytes(fields.take()?),
        );
        Ok((self.nanoseconds(start)?, self.nanoseconds(end)?))
    }

    /// A frequency of 0 says that ticks are nanoseconds.
    fn nanoseconds(&self, ticks: u64) -> Result<i64> {
        let scaled =
            (u128::from(ticks) * 1_000_000_000).checked_div(self.header.ticks_per_second.into());
        scaled
            .unwrap_or(ticks.into())
            .try_into()
            .or_else(|_| bad!("the time {ticks} is out of range"))
    }
}

/// Numbers become gauges, unless they have another `kind`, and text becomes an instant.
fn value(
    mut fields: Fields,
    name: &str,
    mut kind: Option<ValueKind>,
    (lane, time): (ImportedLane, i64),
    timeline: &mut Timeline,
    builder: &mut Builder,
) -> Result<()> {
    let [_, _, length_low, length_high, data_type, is_array] = fields.take()?;
    fields.take::<8>()?;
    let mut payload = Fields(fields.slice(u16::from_le_bytes([length_low, length_high]).into())?);
    if data_type == schema::TEXT {
        return timeline.mark(lane, time, &format!("{name}: {}", payload.text()));
    }
    for index in 0..if is_array == 0 { 1 } else { ARRAY_ELEMENTS } {
        if payload.0.is_empty() {
            break;
        }
        let number = payload.number(data_type)?;
        let name = if is_array == 0 {
            name.into()
        } else {
            format!("{name}[{index}]")
        };
        if number.is_finite() {
            let kind = kind.take().unwrap_or(ValueKind::Gauge(None));
            timeline.value(time, builder.tables.name(&name)?, number, kind)?;
        } else {
            builder.note("Values skipped that are not finite");
        }
    }
    if !payload.0.is_empty() {
        builder.note("Arrays of which only the first 16 elements are shown");
    }
    Ok(())
}

fn marker(input: &mut Input) -> Result<()> {
    if input.array()? != MAGIC {
        bad!("the end marker is missing, so a count or size before it is wrong");
    }
    Ok(())
}

/// Descriptors, names, records and bookmarks are each a size and that many bytes.
fn item<'a>(input: &mut Input, bytes: &'a mut Vec<u8>) -> Result<Fields<'a>> {
    let size = u16::from_le_bytes(input.array()?);
    input.bytes(size.into(), bytes)?;
    Ok(Fields(bytes))
}

/// The unread part of an item.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn slice(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0
            .split_off(..length)
            .ok_or_else(|| Stop::Bad("an item is too short for its fields".into()))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.slice(N)
            .map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    /// Up to the next NUL, without consuming it.
    fn text(&self) -> Cow<'a, str> {
        text(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    fn number(&mut self, data_type: u8) -> Result<f64> {
        Ok(match data_type {
            0 | 3 => u8::from_le_bytes(self.take()?).into(),
            1 | 2 => i8::from_le_bytes(self.take()?).into(),
            4 => i16::from_le_bytes(self.take()?).into(),
            5 => u16::from_le_bytes(self.take()?).into(),
            6 => i32::from_le_bytes(self.take()?).into(),
            7 => u32::from_le_bytes(self.take()?).into(),
            8 => i64::from_le_bytes(self.take()?) as f64,
            9 => u64::from_le_bytes(self.take()?) as f64,
            10 => f32::from_le_bytes(self.take()?).into(),
            schema::DOUBLE => f64::from_le_bytes(self.take()?),
            _ => bad!("a value has the unknown data type {data_type}"),
        })
    }
}
