//! Reads the written pages through a window, which suits reading in order of address. All else counts as zeros.

use super::PAGE;
use crate::platform::resident::{contents::Contents, written::Written};
use std::ops::Range;

const WINDOW_BYTES: u64 = 64 << 10;

pub(super) struct Pages<'a> {
    /// Ascending, each with its memory.
    runs: Vec<(Range<u64>, &'a Contents)>,
    window: Range<u64>,
    buffer: Vec<u8>,
    still: Option<&'a Contents>,
}

impl<'a> Pages<'a> {
    pub fn new(written: &'a Written) -> Self {
        let runs = written.regions.iter().flat_map(|region| {
            (region.pages.iter()).map(|run| (run.clone(), &written.memories[region.memory]))
        });
        Self {
            runs: runs.collect(),
            window: 0..0,
            buffer: vec![0; WINDOW_BYTES as usize],
            still: written.memories.first(),
        }
    }

    /// Visits the aligned words among these addresses, in stretches, each with its address.
    #[inline(always)]
    pub fn visit(&mut self, addresses: Range<u64>, mut visit: impl FnMut(u64, &[[u8; 8]])) {
        let (mut next, end) = (addresses.start.saturating_add(7) & !7, addresses.end & !7);
        while next < end {
            if !self.window.contains(&next) {
                next = self.move_to(next..end);
                continue;
            }
            let [from, until] = [next, end.min(self.window.end)];
            let index = |address: u64| (address - self.window.start) as usize;
            visit(from, self.buffer[index(from)..index(until)].as_chunks().0);
            next = until;
        }
    }

    /// Returns the address to go on from.
    #[cold]
    fn move_to(&mut self, addresses: Range<u64>) -> u64 {
        let index = self
            .runs
            .partition_point(|(run, _)| run.end <= addresses.start);
        let Some((run, memory)) = self
            .runs
            .get(index)
            .filter(|(run, _)| run.start < addresses.end)
        else {
            return addresses.end;
        };
        let next = addresses.start.max(run.start);
        let start = next & !(PAGE - 1);
        let buffer = &mut self.buffer[..WINDOW_BYTES.min(run.end - start) as usize];
        let length = memory.read(buffer, start) as u64 & !(PAGE - 1);
        self.window = start..start + length;
        if length == 0 { start + PAGE } else { next }
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> u64 {
        if let Some([word]) = self.in_window(address) {
            return word;
        }
        let mut word = 0;
        self.visit(address..address.saturating_add(8), |_, words| {
            word = u64::from_le_bytes(words[0])
        });
        word
    }

    /// Leaves the window where it is.
    pub fn distant_words<const N: usize>(&self, address: u64) -> [u64; N] {
        self.in_window(address).unwrap_or_else(|| {
            let mut words = [[0; 8]; N];
            let index = self.runs.partition_point(|(run, _)| run.end <= address);
            if let Some((_, memory)) = self.runs.get(index).filter(|(run, _)| run.start <= address)
            {
                memory.read(words.as_flattened_mut(), address);
            }
            words.map(u64::from_le_bytes)
        })
    }

    #[inline]
    fn in_window<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let window = &self.buffer[..(self.window.end - self.window.start) as usize];
        let offset =
            Some(address.wrapping_sub(self.window.start)).filter(|it| it.is_multiple_of(8))?;
        let words = window.get(offset as usize..)?.as_chunks().0;
        Some(words.first_chunk()?.map(u64::from_le_bytes))
    }

    /// False if the process has gone, so that some of what was read as zeros was not.
    pub fn is_still_there(&self) -> bool {
        self.still.is_some_and(Contents::is_still_there)
    }
}
