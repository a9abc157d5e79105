//! Records anonymous mappings, in a pool of their own.
//!
//! Any part of a mapping can be unmapped. What is left keeps its site, and counts as a realloc.

use super::{
    pools::MAPPINGS_POOL,
    session,
    thread::{Recorder, with_recorder},
};
use crate::{
    clock,
    guest::lock,
    own_code,
    platform::{Origin, shelter::HeldSignals},
    rings::Event,
    tables,
};
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Mutex, atomic::Ordering::Relaxed},
};

static LIVE: Mutex<Live> = Mutex::new(Live {
    session: 0,
    by_start: BTreeMap::new(),
});

struct Live {
    session: u32,
    /// Each mapping's end and site.
    by_start: BTreeMap<u64, (u64, u32)>,
}

/// The mappings, for one change.
pub struct Mappings<'a> {
    live: &'a mut BTreeMap<u64, (u64, u32)>,
    recorder: &'a mut Recorder,
    pool: u32,
    origin: Origin,
}

/// Runs `change`, unless nothing is to be recorded. A system call that unmaps belongs inside it, so that no
/// other thread can record a new mapping of the same pages first.
#[inline(always)]
pub fn with_mappings<T>(change: impl FnOnce(&mut Mappings<'_>) -> T) -> Option<T> {
    if session() == 0 || own_code::is_running() {
        return None;
    }
    // Were this a tail call, the frame that the unwinder starts from would be gone.
    std::hint::black_box(change_from(Origin::here(), change))
}

#[inline(never)]
fn change_from<T>(origin: Origin, change: impl FnOnce(&mut Mappings<'_>) -> T) -> Option<T> {
    // Unlike `malloc`, these calls may be interrupted by a handler that allocates, or that never returns.
    let _held = HeldSignals::new();
    with_recorder(|recorder| {
        let _own = own_code::scope();
        let mut live = lock(&LIVE);
        if std::mem::replace(&mut live.session, session()) != session() {
            live.by_start.clear();
        }
        let pool = tables::pool("mmap");
        MAPPINGS_POOL.store(pool, Relaxed);
        change(&mut Mappings {
            live: &mut live.by_start,
            recorder,
            pool,
            origin,
        })
    })
}

impl Mappings<'_> {
    /// Whether the address is in a recorded mapping.
    pub fn contains(&self, address: u64) -> bool {
        self.live
            .range(..=address)
            .next_back()
            .is_some_and(|(_, &(end, _))| address < end)
    }

    /// Records a mapping of pages that are in no other.
    pub fn add(&mut self, pages: Range<u64>, is_realloc: bool) {
        let site = self.recorder.site(&self.origin, self.pool);
        self.insert(pages, site, is_realloc);
    }

    /// Records that these pages are gone from whatever mappings had them.
    pub fn remove(&mut self, pages: Range<u64>) {
        while let Some((&start, &(end, site))) = self.live.range(..pages.end).next_back()
            && end > pages.start
            && !pages.is_empty()
        {
            self.live.remove(&start);
            self.push(Event::PoolFree {
                pool: self.pool,
                address: start,
            });
            self.insert(start..pages.start, site, true);
            self.insert(pages.end..end, site, true);
        }
    }

    fn insert(&mut self, pages: Range<u64>, site: u32, is_realloc: bool) {
        if pages.is_empty() || site == 0 {
            return;
        }
        self.live.insert(pages.start, (pages.end, site));
        if is_realloc {
            self.push(Event::PoolNextReplaces {
                address: pages.start,
            });
        }
        self.push(Event::PoolAlloc {
            pool: self.pool,
            address: pages.start,
            size: pages.end - pages.start,
            site,
        });
    }

    fn push(&mut self, event: Event) {
        self.recorder.ring.push(clock::ordered_stamp(), event);
    }
}
