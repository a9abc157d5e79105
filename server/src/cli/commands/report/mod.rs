//! `heapline report`: gathers answers once, and prints them as text or JSON.

mod heap;
mod holders;
mod insight;
mod processes;
mod resident;
mod statistics;
mod time;
mod waits;

pub(super) use processes::findings as tree_findings;

use crate::cli::options::files::LoadArgs;
use crate::cli::options::scope::{ScopeArgs, SourceArgs, named};
use crate::cli::options::suppressions::{SuppressionArgs, Suppressions, suppressed};
use crate::cli::options::tree::{Tree, TreeArgs};
use crate::cli::text::stacks::write_tree;
use crate::query;
use crate::run::RunState;
use anyhow::{Result, anyhow, ensure};
use heapline_proto::v1::{
    BlindSpot, BlockOrder, BlockPage, BlocksQuery, CallTree, Findings, FindingsQuery, Flame,
    FlameQuery, Gap, Grouping, Holders, HoldersQuery, Metric, Overview, Peak, PoolSummary,
    ProcessTree, Resident, ResidentQuery, RunSummary, ScanSummary, Scope, SiteTable, SitesQuery,
    Source, Statistics, StatisticsQuery, WaitTable,
};
use serde::Serialize;
use std::collections::HashSet;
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

/// The whole report. All but `statistics` and `blind_spots` is about the first file. In a process tree, the heap and
/// the findings are those of all its processes.
#[derive(Serialize)]
struct Answers {
    #[serde(flatten)]
    run: RunSummary,
    /// Whatever the range and filters. Empty for a run without a heap.
    heap: serde_json::Value,
    pools: Vec<PoolSummary>,
    gaps: Vec<Gap>,
    thinned_until_ns: u64,
    warnings: Vec<String>,
    /// Why the heap is partial, in any of the files.
    blind_spots: Vec<BlindSpot>,
    /// For the range, whatever the filters.
    findings: Findings,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<ProcessTree>,
    /// The last up to the range's end, whatever the filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    scan: Option<ScanSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holders: Option<Holders>,
    /// At the range's end, whatever the filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    resident: Option<Resident>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sites: Option<SiteTable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak: Option<Peak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Flame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<BlockPage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statistics: Option<Statistics>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits: Option<WaitTable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_tree: Option<CallTree>,
    #[serde(skip_serializing_if = "Suppressions::is_empty")]
    suppressions: Suppressions,
    #[serde(flatten)]
    time: time::TimeAnswers,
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

