//! One run in the registry. A run with a folder is in memory only while it is in use.

use super::{Finished, Registry, Storage, naming};
use crate::query;
use crate::run::{self, Run, RunWriter, Target};
use crate::symbols::{Paths, Symbolizer};
use anyhow::{Context, Result, bail};
use heapline_proto::v1::{Command, RunInfo, RunSummary};
use parking_lot::{Condvar, Mutex};
use prost::Message;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::mpsc;

/// The run's `RunSummary`, so that listing it takes no loading. It also marks the folder as ours.
const LISTING: &str = "listing";

/// Locked by the one server that may change the folder.
const LOCK: &str = "lock";

const MAX_SEGMENT_BYTES: u64 = 64 << 20;

pub struct Entry {
    pub id: String,
    /// 0 for a run from before the server started.
    pub(super) arrival: u64,
    pub(super) listed: SystemTime,
    pub(super) folder: Option<PathBuf>,
    file: Option<PathBuf>,
    loaded: Mutex<Loaded>,
    /// Held while the run is read from disk, so that this happens once.
    loading: Mutex<()>,
    pub(super) recording: Mutex<Recording>,
    /// To the connected program.
    pub(super) commands: Mutex<Option<mpsc::Sender<Command>>>,
    /// Wakes when `Recording::lookups` falls.
    pub(super) looked_up: Condvar,
}

struct Loaded {
    run: Option<Arc<Run>>,
    used: Instant,
    /// As last saved in the folder.
    listing: RunSummary,
}

#[derive(Default)]
pub(super) struct Recording {
    pub writer: Option<RunWriter>,
    /// Counts connections; only the latest may write.
    pub feed: u64,
    /// Those that are at work.
    pub feeds: usize,
    pub lookups: usize,
    folder_lock: Option<File>,
}

impl Entry {
    pub(super) fn from_folder(folder: PathBuf) -> Option<Self> {
        let id = folder.file_name()?.to_str()?.to_owned();
        let listing = RunSummary::decode(&*fs::read(folder.join(LISTING)).ok()?).ok()?;
        (listing.id == id).then(|| Self {
            folder: Some(folder),
            ..Self::new(id, 0, None, listing)
        })
    }

    pub(super) fn from_run(id: String, arrival: u64, run: Arc<Run>) -> Self {
        Self::new(id, arrival, Some(run), RunSummary::default())
    }

    /// A run that has just connected.
    pub(super) fn create(registry: &Registry, info: RunInfo) -> Self {
        let (id, arrival) = (run::run_id(&info.id), registry.next_arrival());
        let mut entry = Self::new(id, arrival, None, RunSummary::default());
        let mut folder_lock = None;
        match &registry.storage {
            Storage::Folder { path, .. } => {
                let folder = entry.folder.insert(path.join(&entry.id));
                // If this fails so does the writer, which tells the user.
                folder_lock = fs::create_dir_all(&folder)
                    .ok()
                    .and_then(|()| lock_folder(folder).ok());
            }
            Storage::File(path) if arrival == 1 => entry.file = Some(path.clone()),
            Storage::File(path) => {
                entry.file = Some(path.with_extension(format!("{arrival}.heapline")))
            }
            Storage::Temporary => {}
        }
        let writer = RunWriter::create(info, entry.target(&registry.storage));
        entry.loaded.lock().run = Some(Arc::clone(writer.run()));
        *entry.recording.lock() = Recording {
            writer: Some(writer),
            folder_lock,
            ..Recording::default()
        };
        entry.save_listing();
        entry
    }

    fn new(id: String, arrival: u64, run: Option<Arc<Run>>, listing: RunSummary) -> Self {
        Self {
            id,
            arrival,
            listed: SystemTime::now(),
            folder: None,
            file: None,
            loaded: Mutex::new(Loaded {
                run,
                used: Instant::now(),
                listing,
            }),
            loading: Mutex::default(),
            recording: Mutex::default(),
            commands: Mutex::default(),
            looked_up: Condvar::new(),
        }
    }

    pub fn summary(&self) -> RunSummary {
        let loaded = self.loaded.lock();
        let Some(run) = loaded.run.clone() else {
            return loaded.listing.clone();
        };
        drop(loaded);
        query::summary(&run.read())
    }

    /// What the run's detail takes on disk, if the run is in memory.
    pub(super) fn stored_bytes(&self) -> Option<u64> {
        let run = self.loaded.lock().run.clone()?;
        Some(run.read().stored_bytes())
    }

    /// Tells the program to do something.
    pub fn send(&self, command: Command) -> Result<()> {
        let commands = self.commands.lock();
        let commands = commands.as_ref().context("the program is not connected")?;
        commands
            .try_send(command)
            .ok()
            .context("the program is not taking commands")
    }

