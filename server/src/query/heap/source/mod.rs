//! A file's text, with the figures of each line.

mod roots;

pub use roots::SourceRoots;

use super::figures::{Values, is_available};
use super::{Selection, SiteFigures};
use crate::model::Model;
use crate::model::program::{Frame, Role, StackId, Table};
use crate::query::range::{Range, filter_of};
use crate::run::RunState;
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::{Scope, Source, SourceLine, SourceQuery};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

const DEFAULT_CONTEXT: u32 = 40;
const MAX_LINE_BYTES: usize = 1000;

pub fn source(
    run: &RunState,
    scope: &Scope,
    query: &SourceQuery,
    roots: &SourceRoots,
) -> Result<Source> {
    let model = &run.model;
    let frames = chosen_frames(model, query)?;
    let Some(file) = main_file(&frames) else {
        let note = "No debug info was found for this function, so its file and lines are unknown.";
        return Ok(Source {
            note: note.into(),
            ..Source::default()
        });
    };
    let mut source = figures_by_line(run, scope, query, file.file)?;
    source.file = model.code.file(&file).to_owned();

    let own_lines = frames
        .iter()
        .filter(|frame| frame.file == file.file && frame.line != 0);
    let weight = |line: u32| {
        let figures = source
            .lines
            .binary_search_by_key(&line, |figures| figures.line)
            .map(|at| &source.lines[at]);
        (
            figures.map_or((0, 0), |figures| {
                (figures.value.unsigned_abs(), figures.cpu_samples)
            }),
            Reverse(line),
        )
    };
    let heaviest = own_lines
        .map(|frame| frame.line)
        .max_by_key(|&line| weight(line));
    source.line = if query.line == 0 {
        heaviest.unwrap_or(1)
    } else {
        query.line
    };

    match roots.read(&source.file) {
        Err(error) => source.note = format!("{error:#}"),
        Ok(found) => {
            let context = if query.context == 0 {
                DEFAULT_CONTEXT
            } else {
                query.context
            };
            source.first_line = source.line.saturating_sub(context).max(1);
            let lines = found
                .text
                .lines()
                .take(source.line.saturating_add(context) as usize);
            let shown = |line: &str| line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned();
            source.text = lines
                .skip(source.first_line as usize - 1)
                .map(shown)
                .collect();
            source.path = found.path.to_string_lossy().into_owned();
            let started = UNIX_EPOCH + Duration::from_nanos(model.info.start_unix_ns);
            if source.text.len() <= (source.line - source.first_line) as usize {
                source.note = format!(
                    "The file has no line {}, so it may not be what was compiled.",
                    source.line
                );
            } else if model.info.start_unix_ns != 0
                && found.modified.is_some_and(|modified| modified > started)
            {
                source.note =
                    "The file was changed after the run began, so lines may have moved.".into();
            }
        }
    }
    Ok(source)
}

/// The run's frames that are in the query's function and file. Nothing else can lead to a file.
fn chosen_frames(Model { tables, code, .. }: &Model, query: &SourceQuery) -> Result<Vec<Frame>> {
    let SourceQuery { function, file, .. } = query;
    ensure!(
        !function.is_empty() || !file.is_empty(),
        "name a function or a file"
    );
    let all = || (1..tables.locations.len() as u32).flat_map(|location| code.frames_at(location));
    let in_file = |frame: &&Frame| file.is_empty() || code.file(frame) == file;
    let in_function =
        |frame: &&Frame| function.is_empty() || code.is_called(frame.function, function);
    let frames: Vec<Frame> = all().filter(in_file).filter(in_function).copied().collect();
    let wanted = [function, file]
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(|name| format!("{name:?}"));
    let missing = || {
        format!(
            "no stack of this run passes through {}",
            wanted.collect::<Vec<_>>().join(" in ")
        )
    };
    Some(frames)
        .filter(|frames| !frames.is_empty())
        .with_context(missing)
}

/// A frame from the file that most of them are in. Macros put parts of a function in others.
fn main_file(frames: &[Frame]) -> Option<Frame> {
    let mut counts = BTreeMap::new();
    for frame in frames.iter().filter(|frame| frame.file != 0) {
        counts.entry(frame.file).or_insert((0usize, *frame)).0 += 1;
    }
    counts
        .into_values()
        .max_by_key(|&(count, _)| count)
        .map(|(_, frame)| frame)
}

#[derive(Default)]
struct LineSums {
    through: Values,
    blamed: Values,
    cpu_samples: u64,
}

