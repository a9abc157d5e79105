//! `heapline diff`: what changed between two recordings.

use crate::cli::options::files::LoadArgs;
use crate::cli::options::scope::{ScopeArgs, named};
use crate::cli::options::suppressions::{SuppressionArgs, Suppressions, suppressed};
use crate::cli::options::tree::{Tree, TreeArgs};
use crate::cli::text::stacks::{amount, context, place, stack_lines, write_tree};
use crate::cli::text::{TextTable, plain};
use crate::query;
use crate::query::heap::{figure, leak_metrics, metric_name};
use crate::run::RunState;
use crate::words::count;
use anyhow::{Context, Result};
use heapline_proto::v1::{
    self, BlindSpot, DiffFlameQuery, DiffQuery, Flame, Grouping, Metric, ProcessTree, RunSummary,
};
use serde::Serialize;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// The totals that are always shown, and the questions that are asked by default.
const TOTALS: [Metric; 7] = [
    Metric::LiveBytes,
    Metric::PeakBytes,
    Metric::Allocations,
    Metric::AllocatedBytes,
    Metric::LiveBlocks,
    Metric::Temporaries,
    Metric::Reallocs,
];
const DIGEST: usize = 4;

#[derive(clap::Args)]
pub struct Diff {
    /// The earlier recording, or another profiler's file
    #[arg(value_name = "A")]
    base: PathBuf,
    /// The later one; changes are B minus A
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Any metric of `report` [default: live-bytes, peak-bytes, allocations and allocated-bytes]
    #[arg(long, value_parser = named::<Metric>)]
    metric: Option<Metric>,
    /// Match by site, stack, function, crate, tag, thread, type or zone
    #[arg(long, value_parser = named::<Grouping>, default_value = "stack")]
    group: Grouping,
    /// How many rows to give
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print each row's whole stack
    #[arg(long)]
    stacks: bool,
    /// Add the call tree of the changes, which is the differential flame graph as text
    #[arg(long)]
    tree: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    suppressions: SuppressionArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    processes: TreeArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(Serialize)]
struct Comparison {
    base: Side,
    run: Side,
    changes: Vec<Changes>,
}

#[derive(Serialize)]
struct Side {
    #[serde(flatten)]
    summary: RunSummary,
    blind_spots: Vec<BlindSpot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<ProcessTree>,
    #[serde(skip_serializing_if = "Suppressions::is_empty")]
    suppressions: Suppressions,
}

impl Side {
    fn of(run: &RunState, tree: &Tree, suppressions: Suppressions) -> Self {
        Self {
            summary: query::summary(run),
            suppressions,
            blind_spots: run.model.blind_spots(),
            processes: tree
                .has_several()
                .then(|| query::processes::processes(&tree.runs())),
        }
    }
}

#[derive(Serialize)]
struct Changes {
    metric: Metric,
    #[serde(flatten)]
    diff: v1::Diff,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Flame>,
}

