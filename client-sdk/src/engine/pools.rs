//! Records the program's own pools. Their addresses are any numbers at all, so each has a hash table, under a lock.

use super::{
    Desk,
    peak::Moment,
    pool_blocks::{Block, Blocks},
    pool_lock::PoolLock,
    sheet::{Allocation, Kept, Sheet},
    sites::Sites,
};
use crate::{
    guest::lock,
    ledger::{Level, Recorded},
    own_code,
};
use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// More changes than this wait for a pool only if the call that has it will never return.
const MAX_DEFERRED: usize = 1 << 16;

/// What a new block of a pool has besides its address and size.
#[derive(Clone, Copy)]
pub(crate) enum PoolBlock {
    /// Its type may follow.
    Plain,
    /// With a type's name id, or 0 for none.
    Typed(u32),
    /// It replaces the block at this address, and has its type.
    Replaces(u64),
}

#[derive(Clone, Copy)]
pub(crate) enum PoolChange {
    /// The type of the thread's last block.
    SetType {
        address: u64,
        type_name: u32,
    },
    Free(u64),
    Reset,
    BeginMarking,
    Mark(u64),
    Sweep,
}

#[derive(Clone, Copy)]
enum Request {
    /// The address and size, the site before it has a type, and the rest.
    Allocate((u64, u64), u32, PoolBlock),
    Change(PoolChange),
}

#[derive(Default)]
pub(super) struct Pool {
    state: PoolLock<State>,
    /// What could not wait for the lock. Above all, that is a signal handler whose own thread has it.
    deferred: Mutex<VecDeque<Request>>,
    has_deferred: AtomicBool,
}

#[derive(Default)]
struct State {
    blocks: Blocks,
    tide: Tide,
    /// The number of the latest mark phase, and whether it is still on.
    phase: u32,
    is_marking: bool,
}

/// How the pool stands to its peak, as [`super::peak`] has it for the heap.
#[derive(Default)]
struct Tide {
    peak: u32,
    headroom: i128,
}

impl Tide {
    fn change(&mut self, bytes: u64, is_free: bool) -> Moment {
        if is_free && self.headroom < 0 {
            (self.peak, self.headroom) = (self.peak.wrapping_add(1), 0);
        }
        self.headroom += if is_free {
            i128::from(bytes)
        } else {
            -i128::from(bytes)
        };
        Moment {
            peak: self.peak,
            headroom: self.headroom.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        }
    }
}

#[derive(Default)]
pub(super) struct ThreadPools {
    known: FxHashMap<u32, &'static Pool>,
    locked: Option<&'static Pool>,
    newest: Option<Newest>,
}

/// The block that the thread's last pool event allocated.
#[derive(Clone, Copy)]
struct Newest {
    pool: u32,
    address: u64,
    kept: Kept,
    /// The site before it had a type.
    plain_site: u32,
    epoch: u64,
    made: (Allocation, Moment, [u32; 3]),
}

impl ThreadPools {
    pub fn forget_newest(&mut self) {
        self.newest = None;
    }

    pub fn recover(&mut self) {
        self.newest = None;
        if let Some(pool) = self.locked.take() {
            // SAFETY: the call that was using these pools will never go on, and their blocks are in order at every step.
            unsafe { pool.state.take_from(self.holder()) };
        }
    }

