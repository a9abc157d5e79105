//! Runs in other tools' formats.

mod easy_profiler;
mod folded;
mod pprof;
mod recording;

use crate::query::{metric_name, time_range};
use crate::run::RunState;
use crate::time::Interval;
use anyhow::Result;
use heapline_proto::v1::{Metric, Scope, TimeRange};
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
    /// Zones, frames and counters for easy_profiler 2.1
    #[value(alias = "easy", alias = "easy_profiler")]
    EasyProfiler,
    /// A Heapline recording
    Heapline,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Folded => "folded.txt",
            Self::Pprof => "pb.gz",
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

/// Returns notes for the user on what had to be left out.
pub fn export(
    run: &RunState,
    format: Format,
    options: &Options,
    output: &mut dyn Write,
) -> Result<Vec<String>> {
    match format {
        Format::Folded => folded::write(run, options, output).map(|()| Vec::new()),
        Format::Pprof => pprof::write(run, options, output),
        Format::EasyProfiler => easy_profiler::write(run, &options.scope, output),
        Format::Heapline => recording::write(run, &options.scope, output).map(|()| Vec::new()),
    }
}

/// Without an end, the range includes the run's last instant.
fn time_interval(run: &RunState, scope: &Scope) -> Result<Interval> {
    Ok(Interval::new(time_range(run, scope)?.0, scope.to_ns.unwrap_or(u64::MAX)))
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
                let names: Vec<String> = crate::query::all_metrics().map(metric_name).collect();
                Err(format!("the metrics are {} and cpu-samples", names.join(", ")))
            }
        }
    }
}
