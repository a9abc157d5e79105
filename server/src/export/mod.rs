//! Runs in other tools' formats.

mod folded;

use crate::query::metric_name;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{Metric, Scope};
use serde::de::{Deserialize, IntoDeserializer, value::Error};
use std::io::Write;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// One line for each stack, root first, for flame graph tools
    Folded,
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

pub fn export(run: &RunState, format: Format, options: &Options, output: &mut dyn Write) -> Result<()> {
    match format {
        Format::Folded => folded::write(run, options, output),
    }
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
