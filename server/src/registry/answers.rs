//! Finds the runs that a question is about.

use super::Registry;
use crate::query;
use crate::query::heap::SourceRoots;
use crate::run::RunState;
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::{RunList, View};
use std::cmp::Ordering;
use std::collections::BTreeSet;

impl Registry {
    /// Blocks on the disk.
    pub fn answer(&self, view: &View) -> Result<Kind> {
        let scope = view.scope.clone().unwrap_or_default();
        match view
            .query
            .as_ref()
            .context("this server does not know that question; reload the page")?
        {
            Query::Runs(_) => Ok(Kind::Runs(RunList { runs: self.list() })),
            Query::Statistics(question) => {
                // Each run is locked once, and all requests lock in the same order.
                let ids: BTreeSet<&String> = question.with.iter().chain([&view.run]).collect();
                let runs = ids
                    .iter()
                    .map(|id| self.run(id))
                    .collect::<Result<Vec<_>>>()?;
                let locked: Vec<_> = runs.iter().map(|run| run.read()).collect();
                let mut states: Vec<_> = locked.iter().map(|state| &**state).collect();
                states.sort_by_key(|state| state.id != view.run);
                Ok(Kind::Statistics(query::heap::statistics(
                    &states, &scope, question,
                )?))
            }
            Query::Source(question) => {
                let (run, none) = (self.run(&view.run)?, SourceRoots::default());
                let run = run.read();
                let sources = self
                    .sources
                    .get()
                    .filter(|sources| sources.for_remote_runs || !run.model.info.remote);
                let roots = sources.map_or(&none, |sources| &sources.roots);
                Ok(Kind::Source(query::heap::source(
                    &run, &scope, question, roots,
                )?))
            }
            Query::Diff(question) => self.with_base(&question.base, &view.run, |base, run| {
                Ok(Kind::Diff(query::heap::diff(
                    (base, &scope),
                    (run, &scope),
                    question,
                )?))
            }),
            Query::DiffFlame(question) => self.with_base(&question.base, &view.run, |base, run| {
                Ok(Kind::DiffFlame(query::heap::diff_flame(
                    (base, &scope),
                    (run, &scope),
                    question,
                )?))
            }),
            question => query::answer(&self.run(&view.run)?.read(), &scope, question),
        }
    }

    /// Locks in the order of the ids, as above.
    fn with_base(
        &self,
        base: &str,
        run: &str,
        ask: impl Fn(&RunState, &RunState) -> Result<Kind>,
    ) -> Result<Kind> {
        ensure!(!base.is_empty(), "name the run to compare with as the base");
        let (first, second) = (self.run(base.min(run))?, self.run(base.max(run))?);
        let first = first.read();
        match base.cmp(run) {
            Ordering::Equal => ask(&first, &first),
            Ordering::Less => ask(&first, &second.read()),
            Ordering::Greater => ask(&second.read(), &first),
        }
    }
}
