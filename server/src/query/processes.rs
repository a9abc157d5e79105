//! A process tree: who started whom, and what each holds.

use super::summary;
use crate::model::Moment;
use crate::recording::tree_times;
use crate::run::RunState;
use heapline_proto::columns::cell;
use heapline_proto::v1::{Census, ProcessRow, ProcessTree, RunSummary};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

/// A run that is not part of a followed tree counts as a parent for this long after its last cut.
const LAST_CUT_MS: u64 = 1000;

/// The runs of the same tree as the one with this id. Outside a followed tree, those are its relatives by birth.
pub fn relatives(mut runs: Vec<RunSummary>, id: &str) -> Vec<RunSummary> {
    let Some(tree_id) = runs
        .iter()
        .find(|run| run.id == id)
        .map(|run| run.tree_id.clone())
    else {
        return Vec::new();
    };
    runs.retain(|run| run.tree_id == tree_id);
    if tree_id.is_empty() {
        runs.sort_by_key(|run| (run.start_unix_ms, run.process_id));
        let mut ancestors = Vec::new();
        for (index, parent) in parents(&runs).into_iter().enumerate() {
            ancestors.push(parent.map_or(index, |parent| ancestors[parent]));
        }
        let own = runs
            .iter()
            .position(|run| run.id == id)
            .map(|index| ancestors[index]);
        let mut ancestors = ancestors.into_iter();
        runs.retain(|_| ancestors.next() == own);
    }
    runs
}

/// The index of each run's parent, which is an earlier one. The runs are in the order of their starts.
fn parents(runs: &[RunSummary]) -> Vec<Option<usize>> {
    let mut latest = HashMap::<(&str, u32), usize>::new();
    let mut parents = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let was_alive = |&parent: &usize| {
            let parent = &runs[parent];
            let end_ms = parent.start_unix_ms + parent.duration_ns / 1_000_000 + LAST_CUT_MS;
            !run.tree_id.is_empty() || parent.live || run.start_unix_ms <= end_ms
        };
        let parent = latest.get(&(&*run.host, run.parent_process_id)).copied();
        parents.push(
            parent
                .filter(|_| run.parent_process_id != 0)
                .filter(was_alive),
        );
        latest.insert((&run.host, run.process_id), index);
    }
    parents
}

/// How many processes of a tree are not among these runs of it.
pub fn missing_processes(runs: &[&RunState]) -> u32 {
    let infos = || runs.iter().map(|run| &run.model.info);
    let present = HashSet::<u32>::from_iter(infos().map(|info| info.process_id)).len();
    infos()
        .map(|info| info.tree_processes)
        .max()
        .unwrap_or(0)
        .saturating_sub(present as u32)
}

pub fn processes(runs: &[&RunState]) -> ProcessTree {
    let mut runs = runs.to_vec();
    runs.sort_by_key(|run| run.model.info.start_unix_ns);
    let (summaries, (starts, _)) = (
        Vec::from_iter(runs.iter().map(|run| summary(run))),
        tree_times(&runs),
    );
    let censuses = |pick: fn(&RunState) -> Option<&Census>| {
        let timed = runs.iter().zip(&starts);
        timed.filter_map(move |(run, start_ns)| {
            pick(run).map(|census| (start_ns.saturating_add(census.time_ns), census))
        })
    };
    let highest = censuses(|run| run.model.censuses.highest())
        .min_by_key(|(_, census)| Reverse(census.total_bytes()));
    let shown = match runs.iter().any(|run| run.live) {
        true => censuses(|run| run.model.censuses.latest()).max_by_key(|&(time_ns, _)| time_ns),
        false => highest,
    };

    let row = |(index, run): (usize, &RunSummary)| ProcessRow {
        title: title(run),
        start_ns: starts[index],
        highest_resident_bytes: runs[index]
            .model
            .resident
            .highest()
            .map(Moment::total_bytes),
        run: Some(run.clone()),
        ..ProcessRow::default()
    };
    let mut rows = Vec::from_iter(summaries.iter().enumerate().map(row));
    if let Some((time_ns, census)) = shown {
        // Of several runs with one process id, the census is of the last that had begun.
        let mut by_process = HashMap::new();
        for (index, run) in summaries.iter().enumerate() {
            if starts[index] <= time_ns || !by_process.contains_key(&run.process_id) {
                by_process.insert(run.process_id, index);
            }
        }
        for (at, id) in census.process_id.iter().enumerate() {
            if let Some(row) = by_process.get(id).map(|&index| &mut rows[index]) {
                row.resident_bytes = Some(cell(&census.resident_bytes, at));
                row.share_bytes = Some(cell(&census.share_bytes, at));
            }
        }
    }
    ProcessTree {
        rows: in_preorder(rows, &parents(&summaries)),
        time_ns: shown.map(|(time_ns, _)| time_ns),
        total_bytes: shown.map(|(_, census)| census.total_bytes()),
        resident_bytes: shown.map(|(_, census)| census.resident_bytes.iter().sum()),
        highest_bytes: highest.map(|(_, census)| census.total_bytes()),
        missing: missing_processes(&runs),
    }
}

/// What `ps` would show.
pub fn title(run: &RunSummary) -> String {
    let choices = [
        run.title.clone(),
        run.command.join(" ").trim().to_owned(),
        run.app.clone(),
    ];
    choices
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}

fn in_preorder(mut rows: Vec<ProcessRow>, parents: &[Option<usize>]) -> Vec<ProcessRow> {
    let (mut children, mut pending, mut ordered) =
        (vec![Vec::new(); rows.len()], Vec::new(), Vec::new());
    for (index, parent) in parents.iter().enumerate().rev() {
        match parent {
            Some(parent) => children[*parent].push(index),
            None => pending.push((index, 0)),
        }
    }
    while let Some((index, depth)) = pending.pop() {
        ordered.push(ProcessRow {
            depth,
            ..std::mem::take(&mut rows[index])
        });
        pending.extend(children[index].iter().map(|&child| (child, depth + 1)));
    }
    ordered
}
