//! Finds the runs that a question is about.

use super::Registry;
use crate::query;
use anyhow::{Context, Result};
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::view::Query;
use heapline_proto::v1::{RunList, View};
use std::collections::BTreeSet;

impl Registry {
    /// Blocks on the disk.
    pub fn answer(&self, view: &View) -> Result<Kind> {
        let scope = view.scope.clone().unwrap_or_default();
        match view.query.as_ref().context("this server does not know that question; reload the page")? {
            Query::Runs(_) => Ok(Kind::Runs(RunList { runs: self.list() })),
            Query::Statistics(question) => {
                // Each run is locked once, and all requests lock in the same order.
                let ids: BTreeSet<&String> = question.with.iter().chain([&view.run]).collect();
                let runs = ids.iter().map(|id| self.run(id)).collect::<Result<Vec<_>>>()?;
                let locked: Vec<_> = runs.iter().map(|run| run.read()).collect();
                let mut states: Vec<_> = locked.iter().map(|state| &**state).collect();
                states.sort_by_key(|state| state.id != view.run);
                Ok(Kind::Statistics(query::statistics(&states, &scope, question)?))
            }
            question => query::answer(&self.run(&view.run)?.read(), &scope, question),
        }
    }
}
