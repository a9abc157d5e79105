//! Records frames, zones, counters and marks on a desk.

use super::Desk;
use crate::{
    clock,
    ledger::{Event, Level},
    own_code,
};
use std::sync::atomic::Ordering::Relaxed;

/// Zones nested deeper are not recorded.
const MAX_ZONE_DEPTH: usize = 1024;

pub(super) struct OpenZone {
    token: u64,
    zone: u32,
}

#[inline(always)]
fn allocated(level: &Level) -> [u64; 2] {
    [
        level.allocations.load(Relaxed),
        level.allocated_bytes.load(Relaxed),
    ]
}

impl Desk {
    /// Logs time data. Its stamp must have been read before, so that it is earlier than the epoch's cut.
    #[inline(always)]
    fn note(
        &mut self,
        event: impl FnOnce(&Level) -> Event,
        tail: impl ExactSizeIterator<Item = u64>,
    ) {
        let has_room =
            self.sheet.enter() && self.sheet.log_has_room(tail.len()) || self.wait_for_room();
        if !has_room || self.sheet.log(event(self.sheet.level), tail).is_none() {
            self.sheet.drop_event();
        }
        self.sheet.leave();
    }

    #[cold]
    fn wait_for_room(&mut self) -> bool {
        self.sheet.leave();
        let has_room = self.engine.ledger.makes_room_for_log();
        self.sheet.enter() && has_room
    }

    /// Logs an event that needs nothing of the desk.
    #[inline(always)]
    pub fn log(&mut self, event: Event) {
        self.note(|_| event, [].into_iter());
    }

    #[inline(always)]
    pub fn innermost_zone(&self) -> Option<u32> {
        self.open_zones.last().map(|open| open.zone)
    }

    pub fn introduce(&mut self, id: u32, name: u32) {
        self.sheet.introduction = Event::Thread { id, name };
        self.log(self.sheet.introduction);
    }

    pub fn end_frame(&mut self) {
        let ledger = &self.engine.ledger;
        self.sheet.leave();
        let (cuts, thread) = (&ledger.header.cuts, self.sheet.waiting().thread());
        (ledger.header.facts.frame_thread).store(thread.into(), Relaxed);
        if !(ledger.makes_room_for_frame() && self.sheet.sit() && cuts.cut(true, clock::stamp)) {
            cuts.merge_frame();
        }
        self.sheet.leave();
    }

    /// Returns what ends the zone: `token` if the caller has one, else a new one below 2^63. 0 if no zone began.
    #[inline(always)]
    pub fn begin_zone(&mut self, zone: u32, token: Option<u64>) -> u64 {
        let depth = self.open_zones.len();
        if depth == self.open_zones.capacity() && !self.deepen() {
            return 0;
        }
        self.last_token += 1;
        let (token, stamp) = (token.unwrap_or(self.last_token), clock::stamp());
        self.open_zones.push(OpenZone { token, zone });
        self.note(
            |level| Event::ZoneBegin {
                zone,
                depth: depth as u16,
                stamp,
                allocated: allocated(level),
            },
            [].into_iter(),
        );
        token
    }

    #[cold]
    fn deepen(&mut self) -> bool {
        let _own = own_code::scope();
        self.open_zones.len() < MAX_ZONE_DEPTH && self.open_zones.try_reserve(1).is_ok()
    }

    /// Zones can end out of order, when futures that hold them take turns on one thread. Those inside then end with
    /// this one, so that nesting stays right.
    #[inline(always)]
    pub fn end_zone(&mut self, token: u64) {
        if let Some(depth) = self.open_zones.iter().rposition(|open| open.token == token) {
            self.close_zones_from(depth);
        }
    }

    #[inline(always)]
    pub(super) fn close_zones_from(&mut self, depth: usize) {
        if depth < self.open_zones.len() {
            let stamp = clock::stamp();
            self.open_zones.truncate(depth);
            self.note(
                |level| Event::ZoneEnd {
                    depth: depth as u16,
                    stamp,
                    allocated: allocated(level),
                },
                [].into_iter(),
            );
        }
    }

    pub fn mark(&mut self, text: &str) {
        let event = Event::Mark {
            bytes: text.len() as u32,
            stamp: clock::stamp(),
        };
        let word = |piece: &[u8]| {
            piece
                .iter()
                .rev()
                .fold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        self.note(|_| event, text.as_bytes().chunks(8).map(word));
    }
}
