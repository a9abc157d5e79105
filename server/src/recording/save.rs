//! Writes a run as one file.

use crate::model::Defined;
use crate::model::program::new_run_id;
use crate::run::RunState;
use crate::store::{Chunk, ChunkWriter};
use heapline_proto::v1::{Content, End, Entry, Label, record::Kind};
use heapline_proto::wire;
use prost::Message;
use std::io::{self, Write};

/// Smaller chunks of records are joined, which compresses better. All others are copied as they are.
const JOINED_BELOW_BYTES: u64 = 128 << 10;
const CHUNK_BYTES: usize = 256 << 10;

/// A run as it was at one moment.  It keeps the files open, and none of the model.
pub struct Saved {
    definitions: Entry,
    chunks: Vec<Chunk>,
    unwritten: (Label, Vec<u8>),
    start_unix_ns: u64,
    gets_footer: bool,
}

impl RunState {
    /// The whole run, ready to be written.
    pub fn save(&self) -> Saved {
        let definitions = Some(self.model.definitions_since(&Defined::default()));
        Saved {
            definitions: Entry {
                definitions,
                ..Entry::default()
            },
            chunks: self
                .index
                .chunks
                .iter()
                .filter(|chunk| !chunk.is(Content::Definitions))
                .cloned()
                .collect(),
            unwritten: (self.label(Content::Records), self.unwritten.to_vec()),
            start_unix_ns: self.model.info.start_unix_ns,
            gets_footer: !self.is_cut_after_its_end(),
        }
    }
}

impl Saved {
    /// Makes it a run of its own, which ends here.
    pub fn ended(mut self) -> Self {
        let run = self
            .definitions
            .definitions
            .as_mut()
            .and_then(|all| all.run.as_mut());
        run.into_iter().for_each(|run| run.id = new_run_id());
        self.unwritten.1.extend(wire::encode(Kind::End(End {})));
        self
    }

    pub fn write(self, output: impl Write) -> io::Result<()> {
        let mut file = ChunkWriter::new(output, self.start_unix_ns)?;
        let label = Label {
            content: Content::Definitions.into(),
            ..Label::default()
        };
        file.write(&label, &self.definitions.encode_to_vec())?;

        let mut joined = (Label::default(), Vec::new());
        for chunk in &self.chunks {
            let packed = chunk.packed()?;
            let joins = chunk.is(Content::Records) && packed.size < JOINED_BELOW_BYTES;
            if !joins || joined.1.len() >= CHUNK_BYTES {
                write_joined(&mut file, std::mem::take(&mut joined))?;
            }
            if joins {
                joined.0 = chunk.label;
                joined.1.extend_from_slice(&chunk.unpack(&packed)?);
            } else {
                file.write_packed(&chunk.label, &packed)?;
            }
        }
        write_joined(
            &mut file,
            (self.unwritten.0, [joined.1, self.unwritten.1].concat()),
        )?;
        match self.gets_footer {
            true => file.finish(),
            false => Ok(()),
        }
    }
}

fn write_joined(
    file: &mut ChunkWriter<impl Write>,
    (label, records): (Label, Vec<u8>),
) -> io::Result<()> {
    if records.is_empty() {
        Ok(())
    } else {
        file.write(&label, &records).map(drop)
    }
}