    fn holder(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Pool {
    pub fn release(&self) {
        if let Some(mut state) = self.state.lock(std::ptr::from_ref(self).addr(), false) {
            state.blocks = Blocks::default();
        }
    }

    pub fn deferred_count(&self) -> usize {
        lock(&self.deferred).len()
    }

    #[cold]
    fn defer(&self, request: Request) -> Option<()> {
        let _own = own_code::scope();
        let mut deferred = lock(&self.deferred);
        (deferred.len() < MAX_DEFERRED && deferred.try_reserve(1).is_ok()).then(|| {
            deferred.push_back(request);
            self.has_deferred.store(true, Relaxed);
        })
    }

    fn take_deferred(&self) -> VecDeque<Request> {
        let mut deferred = lock(&self.deferred);
        self.has_deferred.store(false, Relaxed);
        std::mem::take(&mut deferred)
    }
}

/// One change of one pool.
struct Change<'a> {
    id: u32,
    state: &'a mut State,
    level: &'static Level,
    sites: &'a Sites,
    sheet: &'a mut Sheet,
    newest: &'a mut Option<Newest>,
}

impl Desk {
    /// The lock comes before the epoch, so that the epochs of a pool's events are in order.
    #[inline(always)]
    fn change_pool(
        &mut self,
        id: u32,
        patient: bool,
        request: Request,
        enter: impl FnOnce(&mut Sheet) -> bool,
        change: impl FnOnce(Change<'_>),
    ) {
        let pool = match self.pools.known.get(&id) {
            Some(pool) => *pool,
            None => self.meet_pool(id),
        };
        self.pools.locked = Some(pool);
        let state = self
            .catch_up(id, pool, patient)
            .and_then(|()| pool.state.lock(self.pools.holder(), patient));
        let changed = match state {
            Some(mut state) => enter(&mut self.sheet)
                .then(|| self.change_of(id, &mut state))
                .flatten()
                .map(change),
            None => {
                self.pools.newest = None;
                pool.defer(request)
            }
        };
        self.catch_up(id, pool, false);
        self.pools.locked = None;
        if changed.is_none() {
            self.pools.newest = None;
            self.sheet.note_missed();
        }
    }

    #[inline(always)]
    fn change_of<'a>(&'a mut self, id: u32, state: &'a mut State) -> Option<Change<'a>> {
        Some(Change {
            id,
            state,
            level: self.sheet.level_of(id)?,
            sites: &self.engine.sites,
            sheet: &mut self.sheet,
            newest: &mut self.pools.newest,
        })
    }

    /// Makes the changes that have been deferred. `None` if they must wait longer.
    #[inline(always)]
    fn catch_up(&self, id: u32, pool: &Pool, patient: bool) -> Option<()> {
        if pool.has_deferred.load(Relaxed) {
            self.make_deferred(id, pool, patient)
        } else {
            Some(())
        }
    }

    /// They get another desk, since this one may yet have to amend its last event.
    #[cold]
    fn make_deferred(&self, id: u32, pool: &Pool, patient: bool) -> Option<()> {
        let mut state = pool.state.lock(self.pools.holder(), patient)?;
        own_code::aside(|| {
            let mut desk = self.engine.lend_desk();
            for request in pool.take_deferred() {
                let made = desk.as_mut().and_then(|desk| {
                    desk.pools.newest = None;
                    desk.sheet
                        .enter()
                        .then(|| desk.change_of(id, &mut state))?
                        .map(|change| change.make(request))
                });
                made.unwrap_or_else(|| self.sheet.note_missed());
            }
            if let Some(desk) = desk {
                desk.sheet.leave();
                self.engine.take_back(desk);
            }
        });
        Some(())
    }

    #[cold]
    fn meet_pool(&mut self, id: u32) -> &'static Pool {
        let _own = own_code::scope();
        let pool = *lock(&self.engine.rare)
            .pools
            .entry(id)
            .or_insert_with(|| Box::leak(Box::default()));
        self.pools.known.insert(id, pool);
        pool
    }

    /// Site 0 stands for a block that is ignored. A signal handler is not `patient`.
    pub fn pool_allocated(
        &mut self,
        id: u32,
        (address, size): (u64, u64),
        plain_site: u32,
        kind: PoolBlock,
        patient: bool,
    ) {
        let request = Request::Allocate((address, size), plain_site, kind);
        self.change_pool(id, patient, request, Sheet::enter, |change| {
            change.make(request)
        });
        match &mut self.pools.newest {
            Some(newest) if matches!(kind, PoolBlock::Plain) => newest.epoch = self.sheet.linger(),
            newest => {
                newest
                    .iter_mut()
                    .for_each(|newest| newest.epoch = self.sheet.epoch());
                self.sheet.leave();
            }
        }
    }

    pub fn change_pool_by(&mut self, id: u32, kind: PoolChange, patient: bool) {
        if let PoolChange::SetType { address, type_name } = kind {
            return self.set_type(id, address, type_name, patient);
        }
        let request = Request::Change(kind);
        self.change_pool(id, patient, request, Sheet::enter, |change| {
            change.make(request)
        });
        self.sheet.leave();
    }

