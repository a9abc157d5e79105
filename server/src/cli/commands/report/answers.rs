//! Asks every question that the report's options call for.

use super::{Report, findings, source, time, waits};
use crate::cli::options::suppressions::{Suppressions, suppressed};
use crate::cli::options::tree::Tree;
use crate::query;
use crate::run::RunState;
use anyhow::Result;
use heapline_proto::v1::{
    BlindSpot, BlockPage, BlocksQuery, CallTree, Findings, FindingsQuery, Flame, FlameQuery, Gap,
    Grouping, Holders, HoldersQuery, Metric, Overview, Peak, PoolSummary, ProcessTree, Resident,
    ResidentQuery, RunSummary, ScanSummary, Scope, SiteTable, SitesQuery, Source, Statistics,
    StatisticsQuery, WaitTable,
};
use serde::Serialize;
use std::collections::HashSet;

/// The whole report. All but `statistics` and `blind_spots` is about the first file. In a process tree, the heap and
/// the findings are those of all its processes.
#[derive(Serialize)]
pub(super) struct Answers {
    #[serde(flatten)]
    pub run: RunSummary,
    /// Whatever the range and filters. Empty for a run without a heap.
    pub heap: serde_json::Value,
    pub pools: Vec<PoolSummary>,
    pub gaps: Vec<Gap>,
    pub thinned_until_ns: u64,
    pub warnings: Vec<String>,
    /// Why the heap is partial, in any of the files.
    pub blind_spots: Vec<BlindSpot>,
    /// For the range, whatever the filters.
    pub findings: Findings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<ProcessTree>,
    /// The last up to the range's end, whatever the filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan: Option<ScanSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders: Option<Holders>,
    /// At the range's end, whatever the filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident: Option<Resident>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sites: Option<SiteTable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<Peak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<Flame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<BlockPage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Statistics>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<WaitTable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_tree: Option<CallTree>,
    #[serde(skip_serializing_if = "Suppressions::is_empty")]
    pub suppressions: Suppressions,
    #[serde(flatten)]
    pub time: time::TimeAnswers,
}

impl Report {
    /// `run` is the sum of the first tree.
    pub(super) fn answers(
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
        let metric = self.metric_in(run, scope);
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
            let wanted = source::query(run, place, metric.unwrap_or_default())?;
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
                true => findings::of_tree(&trees[0], scope, &findings, true)?,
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
        let range = query::range::without_filters(scope);
        let query = ResidentQuery {
            points: 0,
            limit: self.limit,
            stacks: !self.json || self.resident,
        };
        (self.resident || run.model.resident.latest().is_some())
            .then(|| query::resident::resident(run, &range, &query))
            .transpose()
    }

    pub(super) fn sites(&self, run: &RunState, scope: &Scope, metric: Metric) -> Result<SiteTable> {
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
}
