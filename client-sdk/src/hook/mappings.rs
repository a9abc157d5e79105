//! Records anonymous mappings, in a pool of their own.
//!
//! Any part of a mapping can be unmapped. What is left keeps its site, and counts as a realloc. Addresses that are only
//! reserved hold no memory, and join the pool when they are opened.

use super::thread::{Thread, with_unseated_desk};
use crate::{
    engine::{Engine, PoolBlock, PoolChange},
    guest::lock,
    own_code, own_heap,
    platform::{Origin, shelter::HeldSignals},
    tables,
};
use std::{collections::BTreeMap, ops::Range, sync::atomic::Ordering::Relaxed};

/// In place of the site of pages that nothing may touch.
const RESERVED: u32 = 0;

/// The mappings, for one change.
pub struct Mappings<'a, 'b> {
    live: &'a mut BTreeMap<u64, (u64, u32)>,
    thread: &'a mut Thread<'b>,
    pool: u32,
    origin: Origin,
}

/// Runs `change`, unless nothing is to be recorded. A system call that unmaps belongs inside it, so that no
/// other thread can record a new mapping of the same pages first.
#[inline(always)]
pub fn with_mappings<T>(change: impl FnOnce(&mut Mappings<'_, '_>) -> T) -> Option<T> {
    let engine = Engine::current().filter(|_| !own_code::is_running())?;
    // Were this a tail call, the frame that the unwinder starts from would be gone.
    std::hint::black_box(change_from(engine, Origin::here(), change))
}

/// Whether [`Mappings::protect`] would change anything. Collectors and compilers mostly switch between two kinds of
/// access, very often and from signal handlers, and this spares them the rest of the hook.
pub fn would_change_mappings(pages: Range<u64>, is_open: bool) -> bool {
    let engine = Engine::current().filter(|_| !own_code::is_running());
    engine.is_some_and(|engine| {
        let _held = HeldSignals::new();
        last_unlike(&lock(&engine.mappings), pages, is_open).is_some()
    })
}

/// The last of these pages that are recorded as reserved if they are to be open, or the other way round.
fn last_unlike(
    live: &BTreeMap<u64, (u64, u32)>,
    pages: Range<u64>,
    is_open: bool,
) -> Option<Range<u64>> {
    let mut overlapping = live
        .range(..pages.end)
        .rev()
        .take_while(|(_, (end, _))| *end > pages.start);
    let (&start, &(end, _)) = overlapping.find(|(_, (_, site))| (*site == RESERVED) == is_open)?;
    Some(start.max(pages.start)..end.min(pages.end)).filter(|found| !found.is_empty())
}

#[inline(never)]
fn change_from<T>(
    engine: &'static Engine,
    origin: Origin,
    change: impl FnOnce(&mut Mappings<'_, '_>) -> T,
) -> Option<T> {
    // Unlike `malloc`, these calls may be interrupted by a handler that allocates, or that never returns.
    let _held = HeldSignals::new();
    with_unseated_desk(engine, |thread| {
        let _own = own_code::scope();
        let pool = Some(tables::pool("mmap")).filter(|&pool| pool != 0)?;
        engine
            .ledger
            .header
            .facts
            .mappings_pool
            .store(pool.into(), Relaxed);
        Some(change(&mut Mappings {
            live: &mut lock(&engine.mappings),
            thread,
            pool,
            origin,
        }))
    })?
}

impl Mappings<'_, '_> {
    /// Whether the address is open, if it is in a recorded mapping.
    pub fn is_open(&self, address: u64) -> Option<bool> {
        let (_, &(end, site)) = self.live.range(..=address).next_back()?;
        (address < end).then_some(site != RESERVED)
    }

    /// Records a mapping of pages that are in no other.
    pub fn add(&mut self, pages: Range<u64>, is_open: bool, is_realloc: bool) {
        let site = if is_open {
            self.thread.site(&self.origin, self.pool)
        } else {
            RESERVED
        };
        self.insert(pages, site, is_realloc);
    }

    /// Records that those of these pages that are anonymous can now be used, or no longer.
    pub fn protect(&mut self, mut pages: Range<u64>, is_open: bool) {
        while let Some(changed) = last_unlike(self.live, pages.clone(), is_open) {
            pages.end = changed.start;
            self.remove(changed.clone());
            self.add(changed, is_open, false);
        }
    }

    /// Records that these pages are gone from whatever mappings had them.
    pub fn remove(&mut self, pages: Range<u64>) {
        while let Some((&start, &(end, site))) = self.live.range(..pages.end).next_back()
            && end > pages.start
            && !pages.is_empty()
        {
            self.live.remove(&start);
            if site != RESERVED {
                let desk = &mut self.thread.desk;
                desk.change_pool_by(self.pool, PoolChange::Free(start), true);
            }
            self.insert(start..pages.start, site, true);
            self.insert(pages.end..end, site, true);
        }
    }

    fn insert(&mut self, pages: Range<u64>, site: u32, is_realloc: bool) {
        if pages.is_empty() {
            return;
        }
        // The tree cannot fail to grow, but by ending the program.
        if own_heap::is_low() {
            return self.thread.desk.engine.ledger.note_missed();
        }
        self.live.insert(pages.start, (pages.end, site));
        if site == RESERVED {
            return;
        }
        // The old block is gone by now, so this only counts the new one as a realloc.
        let kind = if is_realloc {
            PoolBlock::Replaces(pages.start)
        } else {
            PoolBlock::Typed(0)
        };
        self.thread.desk.pool_allocated(
            self.pool,
            (pages.start, pages.end - pages.start),
            site,
            kind,
            true,
        );
    }
}
