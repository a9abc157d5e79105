//! Applies records to a run and records them.

mod checkpoints;
mod failure;

pub use checkpoints::Spacing;

use super::{Run, RunState, folder};
use crate::model::{BadRecord, Model};
use crate::store::{Chunk, ChunkWriter, Segment};
use checkpoints::Written;
use failure::Retry;
use heapline_proto::v1::{Content, Entry, Label, Record, RunInfo};
use heapline_proto::wire::Received;
use prost::Message;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Data must reach the disk within a second.
const FLUSH_AFTER: Duration = Duration::from_millis(700);

/// A chunk counts as at least this much, so that an idle run's index stays short too.
const MIN_CHUNK_WEIGHT: u64 = 4096;

pub enum Target {
    /// A file without a name, gone with the run.
    Temporary,
    File(PathBuf),
    /// Segments of about this size, so that the oldest can be dropped.
    Folder {
        path: PathBuf,
        segment_bytes: u64,
    },
}

struct Output {
    segment: Arc<Segment>,
    file: ChunkWriter<Box<dyn Write + Send>>,
    /// Written, and not yet in the run's index.
    chunks: Vec<Chunk>,
}

impl Output {
    fn write(&mut self, label: Label, entry: &[u8]) -> io::Result<u64> {
        let place = self.file.write(&label, entry)?;
        let length = place.end - place.start;
        self.chunks.push(Chunk {
            segment: Arc::clone(&self.segment),
            label,
            offset: place.start,
            length,
        });
        Ok(length)
    }

    fn write_entry(&mut self, label: Label, entry: Entry) -> io::Result<()> {
        self.write(label, &entry.encode_to_vec()).map(drop)
    }
}

/// If the disk fails, the run gets a warning and goes on in memory.
pub struct RunWriter {
    pub(crate) run: Arc<Run>,
    pub(crate) target: Target,
    pub spacing: Spacing,
    output: Option<Output>,
    failure: Option<io::Error>,
    retry: Retry,
    since_checkpoint: Written,
    since_histograms: Written,
    since_restart: Written,
    unwritten_since: Option<Instant>,
}

impl RunWriter {
    pub fn create(info: RunInfo, target: Target) -> Self {
        let mut writer = Self::new(Run::new(RunState::new(Model::new(info))), target);
        writer.flush();
        writer
    }

    /// Goes on with a run that was opened from the target's folder.
    pub fn resume(run: Arc<Run>, target: Target) -> Self {
        let state = run.read();
        let chunks = &state.index.chunks;
        let after = state
            .index
            .restart_within(chunks.len())
            .map_or(0, |restart| restart.end);
        let stored = chunks[after..].iter().map(|chunk| chunk.length).sum();
        let is_later = |chunk: &&Chunk| chunk.label.content() != Content::Checkpoint;
        let after_checkpoint = chunks
            .iter()
            .rev()
            .take_while(is_later)
            .map(|chunk| chunk.length)
            .sum();
        drop(state);
        let mut writer = Self::new(run, target);
        writer.since_restart = Written {
            raw: stored,
            stored,
        };
        writer.since_histograms = writer.since_restart;
        writer.since_checkpoint = Written {
            raw: after_checkpoint,
            stored: after_checkpoint,
        };
        writer
    }

    fn new(run: Arc<Run>, target: Target) -> Self {
        let mut writer = Self {
            run,
            target,
            spacing: Spacing::default(),
            output: None,
            failure: None,
            retry: Retry::default(),
            since_checkpoint: Written::default(),
            since_histograms: Written::default(),
            since_restart: Written::default(),
            unwritten_since: None,
        };
        writer.begin();
        writer
    }

    pub fn run(&self) -> &Arc<Run> {
        &self.run
    }

    pub fn push(&mut self, record: Record) -> Result<(), BadRecord> {
        self.push_received(record.into())
    }

