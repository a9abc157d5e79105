//! Takes in the symbols of a stream or a recording, and gives out those that are yet to be stored.

use super::Code;
use crate::model::check::{self, BadRecord};
use crate::model::program::Tables;
use heapline_proto::columns::{cell, from_deltas, to_deltas};
use heapline_proto::v1::{StoredSymbols, Symbol};

const MAX_INLINED: usize = 1024;

/// How many texts and answers there are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Lengths(usize, usize);

impl Default for Lengths {
    fn default() -> Self {
        Self(1, 0)
    }
}

impl Code {
    pub(crate) fn add_symbols(
        &mut self,
        symbols: &[Symbol],
        tables: &Tables,
    ) -> Result<(), BadRecord> {
        symbols
            .iter()
            .try_for_each(|symbol| check_symbol(symbol.location, symbol.frames.len(), tables))?;
        for symbol in symbols {
            if !self.is_named(symbol.location) {
                let frames: Vec<_> = (symbol.frames.iter())
                    .map(|frame| {
                        (
                            self.texts.id(&frame.function),
                            self.texts.id(&frame.file),
                            frame.line,
                        )
                    })
                    .collect();
                self.answer(symbol.location, &frames, tables);
            }
        }
        self.fold_rust_entry();
        self.fold_interpreter(tables);
        Ok(())
    }

    pub(crate) fn add_stored(
        &mut self,
        stored: &StoredSymbols,
        tables: &Tables,
    ) -> Result<(), BadRecord> {
        let known = self
            .texts
            .by_id
            .len()
            .checked_sub(stored.first_text as usize);
        let known = known.ok_or(BadRecord::Hole("texts", stored.first_text))?;
        stored
            .texts
            .iter()
            .skip(known)
            .for_each(|text| self.texts.push(text));
        check::keyed_rows(
            "symbols",
            &[stored.location_delta.len(), stored.frame_count.len()],
        )?;
        let frame_count = stored.frame_count.iter().map(|&count| count as usize).sum();
        check::keyed_rows(
            "symbols",
            &[
                frame_count,
                stored.function.len(),
                stored.file.len(),
                stored.line.len(),
            ],
        )?;
        for &text in stored.function.iter().chain(&stored.file) {
            check::defined("text", text, self.texts.by_id.len())?;
        }
        let mut frames = (0..frame_count).map(|row| {
            (
                cell(&stored.function, row),
                cell(&stored.file, row),
                cell(&stored.line, row),
            )
        });
        for (row, location) in from_deltas(&stored.location_delta).enumerate() {
            let count = cell(&stored.frame_count, row) as usize;
            check_symbol(location as u32, count, tables)?;
            let frames: Vec<_> = frames.by_ref().take(count).collect();
            if !self.is_named(location as u32) {
                self.answer(location as u32, &frames, tables);
            }
        }
        self.fold_rust_entry();
        self.fold_interpreter(tables);
        Ok(())
    }

    pub(crate) fn lengths(&self) -> Lengths {
        Lengths(self.texts.by_id.len(), self.answers.len())
    }

    pub(crate) fn since(&self, Lengths(texts, answers): Lengths) -> StoredSymbols {
        let answers = &self.answers[answers..];
        let mut stored = StoredSymbols {
            first_text: texts as u32,
            texts: self.texts.by_id[texts..]
                .iter()
                .map(|text| text.to_string())
                .collect(),
            location_delta: to_deltas(answers.iter().map(|&location| i64::from(location))),
            ..StoredSymbols::default()
        };
        for &location in answers {
            let frames = if self.is_named(location) {
                self.frames_at(location)
            } else {
                &[]
            };
            stored.frame_count.push(frames.len() as u32);
            stored.function.extend(
                frames
                    .iter()
                    .map(|frame| self.function(frame.function).text),
            );
            stored.file.extend(frames.iter().map(|frame| frame.file));
            stored.line.extend(frames.iter().map(|frame| frame.line));
        }
        stored
    }
}

fn check_symbol(location: u32, frames: usize, tables: &Tables) -> Result<(), BadRecord> {
    if frames > MAX_INLINED {
        return Err(BadRecord::Limit(
            "inlined frames at one location",
            MAX_INLINED,
        ));
    }
    check::defined("location", location, tables.locations.len())
}
