//! The stream that hxtelemetry sends for one thread of a Haxe program, live or saved.

mod amf;
mod haxe;
mod objects;

use super::builder::{Builder, ImportedLane, ImportedSite, Timeline, WHOLE_STACK};
use super::input::{Input, Result, bad, text};
use super::limits;
use haxe::Value;
use heapline_proto::v1::{BlindSpotKind, Figure, Snapshot, ZoneDescriptor};
use objects::Objects;
use rustc_hash::FxHashMap;

/// hxcpp's sampler sleeps this long between ticks.
const TICK_NS: i64 = 1_000_000;

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(&amf::OBJECT_START)
}

struct Reader<'a, 'b> {
    builder: &'a mut Builder<'b>,
    timeline: Timeline,
    thread: ImportedLane,
    collector: ImportedLane,
    colours: FxHashMap<String, u32>,
    /// Numbered from 1. A name may be used as a function or as a type.
    names: Vec<String>,
    /// Our ids, numbered from 0.
    stacks: Vec<u32>,
    objects: Objects,
    clock_ns: i64,
    /// The frame's samples, as stack and ticks, and its collector's time. Neither comes with a time of its own.
    samples: Vec<(u32, u32)>,
    gc_ns: i64,
    sampled: bool,
    /// hxcpp reports its collector in every frame, and HashLink never does.
    has_collector: bool,
    frames_with_allocations: u64,
}

pub(super) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    let greeting = amf::greeting(input)?;
    builder.run.producer = "hxtelemetry".into();
    if !greeting.app.is_empty() {
        builder.run.app =
            greeting.app[..greeting.app.floor_char_boundary(limits::STRING_BYTES)].into();
    }
    // Only some Haxe targets report their heap, and only if asked to.
    builder.lacks(&[
        Figure::Heap,
        Figure::Temporaries,
        Figure::Lifetimes,
        Figure::ZoneAllocations,
    ]);
    let mut timeline = Timeline::default();
    let mut reader = Reader {
        thread: timeline.thread(1, "main"),
        collector: timeline.track("Garbage collector"),
        timeline,
        builder,
        colours: colours(&greeting.activities)?,
        names: Vec::new(),
        stacks: Vec::new(),
        objects: Objects::default(),
        clock_ns: 0,
        samples: Vec::new(),
        gc_ns: 0,
        sampled: false,
        has_collector: false,
        frames_with_allocations: 0,
    };
    let outcome = reader.messages(input);
    input.allow_cut(outcome)?;
    reader.cut(false)
}

fn colours(activities: &str) -> Result<FxHashMap<String, u32>> {
    let activities = if activities.is_empty() {
        Value::Null
    } else {
        Value::parse(activities.as_bytes())?
    };
    let Value::Array(activities) = activities else {
        return Ok(FxHashMap::default());
    };
    let colour = |activity: &Value| {
        Some((
            activity.text("name")?.into(),
            activity.number("color")? as u32 & 0xff_ffff,
        ))
    };
    Ok(activities.iter().filter_map(colour).collect())
}

impl Reader<'_, '_> {
    fn messages(&mut self, input: &mut Input) -> Result<()> {
        let mut bytes = Vec::new();
        while !input.at_end()? {
            let (kind, count) = (input.byte()?, u32::from_be_bytes(input.array()?));
            match kind {
                1 => {
                    input.bytes(count.into(), &mut bytes)?;
                    self.message(&Value::parse(&bytes)?)?;
                }
                10 => (0..count).try_for_each(|_| self.name(input, &mut bytes))?,
                11..=13 => {
                    let mut integers = Integers { input, left: count };
                    while integers.left > 0 {
                        match kind {
                            11 => self.sample(&mut integers)?,
                            12 => self.allocation_stack(&mut integers)?,
                            _ => self.heap_operation(&mut integers)?,
                        }
                        if self.samples.len().max(self.stacks.len()) > limits::TABLE_ROWS {
                            bad!(
                                "there are more than {} stacks, which is the limit",
                                limits::TABLE_ROWS
                            );
                        }
                    }
                }
                _ => bad!("a message has the unknown type {kind}"),
            }
        }
        Ok(())
    }

    fn message(&mut self, message: &Value) -> Result<()> {
        let duration_ns = |key| {
            message
                .number(key)
                .map(|micros| (micros.max(0.0) * 1e3) as i64)
        };
        let Some(name) = message.text("name") else {
            if message.number("exit").is_some() {
                self.builder.misses(
                    BlindSpotKind::EarlyEnd,
                    "hxtelemetry gave up before the program ended. Its last log lines say why.",
                )?;
            }
            return Ok(());
        };
        if name == ".gc" {
            self.has_collector = true;
            // This time already lies within the other deltas.
            self.gc_ns = self.gc_ns.saturating_add(duration_ns("span").unwrap_or(0));
            return Ok(());
        }
        self.clock_ns = self
            .clock_ns
            .saturating_add(duration_ns("delta").unwrap_or(0));
        self.timeline.cover(self.clock_ns)?;
        match (
            name,
            duration_ns("span"),
            message.number("value"),
            message.text("value"),
        ) {
            (".enter", ..) => self.cut(true),
            (".trace", _, _, Some(line)) => self.timeline.mark(self.thread, self.clock_ns, line),
            (".mem.total" | ".mem.used", _, Some(kibibytes), _)
                if (kibibytes * 1024.0).is_finite() =>
            {
                let name = self.builder.tables.name(&format!("{name} (bytes)"))?;
                self.timeline.gauge(self.clock_ns, name, kibibytes * 1024.0)
            }
            (_, Some(span_ns), ..) => self.activity(name, self.thread, span_ns),
            _ => {
                self.builder.note("Unknown messages skipped");
                Ok(())
            }
        }
    }

