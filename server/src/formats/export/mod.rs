//! Runs in other tools' formats, and as a page or a picture.

mod chrome;
mod csv;
mod easy_profiler;
mod folded;
mod go_profile;
mod html;
mod markup;
mod nesting;
mod pprof;
mod prune;
mod recording;
mod svg;

pub use go_profile::{GoProfile, go_profile};

use super::pprof_schema::PARTIAL_HEAP;
use crate::model::program::PoolId;
use crate::model::time::Interval;
use crate::query::heap::Selection;
use crate::query::heap::{SiteFigures, SourceRoots, default_metric, metric_name};
use crate::query::range::{Range, seconds};
use crate::run::RunState;
use crate::words::span;
use anyhow::{Result, bail, ensure};
use heapline_proto::v1::{Figure, Findings, Metric, Scope, TimeRange};
use serde::de::{Deserialize, IntoDeserializer, value::Error};
use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// One page with the findings, charts, sites, holders and flame graphs, which needs no server
    Html,
    /// A flame graph as a picture
    Svg,
    /// One line for each stack, root first, for flame graph tools
    Folded,
    /// The heap, or with `--metric cpu-samples` the CPU samples, for pprof and Pyroscope
    Pprof,
    /// Zones, frames and counters as Trace Event JSON, for Perfetto and speedscope
    Chrome,
    /// Counters per frame, for a spreadsheet
    Csv,
    /// Zones, frames and counters for easy_profiler 2.1
    EasyProfiler,
    /// A Heapline recording
    Heapline,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Svg => "svg",
            Self::Folded => "folded.txt",
            Self::Pprof => "pb.gz",
            Self::Chrome => "trace.json",
            Self::Csv => "csv",
            Self::EasyProfiler => "prof",
            Self::Heapline => "heapline",
        }
    }
}

/// What a stack's weight is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    Heap(Metric),
    CpuSamples,
    WaitNs,
}

#[derive(Clone, Default)]
pub struct ExportOptions {
    /// By default live bytes, or whatever the run has in their place.
    pub weight: Option<Weight>,
    pub scope: Scope,
    /// The run that a page or a picture compares this one with.
    pub base: Option<Arc<RunState>>,
    /// With these, a page has the source around its top sites.
    pub sources: Option<SourceRoots>,
    /// A page has the command line and the host's name.
    pub command: bool,
    /// For a page of a sum of runs, whose history is too coarse to have findings of its own.
    pub findings: Option<Findings>,
}

/// What a page holds only if it is asked to.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Extra {
    /// The lines around the top sites
    Source,
    /// The command line and the host's name
    Command,
}

impl ExportOptions {
    pub fn weight(&self, run: &RunState) -> Weight {
        let usual = || default_metric(run, &self.scope).map_or(Weight::CpuSamples, Weight::Heap);
        self.weight.unwrap_or_else(usual)
    }
}

