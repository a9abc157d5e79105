//! Runs in other tools' formats.

mod chrome;
mod csv;
mod easy_profiler;
mod folded;
mod nesting;
mod pprof;
mod recording;

use super::pprof_schema::PARTIAL_HEAP;
use crate::model::program::PoolId;
use crate::query::heap::{SiteFigures, default_metric, metric_name, time_interval};
use crate::run::RunState;
use anyhow::{Result, ensure};
use heapline_proto::v1::{Figure, Metric, Scope, TimeRange};
use serde::de::{Deserialize, IntoDeserializer, value::Error};
use std::io::Write;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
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
}

#[derive(Clone, Default)]
pub struct Options {
    /// By default live bytes, or whatever the run has in their place.
    pub weight: Option<Weight>,
    pub scope: Scope,
}

impl Options {
    fn weight(&self, run: &RunState) -> Weight {
        let usual = || default_metric(run, &self.scope).map_or(Weight::CpuSamples, Weight::Heap);
        self.weight.unwrap_or_else(usual)
    }
}

/// Returns notes for the user on what had to be left out, or is only an estimate.
pub fn export(
    run: &RunState,
    format: Format,
    options: &Options,
    output: &mut dyn Write,
) -> Result<Vec<String>> {
    let range = || time_interval(run, &options.scope);
    match format {
        Format::Folded => folded::write(run, options, output),
        Format::Pprof => pprof::write(run, options, output),
        Format::Chrome => {
            let has_time = run.model.has(Figure::Time, PoolId::HEAP);
            ensure!(
                has_time,
                "this run does not tell when things happened, so it makes no trace; try pprof or folded"
            );
            let notes = heap_notes(run);
            let note = (!notes.is_empty()).then(|| notes.join(" "));
            let thinned = chrome::write(
                &run.time(),
                &run.model.info,
                note.as_deref(),
                range()?,
                output,
            )?;
            Ok(thinned_notes(&thinned).into_iter().chain(notes).collect())
        }
        Format::Csv => Ok(thinned_notes(&csv::write(&run.time(), range()?, output)?)),
        Format::EasyProfiler => easy_profiler::write(run, &options.scope, output),
        Format::Heapline => recording::write(run, &options.scope, output).map(|()| Vec::new()),
    }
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

/// Other pools are exact and whole.
fn notes_of(SiteFigures { selection, .. }: &SiteFigures) -> Vec<String> {
    if selection.pool == PoolId::HEAP {
        heap_notes(selection.run)
    } else {
        Vec::new()
    }
}

fn thinned_notes(thinned: &[TimeRange]) -> Vec<String> {
    let note = |range: &TimeRange| {
        let [from_s, to_s] = [range.from_ns, range.to_ns].map(|time_ns| time_ns as f64 / 1e9);
        format!(
            "The detail from {from_s:.3} s to {to_s:.3} s was thinned to save disk space, and is missing."
        )
    };
    thinned.iter().map(note).collect()
}

impl FromStr for Weight {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match Metric::deserialize(IntoDeserializer::<Error>::into_deserializer(name)) {
            Ok(metric) => Ok(Self::Heap(metric)),
            Err(_) if name == "cpu-samples" => Ok(Self::CpuSamples),
            Err(_) => {
                let names: Vec<String> =
                    crate::query::heap::all_metrics().map(metric_name).collect();
                Err(format!(
                    "the metrics are {} and cpu-samples",
                    names.join(", ")
                ))
            }
        }
    }
}