    /// `run` is the sum of the first tree.
    fn answers(
        &self,
        trees: &[Tree],
        run: &RunState,
        scope: &Scope,
        suppressions: &Suppressions,
    ) -> Result<Answers> {
        let (first, is_tree) = (trees[0].first(), trees[0].has_several());
        let mut runs = Vec::from_iter(trees.iter().flat_map(Tree::runs));
        // The files of a tree may also have been named one by one.
        let mut seen = HashSet::new();
        runs.retain(|run| run.model.info.tree_id.is_empty() || seen.insert(&run.id));
        let mut blind_spots = run.model.blind_spots();
        for tree in &trees[1..] {
            blind_spots.extend(tree.sum(scope)?.model.blind_spots());
        }
        let findings = FindingsQuery { limit: self.limit };
        let Overview {
            mut pools,
            gaps,
            thinned_until_ns,
            warnings,
            ..
        } = query::overview(run);
        let mut heap = serde_json::json!({});
        if pools.first().is_some_and(|pool| pool.name.is_empty()) {
            heap = serde_json::to_value(pools.remove(0))?;
            heap.as_object_mut().map(|heap| heap.remove("name"));
        }
        let metric = self
            .metric()
            .or_else(|| query::heap::default_metric(run, scope));
        let tree = FlameQuery {
            metric: metric.unwrap_or_default().into(),
            inverted: self.inverted,
            min_share: 0.01,
            ..FlameQuery::default()
        };
        let blocks = BlocksQuery {
            order: self.blocks.unwrap_or_default().into(),
            offset: self.offset,
            limit: self.limit,
            address: self.address.clone().unwrap_or_default(),
        };
        let statistics = StatisticsQuery {
            gprofng: self.gprofng,
            metric: tree.metric,
            limit: self.limit,
            with: Vec::new(),
        };
        let holders = HoldersQuery {
            group: self.group.into(),
            limit: self.limit,
            min_share: 0.01,
            stacks: self.stacks,
            ..HoldersQuery::default()
        };
        let scan = query::holders::last_scan(run, scope)?;
        let of_metric = &suppressed(run, scope, metric.unwrap_or_default());
        let source = |place: &String| {
            let wanted = insight::source_query(run, place, metric.unwrap_or_default())?;
            query::heap::source(run, of_metric, &wanted, &self.source_roots.roots()?)
        };
        Ok(Answers {
            run: RunSummary {
                frames: first.model.position.frames,
                title: query::summary(first).title,
                ..query::summary(run)
            },
            heap,
            pools,
            gaps,
            thinned_until_ns,
            warnings,
            blind_spots,
            findings: match is_tree {
                true => processes::findings(&trees[0], scope, &findings, true)?,
                false => query::findings::findings(run, scope, &findings)?,
            },
            processes: (is_tree || self.processes)
                .then(|| query::processes::processes(&trees[0].runs())),
            scan: scan.map(|scan| query::holders::summary(&run.model, scan)),
            holders: (self.holders)
                .then(|| {
                    query::holders::holders(
                        run,
                        &suppressed(run, scope, Metric::LiveBytes),
                        &holders,
                    )
                })
                .transpose()?,
            resident: self.resident(first, scope)?,
            source: self.source.as_ref().map(source).transpose()?,
            sites: metric
                .map(|metric| self.sites(run, scope, metric))
                .transpose()?,
            peak: query::heap::peak(run, scope).ok().filter(|_| !is_tree),
            waits: self.waits(first, scope)?,
            wait_tree: (self.tree && self.weighs_waits())
                .then(|| waits::tree(first, scope, self.inverted))
                .transpose()?,
            tree: (self.tree && !self.weighs_waits())
                .then(|| query::heap::flame(run, of_metric, &tree))
                .transpose()?,
            blocks: self
                .lists_blocks()
                .then(|| {
                    query::heap::blocks(run, &suppressed(run, scope, Metric::LiveBytes), &blocks)
                })
                .transpose()?,
            statistics: self
                .statistics
                .then(|| query::heap::statistics(&runs, scope, &statistics))
                .transpose()?,
            suppressions: suppressions.counted_in(run, scope, metric.unwrap_or_default())?,
            time: self.time.answers(first, scope, self.limit)?,
        })
    }

    fn metric(&self) -> Option<Metric> {
        match self.metric? {
            Question::Heap(metric) => Some(metric),
            Question::WaitNs => None,
        }
    }

    fn weighs_waits(&self) -> bool {
        self.metric == Some(Question::WaitNs) || self.waits && self.metric.is_none()
    }

    fn lists_waits(&self) -> bool {
        self.waits || self.weighs_waits()
    }

    /// Unless they are asked for, they are given only where nothing is filtered.
    fn waits(&self, run: &RunState, scope: &Scope) -> Result<Option<WaitTable>> {
        let has_some = run.time.counts().waits > 0 && query::range::filter_of(scope).is_none();
        match self.lists_waits() {
            true => Some(waits::table(
                run,
                scope,
                self.group,
                [self.offset, self.limit],
            )),
            false => has_some.then(|| waits::table(run, scope, Grouping::Stack, [0, self.limit])),
        }
        .transpose()
    }

    fn resident(&self, run: &RunState, scope: &Scope) -> Result<Option<Resident>> {
        let range = Scope {
            from_ns: scope.from_ns,
            to_ns: scope.to_ns,
            last_ns: scope.last_ns,
            ..Scope::default()
        };
        let query = ResidentQuery {
            points: 0,
            limit: self.limit,
            stacks: !self.json || self.resident,
        };
        (self.resident || run.model.resident.latest().is_some())
            .then(|| query::resident::resident(run, &range, &query))
            .transpose()
    }

    fn sites(&self, run: &RunState, scope: &Scope, metric: Metric) -> Result<SiteTable> {
        let Self { offset, limit, .. } = *self;
        let is_live = matches!(metric, Metric::LiveBytes | Metric::LiveBlocks);
        let mut scope = suppressed(run, scope, metric);
        // JSON's table without a metric is for every figure of every site.
        let nonzero = self.metric().is_some() || !self.json;
        scope.without_runtime_caches |=
            nonzero && is_live && run.is_complete() && scope.to_ns.is_none();
        let (metric, group) = (metric.into(), self.group.into());
        let query = SitesQuery {
            metric,
            group,
            offset,
            limit,
            stacks: true,
            nonzero,
            ..Default::default()
        };
        query::heap::sites(run, &scope, &query)
    }