impl Diff {
    pub fn run(self) -> Result<ExitCode> {
        let comparison = self.compare()?;
        let out = &mut BufWriter::new(io::stdout().lock());
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&comparison)?)?;
        } else {
            self.write_totals(out, &comparison)?;
            comparison
                .changes
                .iter()
                .try_for_each(|changes| self.write_changes(out, changes))?;
            let [before, after] =
                [&comparison.base, &comparison.run].map(|side| &side.suppressions);
            before.write_used(out, "Suppressed in A")?;
            after.write_used(out, "Suppressed in B")?;
            before.clone().plus(&after.amounts()).write_unused(out)?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }

    fn compare(&self) -> Result<Comparison> {
        let suppressions = self.suppressions.read()?;
        let (scope, load) = (self.scope.scope(), |path| {
            self.processes.load(&self.load, path, &suppressions)
        });
        let trees = [load(&self.base)?, load(&self.after)?];
        let (base, after) = (trees[0].sum(&scope)?, trees[1].sum(&scope)?);
        let offered = [&base, &after].map(|run| query::overview(run).metrics);
        let in_both = |&metric: &Metric| {
            offered
                .iter()
                .all(|metrics| metrics.contains(&metric.into()))
        };
        let metrics = match self.metric {
            Some(metric) => Some(vec![metric]),
            None => {
                let shared: Vec<Metric> =
                    TOTALS[..DIGEST].iter().copied().filter(in_both).collect();
                Some(shared)
                    .filter(|shared| !shared.is_empty())
                    .or_else(|| Some(vec![TOTALS.into_iter().find(in_both)?]))
            }
        };
        let compare = |metric: Metric| {
            let scope = suppressed(&after, &scope, metric);
            let (sides, group) = (((&*base, &scope), (&*after, &scope)), self.group.into());
            let rows = DiffQuery {
                metric: metric.into(),
                group,
                limit: self.limit,
                stacks: true,
                ..DiffQuery::default()
            };
            let tree = DiffFlameQuery {
                metric: metric.into(),
                min_share: 0.01,
                ..DiffFlameQuery::default()
            };
            let tree = self
                .tree
                .then(|| query::heap::diff_flame(sides.0, sides.1, &tree))
                .transpose()?;
            Ok(Changes {
                metric,
                diff: query::heap::diff(sides.0, sides.1, &rows)?,
                tree,
            })
        };
        let metrics = metrics.with_context(|| {
            let spots = [&base, &after]
                .into_iter()
                .flat_map(|run| run.model.blind_spots());
            let reasons: String = spots
                .map(|spot| format!(". {}", plain(spot.reason.trim_end_matches('.'))))
                .collect();
            format!("the two files have no figure of memory in common{reasons}")
        })?;
        let metric = metrics[0];
        let changes = metrics.into_iter().map(compare).collect::<Result<_>>()?;
        let side = |run: &RunState, tree| {
            anyhow::Ok(Side::of(
                run,
                tree,
                suppressions.counted_in(run, &scope, metric)?,
            ))
        };
        Ok(Comparison {
            base: side(&base, &trees[0])?,
            run: side(&after, &trees[1])?,
            changes,
        })
    }

    fn write_totals(&self, out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
        let (diff, trees) = (
            &comparison.changes[0].diff,
            [&comparison.base.processes, &comparison.run.processes],
        );
        for (letter, path, tree) in [("A", &self.base, trees[0]), ("B", &self.after, trees[1])] {
            let runs = tree
                .as_ref()
                .map(|tree| format!(", a tree of {} runs", count(tree.rows.len() as u64)));
            writeln!(
                out,
                "{letter}: {}{}",
                path.display(),
                runs.unwrap_or_default()
            )?;
        }
        let mut notes = diff.coverage.iter().flat_map(|coverage| &coverage.notes);
        notes.try_for_each(|note| writeln!(out, "Note: {}", plain(note)))?;
        let mut table = TextTable::new(["change", "", "A", "B", ""]);
        for metric in TOTALS
            .into_iter()
            .chain(self.metric.filter(|metric| !TOTALS.contains(metric)))
        {
            // Suppressions leave sites out of what stays live, and out of nothing else.
            let is_alike = |changes: &&Changes| {
                comparison.run.suppressions.is_empty()
                    || leak_metrics(changes.metric).is_some() == leak_metrics(metric).is_some()
            };
            let Some(Changes { diff, .. }) = comparison.changes.iter().find(is_alike) else {
                continue;
            };
            let [before, after] =
                [diff.before, diff.after].map(|total| figure(&total.unwrap_or_default(), metric));
            if let Some((before, after)) = before.zip(after) {
                table.row(cells(
                    metric,
                    before,
                    after,
                    metric_name(metric).replace('-', " "),
                ));
            }
        }
        if let [Some(before), Some(after)] = trees.map(|tree| tree.as_ref()?.highest_bytes) {
            let label = "most resident bytes, with shared pages once".into();
            table.row(cells(
                Metric::LiveBytes,
                before.cast_signed(),
                after.cast_signed(),
                label,
            ));
        }
        writeln!(out)?;
        table.write(out)
    }

    fn write_changes(
        &self,
        out: &mut dyn Write,
        Changes { metric, diff, tree }: &Changes,
    ) -> io::Result<()> {
        let name = metric_name(*metric).replace('-', " ");
        if diff.rows.is_empty() {
            return writeln!(out, "\nNo change in {name}");
        }
        writeln!(
            out,
            "\nChanges in {name} ({} of {} rows shown)",
            diff.rows.len(),
            count(diff.row_count)
        )?;
        let mut table = TextTable::new(["change", "", "A", "B", ""]);
        for row in &diff.rows {
            let blamed = row.blamed.clone().unwrap_or_default();
            let label = match self.group {
                Grouping::Site => {
                    match context([&row.thread, &row.tag, &row.zone, &row.type_name]).join(", ") {
                        context if context.is_empty() => place(&blamed),
                        context => format!("{}  [{context}]", place(&blamed)),
                    }
                }
                Grouping::Stack | Grouping::Function => place(&blamed),
                _ => row.label.clone(),
            };
            table.row(cells(*metric, row.before, row.after, label));
            if matches!(self.group, Grouping::Site | Grouping::Stack) {
                stack_lines(&row.stack, self.stacks)
                    .into_iter()
                    .for_each(|line| table.note(line));
            }
        }
        table.write(out)?;
        tree.iter()
            .try_for_each(|tree| write_tree(out, tree, *metric))
    }
}

fn cells(metric: Metric, before: i64, after: i64, label: String) -> [String; 5] {
    let change = after.wrapping_sub(before);
    let share = match (before, after) {
        _ if change == 0 => String::new(),
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.1}%", 100.0 * change as f64 / (before as f64).abs()),
    };
    let sign = if change > 0 { "+" } else { "" };
    [
        format!("{sign}{}", amount(metric, change)),
        share,
        amount(metric, before),
        amount(metric, after),
        label,
    ]
}
