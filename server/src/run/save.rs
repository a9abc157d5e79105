//! Writes a run as one file.

use super::{Progress, RunState};
use crate::model::Defined;
use crate::store::{Chunk, ChunkWriter};
use heapline_proto::v1::{Content, Entry, Label};
use prost::Message;
use std::io::{self, Write};

/// Smaller chunks of records are joined, which compresses better.
const CHUNK_BYTES: usize = 1 << 20;

/// A run as it was at one moment. Writing it takes no lock, so a slow download holds nothing up.
pub struct Saved {
    definitions: Entry,
    chunks: Vec<Chunk>,
    unwritten: (Label, Vec<u8>),
    start_unix_ns: u64,
}

impl RunState {
    pub fn save(&self) -> Saved {
        let definitions = Some(self.model.definitions_since(&Defined::default()));
        Saved {
            definitions: Entry { definitions, ..Entry::default() },
            chunks: self
                .index
                .chunks
                .iter()
                .filter(|chunk| !chunk.is(Content::Definitions))
                .cloned()
                .collect(),
            unwritten: (self.label(Content::Records), self.unwritten.clone()),
            start_unix_ns: self.model.info.start_unix_ns,
        }
    }
}

impl Saved {
    pub fn write(self, output: impl Write, progress: Progress) -> io::Result<()> {
        let mut file = ChunkWriter::new(output, self.start_unix_ns)?;
        match self.write_chunks(&mut file, progress) {
            Ok(()) => file.finish(),
            Err(error) => {
                file.abandon();
                Err(error)
            }
        }
    }

    fn write_chunks(self, file: &mut ChunkWriter<impl Write>, progress: Progress) -> io::Result<()> {
        let label = Label { content: Content::Definitions.into(), ..Label::default() };
        file.write(&label, &self.definitions.encode_to_vec())?;

        let total = self.chunks.len() as u64;
        let stored = self.chunks.iter().map(|chunk| chunk.bytes().map(|bytes| (chunk.label, bytes)));
        let mut held: Option<(Label, Vec<u8>)> = None;
        for (done, next) in (0..).zip(stored.chain([Ok(self.unwritten)])) {
            let (label, bytes) = next?;
            let joins = |held: &(Label, Vec<u8>)| {
                [held.0, label].iter().all(|label| label.content() == Content::Records)
                    && held.1.len() + bytes.len() <= CHUNK_BYTES
            };
            match &mut held {
                Some(held) if joins(held) => {
                    held.0 = label;
                    held.1.extend(bytes);
                }
                _ => held
                    .replace((label, bytes))
                    .iter()
                    .try_for_each(|held| file.write(&held.0, &held.1).map(drop))?,
            }
            progress(done, total);
        }
        held.iter().try_for_each(|held| file.write(&held.0, &held.1).map(drop))
    }
}
