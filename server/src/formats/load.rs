//! Turns any file that Heapline reads into a run, going by its content.

use super::import::{self, FoldedMetric};
use crate::model::program::file_name;
use crate::run::{self, Progress, Run, RunWriter, Target};
use crate::store;
use crate::symbols::{Identified, MappedCode};
use anyhow::{Context, Result, bail, ensure};
use heapline_proto::v1::Record;
use heapline_proto::v1::record::Kind;
use heapline_proto::wire;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

/// The version follows.
const ANY_DUMP: &[u8] = b"\x89heapline-dump";

#[derive(Clone, Copy)]
pub struct Loader<'a> {
    /// Called with a recording or a dump, whose code may still lack names.
    pub find_names: &'a dyn Fn(&Run),
    /// Finds the files of a heap dump, which was written at the time given.
    pub identify: &'a dyn Fn(&MappedCode, SystemTime) -> Option<Identified>,
    pub folded_metric: Option<FoldedMetric>,
    pub progress: Progress<'a>,
}

impl Default for Loader<'_> {
    fn default() -> Self {
        Self {
            find_names: &|_| {},
            identify: &|_, _| None,
            folded_metric: None,
            progress: &|_, _| {},
        }
    }
}

impl Loader<'_> {
    pub fn load(self, path: &Path) -> Result<Arc<Run>> {
        let name = path.display().to_string();
        let cannot_read = || format!("cannot read {name}");
        let mut file = File::open(path).with_context(cannot_read)?;
        if !file.metadata().with_context(cannot_read)?.is_file() {
            // A pipe cannot be read out of order.
            let mut copy = tempfile::tempfile().with_context(cannot_read)?;
            io::copy(&mut file, &mut copy).with_context(cannot_read)?;
            file = copy;
        }
        self.load_file(file, &name)
    }

    /// `name` is for messages and the list of runs.
    pub fn load_file(self, mut file: File, name: &str) -> Result<Arc<Run>> {
        let cannot_read = || format!("cannot read {name}");
        let mut head = Vec::new();
        file.rewind().with_context(cannot_read)?;
        (&file)
            .take(wire::DUMP_MAGIC.len() as u64)
            .read_to_end(&mut head)
            .with_context(cannot_read)?;
        file.rewind().with_context(cannot_read)?;
        let metadata = file.metadata().with_context(cannot_read)?;
        let input = Metered {
            file,
            done: 0,
            total: metadata.len(),
            progress: self.progress,
        };

        let starts_like =
            |magic: &[u8]| head.len() >= 2 && head.iter().zip(magic).all(|(a, b)| a == b);
        let run = if starts_like(store::MAGIC) {
            self.named(run::open_file(input.file, self.progress).with_context(cannot_read)?)
        } else if starts_like(wire::DUMP_MAGIC) {
            self.named(
                collect(|sink| read_dump(BufReader::new(input), sink)).with_context(cannot_read)?,
            )
        } else if head.starts_with(ANY_DUMP) {
            bail!(
                "{name} is a dump in a newer format than this Heapline reads; upgrade Heapline to open it"
            );
        } else {
            let (written, has_addresses) = (
                metadata.modified().with_context(cannot_read)?,
                Cell::new(false),
            );
            let identify = |code: &MappedCode| {
                has_addresses.set(true);
                (self.identify)(code, written)
            };
            let options = import::ImportOptions {
                name,
                folded_metric: self.folded_metric,
                identify: Some(&identify),
            };
            let run = collect(|sink| import::import(input, options, sink))?;
            if has_addresses.get() {
                self.named(run)
            } else {
                run
            }
        };
        run.update(|state| {
            state.file = file_name(name).to_owned();
        });
        Ok(run)
    }

    fn named(self, run: Arc<Run>) -> Arc<Run> {
        (self.find_names)(&run);
        run
    }
}

/// Makes a run of the records that `produce` gives its sink, with the detail in a temporary file.
pub fn collect(
    produce: impl FnOnce(&mut dyn FnMut(Record) -> Result<()>) -> Result<()>,
) -> Result<Arc<Run>> {
    let mut writer: Option<RunWriter> = None;
    produce(&mut |record| {
        match (&mut writer, record.kind) {
            (Some(writer), kind) => writer.push(Record { kind })?,
            (None, Some(Kind::Run(info))) => {
                writer = Some(RunWriter::create(info, Target::Temporary))
            }
            (None, _) => bail!("the data does not start by describing its run"),
        }
        Ok(())
    })?;
    let writer = writer.context("the data ends before anything in it is whole")?;
    let run = Arc::clone(writer.run());
    writer.finish().context("cannot write a temporary file")?;
    Ok(run)
}

/// A dump that is cut simply lacks its `End`.
fn read_dump(mut input: impl Read, sink: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
    let mut next = |length: usize| -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        input.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| bytes.len() == length))
    };
    next(wire::DUMP_MAGIC.len())?;
    let mut offset = wire::DUMP_MAGIC.len();
    while let Some(&[a, b, c, d]) = next(4)?.as_deref() {
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        let damaged = || format!("the dump is damaged at byte {offset}");
        ensure!(length <= 2 * wire::MAX_BATCH_BYTES, damaged());
        let Some(message) = next(length)? else { break };
        let records = wire::unpack(&message).with_context(damaged)?.records;
        records
            .into_iter()
            .try_for_each(&mut *sink)
            .with_context(damaged)?;
        offset += 4 + length;
    }
    Ok(())
}

struct Metered<'a> {
    file: File,
    done: u64,
    total: u64,
    progress: Progress<'a>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        (self.progress)(self.done, self.total);
        Ok(count)
    }
}
