//! One run's folder. Whatever else a user has put there is never counted, changed or deleted.

use crate::platform::{private, replace_file};
use crate::run::folder::{holds_detail, is_segment, segments};
use heapline_proto::v1::RunSummary;
use prost::Message;
use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

/// The run's `RunSummary`, so that listing it takes no loading. It also marks the folder as ours.
const LISTING: &str = "listing";
const NEW_LISTING: &str = "listing.new";

/// Locked by the one server that may change the folder.
const LOCK: &str = "lock";

pub(super) struct RunFolder {
    pub path: PathBuf,
}

#[derive(Default, PartialEq)]
pub(super) struct Version(Vec<(u64, PathBuf)>);

#[derive(Debug, thiserror::Error)]
pub(super) enum Locked {
    #[error("another Heapline server is recording this run")]
    ByAnother,
    #[error("cannot lock the run's folder: {0}")]
    Failed(#[from] io::Error),
}

impl RunFolder {
    /// `None` unless the folder is one of ours.
    pub fn listing(&self) -> Option<RunSummary> {
        let mut listing = RunSummary::decode(&*fs::read(self.path.join(LISTING)).ok()?).ok()?;
        heapline_proto::secrets::blank(&mut listing.command);
        (*self.path.file_name()? == *listing.id).then_some(listing)
    }

    pub fn save_listing(&self, listing: &RunSummary) -> io::Result<()> {
        let new = self.path.join(NEW_LISTING);
        private::create(&new)?.write_all(&listing.encode_to_vec())?;
        replace_file(&new, &self.path.join(LISTING))
    }

    pub fn create(&self) -> Result<File, Locked> {
        private::create_folder(&self.path)?;
        self.lock()
    }

    /// The lock lasts as long as the file is open.
    pub fn lock(&self) -> Result<File, Locked> {
        let file = private::options()
            .create(true)
            .truncate(false)
            .open(self.path.join(LOCK))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(Locked::ByAnother),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Heapline 0.1 let everyone read its runs.
    pub fn restrict(&self) -> io::Result<()> {
        private::restrict(&self.path)?;
        self.own_files()
            .try_for_each(|file| private::restrict(&file.path()))
    }

    /// The bytes in our files, and when the oldest one that has detail was last written.
    pub fn usage(&self) -> (u64, Option<SystemTime>) {
        let (mut bytes, mut times) = (0, Vec::new());
        for file in self.own_files() {
            // What a folder says of an open file is stale on Windows.
            let Ok(metadata) = file.path().symlink_metadata() else {
                continue;
            };
            bytes += metadata.len();
            times.extend(
                metadata
                    .modified()
                    .ok()
                    .filter(|_| holds_detail(file.path())),
            );
        }
        (bytes, times.into_iter().min())
    }

    /// Changes whenever a server writes or thins the run.
    pub fn version(&self) -> Version {
        let sized = |path: PathBuf| Some((path.metadata().ok()?.len(), path));
        let segments = segments(&self.path).into_iter().flatten();
        Version(segments.filter_map(sized).collect())
    }

    pub fn delete_segments(&self) -> io::Result<()> {
        let mut segments = self
            .own_files()
            .map(|file| file.path())
            .filter(|path| is_segment(path.clone()));
        segments.try_for_each(fs::remove_file)
    }

    /// The listing goes after the segments, so that a run that is half deleted can be deleted again.
    pub fn delete(&self) -> io::Result<()> {
        if self.path.is_symlink() {
            return fs::remove_file(&self.path);
        }
        self.delete_segments()?;
        self.own_files()
            .try_for_each(|file| fs::remove_file(file.path()))?;
        match fs::remove_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed,
        }
    }

    fn own_files(&self) -> impl Iterator<Item = DirEntry> {
        let files = fs::read_dir(&self.path).into_iter().flatten().flatten();
        files.filter(|file| {
            let has_our_name = [LISTING, NEW_LISTING, LOCK]
                .iter()
                .any(|&name| file.file_name() == name);
            (has_our_name || is_segment(file.path()))
                && file.file_type().is_ok_and(|kind| kind.is_file())
        })
    }
}