    pub(super) fn run(&self, symbolizer: &Symbolizer) -> Result<Arc<Run>> {
        let _once = self.loading.lock();
        let mut loaded = self.loaded.lock();
        loaded.used = Instant::now();
        if let Some(run) = &loaded.run {
            return Ok(Arc::clone(run));
        }
        drop(loaded);
        let folder = self.folder.as_deref().context("the run was deleted")?;
        let run = run::open_folder(folder)
            .with_context(|| format!("cannot read {}", folder.display()))?;
        self.loaded.lock().run = Some(Arc::clone(&run));
        let paths = if run.read().model.info.remote {
            Paths::Remote
        } else {
            Paths::Local
        };
        naming::name_the_rest(&run, symbolizer, paths, false);
        Ok(run)
    }

    /// Opens the recording again if it was closed.
    pub(super) fn writer<'a>(
        &self,
        recording: &'a mut Recording,
        registry: &Registry,
    ) -> Result<&'a mut RunWriter> {
        let writer = match (recording.writer.take(), &self.folder) {
            (Some(writer), _) => writer,
            (None, None) => bail!("this run was opened from a file, and cannot be added to"),
            (None, Some(folder)) => {
                let folder_lock = lock_folder(folder)?;
                let writer = RunWriter::resume(
                    self.run(&registry.symbolizer)?,
                    self.target(&registry.storage),
                );
                recording.folder_lock = Some(folder_lock);
                writer
            }
        };
        Ok(recording.writer.insert(writer))
    }

    /// Closes the recording if nobody is using it and it can be opened again.
    pub(super) fn release(&self, recording: &mut Recording) {
        if recording.feeds + recording.lookups > 0 {
            return;
        }
        match recording.writer.take_if(|_| self.folder.is_some()) {
            // The run already carries a warning about any failure.
            Some(writer) => drop(writer.finish()),
            None => recording.writer.iter_mut().for_each(RunWriter::flush),
        }
        self.save_listing();
        recording.folder_lock = None;
    }

    pub(super) fn finish(&self) -> Option<Finished> {
        let mut recording = self.recording.lock();
        recording.feed += 1;
        self.looked_up
            .wait_while(&mut recording, |recording| recording.lookups > 0);
        let writer = recording.writer.take()?;
        drop(recording);
        let run = Arc::clone(writer.run());
        let written = writer.finish();
        self.save_listing();
        Some(Finished {
            run,
            file: self.file.clone(),
            written,
        })
    }

    pub(super) fn delete(&self) -> Result<()> {
        let mut recording = self.recording.lock();
        recording.feed += 1;
        (recording.writer, recording.folder_lock) = (None, None);
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.exists()) {
            // A full disk may refuse even the lock file, which must not stop anyone from making room.
            if let Err(error @ Locked::ByAnother) = lock_folder(folder) {
                return Err(error.into());
            }
            fs::remove_dir_all(folder)
                .with_context(|| format!("cannot delete {}", folder.display()))?;
        }
        // Wakes its viewers, who then find it gone.
        self.loaded
            .lock()
            .run
            .take()
            .into_iter()
            .for_each(|run| run.update(|_| {}));
        Ok(())
    }

    pub(super) fn save_listing(&self) {
        let Some(folder) = &self.folder else { return };
        let listing = RunSummary {
            live: false,
            ..self.summary()
        };
        if std::mem::replace(&mut self.loaded.lock().listing, listing.clone()) != listing {
            let new = folder.join(LISTING).with_extension("new");
            let saved = fs::write(&new, listing.encode_to_vec())
                .and_then(|()| fs::rename(new, folder.join(LISTING)));
            saved.unwrap_or_else(|error| {
                tracing::debug!("cannot update {}: {error}", folder.display())
            });
        }
    }

    pub(super) fn unload_if_idle(&self, idle: Duration) {
        let mut loaded = self.loaded.lock();
        let is_idle = self.folder.is_some() && loaded.used.elapsed() >= idle;
        // What the disk refused exists only in memory.
        let run = loaded.run.take_if(|run| {
            is_idle && Arc::strong_count(run) == 1 && run.read().lost_after_ns().is_none()
        });
        if let Some(run) = run {
            loaded.listing = query::summary(&run.read());
        }
    }

    fn target(&self, storage: &Storage) -> Target {
        match (&self.folder, &self.file, storage) {
            (Some(path), _, Storage::Folder { max_bytes, .. }) => Target::Folder {
                path: path.clone(),
                segment_bytes: (max_bytes / 8).min(MAX_SEGMENT_BYTES),
            },
            (_, Some(path), _) => Target::File(path.clone()),
            _ => Target::Temporary,
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Locked {
    #[error("another Heapline server is recording this run")]
    ByAnother,
    #[error("cannot lock the run's folder: {0}")]
    Failed(#[from] std::io::Error),
}

fn lock_folder(folder: &Path) -> Result<File, Locked> {
    let file = File::create(folder.join(LOCK))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Locked::ByAnother),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
