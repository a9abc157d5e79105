//! pprof heap and CPU profiles.

mod hidden;
mod profile;

use super::builder::{Builder, Heap, ImportedFigures, ImportedSite, Timeline, WHOLE_STACK};
use super::input::{Input, Result, Stop, bad};
use super::limits;
use crate::formats::pprof_schema::{HEAP_TYPES, Label, PARTIAL_HEAP, SITE_LABELS};
use crate::symbols::demangle;
use heapline_proto::v1::{BlindSpotKind, Figure, Snapshot, SourceFrame};
use hidden::Hidden;
use profile::Profile;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;

/// There is no magic number, so this checks the first fields, and that the bytes are not text.
pub(super) fn recognises(head: &[u8]) -> bool {
    let mut rest = head;
    let mut is_field = || match (decode_key(&mut rest), decode_varint(&mut rest)) {
        (Ok((7..=10 | 12..=15, WireType::Varint)), Ok(_)) => true,
        (Ok((1..=6 | 11 | 13, WireType::LengthDelimited)), Ok(length)) => {
            rest = rest.get(length as usize..).unwrap_or_default();
            true
        }
        _ => false,
    };
    is_field() && is_field() && head.iter().any(|&byte| byte < b'\t')
}

pub(super) fn is_legacy_text(head: &[u8]) -> bool {
    [&b"heap profile:"[..], b"--- contention", b"--- mutex"]
        .iter()
        .any(|start| head.starts_with(start))
}

pub(super) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    let mut profile = Profile::default();
    let outcome = profile.read(input);
    input.allow_cut(outcome)?;
    let mut resolver = Resolver {
        profile: &profile,
        cut: input.cut,
        hidden: Hidden::default(),
        locations: FxHashMap::default(),
    };
    let [drop, keep] = [profile.drop_frames, profile.keep_frames].map(|id| resolver.string(id));
    resolver.hidden = Hidden::new(drop?, keep?, builder);
    let types = resolver.sample_types()?;
    if let Some(values) = profile
        .samples
        .values()
        .find(|values| values.len() != types.len())
    {
        bad!(
            "a sample has {} values, but the profile has {} sample types",
            values.len(),
            types.len()
        );
    }
    builder.run.producer = "pprof".into();
    builder.run.start_unix_ns = profile.time_ns;
    builder.lacks(&[Figure::Time, Figure::ZoneAllocations]);
    match heap_columns(&types) {
        [None, None, None, None] => resolver.send_samples(&types, builder),
        columns => resolver.send_heap(columns, builder),
    }
}

/// Which of a sample's values hold each of `HEAP_TYPES`. gperftools and jemalloc have only live figures.
fn heap_columns(types: &[(&str, &str)]) -> [Option<usize>; 4] {
    HEAP_TYPES.map(|(wanted, _)| {
        types
            .iter()
            .position(|&(name, _)| name == wanted || wanted.strip_prefix("inuse_") == Some(name))
    })
}

struct Resolver<'a> {
    profile: &'a Profile,
    /// What the file refers to may have been cut off.
    cut: bool,
    hidden: Hidden,
    /// Our location ids by the file's.
    locations: FxHashMap<u64, (u32, Shown)>,
}

/// How much of a location is left by the profile's `drop_frames`.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Whole,
    /// A hidden function was inlined here.
    Callers,
    Nothing,
}

impl<'a> Resolver<'a> {
    fn sample_types(&self) -> Result<Vec<(&'a str, &'a str)>> {
        let types = self
            .profile
            .sample_types
            .iter()
            .map(|kind| Ok((self.string(kind.name)?, self.string(kind.unit)?)));
        let types: Vec<_> = types.collect::<Result<_>>()?;
        match types.is_empty() || types.iter().any(|(name, _)| name.is_empty()) {
            true if self.cut => {
                bad!("the profile is cut off before the names that say what it measures")
            }
            true => bad!("the profile does not say what it measures"),
            false => Ok(types),
        }
    }

