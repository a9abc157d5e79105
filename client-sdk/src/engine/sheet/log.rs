//! Writes new sites and time data on a sheet.

use super::{Sheet, add};
use crate::ledger::{Event, Kind};

impl Sheet {
    #[inline]
    pub fn log_has_room(&self, tail_words: usize) -> bool {
        self.log.len() >= Event::WORDS + tail_words
    }

    /// Writes an event; `None` for want of memory.
    #[inline]
    pub fn log(&mut self, event: Event, tail: impl ExactSizeIterator<Item = u64>) -> Option<()> {
        if !self.log_has_room(tail.len()) {
            self.begin_log_chunk()?;
        }
        event.write(self.log.split_off(..Event::WORDS + tail.len())?, tail);
        Some(())
    }

    #[inline(never)]
    fn begin_log_chunk(&mut self) -> Option<()> {
        self.log_chunks = self.log_chunks.wrapping_add(1);
        let rank = u64::from(self.seat_number) << 32 | u64::from(self.log_chunks);
        self.log = self
            .engine
            .ledger
            .take_chunk(self.epoch, Kind::Log, rank)?
            .1;
        if std::mem::take(&mut self.has_gap) {
            for event in [Event::Gap, self.introduction] {
                event.write(self.log.split_off(..Event::WORDS)?, std::iter::empty());
            }
        }
        Some(())
    }

    /// Counts time data for which there is no room. The thread must have tried to enter.
    #[cold]
    pub fn drop_event(&mut self) {
        if self.is_seated() {
            add(&self.level.dropped_events, 1);
        }
        (self.log, self.has_gap) = (&[], true);
    }
}
