//! Reading a recording together with those of the other processes of its tree.

use super::files::LoadArgs;
use super::suppressions::Suppressions;
use crate::query::processes::missing_processes;
use crate::recording::{merge, tree_times};
use crate::run::{self, Run, RunState};
use crate::words::count;
use anyhow::Result;
use heapline_proto::v1::{BlindSpot, BlindSpotKind, Scope};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct TreeArgs {
    /// Take only the process of the file itself, without those that --follow recorded beside it
    #[arg(long)]
    alone: bool,
}

/// The run of a file, and then any that were recorded beside it.
pub struct Tree(Vec<Arc<RunState>>);

impl TreeArgs {
    /// Each of these files once, without those that are read with another of them.
    pub fn firsts<'a>(&self, files: &'a [PathBuf]) -> Vec<&'a Path> {
        let tree_of =
            |path: &Path| Some(run::describe_file(path)?.tree_id).filter(|id| !id.is_empty());
        let named = HashSet::<&Path>::from_iter(files.iter().map(PathBuf::as_path));
        let is_relative = |path: &Path| {
            let stem = path.with_extension("");
            let number = stem.extension().and_then(|number| number.to_str());
            let first = stem.with_extension("heapline");
            number.is_some_and(|number| number.parse::<u64>().is_ok())
                && named.contains(&*first)
                && tree_of(path).is_some_and(|id| tree_of(&first) == Some(id))
        };
        let mut seen = HashSet::new();
        let files = files.iter().map(PathBuf::as_path);
        files
            .filter(|path| seen.insert(*path) && (self.alone || !is_relative(path)))
            .collect()
    }

    pub fn load(&self, load: &LoadArgs, path: &Path, suppressions: &Suppressions) -> Result<Tree> {
        let runs = if self.alone {
            vec![load.load(path)?]
        } else {
            load_with_relatives(load, path)?
        };
        for run in runs.iter().filter(|_| !suppressions.is_empty()) {
            run.update(|state| {
                Arc::make_mut(&mut state.model.blame_rules).suppressions = suppressions.patterns();
            });
        }
        let read = || Tree(runs.iter().map(|run| run.read()).collect());
        let missing = if self.alone {
            0
        } else {
            missing_processes(&read().runs())
        };
        if missing > 0 {
            let spot = BlindSpot {
                kind: BlindSpotKind::OtherProcess.into(),
                reason: format!(
                    "The recordings of {} more of the tree's processes are not beside this one. Keep them together, or take this process --alone.",
                    count(missing)
                ),
            };
            runs[0].update(|state| state.model.add_blind_spot(&spot));
        }
        Ok(read())
    }
}

pub fn load_with_relatives(load: &LoadArgs, path: &Path) -> Result<Vec<Arc<Run>>> {
    let first = load.load(path)?;
    let tree_id = first.read().model.info.tree_id.clone();
    let mut others = if tree_id.is_empty() {
        Vec::new()
    } else {
        numbered_beside(path)
    };
    // Those of an earlier recording to the same name are still there.
    others.retain(|path| run::describe_file(path).is_some_and(|info| info.tree_id == tree_id));
    if !others.is_empty() {
        crate::platform::raise_file_limit();
    }
    [Ok(first)]
        .into_iter()
        .chain(others.iter().map(|path| load.load(path)))
        .collect()
}

/// `x.2.heapline`, `x.3.heapline` and so on for `x.heapline`.
fn numbered_beside(path: &Path) -> Vec<PathBuf> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let entries = fs::read_dir(folder.unwrap_or(Path::new(".")))
        .into_iter()
        .flatten()
        .flatten();
    let numbered = entries.filter_map(|entry| {
        let name = PathBuf::from(entry.file_name());
        let number: u64 = Path::new(name.file_stem()?)
            .extension()?
            .to_str()?
            .parse()
            .ok()?;
        let beside = path.with_extension(format!("{number}.heapline"));
        (beside.file_name()? == name && beside.is_file()).then_some((number, beside))
    });
    std::collections::BTreeMap::from_iter(numbered)
        .into_values()
        .collect()
}

impl Tree {
    pub fn first(&self) -> &RunState {
        &self.0[0]
    }

    pub fn runs(&self) -> Vec<&RunState> {
        self.0.iter().map(|run| &**run).collect()
    }

    pub fn has_several(&self) -> bool {
        self.0.len() > 1
    }

    /// The ends of a scope's range, in the tree's time.
    pub fn range(&self, scope: &Scope) -> [u64; 2] {
        let to_ns = scope
            .to_ns
            .unwrap_or(u64::MAX)
            .min(tree_times(&self.runs()).1);
        let from_ns = scope
            .from_ns
            .or(scope.last_ns.map(|last_ns| to_ns.saturating_sub(last_ns)));
        [from_ns.unwrap_or(0).min(to_ns), to_ns]
    }

    /// One run with the heaps of all, for questions about this range.
    pub fn sum(&self, scope: &Scope) -> Result<Arc<RunState>> {
        self.sum_in_steps(scope, 1)
    }

    /// The same, with a history of so many steps over the range.
    pub fn sum_in_steps(&self, scope: &Scope, steps: u64) -> Result<Arc<RunState>> {
        if !self.has_several() {
            return Ok(Arc::clone(&self.0[0]));
        }
        let [from_ns, to_ns] = self.range(scope);
        let step_ns = to_ns.saturating_sub(from_ns) / steps;
        let cuts_ns = (0..steps).map(|step| from_ns + step * step_ns);
        Ok(merge(&self.runs(), &Vec::from_iter(cuts_ns.chain([to_ns])), 0)?.read())
    }
}
