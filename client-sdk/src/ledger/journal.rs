//! The rare things that hold for the whole run, and for all threads. They are read as soon as they are written.

use super::{CHUNK_WORDS, Chunk, Damage, Kind, Ledger, PERMANENT};
use crate::{guest::lock, own_code};
use heapline_proto::v1::{BlindSpot, Module, RunInfo, SourceFrame, ZoneDescriptor};
use prost::Message;
use std::{
    ops::Range,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// A command line can take megabytes.
const MAX_ENTRY_BYTES: usize = 16 << 20;
const HEAD_WORDS: usize = 3;

/// Names, zones, modules and functions are numbered from 1, in the order of their entries.
#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    Run(Box<RunInfo>),
    Name(String),
    Zone(ZoneDescriptor),
    /// With its addresses, if it can never be unloaded.
    Module(Module, Range<u64>),
    BlindSpot(BlindSpot),
    /// A Python function, without a line.
    Function(SourceFrame),
    /// Describes a language's runtime that the program has.
    Runtime(Vec<u64>),
    Warning(String),
}

/// How many words of whole entries there are.
#[repr(C)]
pub(super) struct Extent(AtomicU64);

#[derive(Default)]
pub(super) struct Cursor {
    chunks: Vec<&'static Chunk>,
    words: usize,
}

impl Ledger {
    /// False for want of memory.
    pub fn write_journal(&self, entry: &Entry) -> bool {
        let _own = own_code::scope();
        let (kind, range, mut bytes) = match entry {
            Entry::Run(run) => (0, 0..0, run.encode_to_vec()),
            Entry::Name(name) => (1, 0..0, name.clone().into_bytes()),
            Entry::Zone(zone) => (2, 0..0, zone.encode_to_vec()),
            Entry::Module(module, range) => (3, range.clone(), module.encode_to_vec()),
            Entry::BlindSpot(spot) => (4, 0..0, spot.encode_to_vec()),
            Entry::Function(function) => (10, 0..0, function.encode_to_vec()),
            Entry::Runtime(words) => (
                11,
                0..0,
                words.iter().flat_map(|word| word.to_le_bytes()).collect(),
            ),
            Entry::Warning(text) => (12, 0..0, text.clone().into_bytes()),
        };
        let head = [(bytes.len() as u64) << 8 | kind, range.start, range.end];
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let body = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let mut cursor = lock(&self.journal);
        let mut end = cursor.words;
        for word in head.into_iter().chain(body) {
            if end == cursor.chunks.len() * CHUNK_WORDS {
                let Some((_, chunk)) =
                    self.take_chunk(PERMANENT, Kind::Journal, cursor.chunks.len() as u64)
                else {
                    return false;
                };
                cursor.chunks.push(chunk);
            }
            cursor.chunks[end / CHUNK_WORDS][end % CHUNK_WORDS].store(word, Relaxed);
            end += 1;
        }
        cursor.words = end;
        self.header.journal.0.store(end as u64, Release);
        true
    }
}

#[derive(Default)]
pub(crate) struct JournalReader(Cursor);

impl JournalReader {
    /// The entries that are new since the last call.
    pub fn read(&mut self, ledger: &Ledger) -> Result<Vec<Entry>, Damage> {
        const BROKEN: Damage = Damage("the journal has a broken entry");
        let Cursor { chunks, words } = &mut self.0;
        let end = ledger.header.journal.0.load(Acquire) as usize;
        if end > chunks.len() * CHUNK_WORDS {
            ledger.follow_growth()?;
            let mut found: Vec<_> = ledger
                .chunks_after(PERMANENT - 1)
                .filter(|chunk| chunk.kind == Kind::Journal)
                .collect();
            found.sort_unstable_by_key(|chunk| chunk.rank);
            *chunks = found.iter().map(|chunk| chunk.words).collect();
        }
        if end > chunks.len() * CHUNK_WORDS {
            return Err(BROKEN);
        }
        let word = |at: usize| {
            (at < end)
                .then(|| chunks[at / CHUNK_WORDS][at % CHUNK_WORDS].load(Relaxed))
                .ok_or(BROKEN)
        };
        let mut entries = Vec::new();
        while *words < end {
            let (head, range) = (word(*words)?, word(*words + 1)?..word(*words + 2)?);
            let length = Some((head >> 8) as usize)
                .filter(|&length| length <= MAX_ENTRY_BYTES)
                .ok_or(BROKEN)?;
            let body = *words + HEAD_WORDS..*words + HEAD_WORDS + length.div_ceil(8);
            *words = body.end;
            let body: Vec<[u8; 8]> = body
                .map(|at| word(at).map(u64::to_le_bytes))
                .collect::<Result<_, _>>()?;
            let bytes = &body.as_flattened()[..length];
            let entry = match head as u8 {
                0 => Message::decode(bytes).ok().map(Entry::Run),
                1 => str::from_utf8(bytes)
                    .ok()
                    .map(|name| Entry::Name(name.into())),
                2 => Message::decode(bytes).ok().map(Entry::Zone),
                3 => Message::decode(bytes)
                    .ok()
                    .map(|module| Entry::Module(module, range)),
                4 => Message::decode(bytes).ok().map(Entry::BlindSpot),
                10 => Message::decode(bytes).ok().map(Entry::Function),
                11 => Some(Entry::Runtime(
                    body.iter().copied().map(u64::from_le_bytes).collect(),
                )),
                12 => str::from_utf8(bytes)
                    .ok()
                    .map(|text| Entry::Warning(text.into())),
                _ => None,
            };
            entries.push(entry.ok_or(BROKEN)?);
        }
        Ok(entries)
    }
}
