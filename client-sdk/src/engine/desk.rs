//! What one thread has to itself. A thread that ends leaves its desk to the next.

use super::{
    Engine,
    peak::Holder,
    pools::ThreadPools,
    sheet::Sheet,
    sites::{LastStack, hash_of},
    time::OpenZone,
};
use crate::{
    ledger::{Kind, Labels, PERMANENT, Seat, view},
    own_heap,
    platform::{Origin, Unwinder},
    stack::Stack,
};
use std::sync::atomic::Ordering::Relaxed;

#[repr(align(64))]
pub(crate) struct Desk {
    pub engine: &'static Engine,
    pub(super) sheet: Sheet,
    pub(super) holder: Holder,
    /// Identifies the block that the thread's last heap event allocated; else 0.
    pub(super) newest: u64,
    /// Allocations until one is timed, to report our overhead.
    pub(super) untimed: u32,
    pub(super) open_zones: Vec<OpenZone>,
    pub(super) last_token: u64,
    pub(super) pools: ThreadPools,
    pub(super) unwinder: Unwinder,
    pub(super) last_stack: LastStack,
    #[cfg(tuned)]
    pub(super) waits: super::waits::WaitBooks,
    #[cfg(all(tuned, feature = "__c-library"))]
    pub(super) scripts: Option<Box<super::scripts::ScriptDesk>>,
}

impl Desk {
    pub(super) fn new(
        engine: &'static Engine,
        spare_seats: &mut &'static [Seat],
    ) -> Option<Box<Self>> {
        if own_heap::is_low() {
            return None;
        }
        let ledger = &engine.ledger;
        if spare_seats.is_empty() {
            *spare_seats = view(ledger.take_chunk(PERMANENT, Kind::Seats, 0)?.1);
        }
        let (seat, others) = spare_seats.split_first()?;
        let number = ledger.header.pace.seats.load(Relaxed);
        let sheet = Sheet::new(engine, seat, number as u32)?;
        ledger.header.pace.seats.store(number + 1, Relaxed);
        *spare_seats = others;
        Some(Box::new(Self {
            engine,
            sheet,
            holder: engine.peak.new_holder(number == 0),
            newest: 0,
            untimed: Self::TIMED_EVERY,
            open_zones: Vec::new(),
            last_token: 0,
            pools: ThreadPools::default(),
            unwinder: Unwinder::default(),
            last_stack: LastStack::default(),
            #[cfg(tuned)]
            waits: Default::default(),
            #[cfg(all(tuned, feature = "__c-library"))]
            scripts: None,
        }))
    }

    /// Makes the desk the calling thread's.
    pub fn move_in(&mut self, thread: u32, name: u32) {
        self.newest = 0;
        self.sheet.claim_seat();
        self.sheet.waiting().claim(thread);
        self.pools.forget_newest();
        self.unwinder.move_to_this_thread();
        self.introduce(thread, name);
    }

    /// The thread is done with the desk.
    pub fn move_out(&mut self) {
        self.close_zones_from(0);
        self.sheet.waiting().end();
        self.sheet.leave();
    }

    /// Puts the desk in order after a call that never returned, because a signal handler jumped out of it.
    pub fn recover(&mut self, was_for_a_block: bool) {
        let facts = &self.engine.ledger.header.facts;
        facts
            .abandoned_events
            .fetch_add(was_for_a_block.into(), Relaxed);
        self.sheet.start_over();
        self.untimed = Self::TIMED_EVERY;
        self.holder.recover();
        self.pools.recover();
        self.unwinder.move_to_this_thread();
        self.last_stack.forget();
        self.newest = 0;
    }

    /// Whether the thread is in the middle of a realloc, if it is in no other event.
    #[cfg(tuned)]
    pub fn is_seated(&self) -> bool {
        self.sheet.is_seated()
    }

    /// Lets the reader go on without the event that the thread is in the middle of.
    pub fn leave_seat(&self) {
        self.sheet.waiting().end();
        self.sheet.leave();
    }

    /// The site to blame for an allocation made at `origin`; 0 for want of memory. `labels` lack the zone.
    #[inline(always)]
    pub fn site(&mut self, origin: &Origin, labels: Labels) -> u32 {
        let mut hash = hash_of(labels);
        if let Some(zone) = self.innermost_zone() {
            hash = hash_of(Labels { zone, ..labels });
        }
        match self.unwinder.recall_known(origin, hash) {
            Some(site) => site,
            None => self.less_known_site(origin, hash, labels.pool, labels.tag, labels.thread_name),
        }
    }

    /// The labels come one by one, to stay in registers.
    #[cold]
    #[inline(never)]
    fn less_known_site(
        &mut self,
        origin: &Origin,
        hash: u64,
        pool: u32,
        tag: u32,
        thread_name: u32,
    ) -> u32 {
        let labels = |desk: &Self| Labels {
            pool,
            tag,
            thread_name,
            zone: desk.innermost_zone().unwrap_or(0),
            ..Labels::default()
        };
        #[cfg(all(tuned, feature = "__c-library"))]
        if let Some(python) = crate::interpreter::python::Python::current() {
            return self.script_site(python, origin, labels(self));
        }
        match self.unwinder.recall_sequel(origin, hash) {
            Some(site) => site,
            None => self.unwind_to_site(origin, labels(self)),
        }
    }

    #[inline(never)]
    fn unwind_to_site(&mut self, origin: &Origin, labels: Labels) -> u32 {
        // Describing a module cannot fail, but by ending the program.
        if own_heap::has_run_low() {
            self.sheet.note_missed();
            return 0;
        }
        let (sites, sheet, last) = (&self.engine.sites, &mut self.sheet, &mut self.last_stack);
        let id_of = |stack: Stack<'_>| sites.id_of(stack, labels, sheet, last);
        let site = self.unwinder.identify(origin, hash_of(labels), id_of);
        site.unwrap_or_else(|| {
            self.sheet.note_missed();
            0
        })
    }
}
