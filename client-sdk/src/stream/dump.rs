//! A file with the same messages that a server would be sent.

use crate::{
    output::write_whole_file,
    platform::shelter::without_write_signals,
    reader::{Story, Told},
};
use heapline_proto::{
    v1::{BlindSpot, RunInfo, record::Kind},
    wire,
};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

/// Records are compressed together up to about this size.
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct DumpFile<'a> {
    file: File,
    batch: Vec<u8>,
    progressed: &'a dyn Fn(),
}

/// A dump as it was when it had been written.
#[derive(PartialEq)]
pub(crate) struct WrittenDump {
    path: PathBuf,
    version: (u64, SystemTime),
}

impl WrittenDump {
    pub fn at(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            path: path.to_owned(),
            version: (file.len(), file.modified().ok()?),
        })
    }

    /// Adds a blind spot that was found later, unless the file is another by now.
    pub fn amend(&self, spot: BlindSpot) -> io::Result<()> {
        if Self::at(&self.path).as_ref() != Some(self) {
            return Ok(());
        }
        let mut dump = DumpFile::new(File::options().append(true).open(&self.path)?, &|| {});
        without_write_signals(|| {
            dump.write(Kind::BlindSpot(spot))?;
            dump.end_batch()
        })
    }
}

impl<'a> DumpFile<'a> {
    fn new(file: File, progressed: &'a dyn Fn()) -> Self {
        Self {
            file,
            batch: Vec::new(),
            progressed,
        }
    }

    /// Writes the run's description and story, and what `fill` adds.
    pub fn create(
        path: &Path,
        run: RunInfo,
        story: &Story,
        progressed: &'a dyn Fn(),
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        write_whole_file(path, |file| {
            Self::new(file, progressed).write_all(run, story, fill)
        })
    }

    fn write_all(
        &mut self,
        run: RunInfo,
        story: &Story,
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.file.write_all(wire::DUMP_MAGIC)?;
        self.write(Kind::Run(run))?;
        let mut told = Told::default();
        told.notices(story)
            .into_iter()
            .chain(told.tables(story))
            .try_for_each(|record| self.write(record))?;
        fill(self)?;
        self.end_batch()
    }

    pub fn write(&mut self, record: Kind) -> io::Result<()> {
        self.write_encoded(&wire::encode(record))
    }

    pub fn write_encoded(&mut self, batch: &[u8]) -> io::Result<()> {
        self.batch.extend(batch);
        if self.batch.len() >= BATCH_BYTES {
            self.end_batch()
        } else {
            Ok(())
        }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let message = wire::pack(&self.batch);
        self.batch.clear();
        (self.progressed)();
        self.file.write_all(&(message.len() as u32).to_le_bytes())?;
        self.file.write_all(&message)
    }
}
