//! What each kind of trace event becomes.

use super::event::{Event, Field};
use super::pairs::{Edge, Pairs};
use super::samples::SampleReader;
use super::threads::Threads;
use crate::formats::import::builder::{Builder, ImportedLane, Timeline, ValueKind};
use crate::formats::import::input::Result;
use heapline_proto::v1::{Figure, ZoneDescriptor};
use rustc_hash::FxHashMap;

const UNTIMED: &str = "Events skipped whose time is missing or out of range";

/// The year 2001. Traces with later times count from the Unix epoch.
const EARLIEST_UNIX_NS: i64 = 1_000_000_000_000_000_000;

/// With its time.
type Value = (i64, f64, ValueKind);

pub(super) struct Trace<'a, 'b> {
    builder: &'a mut Builder<'b>,
    timeline: Timeline,
    threads: Threads,
    pairs: Pairs,
    samples: SampleReader,

    /// Asynchronous operations by category, process and id, and the track of each category.
    operations: FxHashMap<[String; 3], u32>,
    tracks: FxHashMap<String, ImportedLane>,
    /// Series by process and name. Their names depend on how many processes have counters.
    counters: FxHashMap<(String, String), Vec<Value>>,
    has_events: bool,
    whole_microseconds: bool,
    zones_allocate: bool,
    pub base_unix_ns: Option<i64>,
}

impl<'a, 'b> Trace<'a, 'b> {
    pub fn new(builder: &'a mut Builder<'b>) -> Self {
        Self {
            builder,
            timeline: Timeline::default(),
            threads: Threads::default(),
            pairs: Pairs::default(),
            samples: SampleReader::default(),

            operations: FxHashMap::default(),
            tracks: FxHashMap::default(),
            counters: FxHashMap::default(),
            has_events: false,
            whole_microseconds: true,
            zones_allocate: false,
            base_unix_ns: None,
        }
    }

    pub fn has_events(&self) -> bool {
        self.has_events
    }

    pub fn event(&mut self, event: &Event) -> Result<()> {
        let phase = event.ph.text();
        self.has_events |= !phase.is_empty();
        let skipped = match (&*phase, event.ts.nanoseconds()) {
            // AnKi ends its array with an empty object.
            ("", None) => return Ok(()),
            ("M", _) => {
                self.threads.metadata(event);
                return Ok(());
            }
            ("s" | "t" | "f", _) => "Flow events skipped",
            ("N" | "O" | "D", _) => "Object events skipped",
            ("v" | "V", _) => "Memory dumps skipped",
            (_, None) => UNTIMED,
            ("X", Some(time)) => return self.complete(event, time),
            ("B" | "E", Some(time)) => {
                let lane = self.threads.lane(event, &mut self.timeline);
                return self.edge(event, time, (lane, 0), phase == "B");
            }
            ("b" | "S" | "e" | "F", Some(time)) => {
                let operation = self.operation(event);
                return self.edge(event, time, operation, phase == "b" || phase == "S");
            }
            ("n" | "T" | "p", Some(time)) => {
                let (lane, step) = (self.operation(event).0, event.args.member("step").text());
                let separator = if step.is_empty() { "" } else { ": " };
                return self.timeline.mark(
                    lane,
                    time,
                    &format!("{}{separator}{step}", event.name.text()),
                );
            }
            ("P" | "I", Some(time))
                if matches!(
                    &*event.name.text(),
                    "Profile" | "ProfileChunk" | "CpuProfile"
                ) =>
            {
                let lane = || self.threads.lane(event, &mut self.timeline);
                return self.samples.v8(event, time, lane, self.builder);
            }
            ("P", Some(_)) if event.sf.is_present() => return self.sample(event),
            ("i" | "I", Some(time)) => {
                let lane = self.threads.lane(event, &mut self.timeline);
                return self.timeline.mark(lane, time, &event.name.text());
            }
            ("C", Some(time)) => return self.counter(event, time),
            _ => "Events of other kinds skipped",
        };
        self.builder.note(skipped);
        Ok(())
    }

    pub fn sample(&mut self, sample: &Event) -> Result<()> {
        self.has_events |= sample.sf.is_present();
        let Some(time) = sample.ts.nanoseconds() else {
            self.builder.note(UNTIMED);
            return Ok(());
        };
        self.samples
            .sample(sample, time, self.threads.lane(sample, &mut self.timeline))
    }

    pub fn stack_frame(&mut self, id: &str, frame: &Event) -> Result<()> {
        self.samples.stack_frame(id, frame, self.builder)
    }