    fn lists_blocks(&self) -> bool {
        self.blocks.is_some() || self.address.is_some()
    }

    fn write_text(
        &self,
        out: &mut dyn Write,
        run: &RunState,
        scope: &Scope,
        answers: &Answers,
    ) -> Result<()> {
        let overview = Overview {
            blind_spots: answers.blind_spots.clone(),
            ..query::overview(run)
        };
        heap::write_summary(out, &overview)?;
        if let Some(scan) = &answers.scan {
            holders::write_summary(out, scan)?;
        }
        if let Some(tree) = answers
            .processes
            .as_ref()
            .filter(|tree| tree.rows.len() > 1)
        {
            writeln!(
                out,
                "  The heap is the sum of {} runs, and what a process held at its end stays live. Frames, zones, waits and CPU samples are those of the first.",
                tree.rows.len()
            )?;
        }
        let is_digest =
            self.metric().is_none() && !self.tree && !self.lists_blocks() && !self.statistics;
        let is_digest = is_digest
            && !self.time.is_asked()
            && self.source.is_none()
            && !self.holders
            && !self.lists_waits()
            && !self.resident
            && !self.processes;
        if is_digest {
            insight::write_findings(out, &answers.findings)?;
        }
        if let Some(tree) = answers
            .processes
            .as_ref()
            .filter(|_| is_digest || self.processes)
        {
            processes::write(out, tree, is_digest)?;
        }
        if let Some(resident) = answers
            .resident
            .as_ref()
            .filter(|_| is_digest || self.resident)
        {
            let layout = resident::Layout {
                is_digest,
                stacks: self.stacks,
                process_id: answers.processes.as_ref().map(|_| answers.run.process_id),
            };
            resident::write(out, resident, layout)?;
        }
        if let Some(holders) = &answers.holders {
            holders::write(out, holders, self.stacks)?;
        }
        let has_lost = (answers.scan.as_ref()).is_some_and(|scan| scan.unreachable_blocks() > 0);
        let lost =
            (is_digest && has_lost && scope.pool.is_empty()).then_some(Metric::UnreachableBytes);
        let digest = [
            Metric::LiveBytes,
            Metric::PeakBytes,
            Metric::Allocations,
            Metric::AllocatedBytes,
            Metric::Temporaries,
        ];
        let total = answers
            .sites
            .iter()
            .find_map(|sites| sites.total)
            .unwrap_or_default();
        let digest = digest
            .into_iter()
            .filter(|&metric| is_digest && query::heap::figure(&total, metric).is_some());
        for metric in lost
            .into_iter()
            .chain(digest)
            .chain(self.metric().filter(|_| !self.statistics))
        {
            let layout = heap::RowLayout {
                metric,
                group: self.group,
                stacks: self.stacks,
            };
            heap::write_sites(out, &answers.run, &self.sites(run, scope, metric)?, layout)?;
            if let Some(peak) = answers
                .peak
                .as_ref()
                .filter(|_| metric == Metric::PeakBytes)
            {
                heap::write_peak(out, peak, self.stacks, self.limit as usize)?;
            }
        }
        let metric = self
            .metric()
            .or_else(|| query::heap::default_metric(run, scope))
            .unwrap_or_default();
        answers
            .source
            .iter()
            .try_for_each(|source| insight::write_source(out, source, metric))?;
        answers
            .tree
            .iter()
            .try_for_each(|tree| write_tree(out, tree, metric))?;
        answers
            .blocks
            .iter()
            .try_for_each(|blocks| heap::write_blocks(out, blocks))?;
        answers
            .statistics
            .iter()
            .try_for_each(|statistics| statistics::write(out, statistics, self.stacks))?;
        if let Some(table) = answers.waits.as_ref().filter(|_| self.lists_waits()) {
            let layout = waits::Layout {
                group: self.group,
                stacks: self.stacks,
                enders: self.waits,
            };
            waits::write(out, table, answers.time.wait_note(), layout)?;
        } else if let Some(table) = answers.waits.as_ref().filter(|_| is_digest) {
            waits::write_digest(out, table)?;
        }
        (answers.wait_tree.iter()).try_for_each(|tree| waits::write_tree(out, tree))?;
        self.time.write(out, &answers.time, self.limit, is_digest)?;
        answers.suppressions.write_used(out, "Suppressed")?;
        Ok(answers.suppressions.write_unused(out)?)
    }
}