    /// An activity that ends now. None outlasts a frame.
    fn activity(&mut self, name: &str, lane: ImportedLane, span_ns: i64) -> Result<()> {
        // A nested activity's name joins those of all that are open, and its own comes last.
        let own = name.rfind('.').map_or(name, |dot| &name[dot..]);
        let colour = self.colours.get(name).or(self.colours.get(own)).copied();
        let (name, gc_pause) = (self.builder.tables.name(name)?, lane == self.collector);
        let zone = self.builder.tables.zone(ZoneDescriptor {
            name,
            colour,
            gc_pause,
            ..ZoneDescriptor::default()
        })?;
        let start = (self.clock_ns - span_ns).max(self.builder.now_ns() as i64);
        self.timeline.zone(lane, 0, zone, start, self.clock_ns)
    }

    fn name(&mut self, input: &mut Input, bytes: &mut Vec<u8>) -> Result<()> {
        let length = u32::from_be_bytes(input.array()?);
        input.bytes(length.into(), bytes)?;
        if self.names.len() >= limits::TABLE_ROWS {
            bad!(
                "there are more than {} names, which is the limit",
                limits::TABLE_ROWS
            );
        }
        self.names.push(text(bytes).into());
        Ok(())
    }

    fn sample(&mut self, integers: &mut Integers) -> Result<()> {
        let root_first = integers.list()?;
        let stack = self.stack(root_first.into_iter())?;
        self.samples.push((stack, integers.next()?));
        Ok(())
    }

    fn allocation_stack(&mut self, integers: &mut Integers) -> Result<()> {
        let leaf_first = integers.list()?;
        let stack = self.stack(leaf_first.into_iter().rev())?;
        self.stacks.push(stack);
        Ok(())
    }

    fn stack(&mut self, mut root_first: impl Iterator<Item = u32>) -> Result<u32> {
        root_first.try_fold(WHOLE_STACK, |stack, number| {
            let location = self.builder.tables.function(name(&self.names, number)?)?;
            self.builder.tables.stack(stack, location)
        })
    }

    fn heap_operation(&mut self, integers: &mut Integers) -> Result<()> {
        let (operation, id, time_ns) = (integers.next()?, integers.next()?, self.clock_ns as u64);
        match operation {
            0 => {
                let (type_name, size, stack) =
                    (integers.next()?, integers.next()?, integers.next()?);
                let stack = match self.stacks.get(stack as usize) {
                    Some(&stack) => stack,
                    // An allocation with an empty call stack cites this one, defined or not.
                    None if stack == 0 => WHOLE_STACK,
                    None => bad!("stack {stack} is used before it is defined"),
                };
                let type_name = self.builder.tables.name(name(&self.names, type_name)?)?;
                let site = self.builder.tables.site(ImportedSite {
                    stack,
                    type_name,
                    ..ImportedSite::default()
                })?;
                self.objects.allocate(id, site, size, time_ns)
            }
            1 => {
                self.has_collector = true;
                self.objects.collect(id)
            }
            2 => self
                .objects
                .reallocate(id, integers.next()?, integers.next()?, time_ns),
            _ => bad!("the heap operation {operation} is unknown"),
        }
    }

    fn cut(&mut self, ends_frame: bool) -> Result<()> {
        if let gc_ns @ 1.. = std::mem::take(&mut self.gc_ns) {
            self.activity(".gc", self.collector, gc_ns)?;
        }
        if !self.samples.is_empty() && !std::mem::replace(&mut self.sampled, true) {
            self.builder.sampled_at((1_000_000_000 / TICK_NS) as u32)?;
        }
        let mut time = self.builder.now_ns() as i64;
        for (stack, ticks) in self.samples.drain(..) {
            time = (time + i64::from(ticks) * TICK_NS)
                .min(self.clock_ns - 1)
                .max(time);
            self.timeline
                .sample(self.thread, time, stack, ticks.into())?;
        }
        let snapshot = Snapshot {
            end_ns: self.clock_ns as u64,
            ends_frame,
            ..self.objects.cut()
        };
        if !snapshot.pools.is_empty() {
            self.builder.supplies(Figure::Heap)?;
            self.frames_with_allocations += 1;
            if self.frames_with_allocations == 1 && !self.has_collector {
                self.builder.misses(
                    BlindSpotKind::LostEvents,
                    "This program reports no collections, so all that it allocates counts as live.",
                )?;
            }
        }
        if !ends_frame && snapshot.pools.is_empty() && self.timeline.is_empty() {
            return Ok(());
        }
        self.timeline.send_within(snapshot, self.builder)
    }
}

fn name(names: &[String], number: u32) -> Result<&str> {
    match number.checked_sub(1).map(|index| names.get(index as usize)) {
        None => Ok("[unknown]"),
        Some(Some(name)) => Ok(name),
        Some(None) => bad!("name {number} is used before it is defined"),
    }
}

/// The body of a message that is a counted run of integers.
struct Integers<'a, 'b> {
    input: &'a mut Input<'b>,
    left: u32,
}

impl Integers<'_, '_> {
    fn next(&mut self) -> Result<u32> {
        let Some(left) = self.left.checked_sub(1) else {
            bad!("a message ends in the middle of a record")
        };
        self.left = left;
        self.input.array().map(u32::from_be_bytes)
    }

    /// A length, and that many integers.
    fn list(&mut self) -> Result<Vec<u32>> {
        match self.next()? {
            length if length as usize > limits::ITEM_BYTES / 4 => {
                bad!("a stack claims {length} frames")
            }
            length => (0..length).map(|_| self.next()).collect(),
        }
    }
}