    pub fn finish(mut self) -> Result<()> {
        self.samples.finish(&mut self.timeline, self.builder)?;
        let (start, end) = self.timeline.extent().unwrap_or_default();
        self.pairs.finish(end, &mut self.timeline, self.builder)?;

        let first_process = self.counters.keys().next().map(|(pid, _)| pid.clone());
        let several = self
            .counters
            .keys()
            .any(|(pid, _)| Some(pid) != first_process.as_ref());
        for ((pid, name), values) in self.counters {
            let name = if several {
                format!("{} / {name}", self.threads.process_name(&pid))
            } else {
                name
            };
            let name = self.builder.tables.name(&name)?;
            values
                .into_iter()
                .try_for_each(|(time, value, kind)| self.timeline.value(time, name, value, kind))?;
        }
        let run = &mut self.builder.run;
        if let Some((pid, name)) = self.threads.name_lanes(&mut self.timeline) {
            run.process_id = pid.parse().unwrap_or(0);
            run.app = name.unwrap_or(&run.app).into();
        }
        let start_unix_ns = if start > EARLIEST_UNIX_NS {
            start
        } else {
            self.base_unix_ns
                .map_or(0, |base| base.saturating_add(start))
        };
        (run.start_unix_ns, run.producer) = (start_unix_ns.max(0) as u64, "Chrome trace".into());
        self.builder.lacks(&[Figure::Heap]);
        if !self.zones_allocate {
            self.builder.lacks(&[Figure::ZoneAllocations]);
        }
        // Starts and durations are rounded separately, so a child can seem to outlast its parent.
        self.timeline.slack_ns = if self.whole_microseconds { 1_000 } else { 1 };
        self.timeline.send(self.builder)
    }

    fn complete(&mut self, event: &Event, start: i64) -> Result<()> {
        // Chrome leaves out the duration of unfinished work, and Perfetto writes -1.
        let duration = event.dur.nanoseconds().filter(|duration| *duration >= 0);
        let (name, category) = (event.name.text(), event.cat.text());
        // The categories "frame", "zone" and "gc" are those of our own export.
        if let Some(duration) = duration
            && category == "frame"
            && name
                .strip_prefix("Frame ")
                .is_some_and(|index| index.parse::<u64>().is_ok())
        {
            return self.timeline.frame(start, start.saturating_add(duration));
        }
        let lane = self.threads.lane(event, &mut self.timeline);
        let name = self
            .builder
            .tables
            .name(if name.is_empty() { "(unnamed)" } else { &name })?;
        let zone = self.builder.tables.zone(ZoneDescriptor {
            name,
            gc_pause: category == "gc",
            ..ZoneDescriptor::default()
        })?;
        let Some(duration) = duration else {
            self.builder
                .note("Zones without a duration, counted with a length of zero");
            return self.timeline.zone(lane, 0, zone, start, start);
        };
        self.whole_microseconds &= duration % 1_000 == 0;
        self.timeline
            .zone(lane, 0, zone, start, start.saturating_add(duration))?;
        if matches!(&*category, "zone" | "gc")
            && let [Ok(blocks), Ok(bytes)] =
                ["allocations", "allocated_bytes"].map(|key| event.heap.member(key).text().parse())
        {
            self.zones_allocate = true;
            self.timeline.allocated_in_last_zone(lane, [blocks, bytes]);
        }
        Ok(())
    }

    fn edge(
        &mut self,
        event: &Event,
        time: i64,
        (lane, group): (ImportedLane, u32),
        begins: bool,
    ) -> Result<()> {
        let zone = if begins || group != 0 {
            self.builder.tables.named_zone(&event.name.text())?
        } else {
            0
        };
        self.pairs.add(
            Edge {
                lane,
                group,
                time,
                zone,
                begins,
            },
            &mut self.timeline,
        )
    }

    /// The track and group of an asynchronous event.
    fn operation(&mut self, event: &Event) -> (ImportedLane, u32) {
        let (category, local) = (event.cat.text(), event.id2.member("local"));
        let (process, id) = match event.id2.is_present() {
            true if local.is_present() => (event.pid.text(), local.text()),
            true => ("".into(), event.id2.member("global").text()),
            false => ("".into(), event.id.text()),
        };
        let track = || self.timeline.track(format!("async {category}").trim_end());
        let lane = *self
            .tracks
            .entry(category.to_string())
            .or_insert_with(track);
        let next = self.operations.len() as u32 + 1;
        (
            lane,
            *self
                .operations
                .entry([category, process, id].map(String::from))
                .or_insert(next),
        )
    }

    /// Each member of `args` is a series.
    fn counter(&mut self, event: &Event, time: i64) -> Result<()> {
        let (name, series) = (event.name.text(), event.args.members());
        let name = if event.id.is_present() {
            format!("{name} {}", event.id.text()).into()
        } else {
            name
        };
        for (key, value) in &series {
            let Some(value) = value.number() else {
                self.builder
                    .note("Counter values skipped that are not finite numbers");
                continue;
            };
            let kind = match &*event.role.text() {
                "rest" => continue,
                "sum" => ValueKind::Sum,
                "held" => ValueKind::held(),
                _ => match event
                    .given
                    .parse::<[Field; 4]>()
                    .map(|given| given.map(Field::number))
                {
                    Some([Some(count), Some(sum), Some(min), Some(max)]) => {
                        ValueKind::given([count, sum, min, max])
                    }
                    _ => ValueKind::Gauge(None),
                },
            };
            let says_nothing =
                series.len() == 1 && (*key == name || key == "value" || key.is_empty());
            let name = if says_nothing {
                name.to_string()
            } else {
                format!("{name}: {key}")
            };
            self.counters
                .entry((event.pid.id().into(), name))
                .or_default()
                .push((time, value, kind));
        }
        self.timeline.cover(time)
    }
}
