//! One run in the registry. A run with a folder is in memory only while it is in use.

use super::data_folder::DataFolder;
use super::run_folder::{Locked, RunFolder, Version};
use super::{Finished, Registry, Storage, naming};
use crate::platform::private;
use crate::query;
use crate::run::{self, Run, RunWriter, Target};
use crate::symbols::{PathOrigin, Symbolizer};
use anyhow::{Context, Result, bail};
use heapline_proto::v1::{Command, RunInfo, RunSummary};
use parking_lot::{Condvar, Mutex};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::mpsc;

/// Starts the id of a file that was uploaded to a server with a data folder.
pub(super) const UPLOAD_PREFIX: &str = "upload-";

const MAX_SEGMENT_BYTES: u64 = 64 << 20;

pub struct Entry {
    pub id: String,
    /// 0 for a run from before the server started.
    pub(super) arrival: u64,
    /// When the run arrived, if it is an upload.
    pub(super) uploaded: Option<SystemTime>,
    /// The run was read from a file, so no program can add to it.
    pub(super) is_copy: bool,
    pub(super) folder: Option<RunFolder>,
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
    /// Of the folder, as the run was read from it or last written to it by this server.
    version: Version,
    used: Instant,
    /// The run's summary, as last saved in the folder.
    listing: RunSummary,
    /// The disk cap has left only the listing of this upload, to tell what became of it.
    is_dropped: bool,
}

#[derive(Default)]
pub(super) struct Recording {
    pub writer: Option<RunWriter>,
    /// Counts connections; only the latest may write.
    pub feed: u64,
    /// How many feeds are at work on the run.
    pub feeds: usize,
    pub lookups: usize,
    folder_lock: Option<File>,
}

impl Entry {
    pub(super) fn from_folder(folder: RunFolder) -> Option<Self> {
        let listing = folder.listing()?;
        let mut entry = Self::new(listing.id.clone(), 0, None, listing);
        if entry.id.starts_with(UPLOAD_PREFIX) {
            let (_, written) = folder.usage();
            entry.uploaded = written.or(Some(SystemTime::UNIX_EPOCH));
            entry.loaded.get_mut().is_dropped = written.is_none();
        }
        entry.folder = Some(folder);
        Some(entry)
    }

    /// Copies the run into the data folder. If that fails, the run says so and lasts only as long as the server.
    pub(super) fn from_upload(data: &DataFolder, arrival: u64, run: &Arc<Run>) -> Self {
        let mut entry = Self::from_run(run.read().id.clone(), arrival, Arc::clone(run));
        let folder = data.run(&entry.id);
        let store = || -> Result<()> {
            let _lock = folder.create()?;
            let mut file =
                BufWriter::new(private::create(&run::folder::next_segment(&folder.path)?)?);
            folder.save_listing(&entry.summary())?;
            let saved = run.read().save();
            Ok(saved.write(&mut file).and_then(|()| file.flush())?)
        };
        match store() {
            Ok(()) => entry.folder = Some(folder),
            Err(error) => {
                drop(folder.delete());
                let warning = format!(
                    "This file is open only until the server stops, because it could not be stored: {error}."
                );
                run.update(|state| state.model.warn(&warning));
            }
        }
        entry.uploaded = Some(SystemTime::now());
        entry
    }

    pub(super) fn from_run(id: String, arrival: u64, run: Arc<Run>) -> Self {
        Self {
            is_copy: true,
            ..Self::new(id, arrival, Some(run), RunSummary::default())
        }
    }