    fn send_heap(&mut self, columns: [Option<usize>; 4], builder: &mut Builder) -> Result<()> {
        use Figure::{
            AllocatedBytes, AllocationCounts, Blocks, Lifetimes, LiveBlocks, LiveBytes, Peak,
            Reallocs, Sizes, Temporaries,
        };
        builder.lacks(&[Peak, Blocks, Temporaries, Reallocs, Sizes, Lifetimes]);
        for (column, figure) in
            columns
                .iter()
                .zip([AllocationCounts, AllocatedBytes, LiveBlocks, LiveBytes])
        {
            builder.lacks(column.is_none().then_some(figure).as_slice());
        }
        let mut heap = Heap::default();
        let mut live_totals = [0_i128; 2];
        for ((locations, labels), values) in &self.profile.samples {
            let [count, bytes, live_blocks, live_bytes] =
                columns.map(|column| column.map_or(0, |at| values[at]));
            if count < 0 || bytes < 0 {
                builder.misses(
                    BlindSpotKind::LostEvents,
                    "Stacks with a negative number of allocations or bytes allocated are taken as zero.",
                )?;
            }
            if live_blocks < 0 || live_bytes < 0 {
                builder
                    .note("This is a difference of two profiles. Stacks whose live figures fell");
            }
            live_totals = [
                live_totals[0] + i128::from(live_blocks),
                live_totals[1] + i128::from(live_bytes),
            ];
            let [thread, tag, type_name, zone] = self.labels(labels)?;
            let site = ImportedSite {
                stack: self.stack(locations, builder)?,
                thread_name: builder.tables.name(thread)?,
                tag: builder.tables.name(tag)?,
                type_name: builder.tables.name(type_name)?,
                zone: if zone.is_empty() {
                    0
                } else {
                    builder.tables.named_zone(zone)?
                },
            };
            let (allocations, allocated_bytes) = (count.max(0) as u64, bytes.max(0) as u64);
            let figures = ImportedFigures {
                allocations,
                allocated_bytes,
                live_blocks,
                live_bytes,
                ..ImportedFigures::default()
            };
            heap.add(builder.tables.site(site)?, figures)?;
        }
        if let [blocks, bytes] = live_totals
            && blocks.min(bytes) < 0
        {
            builder.warn(format!(
                "The live heap changed by {bytes} bytes in {blocks} blocks. A total below zero shows as zero."
            ));
        }
        let comments = self
            .profile
            .comments
            .iter()
            .filter_map(|&id| self.profile.strings.get(id as usize));
        for reason in comments.filter_map(|comment| comment.strip_prefix(PARTIAL_HEAP)) {
            builder.misses(BlindSpotKind::Unspecified, reason)?;
        }
        if self.profile.period > 1 {
            builder.run.heap_sample_bytes = self.profile.period;
        }
        builder.snapshot(Snapshot {
            end_ns: self.duration_ns() as u64,
            ..heap.cut()
        })
    }

    fn send_samples(&mut self, types: &[(&str, &str)], builder: &mut Builder) -> Result<()> {
        builder.lacks(&[Figure::Heap]);
        let period_ns = nanoseconds(self.string(self.profile.period_type.unit)?)
            .saturating_mul(self.profile.period);
        let (column, per_sample) = self.sample_column(types, period_ns, builder)?;
        let mut timeline = Timeline::default();
        let mut lanes = FxHashMap::default();
        for ((locations, labels), values) in &self.profile.samples {
            let ([thread, ..], id) = (self.labels(labels)?, lanes.len() as u64);
            let name = if thread.is_empty() {
                "all threads"
            } else {
                thread
            };
            let lane = *lanes
                .entry(thread)
                .or_insert_with(|| timeline.thread(id, name));
            let Ok(value) = u64::try_from(values[column]) else {
                builder.note(
                    "This is a difference of two profiles. Stacks with a negative count, skipped",
                );
                continue;
            };
            timeline.sample(
                lane,
                0,
                self.stack(locations, builder)?,
                (value + per_sample / 2) / per_sample,
            )?;
        }
        if let Some(hertz) = (1_000_000_000 + period_ns / 2)
            .checked_div(period_ns)
            .filter(|_| period_ns > 1)
        {
            builder.sampled_at(hertz as u32)?;
        }
        timeline.send_within(
            Snapshot {
                end_ns: self.duration_ns() as u64,
                ..Snapshot::default()
            },
            builder,
        )
    }

