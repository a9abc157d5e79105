//! A file with the same messages that a server would be sent.

use super::status;
use crate::{sampling::Sampler, tables::Unsent};
use heapline_proto::{
    v1::{End, RunInfo, record::Kind},
    wire,
};
use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

/// Records are compressed together up to about this size.
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct DumpFile<'a> {
    file: File,
    batch: Vec<u8>,
    progressed: &'a dyn Fn(),
}

impl<'a> DumpFile<'a> {
    /// Writes the run's description and tables, and what `fill` adds. `path` never holds half a file.
    pub fn create(
        path: &Path,
        run: RunInfo,
        sampler: &Sampler,
        progressed: &'a dyn Fn(),
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
        let mut dump = Self {
            file: File::create(&partial)?,
            batch: Vec::new(),
            progressed,
        };
        let written = dump
            .write_all(run, sampler, fill)
            .and_then(|()| fs::rename(&partial, path));
        if written.is_err() {
            let _ = fs::remove_file(&partial);
        }
        written
    }

    fn write_all(
        &mut self,
        run: RunInfo,
        sampler: &Sampler,
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.file.write_all(wire::DUMP_MAGIC)?;
        self.write(Kind::Run(run))?;
        self.write(Kind::Status(status(sampler)))?;
        for tables in Unsent::default().catch_up() {
            self.write(Kind::Tables(tables))?;
        }
        fill(self)?;
        self.batch.extend(wire::encode(Kind::End(End {})));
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
