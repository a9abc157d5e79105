//! The questions that a page answers.

use super::Exchange;
use crate::formats::export::{ExportOptions, Weight};
use crate::query::heap::{self, SourceRoots};
use crate::query::range::{Range, without_filters};
use crate::query::{self, holders};
use crate::run::RunState;
use anyhow::{Result, ensure};
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::{
    CallTreeQuery, DiffFlameQuery, DiffQuery, FindingsQuery, FlameQuery, Grouping, HoldersQuery,
    Metric, Overview, OverviewQuery, RunList, RunSummary, RunsQuery, Scope, SitesQuery, Source,
    SourceQuery, TimelineQuery, TreeClock, View, WaitKind, WaitsQuery,
};
use std::collections::BTreeSet;

pub(super) const ROWS: u32 = 100;
pub(super) const NODES: u32 = 4000;
const MIN_SHARE: f64 = 0.0002;
const POINTS: u32 = 400;
/// How many of each table's first rows get their source, and how many lines on either side.
const SOURCES: usize = 20;
const SOURCE_CONTEXT: u32 = 5;

const METRICS: [Metric; 8] = [
    Metric::LiveBytes,
    Metric::PeakBytes,
    Metric::AllocatedBytes,
    Metric::Allocations,
    Metric::GrowthBytes,
    Metric::Temporaries,
    Metric::Reallocs,
    Metric::UnreachableBytes,
];

struct Gathering<'a> {
    run: &'a RunState,
    options: &'a ExportOptions,
    exchanges: Vec<Exchange>,
    notes: Vec<String>,
}

/// The page opens on the first flame graph or call tree. Also returns notes on what had to be left out.
pub(super) fn gather(
    run: &RunState,
    options: &ExportOptions,
) -> Result<(Vec<Exchange>, Vec<String>)> {
    let mut gathering = Gathering {
        run,
        options,
        exchanges: Vec::new(),
        notes: Vec::new(),
    };
    let overview = query::overview(run);
    let first = gathering.first_weight(&overview)?;
    gathering.weigh(first)?;
    if let Weight::Heap(metric) = first {
        gathering.compare(metric)?;
    }

    let metrics = usual_metrics(run, &options.scope)?;
    let counts = run.time.counts();
    let others = (metrics.iter().copied().map(Weight::Heap))
        .chain((counts.samples > 0).then_some(Weight::CpuSamples))
        .chain((counts.waits > 0).then_some(Weight::WaitNs))
        .filter(|&weight| weight != first);
    for weight in others {
        let outcome = gathering.weigh(weight);
        gathering.note_failure(&weight.to_string(), outcome);
    }
    if let Some(base) = &options.base {
        let of_base = usual_metrics(base, &options.scope)?;
        let shared = metrics.iter().filter(|metric| of_base.contains(metric));
        for &metric in shared.filter(|&&metric| Weight::Heap(metric) != first) {
            let outcome = gathering.compare(metric);
            gathering.note_failure(&format!("the change in {}", Weight::Heap(metric)), outcome);
        }
    }
    if holders::last_scan(run, &options.scope)?.is_some() {
        let outcome = gathering.holders();
        gathering.note_failure("the holders", outcome);
    }
    if overview.has_timeline {
        gathering.history(&overview)?;
    }
    gathering.runs(overview)?;
    Ok((gathering.exchanges, gathering.notes))
}

/// Those of `METRICS` that the run has in this scope.
fn usual_metrics(run: &RunState, scope: &Scope) -> Result<Vec<Metric>> {
    let has_scan = holders::last_scan(run, scope)?.is_some_and(|scan| scan.refusal.is_empty());
    let has = |metric: &Metric| {
        heap::metrics_of(run, scope).any(|other| other == *metric)
            && (has_scan || *metric != Metric::UnreachableBytes)
    };
    Ok(METRICS.into_iter().filter(has).collect())
}

