//! The server's runs: live ones, those on disk from before, and opened files.
//!
//! Invariants: one feed at a time writes a run, and nothing outside the data folder is ever thinned or
//! deleted.

mod answers;
mod entry;
mod feed;
mod hxtelemetry;
mod lookups;
mod namer;
mod naming;
mod upkeep;

pub use entry::Entry;
pub use feed::{Feed, Refusal};
pub use hxtelemetry::serve_hxtelemetry;
pub use naming::name_the_rest;

use crate::query::heap::SourceRoots;
use crate::run::Run;
use crate::symbols::Symbolizer;
use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use heapline_proto::v1::RunSummary;
use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use tokio::sync::watch;

/// Where arriving runs are recorded.
pub enum Storage {
    /// A folder for each, kept within this many bytes in all.
    Folder { path: PathBuf, max_bytes: u64 },
    /// The first in this file, and any others beside it.
    File(PathBuf),
    /// Nowhere that outlasts the server.
    Temporary,
}

/// The source files that may be shown.
pub struct Sources {
    pub roots: SourceRoots,
    pub for_remote_runs: bool,
}

pub struct Registry {
    runs: DashMap<String, Arc<Entry>>,
    storage: Storage,
    pub symbolizer: Symbolizer,
    lookups: lookups::Lookups,
    /// No source is shown until this is set.
    pub sources: OnceLock<Sources>,
    /// How many runs have been added.
    added: AtomicU64,
    changed: watch::Sender<()>,
}

impl Registry {
    /// Lists the runs that the storage already has, and starts a thread that looks after it.
    pub fn start(storage: Storage, symbolizer: Symbolizer) -> Result<Arc<Self>> {
        let changed = watch::Sender::new(());
        let registry = Self {
            runs: DashMap::new(),
            storage,
            symbolizer,
            lookups: lookups::Lookups::start()?,
            sources: OnceLock::new(),
            added: AtomicU64::new(0),
            changed,
        };
        if let Storage::Folder { path, .. } = &registry.storage {
            let folders = std::fs::create_dir_all(path).and_then(|()| std::fs::read_dir(path));
            let folders =
                folders.with_context(|| format!("cannot use {} for recordings", path.display()))?;
            for entry in folders.filter_map(|folder| Entry::from_folder(folder.ok()?.path())) {
                registry.runs.insert(entry.id.clone(), Arc::new(entry));
            }
        }
        let registry = Arc::new(registry);
        upkeep::start(&registry)?;
        Ok(registry)
    }

    /// Newest first.
    pub fn list(&self) -> Vec<RunSummary> {
        let mut runs: Vec<_> = self
            .entries()
            .iter()
            .map(|entry| (entry.arrival, entry.summary()))
            .collect();
        runs.sort_by_key(|(arrival, run)| {
            Reverse((!run.file.is_empty(), run.start_unix_ms, *arrival))
        });
        runs.into_iter().map(|(_, run)| run).collect()
    }

    /// Wakes when a run comes, goes, connects or disconnects.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn entry(&self, id: &str) -> Result<Arc<Entry>, UnknownRun> {
        self.runs
            .get(id)
            .map(|entry| Arc::clone(&entry))
            .ok_or_else(|| UnknownRun(id.to_owned()))
    }

    /// Reads the run from disk if need be.
    pub fn run(&self, id: &str) -> Result<Arc<Run>> {
        self.entry(id)?.run(&self.symbolizer)
    }

    /// Lists a run that was read from a file, under an id that no other has.
    pub fn add(&self, run: Arc<Run>) -> RunSummary {
        let arrival = self.next_arrival();
        let own = run.read().id.clone();
        let id = if own.is_empty() || self.runs.contains_key(&own) {
            format!("file-{arrival}")
        } else {
            own
        };
        run.update(|state| state.id.clone_from(&id));
        let entry = Arc::new(Entry::from_run(id.clone(), arrival, run));
        self.runs.insert(id, Arc::clone(&entry));
        self.changed.send_replace(());
        entry.summary()
    }

    /// The most that the runs may take on disk.
    pub fn max_bytes(&self) -> u64 {
        if let Storage::Folder { max_bytes, .. } = self.storage {
            max_bytes
        } else {
            u64::MAX
        }
    }

    /// Forgets a run, and deletes what the server recorded of it. An opened file is left alone.
    pub fn delete(&self, id: &str) -> Result<()> {
        let entry = self.entry(id)?;
        ensure!(
            !entry.summary().live,
            "the program is still running; stop it before deleting its run"
        );
        entry.delete()?;
        self.runs.remove(id);
        self.changed.send_replace(());
        Ok(())
    }

    /// Waits for names that are still being looked up, and closes every recording. Returns each run that
    /// arrived, in order, with its file if it has one of its own and whether all of it was written.
    pub fn finish(&self) -> Vec<Finished> {
        let mut entries = self.entries();
        entries.sort_by_key(|entry| entry.arrival);
        entries.iter().filter_map(|entry| entry.finish()).collect()
    }

    fn entries(&self) -> Vec<Arc<Entry>> {
        self.runs.iter().map(|entry| Arc::clone(&entry)).collect()
    }

    fn next_arrival(&self) -> u64 {
        self.added.fetch_add(1, Relaxed) + 1
    }
}

pub struct Finished {
    pub run: Arc<Run>,
    pub file: Option<PathBuf>,
    pub written: std::io::Result<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no run {0:?} on this server")]
pub struct UnknownRun(String);