fn figures_by_line(
    run: &RunState,
    scope: &Scope,
    query: &SourceQuery,
    file: u32,
) -> Result<Source> {
    let (model, metric) = (&run.model, query.metric());
    let mut passes = Passes::new(model, file);
    let mut sums: BTreeMap<u32, LineSums> = BTreeMap::new();

    for (stack, periods) in samples(run, scope)? {
        for &line in passes.lines_of(stack) {
            let sum = &mut sums.entry(line).or_default().cpu_samples;
            *sum = sum.saturating_add(periods);
        }
    }
    let selection = Selection::new(run, scope)?;
    let mut source = Source {
        coverage: Some(selection.coverage.clone()),
        ..Source::default()
    };
    // A run with only CPU samples still has source.
    let has_heap = is_available(model, selection.pool, metric) || sums.is_empty();
    let figures = has_heap
        .then(|| SiteFigures::new(selection, metric))
        .transpose()?;
    if let Some(figures) = &figures {
        let (mut total, blame) = (Values::default(), model.blame());
        for site in figures.selection.sites() {
            let (values, stack) = (figures.of(site), model.tables.sites[site].stack);
            total.add(&values);
            let lines = passes.lines_of(stack);
            if values == Values::default() || lines.is_empty() {
                continue;
            }
            let blamed = blame.frame(stack);
            for &line in lines {
                let sums = sums.entry(line).or_default();
                sums.through.add(&values);
                if (blamed.file, blamed.line) == (file, line) {
                    sums.blamed.add(&values);
                }
            }
        }
        source.total = figures.value(&total, metric);
        source.coverage = Some(figures.selection.coverage.clone());
    }
    let value = |values: &Values| {
        figures
            .as_ref()
            .map_or(0, |figures| figures.value(values, metric))
    };
    let line = |(line, sums): (u32, LineSums)| SourceLine {
        line,
        value: value(&sums.through),
        self_value: value(&sums.blamed),
        figures: figures
            .as_ref()
            .map(|figures| figures.message(&sums.through)),
        cpu_samples: sums.cpu_samples,
    };
    source.lines = sums.into_iter().map(line).collect();
    Ok(source)
}

/// A sample has a thread, but no pool, site or tag. Under such a filter there are none, rather than those of all the run.
fn samples(run: &RunState, scope: &Scope) -> Result<Vec<(StackId, u64)>> {
    let (time, range) = (run.time(), Range::new(run, scope)?.exact());
    let others = Scope {
        thread: None,
        ..scope.clone()
    };
    Ok(match &scope.thread {
        _ if filter_of(&others).is_some() => Vec::new(),
        None => time.samples(range)?.stacks().collect(),
        Some(thread) => (time.samples_by_lane(range)?.groups.into_iter())
            .filter(|group| time.is_thread_named(group.lane, thread))
            .flat_map(|group| group.stacks)
            .collect(),
    })
}

/// Finds where stacks pass through one file, without visiting their other frames.
struct Passes<'a> {
    model: &'a Model,
    file: u32,
    /// The nearest stack, itself or a caller, whose own location is in the file; or a root.
    nearest: Table<StackId, StackId>,
    lines: Vec<u32>,
}

impl<'a> Passes<'a> {
    fn new(model: &'a Model, file: u32) -> Self {
        let Model { tables, code, .. } = model;
        let touches = |location| {
            code.frames_at(location)
                .iter()
                .any(|frame| frame.file == file)
        };
        let locations: Vec<bool> = (0..tables.locations.len() as u32).map(touches).collect();
        let mut nearest = Table::default();
        for (id, stack) in tables.stacks.iter() {
            nearest.push(if id.is_root() || locations[stack.location as usize] {
                id
            } else {
                nearest[stack.parent]
            });
        }
        Self {
            model,
            file,
            nearest,
            lines: Vec::new(),
        }
    }

    /// Each line once, however deep the recursion.
    fn lines_of(&mut self, stack: StackId) -> &[u32] {
        self.lines.clear();
        let mut at = self.nearest[stack];
        while !at.is_root() {
            let row = self.model.tables.stacks[at];
            let frames = self.model.code.frames_at(row.location).iter();
            self.lines.extend(
                frames
                    // The compiler puts its shims for the allocator on the line that declares it.
                    .filter(|frame| frame.role != Role::Profiler)
                    .filter(|frame| frame.file == self.file && frame.line != 0)
                    .map(|frame| frame.line),
            );
            at = self.nearest[row.parent];
        }
        self.lines.sort_unstable();
        self.lines.dedup();
        &self.lines
    }
}