    fn set_type(&mut self, id: u32, address: u64, type_name: u32, patient: bool) {
        let sites = &self.engine.sites;
        if let Some(newest) = self
            .pools
            .newest
            .filter(|newest| (newest.pool, newest.address) == (id, address))
            && self.sheet.come_back(newest.epoch)
        {
            self.change_pool(
                id,
                patient,
                Request::Change(PoolChange::SetType { address, type_name }),
                |_| true,
                |change| {
                    let site = sites.with_type(newest.plain_site, type_name, change.sheet);
                    if let Some(block) = change
                        .state
                        .blocks
                        .get_mut(address)
                        .filter(|block| block.kept == newest.kept)
                        && site != block.kept.block.site()
                        && let Some(before) = change.sheet.before(block.kept.block.at_site(site))
                        && let Some(moved) = change.sheet.reassign(
                            change.level,
                            address,
                            block.kept,
                            newest.made,
                            site,
                        )
                    {
                        (block.kept.block, block.type_name) = (moved, type_name);
                        *change.newest = Some(Newest {
                            kept: block.kept,
                            made: (newest.made.0, newest.made.1, before),
                            ..newest
                        });
                    }
                },
            );
        }
        self.sheet.leave();
    }
}

impl Change<'_> {
    #[inline(always)]
    fn make(mut self, request: Request) {
        match request {
            Request::Allocate(block, plain_site, kind) => self.replace(block, plain_site, kind),
            Request::Change(PoolChange::Free(address)) => drop(self.free(address)),
            Request::Change(PoolChange::Reset) => self.free_all_but(None),
            Request::Change(PoolChange::BeginMarking) => self.begin_marking(),
            Request::Change(PoolChange::Mark(address)) => {
                if !self.state.is_marking {
                    self.begin_marking();
                }
                if let Some(block) = self.state.blocks.get_mut(address) {
                    block.phase = self.state.phase;
                }
            }
            Request::Change(PoolChange::Sweep) if std::mem::take(&mut self.state.is_marking) => {
                self.free_all_but(Some(self.state.phase))
            }
            // A type that has been deferred is too late.
            Request::Change(PoolChange::Sweep | PoolChange::SetType { .. }) => {}
        }
    }

    /// Records a new block, in place of any that had its address.
    fn replace(&mut self, (address, size): (u64, u64), plain_site: u32, kind: PoolBlock) {
        let type_name = match kind {
            PoolBlock::Plain => 0,
            PoolBlock::Typed(type_name) => type_name,
            PoolBlock::Replaces(old) => self.free(old).map_or(0, |old| old.type_name),
        };
        *self.newest = None;
        self.free(address);
        if plain_site != 0 {
            let site = self.sites.with_type(plain_site, type_name, self.sheet);
            let allocation = Allocation {
                block: Recorded::new(site, size, false),
                count: 1,
                is_realloc: matches!(kind, PoolBlock::Replaces(_)),
            };
            if self
                .allocate(address, allocation, plain_site, type_name)
                .is_none()
            {
                self.sheet.note_missed();
            }
        }
    }

    fn allocate(
        &mut self,
        address: u64,
        allocation: Allocation,
        plain_site: u32,
        type_name: u32,
    ) -> Option<()> {
        let State {
            blocks,
            tide,
            phase,
            ..
        } = self.state;
        blocks.reserve()?;
        let (before, mut moment) = (self.sheet.before(allocation.block)?, None);
        let kept = self.sheet.born(self.level, address, allocation, |bytes| {
            *moment.insert(tide.change(bytes, false))
        })?;
        blocks.insert(
            address,
            Block {
                kept,
                type_name,
                phase: *phase,
            },
        );
        *self.newest = Some(Newest {
            pool: self.id,
            address,
            kept,
            plain_site,
            epoch: 0,
            made: (allocation, moment?, before),
        });
        Some(())
    }

    fn free(&mut self, address: u64) -> Option<Block> {
        let newest = self.newest.take();
        let block = self.state.blocks.remove(address)?;
        let is_temporary = newest.is_some_and(|newest| {
            (newest.pool, newest.address, newest.kept) == (self.id, address, block.kept)
        });
        self.sheet
            .died::<false>(self.level, address, block.kept, 1, is_temporary, |bytes| {
                self.state.tide.change(bytes, true)
            });
        Some(block)
    }

    fn begin_marking(&mut self) {
        (self.state.phase, self.state.is_marking) = (self.state.phase.wrapping_add(1), true);
    }

    fn free_all_but(&mut self, phase: Option<u32>) {
        let State { blocks, tide, .. } = self.state;
        *self.newest = None;
        blocks.remove_if(
            |block| Some(block.phase) != phase,
            |address, block| {
                self.sheet
                    .died::<false>(self.level, address, block.kept, 1, false, |bytes| {
                        tide.change(bytes, true)
                    })
            },
        );
    }
}
