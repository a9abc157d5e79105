//! A gzipped pprof profile of the heap or of the CPU samples.

use crate::formats::pprof_schema::{
    ALLOCATOR_FRAMES, Function, HEAP_TYPES, Label, Line, Location, Mapping, SITE_LABELS, Sample,
    ValueType, field,
};
use crate::model::Model;
use crate::model::program::{Frame, Id, StackId};
use crate::model::time::Interval;
use crate::query::heap::{SiteFigures, metric_name};
use crate::query::time::Samples;
use crate::run::RunState;
use anyhow::{Result, ensure};
use flate2::write::GzEncoder;
use heapline_proto::v1::{Figure, Metric};
use prost::Message;
use prost::encoding::{message, string, uint64};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{self, Write};

/// What each of `HEAP_TYPES` holds.
const HEAP_METRICS: [(Metric, Figure); 4] = [
    (Metric::Allocations, Figure::AllocationCounts),
    (Metric::AllocatedBytes, Figure::AllocatedBytes),
    (Metric::LiveBlocks, Figure::LiveBlocks),
    (Metric::LiveBytes, Figure::LiveBytes),
];

/// What the `inuse_*` types hold.
#[derive(Clone, Copy)]
pub(super) enum InUse {
    AtEnd,
    Change,
}

/// `metric` is the sample type that viewers show first. If it is none of the usual four, it becomes a fifth.
pub(super) fn write_heap(
    figures: &SiteFigures,
    metric: Metric,
    in_use: InUse,
    notes: &[String],
    out: &mut dyn Write,
) -> Result<()> {
    let run = figures.selection.run;
    let mut columns: Vec<_> = (HEAP_METRICS.iter().zip(HEAP_TYPES))
        .filter_map(|(&(metric, figure), kind)| {
            figures.selection.has(figure).then_some((metric, kind))
        })
        .collect();
    let own_name = metric_name(metric).replace('-', "_");
    let default_type = match columns.iter().find(|column| column.0 == metric) {
        Some(&(_, (name, _))) => name,
        None => {
            columns.push((
                metric,
                (
                    &own_name,
                    if own_name.contains("bytes") {
                        "bytes"
                    } else {
                        "count"
                    },
                ),
            ));
            &own_name
        }
    };
    let coverage = &figures.selection.coverage;

    let mut profile = Profile::new(&run.model, out);
    columns
        .iter()
        .for_each(|&(_, kind)| profile.value_type(field::SAMPLE_TYPE, kind));
    profile.period(("space", "bytes"), figures.selection.sample_bytes().max(1));
    profile.times(coverage.from_ns, coverage.to_ns);
    profile.text(field::DEFAULT_SAMPLE_TYPE, default_type);
    profile.text(field::DROP_FRAMES, ALLOCATOR_FRAMES);

    notes
        .iter()
        .for_each(|note| profile.text(field::COMMENT, note));
    let tables = &run.model.tables;
    for id in figures.selection.sites() {
        let (site, all) = (tables.sites[id], figures.of(id));
        let values: Vec<i64> = columns
            .iter()
            .map(|column| match (in_use, column.0) {
                (InUse::Change, Metric::LiveBytes) => Metric::GrowthBytes,
                (InUse::Change, Metric::LiveBlocks) => Metric::GrowthBlocks,
                (_, metric) => metric,
            })
            .map(|metric| figures.value(&all, metric))
            .collect();
        let labels = [
            tables.name(site.thread),
            tables.name(site.tag),
            tables.name(site.type_name),
            tables.zone_name(site.zone),
        ];
        profile.sample(site.stack, values, &labels)?;
    }
    Ok(profile.finish()?)
}

pub(super) fn write_cpu(
    run: &RunState,
    samples: &Samples,
    covered: Interval,
    out: &mut dyn Write,
) -> Result<()> {
    let time = run.time();
    // An idle program's profile is empty.
    ensure!(
        !samples.groups.is_empty() || time.capture().sampler_hz > 0,
        "there are no CPU samples to write as pprof"
    );

    let mut profile = Profile::new(&run.model, out);
    // Without a rate, as in folded stacks, there are counts but no times.
    let period_ns = 1_000_000_000_i64.checked_div(time.capture().sampler_hz.into());
    profile.value_type(field::SAMPLE_TYPE, ("samples", "count"));
    if let Some(period_ns) = period_ns {
        profile.value_type(field::SAMPLE_TYPE, ("cpu", "nanoseconds"));
        profile.period(("cpu", "nanoseconds"), period_ns as u64);
    }
    profile.times(covered.start_ns, covered.end_ns);
    for group in &samples.groups {
        let thread = time.lane_name(group.lane);
        for &(stack, periods) in &group.stacks {
            let count = i64::try_from(periods).unwrap_or(i64::MAX);
            let values = [count]
                .into_iter()
                .chain(period_ns.map(|period_ns| count.saturating_mul(period_ns)));
            profile.sample(stack, values.collect(), &[&thread])?;
        }
    }
    Ok(profile.finish()?)
}

/// Fields may come in any order, so each string, function and location is written when it is first used.
struct Profile<'a> {
    model: &'a Model,
    out: GzEncoder<&'a mut dyn Write>,
    unwritten: Vec<u8>,
    strings: FxHashMap<String, u64>,
    /// By our function and file.
    functions: FxHashMap<(u32, u32), u64>,
    /// By our location and how many of its frames are hidden, or for a note by 0 and its `StackRoot` plus one.
    locations: FxHashMap<(u32, usize), u64>,
    modules: FxHashSet<u32>,
}

