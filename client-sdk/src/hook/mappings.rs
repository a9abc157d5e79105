//! Records anonymous mappings, in a pool of their own.
//!
//! Any part of a mapping can be unmapped. What is left keeps its site, and counts as a realloc.

use super::thread::{Thread, with_unseated_desk};
use crate::{
    engine::{Engine, PoolBlock, PoolChange},
    guest::lock,
    own_code, own_heap,
    platform::{Origin, shelter::HeldSignals},
    tables,
};
use std::{collections::BTreeMap, ops::Range, sync::atomic::Ordering::Relaxed};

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
    /// Whether the address is in a recorded mapping.
    pub fn contains(&self, address: u64) -> bool {
        self.live
            .range(..=address)
            .next_back()
            .is_some_and(|(_, &(end, _))| address < end)
    }

    /// Records a mapping of pages that are in no other.
    pub fn add(&mut self, pages: Range<u64>, is_realloc: bool) {
        let site = self.thread.site(&self.origin, self.pool);
        self.insert(pages, site, is_realloc);
    }

    /// Records that these pages are gone from whatever mappings had them.
    pub fn remove(&mut self, pages: Range<u64>) {
        while let Some((&start, &(end, site))) = self.live.range(..pages.end).next_back()
            && end > pages.start
            && !pages.is_empty()
        {
            self.live.remove(&start);
            self.thread
                .desk
                .change_pool_by(self.pool, PoolChange::Free(start), true);
            self.insert(start..pages.start, site, true);
            self.insert(pages.end..end, site, true);
        }
    }

    fn insert(&mut self, pages: Range<u64>, site: u32, is_realloc: bool) {
        if pages.is_empty() || site == 0 {
            return;
        }
        // The tree cannot fail to grow, but by ending the program.
        if own_heap::is_low() {
            return self.thread.desk.engine.ledger.note_missed();
        }
        self.live.insert(pages.start, (pages.end, site));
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
