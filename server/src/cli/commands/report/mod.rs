//! `heapline report`: gathers answers once, and prints them as text or JSON.

mod answers;
mod cpu;
mod findings;
mod heap;
mod holders;
mod processes;
mod resident;
mod source;
mod statistics;
mod text;
mod time;
mod waits;

pub(super) use findings::of_tree as tree_findings;

use crate::cli::options::files::LoadArgs;
use crate::cli::options::scope::{ScopeArgs, SourceArgs, named};
use crate::cli::options::suppressions::SuppressionArgs;
use crate::cli::options::tree::TreeArgs;
use crate::query;
use crate::run::RunState;
use anyhow::{Result, anyhow, ensure};
use heapline_proto::v1::{BlockOrder, Grouping, Metric, Scope};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const METRIC_HELP: &str = "The question: live-bytes, live-blocks, unreachable-bytes, unreachable-blocks, \
    allocations, allocated-bytes, peak-bytes, frees, freed-bytes, growth-bytes, growth-blocks, retained-bytes, retained-blocks, churned-bytes, churned-blocks, \
    temporaries, reallocs, allocations-per-second, bytes-per-second, or wait-ns for time off the CPU [default: a few of them]";

/// What `--metric` names.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    Heap(Metric),
    WaitNs,
}

fn question(text: &str) -> Result<Question> {
    match text {
        "wait-ns" => Ok(Question::WaitNs),
        _ => (named(text).map(Question::Heap)).map_err(|error| anyhow!("{error}, or `wait-ns`")),
    }
}

#[derive(clap::Args)]
pub struct Report {
    /// A recording, or another profiler's file; several with --statistics
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[arg(long, value_parser = question, help = METRIC_HELP)]
    metric: Option<Question>,
    /// Sum sites by site, stack, function, crate, tag, thread, type or zone
    #[arg(long, value_parser = named::<Grouping>, default_value = "site")]
    group: Grouping,
    /// How many rows to give
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// How many rows to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
    /// Print each row's whole stack, with a line for each library unless --innermost is given
    #[arg(long)]
    stacks: bool,
    /// Add the metric's call tree, which is the flame graph as text
    #[arg(long)]
    tree: bool,
    /// Start the tree from the blamed functions
    #[arg(long, requires = "tree")]
    inverted: bool,
    /// Add single live blocks: the largest, oldest or newest, or by address
    #[arg(long, value_name = "ORDER", value_parser = named::<BlockOrder>, num_args = 0..=1, require_equals = true, default_missing_value = "largest")]
    blocks: Option<BlockOrder>,
    /// Find the live block that contains this address
    #[arg(long, value_name = "HEX")]
    address: Option<String>,
    /// Add sizes, lifetimes and ages, and allocations and leaks by stack, summed over all the files
    #[arg(long)]
    statistics: bool,
    /// Use gprofng's size buckets
    #[arg(long, requires = "statistics")]
    gprofng: bool,
    /// Say what is lost, and which variables and blocks hold the rest
    #[arg(long)]
    holders: bool,
    /// Say where threads waited, who ended each wait, and which locks are contended
    #[arg(long)]
    waits: bool,
    /// Give the resident set in detail: more of its mappings and files, and of the blocks that pin pages
    #[arg(long)]
    resident: bool,
    /// List every process of a tree that was recorded with --follow
    #[arg(long)]
    processes: bool,
    /// Add the source around a function, a file or FILE:LINE, with figures for each line
    #[arg(long, value_name = "PLACE")]
    source: Option<String>,
    #[command(flatten)]
    source_roots: SourceArgs,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    relatives: TreeArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    time: time::TimeArgs,
}

impl Report {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            self.files.len() == 1 || self.statistics,
            "only --statistics takes more than one file"
        );
        let suppressions = self.suppressions.read()?;
        let trees = self
            .files
            .iter()
            .map(|file| self.relatives.load(&self.load, file, &suppressions));
        let (trees, scope) = (trees.collect::<Result<Vec<_>>>()?, self.scope.scope());
        let run = trees[0].sum(&scope)?;
        let answers = self.answers(&trees, &run, &scope, &suppressions).map_err(|error| match trees[0].has_several() {
            true => anyhow!("{error:#}. This is the sum of a process tree; for one process, name its file and add --alone"),
            false => error,
        })?;

        let out = &mut BufWriter::new(io::stdout().lock());
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&answers)?)?;
        } else {
            self.write_text(out, &run, &scope, &answers)?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }

    fn metric(&self) -> Option<Metric> {
        match self.metric? {
            Question::Heap(metric) => Some(metric),
            Question::WaitNs => None,
        }
    }

    /// The one that was asked for, or else the first that the run has.
    fn metric_in(&self, run: &RunState, scope: &Scope) -> Option<Metric> {
        self.metric()
            .or_else(|| query::heap::default_metric(run, scope))
    }

    fn weighs_waits(&self) -> bool {
        self.metric == Some(Question::WaitNs) || self.waits && self.metric.is_none()
    }

    fn lists_waits(&self) -> bool {
        self.waits || self.weighs_waits()
    }

    fn lists_blocks(&self) -> bool {
        self.blocks.is_some() || self.address.is_some()
    }
}
