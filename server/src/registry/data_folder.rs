//! The folder that holds a server's runs, which other servers and the user's own files may share.
//!
//! Each server leaves a note of its disk cap there, and the largest holds for all. A note outlasts its server, so that
//! neither a restart nor a server with the default cap costs anyone's runs. It goes when a server that was given
//! a cap finds it unlocked at its start.

use super::run_folder::RunFolder;
use crate::platform::private;
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const DEFAULT_MAX_BYTES: u64 = 4 << 30;

const NOTES: &str = ".heapline";
/// The number of bytes follows.
const CAP_PREFIX: &str = "max-disk-";

pub struct DataFolder {
    path: PathBuf,
    /// `None` if the folder takes none, as on a disk that is read-only.
    notes: Option<PathBuf>,
    own_max_bytes: u64,
    /// Our note of that, with a shared lock.
    own_cap: Mutex<Option<File>>,
}

impl DataFolder {
    pub fn open(path: &Path, max_bytes: Option<u64>) -> io::Result<Self> {
        private::create_folder(path)?;
        let path = path.canonicalize()?;
        let mut holds_only_ours = true;
        for entry in fs::read_dir(&path)? {
            let run = RunFolder {
                path: entry?.path(),
            };
            if run.listing().is_none() {
                holds_only_ours &= run.path.ends_with(NOTES);
            } else if let Err(error) = run.restrict() {
                tracing::warn!(
                    "other users may be able to read {}: {error}",
                    run.path.display()
                );
            }
        }
        if holds_only_ours {
            // This would only hide how many runs there are.
            drop(private::restrict(&path));
        }
        let notes = path.join(NOTES);
        let is_usable = private::create_folder(&notes).and_then(|()| private::restrict(&notes));
        let folder = Self {
            path,
            notes: is_usable.ok().map(|()| notes),
            own_max_bytes: max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
            own_cap: Mutex::default(),
        };
        folder.note_own_cap();
        for (note, _) in folder.caps().filter(|_| max_bytes.is_some()) {
            if File::open(&note).is_ok_and(|file| file.try_lock().is_ok()) {
                drop(fs::remove_file(note));
            }
        }
        if max_bytes.is_some_and(|own| own < folder.max_bytes()) {
            let largest = bytesize::ByteSize(folder.max_bytes());
            tracing::warn!(
                "another server keeps up to {largest} in this data folder, so that is the cap"
            );
        }
        Ok(folder)
    }

    /// The largest of any server's.
    pub(super) fn max_bytes(&self) -> u64 {
        self.note_own_cap();
        self.caps()
            .map(|(_, bytes)| bytes)
            .fold(self.own_max_bytes, u64::max)
    }

    pub(super) fn notes(&self) -> Option<&Path> {
        self.notes.as_deref()
    }

    pub(super) fn run(&self, id: &str) -> RunFolder {
        RunFolder {
            path: self.path.join(id),
        }
    }

    /// What is in the data folder, which need not all be runs.
    pub(super) fn entries(&self) -> io::Result<impl Iterator<Item = RunFolder>> {
        Ok(fs::read_dir(&self.path)?
            .flatten()
            .map(|entry| RunFolder { path: entry.path() }))
    }

    /// Again if it has gone, which a server that starts at the same moment can cause.
    fn note_own_cap(&self) {
        let Some(notes) = &self.notes else { return };
        let (note, mut held) = (
            notes.join(format!("{CAP_PREFIX}{}", self.own_max_bytes)),
            self.own_cap.lock(),
        );
        if held.is_none() || !note.exists() {
            let file = private::options().create(true).truncate(false).open(note);
            *held = file.ok().filter(|file| file.try_lock_shared().is_ok());
        }
    }

    fn caps(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        let notes = self.notes.iter().flat_map(fs::read_dir).flatten().flatten();
        notes.filter_map(|note| {
            let bytes = note
                .file_name()
                .to_str()?
                .strip_prefix(CAP_PREFIX)?
                .parse()
                .ok()?;
            Some((note.path(), bytes))
        })
    }
}
