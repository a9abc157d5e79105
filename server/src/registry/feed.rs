//! One connection's records, on their way into a run. Everything here blocks.

use super::namer::Namer;
use super::{Entry, Registry};
use crate::model::BadRecord;
use crate::run::Run;
use crate::symbols::PathOrigin;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{Command, Record, RunInfo};
use heapline_proto::wire::{self, BadMessage, Received};
use std::sync::Arc;
use tokio::sync::mpsc;

const MAX_WAITING_COMMANDS: usize = 256;

/// Why a connection has to close.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the stream must open with a RunInfo whose id has 16 bytes")]
    NoRun,
    #[error("a newer connection has taken over this run")]
    Replaced,
    #[error("this run was begun without a token, and cannot be continued with one")]
    LocalRun,
    #[error(transparent)]
    Unreadable(#[from] BadMessage),
    #[error(transparent)]
    Bad(#[from] BadRecord),
    #[error("{0:#}")]
    Unavailable(anyhow::Error),
}

/// Dropping it marks the run as no longer live, and closes the recording once its names are in.
pub struct Feed {
    registry: Arc<Registry>,
    /// `None` for a producer that brings its own names.
    paths: Option<PathOrigin>,
    commands: mpsc::Sender<Command>,
    joined: Option<Joined>,
}

struct Joined {
    entry: Arc<Entry>,
    run: Arc<Run>,
    number: u64,
    namer: Option<Namer>,
    ended: bool,
}

impl Feed {
    /// A feed, and the queue of commands for its program.
    pub fn new(
        registry: Arc<Registry>,
        paths: Option<PathOrigin>,
    ) -> (Self, mpsc::Receiver<Command>) {
        let (commands, receiver) = mpsc::channel(MAX_WAITING_COMMANDS);
        (
            Self {
                registry,
                paths,
                commands,
                joined: None,
            },
            receiver,
        )
    }

    pub fn push(&mut self, record: Record) -> Result<(), Refusal> {
        self.push_all([Ok(record.into())].into_iter())
    }

    /// Takes a websocket message.
    pub fn push_message(&mut self, message: &[u8]) -> Result<(), Refusal> {
        self.push_all(wire::records(&wire::decompress(message)?))
    }

    fn push_all<'a>(
        &mut self,
        mut records: impl Iterator<Item = Result<Received<'a>, BadMessage>>,
    ) -> Result<(), Refusal> {
        let joined = match (&mut self.joined, &self.registry) {
            (Some(joined), _) => joined,
            (joined @ None, registry) => {
                let Some(first) = records.next() else {
                    return Ok(());
                };
                joined.insert(Joined::new(
                    registry,
                    first?.record,
                    self.paths,
                    &self.commands,
                )?)
            }
        };
        let mut recording = joined.entry.recording.lock();
        let is_current = recording.feed == joined.number;
        let writer = recording
            .writer
            .as_mut()
            .filter(|_| is_current)
            .ok_or(Refusal::Replaced)?;
        for received in records {
            let mut received = received?;
            let is_end = matches!(received.record.kind, Some(Kind::End(_)));
            if let (Some(Kind::Symbols(symbols)), Some(namer)) =
                (&mut received.record.kind, &mut joined.namer)
            {
                namer.answered(symbols);
            }
            writer.push_received(received)?;
            if is_end {
                joined.ended = true;
                writer.flush();
            }
        }
        Ok(())
    }

    /// Starts looking for the names of the locations that have arrived since the last call.
    pub fn name_new_locations(&mut self) {
        if let Some(Joined {
            namer: Some(namer),
            run,
            ..
        }) = &mut self.joined
        {
            namer.name_new_locations(run, &self.commands);
        }
    }

    /// `None` until the first record has arrived.
    pub fn run(&self) -> Option<&Arc<Run>> {
        self.joined.as_ref().map(|joined| &joined.run)
    }

    /// The run's end has arrived and is on disk.
    pub fn has_ended(&self) -> bool {
        self.joined.as_ref().is_some_and(|joined| joined.ended)
    }

    /// The program has been asked for names that it has not yet sent.
    pub fn awaits_names(&self) -> bool {
        self.joined
            .iter()
            .flat_map(|joined| &joined.namer)
            .any(Namer::awaits_names)
    }

    /// Notes on the run why its stream was refused.
    pub fn warn(&mut self, reason: &str) {
        if self.joined.is_some() {
            let warning = format!("The server closed the program's connection: {reason}.");
            drop(self.push(Kind::Warning(warning).into()));
        }
    }
}

impl Joined {
    fn new(
        registry: &Arc<Registry>,
        first: Record,
        paths: Option<PathOrigin>,
        commands: &mpsc::Sender<Command>,
    ) -> Result<Self, Refusal> {
        let info = match first.kind {
            Some(Kind::Run(info)) if info.id.len() == 16 => RunInfo {
                remote: paths != Some(PathOrigin::Local),
                ..info
            },
            _ => return Err(Refusal::NoRun),
        };
        let is_remote = info.remote;
        let entry = registry.entry_for(info);
        let mut recording = entry.recording.lock();
        let run = Arc::clone(
            entry
                .writer(&mut recording, registry)
                .map_err(Refusal::Unavailable)?
                .run(),
        );
        // A local run's module paths are opened, so a remote peer must not add to them.
        if is_remote && !run.read().model.info.remote {
            entry.release(&mut recording);
            return Err(Refusal::LocalRun);
        }
        recording.feed += 1;
        recording.feeds += 1;
        let number = recording.feed;
        *entry.commands.lock() = Some(commands.clone());
        run.update(|state| state.live = true);
        drop(recording);
        registry.changed.send_replace(());
        tracing::info!(
            "{} connected as run {}",
            run.read().model.info.app.escape_debug(),
            entry.id
        );
        let namer = paths.map(|paths| Namer::new(registry, &entry, paths));
        Ok(Self {
            entry,
            run,
            number,
            namer,
            ended: false,
        })
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let Some(Joined {
            entry,
            run,
            number,
            namer,
            ..
        }) = self.joined.take()
        else {
            return;
        };
        let mut recording = entry.recording.lock();
        if recording.feed == number {
            if let Some(writer) = &mut recording.writer {
                let warnings = namer.iter().flat_map(Namer::unanswered_warnings);
                warnings.for_each(|warning| drop(writer.push(Kind::Warning(warning).into())));
                writer.flush();
            }
            *entry.commands.lock() = None;
            run.update(|state| state.live = false);
        }
        recording.feeds -= 1;
        entry.release(&mut recording);
        self.registry.changed.send_replace(());
    }
}