impl Gathering<'_> {
    /// A program that has ended and freed nearly everything is better told by its peak.
    fn first_weight(&self, overview: &Overview) -> Result<Weight> {
        let Self { run, options, .. } = *self;
        let mut pools = overview.pools.iter();
        let pool = pools.find(|pool| pool.name == options.scope.pool);
        let has_emptied = pool.is_some_and(|pool| pool.live_bytes() < pool.peak_bytes() / 100);
        let is_whole = run.is_complete() && Range::new(run, &options.scope)?.is_whole();
        let weight = match options.weight {
            None if has_emptied && is_whole => Weight::Heap(Metric::PeakBytes),
            _ => options.weight(run),
        };
        ensure!(
            options.base.is_none() || matches!(weight, Weight::Heap(_)),
            "only heaps can be compared"
        );
        Ok(weight)
    }

    fn note_failure(&mut self, subject: &str, outcome: Result<()>) {
        let note = |error| format!("The page lacks {subject}: {error:#}.");
        self.notes.extend(outcome.err().map(note));
    }

    fn keep(&mut self, scope: &Scope, query: Query, answer: Kind) {
        let view = View {
            run: String::new(),
            scope: Some(scope.clone()),
            query: Some(query),
        };
        self.exchanges.push(Exchange { view, answer });
    }

    fn ask(&mut self, scope: &Scope, query: Query) -> Result<()> {
        let answer = query::answer(self.run, scope, &query)?;
        self.keep(scope, query, answer);
        Ok(())
    }

    /// For what is not kept by site. The page says that the filters do not apply there.
    fn unfiltered(&self) -> Scope {
        without_filters(&self.options.scope)
    }

    fn weigh(&mut self, weight: Weight) -> Result<()> {
        match weight {
            Weight::Heap(metric) => self.heap(metric),
            Weight::CpuSamples => self.call_tree(TreeClock::Cpu),
            Weight::WaitNs => self.call_tree(TreeClock::Wait).and_then(|()| self.locks()),
        }
    }

    fn call_tree(&mut self, clock: TreeClock) -> Result<()> {
        let query = CallTreeQuery {
            limit: NODES,
            clock: clock.into(),
            ..CallTreeQuery::default()
        };
        self.ask(&self.unfiltered(), Query::Cpu(query))
    }

    fn locks(&mut self) -> Result<()> {
        let query = WaitsQuery {
            kinds: vec![WaitKind::Lock.into()],
            limit: ROWS,
            stacks: true,
            ..WaitsQuery::default()
        };
        let scope = self.unfiltered();
        let mut table = query::time::waits(self.run, &scope, &query)?;
        table.rows.clear();
        self.keep(&scope, Query::Waits(query), Kind::Waits(table));
        Ok(())
    }

    fn heap(&mut self, metric: Metric) -> Result<()> {
        let ExportOptions { scope, sources, .. } = self.options;
        let flame = FlameQuery {
            metric: metric.into(),
            min_share: MIN_SHARE,
            ..FlameQuery::default()
        };
        let query = SitesQuery {
            metric: metric.into(),
            limit: ROWS,
            stacks: true,
            nonzero: true,
            ..SitesQuery::default()
        };
        let table = heap::sites(self.run, scope, &query)?;
        self.ask(scope, Query::Flame(flame))?;
        let blamed = table.rows.iter().take(SOURCES).flat_map(|row| &row.blamed);
        let places = (blamed.filter(|frame| !frame.file.is_empty()))
            .map(|frame| (frame.function.clone(), frame.file.clone(), frame.line));
        let places = BTreeSet::from_iter(places);
        self.keep(scope, Query::Sites(query), Kind::Sites(table));
        let Some(roots) = sources else {
            return Ok(());
        };
        places.into_iter().try_for_each(|(function, file, line)| {
            let query = SourceQuery {
                function,
                file,
                line,
                metric: metric.into(),
                context: SOURCE_CONTEXT,
            };
            self.source(query, roots)
        })
    }

    fn source(&mut self, query: SourceQuery, roots: &SourceRoots) -> Result<()> {
        let scope = &self.options.scope;
        let mut source = heap::source(self.run, scope, &query, roots)?;
        let shown = source.first_line..source.first_line + source.text.len() as u32;
        source.lines.retain(|line| shown.contains(&line.line));
        // Where this machine has the file means nothing on another.
        let source = Source {
            path: String::new(),
            ..source
        };
        self.keep(scope, Query::Source(query), Kind::Source(source));
        Ok(())
    }

    fn compare(&mut self, metric: Metric) -> Result<()> {
        let ExportOptions { scope, base, .. } = self.options;
        let Some(base) = base else { return Ok(()) };
        let (base, run) = ((&**base, scope), (self.run, scope));
        let table = DiffQuery {
            metric: metric.into(),
            group: Grouping::Stack.into(),
            limit: ROWS,
            stacks: true,
            ..DiffQuery::default()
        };
        let flame = DiffFlameQuery {
            metric: metric.into(),
            min_share: MIN_SHARE,
            unchanged: true,
            ..DiffFlameQuery::default()
        };
        let (rows, graph) = (
            heap::diff(base, run, &table)?,
            heap::diff_flame(base, run, &flame)?,
        );
        self.keep(scope, Query::Diff(table), Kind::Diff(rows));
        self.keep(scope, Query::DiffFlame(flame), Kind::DiffFlame(graph));
        Ok(())
    }

    fn holders(&mut self) -> Result<()> {
        let query = HoldersQuery {
            min_share: MIN_SHARE,
            stacks: true,
            ..HoldersQuery::default()
        };
        self.ask(&self.options.scope, Query::Holders(query))
    }

    fn history(&mut self, overview: &Overview) -> Result<()> {
        let scope = self.unfiltered();
        let query = Query::Findings(FindingsQuery::default());
        match &self.options.findings {
            Some(findings) => self.keep(&scope, query, Kind::Findings(findings.clone())),
            None => self.ask(&scope, query)?,
        }
        if overview.pools.is_empty() {
            return Ok(());
        }
        let of_pool = Scope {
            pool: self.options.scope.pool.clone(),
            ..scope
        };
        self.ask(&of_pool, Query::Timeline(TimelineQuery { points: POINTS }))
    }

    /// The overview's scope has the filters and the range that the page is for. A list of runs has the base.
    fn runs(&mut self, mut overview: Overview) -> Result<()> {
        let options = self.options;
        // A process's title is written over its command line, and often repeats it.
        let discreet = |run: RunSummary| match options.command {
            true => run,
            false => RunSummary {
                command: Vec::new(),
                title: String::new(),
                host: String::new(),
                ..run
            },
        };
        overview.run = overview.run.map(discreet);
        (overview.pools).retain(|pool| pool.name == options.scope.pool);
        let range = Range::new(self.run, &options.scope)?;
        let scope = Scope {
            from_ns: (!range.is_whole()).then_some(range.from_ns),
            to_ns: (!range.is_whole()).then_some(range.to_ns),
            last_ns: None,
            ..options.scope.clone()
        };
        let query = Query::Overview(OverviewQuery {});
        self.keep(&scope, query, Kind::Overview(overview));
        let runs = options.base.iter().map(|base| query::summary(base));
        let runs = runs.map(discreet).collect();
        let answer = Kind::Runs(RunList { runs });
        self.keep(&scope, Query::Runs(RunsQuery {}), answer);
        Ok(())
    }
}
