//! Records a thread's waits on its desk.

use super::Desk;
use crate::{
    ledger::{Awaited, Errand, Event, LONG_WAIT_NS, Labels},
    platform::Origin,
};
use std::sync::atomic::Ordering::Relaxed;

/// A thread names stacks that may turn out to be of no use once in this long at most, after a burst.
const GUESS_INTERVAL_NS: u64 = 50_000;
const GUESS_BURST: u64 = 64;

#[derive(Default)]
pub(super) struct WaitBooks {
    /// The time in short calls that no logged one stands for yet.
    short_ns: [u64; Awaited::ALL.len()],
    guessed_until_ns: u64,
}

/// The thread that has ended a wait, and its stack.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ender(pub u64);

impl Desk {
    /// The id of the stack at `origin`; 0 for want of memory.
    #[inline(always)]
    pub fn stack(&mut self, origin: &Origin) -> u32 {
        self.site(origin, Labels::STACK_ALONE)
    }

    /// Whether the thread can afford to name a stack on the chance of a long wait.
    #[inline]
    pub fn may_guess(&mut self, now_ns: u64) -> bool {
        let earliest_ns = now_ns.saturating_sub(GUESS_BURST * GUESS_INTERVAL_NS);
        let until_ns = self.waits.guessed_until_ns.max(earliest_ns) + GUESS_INTERVAL_NS;
        if until_ns <= now_ns {
            self.waits.guessed_until_ns = until_ns;
        }
        until_ns <= now_ns
    }

    #[inline(always)]
    pub fn as_ender(&mut self, origin: &Origin) -> Ender {
        Ender(u64::from(self.stack(origin)) << 32 | u64::from(self.sheet.waiting().thread()))
    }

    #[inline]
    pub fn begin_wait(&self, since_ns: u64, errand: Errand) {
        self.sheet.waiting().begin(since_ns, errand);
    }

    #[inline]
    pub fn end_wait(&self) {
        self.sheet.waiting().end();
    }

    /// Whether a call is to be logged. A short one is, with a chance in proportion to its length.
    #[inline]
    pub fn is_notable(&mut self, awaited: Awaited, length_ns: u64) -> bool {
        if length_ns >= LONG_WAIT_NS {
            return true;
        }
        let sum = &mut self.waits.short_ns[awaited as usize];
        let is_due = *sum + length_ns >= LONG_WAIT_NS;
        *sum = *sum + length_ns - if is_due { LONG_WAIT_NS } else { 0 };
        is_due
    }

    /// Never waits for the reader, since the thread may have just taken a lock that others want.
    pub fn log_wait(&mut self, errand: Errand, [start_ns, end_ns]: [u64; 2], Ender(ender): Ender) {
        let ledger = &self.engine.ledger;
        let event = Event::Wait {
            errand,
            start_ns,
            end_ns,
        };
        let has_room =
            self.sheet.enter() && (self.sheet.log_has_room(1) || ledger.has_room_for_waits());
        if has_room && self.sheet.log(event, [ender].into_iter()).is_some() {
            self.sheet.waiting().note_logged(end_ns);
        } else {
            ledger.header.facts.dropped_waits.fetch_add(1, Relaxed);
        }
        self.sheet.leave();
    }
}
