//! Records the program's own pools. Their addresses are any numbers at all, so each has a hash table, under a lock.

use super::{
    Desk,
    peak::Moment,
    sheet::{Allocation, Kept, Sheet},
};
use crate::{
    guest::lock,
    ledger::{Level, Recorded},
    own_code,
};
use rustc_hash::FxHashMap;
use std::{
    sync::{
        Mutex, MutexGuard, TryLockError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

const SPINS: u32 = 500;
const NAP: Duration = Duration::from_micros(50);
/// A lock that is held for more naps than this belongs to a call that will never return. They are counted and not
/// timed, since the whole process may be stopped meanwhile.
const PATIENT_NAPS: u32 = 200_000;
const IMPATIENT_NAPS: u32 = 20;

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

#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
    /// A signal handler has jumped out of a change, so the lock stays taken.
    is_abandoned: AtomicBool,
}

#[derive(Default)]
struct State {
    blocks: FxHashMap<u64, Block>,
    tide: Tide,
    /// The number of the latest mark phase, and whether it is still on.
    phase: u32,
    is_marking: bool,
}

#[derive(Clone, Copy)]
struct Block {
    kept: Kept,
    type_name: u32,
    /// The last phase that marked the block, or during which it was born.
    phase: u32,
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
            pool.is_abandoned.store(true, Relaxed);
        }
    }
}

impl Pool {
    /// `None` if it cannot be had. A signal handler, whose own thread may have it, is not `patient`.
    #[inline(always)]
    fn lock(&self, patient: bool) -> Option<MutexGuard<'_, State>> {
        for attempt in 0..SPINS
            + if patient {
                PATIENT_NAPS
            } else {
                IMPATIENT_NAPS
            }
        {
            match self.state.try_lock() {
                Ok(state) => return Some(state),
                Err(TryLockError::WouldBlock) if !self.is_abandoned.load(Relaxed) => {}
                Err(_) => return None,
            }
            if attempt < SPINS {
                std::hint::spin_loop()
            } else {
                std::thread::sleep(NAP)
            }
        }
        self.is_abandoned.fetch_or(patient, Relaxed);
        None
    }

    pub fn release(&self) {
        if let Some(mut state) = self.lock(false) {
            state.blocks = FxHashMap::default();
        }
    }
}

/// One change of one pool.
struct Change<'a> {
    id: u32,
    state: &'a mut State,
    level: &'static Level,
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
        enter: impl FnOnce(&mut Sheet) -> bool,
        change: impl FnOnce(Change<'_>),
    ) {
        let pool = match self.pools.known.get(&id) {
            Some(pool) => *pool,
            None => self.meet_pool(id),
        };
        self.pools.locked = Some(pool);
        let changed = pool.lock(patient).and_then(|mut state| {
            let level = enter(&mut self.sheet).then(|| self.sheet.level_of(id))??;
            change(Change {
                id,
                state: &mut state,
                level,
                sheet: &mut self.sheet,
                newest: &mut self.pools.newest,
            });
            Some(())
        });
        self.pools.locked = None;
        if changed.is_none() {
            self.pools.newest = None;
            self.sheet.note_missed();
        }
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
        let sites = &self.engine.sites;
        self.change_pool(id, patient, Sheet::enter, |mut change| {
            let type_name = match kind {
                PoolBlock::Plain => 0,
                PoolBlock::Typed(type_name) => type_name,
                PoolBlock::Replaces(old) => change.free(old).map_or(0, |old| old.type_name),
            };
            *change.newest = None;
            change.free(address);
            if plain_site != 0 {
                let block = Recorded::new(
                    sites.with_type(plain_site, type_name, change.sheet),
                    size,
                    false,
                );
                let allocation = Allocation {
                    block,
                    count: 1,
                    is_realloc: matches!(kind, PoolBlock::Replaces(_)),
                };
                if change
                    .allocate(address, allocation, plain_site, type_name)
                    .is_none()
                {
                    change.sheet.note_missed();
                }
            }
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
        self.change_pool(id, patient, Sheet::enter, |mut change| match kind {
            PoolChange::Free(address) => drop(change.free(address)),
            PoolChange::Reset => change.free_all_but(None),
            PoolChange::BeginMarking => change.begin_marking(),
            PoolChange::Mark(address) => {
                if !change.state.is_marking {
                    change.begin_marking();
                }
                let State { blocks, phase, .. } = change.state;
                blocks
                    .get_mut(&address)
                    .into_iter()
                    .for_each(|block| block.phase = *phase);
            }
            PoolChange::Sweep if std::mem::take(&mut change.state.is_marking) => {
                change.free_all_but(Some(change.state.phase))
            }
            PoolChange::Sweep | PoolChange::SetType { .. } => {}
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
                |_| true,
                |change| {
                    let site = sites.with_type(newest.plain_site, type_name, change.sheet);
                    if let Some(block) = change
                        .state
                        .blocks
                        .get_mut(&address)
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
        if blocks.len() == blocks.capacity() {
            let _own = own_code::scope();
            blocks.try_reserve(1).ok()?;
        }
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
        let block = self.state.blocks.remove(&address)?;
        let is_temporary = newest.is_some_and(|newest| {
            (newest.pool, newest.address, newest.kept) == (self.id, address, block.kept)
        });
        self.sheet
            .died(self.level, address, block.kept, 1, is_temporary, |bytes| {
                self.state.tide.change(bytes, true)
            });
        Some(block)
    }

    fn begin_marking(&mut self) {
        (self.state.phase, self.state.is_marking) = (self.state.phase.wrapping_add(1), true);
    }

    fn free_all_but(&mut self, phase: Option<u32>) {
        let State { blocks, tide, .. } = self.state;
        let before = blocks.len();
        *self.newest = None;
        for (address, block) in blocks.extract_if(|_, block| Some(block.phase) != phase) {
            self.sheet
                .died(self.level, address, block.kept, 1, false, |bytes| {
                    tide.change(bytes, true)
                });
        }
        // A table that was once large would make every later reset slow.
        if blocks.capacity() > 8 * before.max(64) {
            let _own = own_code::scope();
            blocks.shrink_to(before);
        }
    }
}
