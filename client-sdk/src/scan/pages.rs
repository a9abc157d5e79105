//! Reads the written pages through a window, which suits reading in order of address. All else counts as zeros.

use super::PAGE;
use crate::platform::resident::written::Written;
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

const WINDOW_BYTES: u64 = 64 << 10;

pub(super) struct Pages<'a> {
    /// Ascending, each with its memory.
    runs: Vec<(Range<u64>, &'a File)>,
    window: Range<u64>,
    buffer: Vec<u8>,
    still: Option<&'a File>,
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
        let length = memory.read_at(buffer, start).unwrap_or(0) as u64 & !(PAGE - 1);
        self.window = start..start + length;
        if length == 0 { start + PAGE } else { next }
    }

    pub fn word(&mut self, address: u64) -> u64 {
        let mut word = 0;
        self.visit(address..address.saturating_add(8), |_, words| {
            word = u64::from_le_bytes(words[0])
        });
        word
    }

    /// Leaves the window where it is.
    pub fn distant_words<const N: usize>(&mut self, address: u64) -> [u64; N] {
        let mut words = [[0; 8]; N];
        let index = self.runs.partition_point(|(run, _)| run.end <= address);
        if self.window.contains(&address) && address + 8 * N as u64 <= self.window.end {
            return std::array::from_fn(|at| self.word(address + 8 * at as u64));
        } else if let Some((_, memory)) =
            self.runs.get(index).filter(|(run, _)| run.start <= address)
        {
            drop(memory.read_exact_at(words.as_flattened_mut(), address));
        }
        words.map(u64::from_le_bytes)
    }

    /// False if the process has gone, so that some of what was read as zeros was not.
    pub fn is_still_there(&self) -> bool {
        // Memory that is gone reads as empty at any address. Memory that is there fails at a bad one.
        self.still
            .is_some_and(|memory| !matches!(memory.read_at(&mut [0], 0), Ok(0)))
    }
}
