//! Finds the runs that a question is about.

use super::Registry;
use crate::query::{self, heap, heap::SourceRoots};
use crate::run::{Interest, RunState};
use anyhow::{Context, Result, ensure};
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::{RunList, View};
use std::collections::BTreeSet;

impl Registry {
    /// The folders whose files may be shown for this run.
    pub fn source_roots(&self, run: &RunState) -> SourceRoots {
        let sources = self.sources.get();
        let sources = sources.filter(|sources| sources.for_remote_runs || !run.model.info.remote);
        sources.map_or_else(SourceRoots::default, |sources| sources.roots.clone())
    }

    /// Blocks on the disk, until the answer is there or the interest is withdrawn.
    pub fn answer(&self, view: &View, interest: &Interest) -> Result<Kind> {
        let scope = view.scope.clone().unwrap_or_default();
        let read = |id: &str| {
            anyhow::Ok(query::with_blame_rules(
                self.run(id)?.read_for(interest),
                &scope,
            ))
        };
        let read_base = |id: &str| {
            ensure!(!id.is_empty(), "name the run to compare with as the base");
            read(id)
        };
        let question = view
            .query
            .as_ref()
            .context("this server does not know that question; reload the page")?;
        Ok(match question {
            Query::Runs(_) => Kind::Runs(RunList { runs: self.list() }),
            Query::Statistics(question) => {
                let others: BTreeSet<&String> =
                    question.with.iter().filter(|id| **id != view.run).collect();
                let runs = [&view.run]
                    .into_iter()
                    .chain(others)
                    .map(|id| read(id))
                    .collect::<Result<Vec<_>>>()?;
                Kind::Statistics(heap::statistics(&Vec::from_iter(&runs), &scope, question)?)
            }
            Query::Processes(_) => {
                self.entry(&view.run)?;
                let relatives = query::processes::relatives(self.list(), &view.run);
                // One may be deleted meanwhile.
                let runs = Vec::from_iter(relatives.iter().filter_map(|run| read(&run.id).ok()));
                Kind::Processes(query::processes::processes(&Vec::from_iter(&runs)))
            }
            Query::Source(question) => {
                let run = read(&view.run)?;
                let roots = self.source_roots(&run);
                Kind::Source(heap::source(&run, &scope, question, &roots)?)
            }
            Query::Diff(question) => {
                let (base, run) = (read_base(&question.base)?, read(&view.run)?);
                Kind::Diff(heap::diff((&base, &scope), (&run, &scope), question)?)
            }
            Query::DiffFlame(question) => {
                let (base, run) = (read_base(&question.base)?, read(&view.run)?);
                Kind::DiffFlame(heap::diff_flame((&base, &scope), (&run, &scope), question)?)
            }
            question => query::answer(&read(&view.run)?, &scope, question)?,
        })
    }
}