/// Returns notes for the user: what a part of a run covers, and what had to be left out or is only an estimate.
pub fn export(
    run: &RunState,
    format: Format,
    options: &ExportOptions,
    output: &mut dyn Write,
) -> Result<Vec<String>> {
    let scope = &options.scope;
    ensure!(
        options.base.is_none() || matches!(format, Format::Html | Format::Svg),
        "only html and svg can hold a comparison"
    );
    ensure!(
        format == Format::Html || (options.sources.is_none() && !options.command),
        "only html can include the source or the command line"
    );
    let (covered, notes) = match (format, options.weight(run)) {
        (Format::Html, _) => (
            Range::new(run, scope)?.exact(),
            html::write(run, options, output)?,
        ),
        (Format::Svg, _) => svg::write(run, options, output)?,
        (Format::Folded | Format::Pprof, Weight::Heap(metric)) => {
            let figures = SiteFigures::new(Selection::new(run, scope)?, metric)?;
            let coverage = &figures.selection.coverage;
            let notes = Vec::from_iter(coverage.notes.iter().cloned().chain(notes_of(&figures)));
            match format {
                Format::Folded => folded::write_heap(&figures, metric, output)?,
                _ => pprof::write_heap(&figures, metric, pprof::InUse::AtEnd, &notes, output)?,
            }
            (Interval::new(coverage.from_ns, coverage.to_ns), notes)
        }
        (Format::Folded | Format::Pprof, Weight::CpuSamples) => {
            let range = Range::unfiltered(run, scope, "CPU samples")?;
            let samples = run.time().samples_by_lane(range.exact())?;
            let covered = Interval::new(samples.restarted_ns.unwrap_or(range.from_ns), range.to_ns);
            match format {
                Format::Folded => folded::write_cpu(run, &samples, output)?,
                _ => pprof::write_cpu(run, &samples, covered, output)?,
            }
            (covered, thinned_notes(&samples.thinned))
        }
        (Format::Folded, Weight::WaitNs) => {
            let range = Range::unfiltered(run, scope, "folded waits")?.exact();
            let (waits, thinned) = run.time().wait_sums(range)?;
            folded::write_waits(run, &waits, output)?;
            (range, thinned_notes(&thinned))
        }
        (Format::Pprof, Weight::WaitNs) => bail!("waits are exported as html, svg or folded"),
        (Format::Chrome, _) => {
            ensure!(
                run.model.has(Figure::Time, PoolId::HEAP),
                "this run does not tell when things happened, so it makes no trace; try pprof or folded"
            );
            let range = Range::unfiltered(run, scope, "a trace")?;
            let (frames, notes) = (range.frames()?, heap_notes(run));
            let note = (!notes.is_empty()).then(|| notes.join(" "));
            let thinned = chrome::write(
                &run.time(),
                &run.model.info,
                note.as_deref(),
                range.exact(),
                frames,
                output,
            )?;
            let notes = frames_note(range, frames)
                .into_iter()
                .chain(thinned_notes(&thinned))
                .chain(notes);
            (range.exact(), notes.collect())
        }
        (Format::EasyProfiler, _) => {
            let range = Range::unfiltered(run, scope, "a capture")?;
            let frames = range.frames()?;
            let notes = easy_profiler::write(run, range, frames, output)?;
            (
                range.exact(),
                frames_note(range, frames)
                    .into_iter()
                    .chain(notes)
                    .collect(),
            )
        }
        (Format::Csv, _) => {
            let frames = Range::unfiltered(run, scope, "counters")?.frames()?;
            (
                frames,
                thinned_notes(&csv::write(&run.time(), frames, output)?),
            )
        }
        (Format::Heapline, _) => {
            let [from, to] = Range::unfiltered(run, scope, "a recording")?.frame_cuts()?;
            recording::write(run, &from.totals, &to.totals, output)?;
            (
                Interval::new(from.totals.time_ns, to.totals.time_ns),
                from.note.into_iter().chain(to.note).collect(),
            )
        }
    };
    let range = Range::new(run, scope)?;
    let covers = (!range.is_whole()).then(|| {
        let TimeRange { from_ns, to_ns } = range.coverage(covered);
        format!(
            "The export covers {} to {}, which is {}.",
            seconds(from_ns),
            seconds(to_ns),
            span(to_ns.saturating_sub(from_ns))
        )
    });
    Ok(covers.into_iter().chain(notes).collect())
}

fn frames_note(range: Range, frames: Interval) -> Option<String> {
    let TimeRange { from_ns, to_ns } = range.coverage(frames);
    let [from, to] = [from_ns, to_ns].map(seconds);
    (frames != range.exact())
        .then(|| format!("Its frames and counters are whole, from {from} to {to}."))
}

/// Why the heap's figures must not be taken as exact and whole.
fn heap_notes(run: &RunState) -> Vec<String> {
    let sample_bytes = run.model.sample_bytes(PoolId::HEAP);
    let every = crate::words::bytes(sample_bytes);
    let estimate = (sample_bytes != 0).then(|| {
        format!("The heap's figures are estimates, from one sample in about {every} allocated.")
    });
    let spots = run.model.blind_spots().into_iter();
    estimate
        .into_iter()
        .chain(spots.map(|spot| format!("{PARTIAL_HEAP}{}", spot.reason)))
        .collect()
}

/// The heap's notes, if the figures are the heap's. Other pools are exact and whole.
fn notes_of(SiteFigures { selection, .. }: &SiteFigures) -> Vec<String> {
    if selection.pool == PoolId::HEAP {
        heap_notes(selection.run)
    } else {
        Vec::new()
    }
}

fn thinned_notes(thinned: &[TimeRange]) -> Vec<String> {
    let note = |range: &TimeRange| {
        let [from, to] = [range.from_ns, range.to_ns].map(seconds);
        format!("The detail from {from} to {to} was thinned to save disk space, and is missing.")
    };
    thinned.iter().map(note).collect()
}

impl std::fmt::Display for Weight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Heap(metric) => f.write_str(&metric_name(metric)),
            Self::CpuSamples => f.write_str("cpu-samples"),
            Self::WaitNs => f.write_str("wait-ns"),
        }
    }
}

impl FromStr for Weight {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match Metric::deserialize(IntoDeserializer::<Error>::into_deserializer(name)) {
            Ok(metric) => Ok(Self::Heap(metric)),
            Err(_) if name == "cpu-samples" => Ok(Self::CpuSamples),
            Err(_) if name == "wait-ns" => Ok(Self::WaitNs),
            Err(_) => {
                let names: Vec<String> =
                    crate::query::heap::all_metrics().map(metric_name).collect();
                Err(format!(
                    "the metrics are {}, wait-ns and cpu-samples",
                    names.join(", ")
                ))
            }
        }
    }
}
