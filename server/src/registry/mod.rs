//! The server's runs: live ones, those on disk from before, and opened files.
//!
//! Invariants: one feed at a time writes a run, and no file is thinned or deleted but those that a server
//! made in the data folder.

mod answers;
mod data_folder;
mod entry;
mod feed;
mod hxtelemetry;
mod lookups;
mod namer;
mod naming;
mod run_folder;
mod upkeep;

pub use data_folder::DataFolder;
pub use entry::Entry;
pub use feed::{Feed, Refusal};
pub use hxtelemetry::serve_hxtelemetry;
pub use naming::name_the_rest;
#[cfg(preloads)]
pub use naming::with_names;

use crate::query::heap::SourceRoots;
use crate::run::{Run, run_id};
use crate::symbols::Symbolizer;
use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use heapline_proto::v1::{Record, RunInfo, RunSummary};
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;
use tokio::sync::watch;

/// Where arriving runs are recorded.
pub enum Storage {
    /// A folder for each.
    Folder(DataFolder),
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
    /// Held while a new run's files are made, so that this happens once and `runs` stays free meanwhile.
    creating: Mutex<()>,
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
            creating: Mutex::default(),
            storage,
            symbolizer,
            lookups: lookups::Lookups::start()?,
            sources: OnceLock::new(),
            added: AtomicU64::new(0),
            changed,
        };
        if let Storage::Folder(data) = &registry.storage {
            let folders = data.entries().context("cannot read the data folder")?;
            for entry in folders.filter_map(Entry::from_folder) {
                registry.runs.insert(entry.id.clone(), Arc::new(entry));
            }
        }
        let registry = Arc::new(registry);
        upkeep::start(&registry)?;
        Ok(registry)
    }

    /// Opened files first, and otherwise the newest. An upload is as new as its arrival.
    pub fn list(&self) -> Vec<RunSummary> {
        let ranked = |entry: &Arc<Entry>| {
            let run = entry.summary();
            let is_opened = !run.file.is_empty() && entry.uploaded.is_none();
            let unix_ms = match entry.uploaded {
                Some(_) if entry.is_dropped() => 0,
                Some(time) => time
                    .duration_since(UNIX_EPOCH)
                    .unwrap_or_default()
                    .as_millis() as u64,
                None => run.start_unix_ms,
            };
            ((is_opened, unix_ms, entry.arrival), run)
        };
        let mut runs: Vec<_> = self.entries().iter().map(ranked).collect();
        runs.sort_by_key(|&(rank, _)| Reverse(rank));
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

    /// The entry of a program that has connected, new or not.
    fn entry_for(&self, info: RunInfo) -> Arc<Entry> {
        let (id, _once) = (run_id(&info.id), self.creating.lock());
        match self.entry(&id) {
            Ok(entry) if !entry.is_copy => return entry,
            // A file that was saved from this very run gives up the id, and stays beside it.
            Ok(copy) => {
                if let Ok(run) = copy.run(&self.symbolizer) {
                    self.insert_file(format!("file-{}", copy.arrival), copy.arrival, run);
                }
            }
            Err(_) => {}
        }
        let entry = Arc::new(Entry::create(self, info));
        self.runs.insert(id, Arc::clone(&entry));
        entry
    }

    /// Reads the run from disk if need be.
    pub fn run(&self, id: &str) -> Result<Arc<Run>> {
        self.entry(id)?.run(&self.symbolizer)
    }

    /// Adds to a run what is found out after its program has gone.
    pub fn amend(&self, id: &str, record: Record) -> Result<()> {
        let entry = self.entry(id)?;
        let mut recording = entry.recording.lock();
        let pushed = entry.writer(&mut recording, self)?.push(record);
        entry.release(&mut recording);
        self.changed.send_replace(());
        Ok(pushed?)
    }

    /// Lists a run that was read from a file, under an id that no other has.
    pub fn add(&self, run: Arc<Run>) -> RunSummary {
        let (arrival, _once) = (self.next_arrival(), self.creating.lock());
        let own = run.read().id.clone();
        let id = if own.is_empty() || self.runs.contains_key(&own) {
            format!("file-{arrival}")
        } else {
            own
        };
        self.insert_file(id, arrival, run)
    }

    fn insert_file(&self, id: String, arrival: u64, run: Arc<Run>) -> RunSummary {
        run.update(|state| state.id.clone_from(&id));
        self.insert(Entry::from_run(id, arrival, run))
    }

    /// Like [`Self::add`], for an upload, of which the data folder gets a copy. Its id is new, since a folder's name
    /// cannot be given up when the program that it was saved from connects.
    pub fn keep(&self, run: Arc<Run>) -> Result<RunSummary> {
        let Storage::Folder(data) = &self.storage else {
            return Ok(self.add(run));
        };
        let random = getrandom::u64()
            .ok()
            .context("the system has no randomness to make an id from")?;
        run.update(|state| state.id = format!("{}{random:016x}", entry::UPLOAD_PREFIX));
        Ok(self.insert(Entry::from_upload(data, self.next_arrival(), &run)))
    }

    fn insert(&self, entry: Entry) -> RunSummary {
        let summary = entry.summary();
        self.runs.insert(entry.id.clone(), Arc::new(entry));
        self.changed.send_replace(());
        summary
    }

    /// The most that the runs may take on disk.
    pub fn max_bytes(&self) -> u64 {
        self.data_folder().map_or(u64::MAX, DataFolder::max_bytes)
    }

    /// A private folder for small things that must outlast the server.
    pub fn notes_folder(&self) -> Option<&Path> {
        self.data_folder()?.notes()
    }

    fn data_folder(&self) -> Option<&DataFolder> {
        match &self.storage {
            Storage::Folder(data) => Some(data),
            _ => None,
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
