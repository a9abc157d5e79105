//! `heapline check`: fails a build whose recordings are over budget.

mod judge;
mod outcome;
mod text;

use crate::cli::FAILED;
use crate::cli::options::files::LoadArgs;
use crate::cli::options::scope::{FilterArgs, named, nanoseconds};
use crate::cli::options::suppressions::SuppressionArgs;
use crate::cli::options::tree::TreeArgs;
use crate::query::budget::{Measure, WarmUp};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use heapline_proto::v1::BlindSpotKind;
use judge::Judge;
use outcome::{Outcomes, Status};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const OVER_BUDGET: u8 = 1;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 within every budget, 1 over any, and 2 on an error, an incomplete recording or a partial heap."
)]
pub struct Check {
    /// Recordings, or other profilers' files; each is held to the budgets
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The most that the heap may hold at any moment, such as 64MiB
    #[arg(long, value_name = "SIZE")]
    max_peak: Option<ByteSize>,
    /// The most that may still be live at the end, beside what the C, C++ and Rust runtimes keep
    #[arg(long, value_name = "SIZE")]
    max_leak: Option<ByteSize>,
    /// The most that no pointer may lead to at the exit
    #[arg(long, value_name = "SIZE")]
    max_unreachable: Option<ByteSize>,
    /// The most allocations in all
    #[arg(long, value_name = "N")]
    max_allocations: Option<u64>,
    /// The most bytes allocated in all
    #[arg(long, value_name = "SIZE")]
    max_allocated_bytes: Option<ByteSize>,
    /// Judge only this zone or span. Budgets and the baseline are then for its mean call
    #[arg(long, value_name = "NAME", conflicts_with_all = ["max_peak", "max_allocations_per_frame", "max_frame_time"])]
    zone: Option<String>,
    /// The longest that the zone's mean call may take
    #[arg(long, value_name = "TIME", value_parser = nanoseconds, requires = "zone")]
    max_time: Option<u64>,
    /// The most allocations in any one frame
    #[arg(long, value_name = "N")]
    max_allocations_per_frame: Option<u64>,
    /// The longest that any one frame may take, such as 16ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    max_frame_time: Option<u64>,
    /// Skip the start of the run: a time such as 2s, or frames such as 120frames
    #[arg(long, value_name = "LENGTH", value_parser = warm_up)]
    warm_up: Option<WarmUp>,
    /// An earlier recording, whose figures are budgets too; or a folder with one of the same name for each file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How far the run, and each of its leaks, may exceed the baseline
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "5%", requires = "baseline")]
    tolerance: f64,
    /// What to compare with the baseline: peak, leak, unreachable, allocations, allocated-bytes, allocations-per-frame,
    /// frame-time or time [default: peak, leak, allocations and allocations-per-frame; in a zone, allocations and allocated-bytes]
    #[arg(long, value_name = "LIST", value_parser = named::<Measure>, value_delimiter = ',', requires = "baseline")]
    compare: Vec<Measure>,
    /// Judge an incomplete recording by what it has
    #[arg(long)]
    allow_incomplete: bool,
    /// Judge a heap that was only partly seen by what was seen; with kinds, only where those are the reason
    #[arg(long, value_name = "KINDS", value_parser = named::<BlindSpotKind>, value_delimiter = ',', num_args = 0..=1, require_equals = true)]
    allow_partial_heap: Option<Vec<BlindSpotKind>>,
    /// How many stacks to give for each broken budget
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print whole stacks
    #[arg(long)]
    stacks: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    processes: TreeArgs,
    #[command(flatten, next_help_heading = "Filters")]
    filters: FilterArgs,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let limits = self.limits();
        ensure!(
            !limits.is_empty() || self.baseline.is_some(),
            "give a budget such as {}, or a --baseline",
            if self.zone.is_some() {
                "--max-allocations 10"
            } else {
                "--max-peak 64MiB"
            }
        );
        ensure!(
            self.filters.scope().site.is_none() || self.files.len() == 1 && self.baseline.is_none(),
            "a site's id means nothing in another file; use --function or --search"
        );
        let suppressions = self.suppressions.read()?;
        let mut judge = Judge::new(&self, limits, &suppressions);

        let out = &mut io::stdout().lock();
        let (status, written, advice) = if let [file] = &self.files[..] {
            let outcome = judge.judge(file)?;
            let written = match self.json {
                true => writeln!(out, "{}", serde_json::to_string_pretty(&outcome)?),
                false => self.write_one(out, &outcome),
            };
            (outcome.status(), written, Vec::from_iter(outcome.advice()))
        } else {
            let files = self.processes.firsts(&self.files).into_iter();
            let all = Outcomes::new(files.map(|file| (file, judge.judge(file))), &suppressions);
            let written = match self.json {
                true => writeln!(out, "{}", serde_json::to_string_pretty(&all)?),
                false => self.write_several(out, &all),
            };
            (all.status(), written, all.advice())
        };
        // A reader that leaves early must not turn a failure into a success.
        written.or_else(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        })?;
        for line in advice.iter().flat_map(|advice| advice.lines()) {
            say!("heapline: {line}");
        }
        Ok(match status {
            Status::Passed => ExitCode::SUCCESS,
            Status::Unjudged => FAILED.into(),
            Status::Over => OVER_BUDGET.into(),
        })
    }

    fn limits(&self) -> Vec<(Measure, u64)> {
        let bytes = |size: Option<ByteSize>| size.map(|size| size.as_u64());
        let limits = [
            (Measure::Peak, bytes(self.max_peak)),
            (Measure::Leak, bytes(self.max_leak)),
            (Measure::Unreachable, bytes(self.max_unreachable)),
            (Measure::Allocations, self.max_allocations),
            (Measure::AllocatedBytes, bytes(self.max_allocated_bytes)),
            (Measure::Time, self.max_time),
            (Measure::AllocationsPerFrame, self.max_allocations_per_frame),
            (Measure::FrameTime, self.max_frame_time),
        ];
        let given = |(measure, limit): (_, Option<u64>)| Some((measure, limit?));
        limits.into_iter().filter_map(given).collect()
    }
}

fn warm_up(text: &str) -> Result<WarmUp> {
    let length = match text
        .strip_suffix("frames")
        .or_else(|| text.strip_suffix("frame"))
    {
        Some(frames) => frames.trim().parse().ok().map(WarmUp::Frames),
        None => nanoseconds(text).ok().map(WarmUp::Nanoseconds),
    };
    length.context("give a time such as 2s, or frames such as 120frames")
}

/// A bare `0.1` could mean a tenth or a thousandth, so the sign is required.
fn percent(text: &str) -> Result<f64> {
    let number = text.strip_suffix('%').or((text == "0").then_some(text));
    let number = number.and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .context("give a percentage such as 5%")
}