    /// A run that has just connected.
    pub(super) fn create(registry: &Registry, info: RunInfo) -> Self {
        let (id, arrival) = (run::run_id(&info.id), registry.next_arrival());
        let mut entry = Self::new(id, arrival, None, RunSummary::default());
        let mut folder_lock = None;
        match &registry.storage {
            Storage::Folder(data) => {
                // Another server on this folder has had the run, since we started.
                if let Some(begun) = Self::from_folder(data.run(&entry.id)) {
                    return Self { arrival, ..begun };
                }
                // If the folder cannot be made the writer fails too, which tells the user.
                folder_lock = entry.folder.insert(data.run(&entry.id)).create().ok();
            }
            Storage::File(path) if arrival == 1 => entry.file = Some(path.clone()),
            Storage::File(path) => entry.file = Some(free_name_beside(path, arrival)),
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
            uploaded: None,
            is_copy: false,
            folder: None,
            file: None,
            loaded: Mutex::new(Loaded {
                run,
                version: Version::default(),
                used: Instant::now(),
                listing,
                is_dropped: false,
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

    /// `None` if the run has yet to be read from disk, or that is still going on.
    pub fn run_in_memory(&self) -> Option<Arc<Run>> {
        let _not_loading = self.loading.try_lock()?;
        let mut loaded = self.loaded.lock();
        loaded.used = Instant::now();
        loaded.run.clone()
    }

    pub(super) fn run(&self, symbolizer: &Symbolizer) -> Result<Arc<Run>> {
        let _once = self.loading.lock();
        let mut loaded = self.loaded.lock();
        loaded.used = Instant::now();
        if let Some(run) = &loaded.run {
            return Ok(Arc::clone(run));
        }
        let file = loaded.listing.file.clone();
        if loaded.is_dropped {
            bail!("{file} was dropped to stay within --max-disk; open the file again");
        }
        drop(loaded);
        let folder = self.folder.as_ref().context("the run was deleted")?;
        self.note_version();
        let run = run::open_folder(&folder.path)
            .with_context(|| format!("cannot read {}", folder.path.display()))?;
        run.update(|state| (state.id, state.file) = (self.id.clone(), file));
        self.loaded.lock().run = Some(Arc::clone(&run));
        let paths = if run.read().model.info.remote {
            PathOrigin::Remote
        } else {
            PathOrigin::Local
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
                let folder_lock = match folder.lock() {
                    // The run goes on in memory, as it did before.
                    Err(Locked::Failed(_)) if self.was_refused_by_disk() => None,
                    lock => Some(lock?),
                };
                if folder_lock.is_some() && self.loaded.lock().version != folder.version() {
                    let _loading = self.loading.lock();
                    self.unload();
                }
                let writer = RunWriter::resume(
                    self.run(&registry.symbolizer)?,
                    self.target(&registry.storage),
                );
                recording.folder_lock = folder_lock;
                writer
            }
        };
        Ok(recording.writer.insert(writer))
    }

    fn note_version(&self) {
        let version = self.folder.as_ref().map(RunFolder::version);
        self.loaded.lock().version = version.unwrap_or_default();
    }

    fn was_refused_by_disk(&self) -> bool {
        let run = self.loaded.lock().run.clone();
        run.is_some_and(|run| run.read().lost_after_ns().is_some())
    }

    /// Makes the folder of a run that began on a full disk, so that its writer's next try can succeed.
    pub(super) fn claim_folder(&self, recording: &mut Recording) {
        if recording.writer.is_some() && recording.folder_lock.is_none() {
            recording.folder_lock = self.folder.as_ref().and_then(|folder| folder.create().ok());
        }
    }

    /// Closes the recording if nobody is using it and it can be opened again.
    pub(super) fn release(&self, recording: &mut Recording) {
        if recording.feeds + recording.lookups > 0 {
            return;
        }
        match recording.writer.take_if(|_| self.folder.is_some()) {
            // The run already carries a warning about any failure.
            Some(writer) => {
                drop(writer.finish());
                self.note_version();
            }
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
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.path.exists()) {
            // A full disk may refuse even the lock file, which must not stop anyone from making room.
            let _lock = match folder.lock() {
                Err(error @ Locked::ByAnother) => return Err(error.into()),
                lock => lock.ok(),
            };
            folder
                .delete()
                .with_context(|| format!("cannot delete {}", folder.path.display()))?;
        }
        self.unload();
        Ok(())
    }

    /// Frees an upload's room, and leaves it listed.
    pub(super) fn drop_upload(&self) -> io::Result<()> {
        let _loading = self.loading.lock();
        self.folder
            .iter()
            .try_for_each(RunFolder::delete_segments)?;
        let listing = self.summary();
        let mut loaded = self.loaded.lock();
        (loaded.listing, loaded.is_dropped) = (listing, true);
        drop(loaded);
        self.unload();
        Ok(())
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.loaded.lock().is_dropped
    }

    /// Wakes the run's viewers, who then find it gone.
    fn unload(&self) {
        let run = self.loaded.lock().run.take();
        run.inspect(|run| run.update(|_| {}));
    }

    pub(super) fn save_listing(&self) {
        let Some(folder) = &self.folder else { return };
        let listing = RunSummary {
            live: false,
            ..self.summary()
        };
        if self.loaded.lock().listing == listing {
            return;
        }
        match folder.save_listing(&listing) {
            Ok(()) => self.loaded.lock().listing = listing,
            Err(error) => tracing::debug!("cannot update {}: {error}", folder.path.display()),
        }
    }

    pub(super) fn unload_if_idle(&self, idle: Duration) {
        let mut loaded = self.loaded.lock();
        let is_idle = self.folder.is_some() && loaded.used.elapsed() >= idle;
        // What the disk refused exists only in memory.
        let run = loaded.run.take_if(|run| {
            is_idle && Arc::strong_count(run) == 1 && run.read().lost_after_ns().is_none()
        });
        if let Some(run) = &run {
            loaded.listing = query::summary(&run.read());
        }
        // Freeing a large run takes long, and the list of runs needs this lock.
        drop(loaded);
    }

    fn target(&self, storage: &Storage) -> Target {
        match (&self.folder, &self.file, storage) {
            (Some(folder), _, Storage::Folder(data)) => Target::Folder {
                path: folder.path.clone(),
                segment_bytes: (data.max_bytes() / 8).min(MAX_SEGMENT_BYTES),
            },
            (_, Some(path), _) => Target::File(path.clone()),
            _ => Target::Temporary,
        }
    }
}

/// Takes the first name like `game.2.heapline` that no file has: only the output itself is ours to replace.
fn free_name_beside(output: &Path, mut number: u64) -> PathBuf {
    loop {
        let path = output.with_extension(format!("{number}.heapline"));
        match private::create_new(&path) {
            Err(_) if path.symlink_metadata().is_ok() => number += 1,
            // After any other failure the writer fails too, and tells the user.
            _ => return path,
        }
    }
}