    /// Which value to count as samples, and how much of it makes one.
    fn sample_column(
        &self,
        types: &[(&str, &str)],
        period_ns: u64,
        builder: &mut Builder,
    ) -> Result<(usize, u64)> {
        if let Some(column) = types
            .iter()
            .position(|&(name, _)| matches!(name, "samples" | "sample"))
        {
            return Ok((column, 1));
        }
        let default = self.string(self.profile.default_sample_type)?;
        let column = types
            .iter()
            .position(|&(name, _)| name == default)
            .unwrap_or(types.len() - 1);
        let (name, unit) = types[column];
        if let Some(per_sample) = period_ns
            .checked_div(nanoseconds(unit))
            .filter(|&units| name == "cpu" && units > 1)
        {
            return Ok((column, per_sample));
        }
        builder.warn(format!(
            "This profile counts neither samples nor heap. Its {name} ({unit}) is shown as samples."
        ));
        Ok((column, 1))
    }

    fn duration_ns(&self) -> i64 {
        (self.profile.duration_ns as i64).max(0)
    }

    /// The text of each of `SITE_LABELS`.
    fn labels(&self, labels: &[Label]) -> Result<[&'a str; 4]> {
        let mut texts = [""; 4];
        for label in labels {
            let key = self.string(label.key)?;
            if let Some(index) = SITE_LABELS.iter().position(|known| *known == key) {
                texts[index] = self.string(label.text)?;
            }
        }
        Ok(texts)
    }

    fn stack(&mut self, leaf_first: &[u64], builder: &mut Builder) -> Result<u32> {
        let (mut stack, mut has_shown_caller) = (WHOLE_STACK, false);
        for &id in leaf_first.iter().rev() {
            let (location, shown) = match self.locations.get(&id) {
                Some(&known) => known,
                None => self.new_location(id, builder)?,
            };
            // As in pprof, the outermost frames stay even if they match.
            match (shown, has_shown_caller) {
                (Shown::Nothing, true) => break,
                (Shown::Callers, true) => return builder.tables.stack(stack, location),
                _ => stack = builder.tables.stack(stack, location)?,
            }
            has_shown_caller |= shown == Shown::Whole;
        }
        Ok(stack)
    }

    fn new_location(&mut self, id: u64, builder: &mut Builder) -> Result<(u32, Shown)> {
        let Some(location) = self.defined(self.profile.locations.get(&id), "location", id)? else {
            return Ok((builder.tables.function("[unknown]")?, Shown::Whole));
        };
        let (mut frames, mut bytes) = (Vec::new(), 0);
        for line in location.lines.iter().filter(|line| line.function != 0) {
            let function = self.profile.functions.get(&line.function);
            let Some(function) = self.defined(function, "function", line.function)? else {
                continue;
            };
            let name = self.string(if function.name == 0 {
                function.system_name
            } else {
                function.name
            })?;
            let file = self.string(function.file)?;
            bytes += name.len() + file.len();
            if bytes > limits::ITEM_BYTES {
                return Err(Stop::over_limit(
                    "the text of one location's frames",
                    limits::ITEM_BYTES,
                ));
            }
            if !name.is_empty() {
                frames.push(SourceFrame {
                    function: demangle(name),
                    file: file.into(),
                    line: line.line.try_into().unwrap_or(0),
                });
            }
        }
        let shown = match frames
            .iter()
            .rposition(|frame| self.hidden.has(&frame.function))
        {
            None => Shown::Whole,
            Some(at) if at + 1 == frames.len() => Shown::Nothing,
            Some(at) => {
                frames.drain(..=at);
                Shown::Callers
            }
        };
        let path = self
            .profile
            .mappings
            .get(&location.mapping)
            .map_or(Ok(""), |mapping| self.string(mapping.file))?;
        let module = builder.tables.module(path)?;
        let ours = builder.tables.location(module, location.address, frames)?;
        self.locations.insert(id, (ours, shown));
        Ok((ours, shown))
    }

    fn string(&self, index: u64) -> Result<&'a str> {
        let string = self
            .profile
            .strings
            .get(index as usize)
            .map(String::as_str)
            .or((index == 0).then_some(""));
        Ok(self.defined(string, "string", index)?.unwrap_or(""))
    }

    fn defined<T>(&self, found: Option<T>, what: &str, id: u64) -> Result<Option<T>> {
        if found.is_none() && !self.cut {
            bad!(
                "the profile uses {what} {id} but ends without defining it, so it is cut off or damaged"
            );
        }
        Ok(found)
    }
}

/// 0 for what is not a unit of time.
fn nanoseconds(unit: &str) -> u64 {
    match unit {
        "nanoseconds" => 1,
        "microseconds" => 1_000,
        "milliseconds" => 1_000_000,
        "seconds" => 1_000_000_000,
        _ => 0,
    }
}