    pub fn push_received(&mut self, received: Received) -> Result<(), BadRecord> {
        let is_full = self.run.update(|state| {
            state.accept(received, self.failure.is_none())?;
            state.cut_short = false;
            let has_history = state.model.history.unsaved_count() >= self.spacing.history_points;
            Ok::<_, BadRecord>(has_history || state.unwritten.len() >= self.spacing.chunk_bytes)
        })?;
        self.unwritten_since.get_or_insert_with(Instant::now);
        if is_full {
            self.flush()
        } else {
            self.flush_if_due()
        }
        Ok(())
    }

    /// Flushes if a record has been only in memory for too long. Call it often while none arrive.
    pub fn flush_if_due(&mut self) {
        if self
            .unwritten_since
            .is_some_and(|since| since.elapsed() >= FLUSH_AFTER)
        {
            self.flush();
        }
    }

    /// Hands everything so far to the operating system, and adds a checkpoint if one is due.
    pub fn flush(&mut self) {
        if self.retry.is_due() {
            self.recover();
        }
        self.attempt(|writer| {
            writer
                .write_records()
                .and_then(|()| writer.write_due_checkpoint())
        });
    }

    /// Closes the recording. Fails if its end could not be written.
    pub fn finish(mut self) -> io::Result<()> {
        self.recover();
        self.attempt(|writer| {
            writer
                .write_records()
                .and_then(|()| writer.finish_segment())
        });
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Starts a new segment with a restart point, so that all before it can be thinned.
    pub(crate) fn roll(&mut self) {
        self.attempt(|writer| {
            writer
                .write_records()
                .and_then(|()| writer.write_restart(true))
        });
    }

    /// Writes from a view, so that questions go on meanwhile, and then indexes what was written.
    fn write(
        &mut self,
        write: impl FnOnce(&RunState, &mut Output) -> io::Result<()>,
        written: impl FnOnce(&mut RunState),
    ) -> io::Result<()> {
        let Some(output) = &mut self.output else {
            return Ok(());
        };
        write(&self.run.read(), output)?;
        let chunks = std::mem::take(&mut output.chunks);
        self.run.update_unseen(|state| {
            chunks.into_iter().for_each(|chunk| state.add_chunk(chunk));
            written(state);
        });
        Ok(())
    }

    fn write_records(&mut self) -> io::Result<()> {
        let now = self.run.read().model.defined();
        let mut added = Written::default();
        let write = |state: &RunState, output: &mut Output| {
            if state.defined != now {
                let definitions = Some(state.model.definitions_since(&state.defined));
                output.write_entry(
                    state.label(Content::Definitions),
                    Entry {
                        definitions,
                        ..Entry::default()
                    },
                )?;
            }
            if !state.unwritten.is_empty() {
                added.stored = output
                    .write(state.label(Content::Records), &state.unwritten)?
                    .max(MIN_CHUNK_WEIGHT);
                added.raw = added.stored.max(state.unwritten.len() as u64);
            }
            Ok(())
        };
        self.write(write, |state| {
            state.defined = now.clone();
            state.unwritten.clear();
            state.unwritten.shrink_to(2 << 20);
        })?;
        for tally in [
            &mut self.since_checkpoint,
            &mut self.since_histograms,
            &mut self.since_restart,
        ] {
            *tally = Written {
                raw: tally.raw + added.raw,
                stored: tally.stored + added.stored,
            };
        }
        Ok(())
    }

    fn start_segment(&mut self) -> io::Result<()> {
        let segment = match &self.target {
            Target::Temporary => Segment::new(PathBuf::new(), tempfile::tempfile()?),
            Target::File(path) => Segment::create(path)?,
            Target::Folder { path, .. } => Segment::create(&folder::next_segment(path)?)?,
        };
        let file = ChunkWriter::new(segment.appender(), self.run.read().model.info.start_unix_ns)?;
        self.output = Some(Output {
            segment,
            file,
            chunks: Vec::new(),
        });
        Ok(())
    }

    fn finish_segment(&mut self) -> io::Result<()> {
        self.output
            .take()
            .filter(|_| !self.run.read().is_cut_after_its_end())
            .map_or(Ok(()), |output| output.file.finish())
    }
}