impl<'a> Profile<'a> {
    fn new(model: &'a Model, out: &'a mut dyn Write) -> Self {
        let mut profile = Self {
            model,
            out: GzEncoder::new(out, flate2::Compression::default()),
            unwritten: Vec::new(),
            strings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            modules: FxHashSet::default(),
        };
        profile.string("");
        // The first mapping is taken for the program.
        let program = model
            .tables
            .modules
            .iter()
            .position(|module| module.path.rsplit('/').next() == Some(&model.info.app));
        profile.mapping(program.unwrap_or(0) as u32);
        profile
    }

    fn value_type(&mut self, field: u32, (name, unit): (&str, &str)) {
        let value_type = ValueType {
            name: self.string(name),
            unit: self.string(unit),
        };
        self.message(field, &value_type);
    }

    fn period(&mut self, kind: (&str, &str), period: u64) {
        self.value_type(field::PERIOD_TYPE, kind);
        uint64::encode(field::PERIOD, &period, &mut self.unwritten);
    }

    fn times(&mut self, from_ns: u64, to_ns: u64) {
        if self.model.info.start_unix_ns != 0 {
            uint64::encode(
                field::TIME_NS,
                &self.model.info.start_unix_ns.saturating_add(from_ns),
                &mut self.unwritten,
            );
        }
        uint64::encode(
            field::DURATION_NS,
            &to_ns.saturating_sub(from_ns),
            &mut self.unwritten,
        );
    }

    fn text(&mut self, field: u32, text: &str) {
        let index = self.string(text);
        uint64::encode(field, &index, &mut self.unwritten);
    }

    /// `labels` follow `SITE_LABELS`.
    fn sample(&mut self, stack: StackId, values: Vec<i64>, labels: &[&str]) -> io::Result<()> {
        if values.iter().all(|&value| value == 0) {
            return Ok(());
        }
        let Model { tables, code, .. } = self.model;
        let (mut locations, mut hidden) = (Vec::new(), code.hook_frames(tables, stack));
        for location in tables.locations_of(stack) {
            let frames = code.frames_at(location);
            if hidden < frames.len() {
                locations.push(self.location((location, hidden), &frames[hidden..]));
            }
            hidden = hidden.saturating_sub(frames.len());
        }
        let root = tables.root_of(stack);
        if root != StackId::WHOLE || locations.is_empty() {
            code.walk(tables, root, |note| {
                locations.push(self.location((0, root.row() + 1), &[*note]))
            });
        }
        let labels = SITE_LABELS
            .iter()
            .zip(labels)
            .filter(|(_, text)| !text.is_empty());
        let labels = labels
            .map(|(key, text)| Label {
                key: self.string(key),
                text: self.string(text),
            })
            .collect();
        self.message(
            field::SAMPLE,
            &Sample {
                locations,
                values,
                labels,
            },
        );
        if self.unwritten.len() > 1 << 16 {
            self.out.write_all(&std::mem::take(&mut self.unwritten))?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&self.unwritten)?;
        self.out.finish().map(drop)
    }

    fn location(&mut self, key: (u32, usize), frames: &[Frame]) -> u64 {
        let next = self.locations.len() as u64 + 1;
        let id = *self.locations.entry(key).or_insert(next);
        if id == next {
            let place = self.model.tables.locations[key.0 as usize];
            let (mapping, lines) = (
                self.mapping(place.module),
                frames.iter().map(|frame| self.line(frame)).collect(),
            );
            self.message(
                field::LOCATION,
                &Location {
                    id,
                    mapping,
                    address: place.address,
                    lines,
                },
            );
        }
        id
    }

    /// Module 0 stands for code whose module is unknown, under the program's name.
    fn mapping(&mut self, module: u32) -> u64 {
        let id = u64::from(module) + 1;
        if self.modules.insert(module) {
            let Model { info, tables, .. } = self.model;
            let file = self.string(if module == 0 {
                &info.app
            } else {
                &tables.modules[module as usize].path
            });
            // With these flags set, pprof does not look for the binary.
            let (has_functions, has_files, has_lines, has_inlined_frames) =
                (true, true, true, true);
            self.message(
                field::MAPPING,
                &Mapping {
                    id,
                    file,
                    has_functions,
                    has_files,
                    has_lines,
                    has_inlined_frames,
                },
            );
        }
        id
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let next = self.functions.len() as u64 + 1;
        let id = *self
            .functions
            .entry((frame.function, frame.file))
            .or_insert(next);
        if id == next {
            let code = &self.model.code;
            let (name, file) = (
                self.string(&code.function(frame.function).name),
                self.string(code.file(frame)),
            );
            // Given a system name that equals the name, pprof would take it for C++ and strip what is in brackets.
            self.message(
                field::FUNCTION,
                &Function {
                    id,
                    name,
                    system_name: 0,
                    file,
                },
            );
        }
        Line {
            function: id,
            line: frame.line.into(),
        }
    }

    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let (index, text) = (self.strings.len() as u64, text.to_owned());
        string::encode(field::STRING, &text, &mut self.unwritten);
        self.strings.insert(text, index);
        index
    }

    fn message(&mut self, field: u32, value: &impl Message) {
        message::encode(field, value, &mut self.unwritten);
    }
}
