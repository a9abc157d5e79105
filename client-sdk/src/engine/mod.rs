//! The program's side of a run: all the state that its threads need to keep the ledger.
//!
//! What is common to them is an [`Engine`], and what one of them has to itself is a [`Desk`]. An allocation and its free
//! write to nothing that another thread does but the blocks' own entries, and near the peak to its one word.
#![allow(unsafe_code)]

mod births;
mod block_map;
mod chosen_blocks;
mod desk;
mod heap;
mod peak;
mod pool_blocks;
mod pool_lock;
mod pools;
mod rows;
#[cfg(all(tuned, feature = "__c-library"))]
mod scripts;
mod sheet;
mod sites;
mod stopwatches;
mod time;
#[cfg(tuned)]
mod waits;

pub(crate) use block_map::Spacing;
pub(crate) use chosen_blocks::skips;
pub(crate) use desk::Desk;
pub(crate) use heap::{NewBlock, Parked};
pub(crate) use pools::{PoolBlock, PoolChange};
#[cfg(tuned)]
pub(crate) use waits::Ender;

use crate::{
    arena::Arena,
    guest::lock,
    ledger::{Controls, Entry, Ledger, Seat},
    own_code, own_heap,
    platform::{pages, process},
};
use heapline_proto::v1::{BlindSpot, BlindSpotKind};
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeMap,
    ptr,
    sync::{
        Mutex,
        atomic::{
            AtomicPtr, AtomicU32,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

/// A program may load libraries without end.
const MAX_BLIND_SPOTS_OF_A_KIND: usize = 4;

/// The engine of the run that is on. The kernel clears this page in a forked child, however that was made, which keeps
/// the child out of its parent's ledger.
static CURRENT: OwnPage = OwnPage(AtomicPtr::new(ptr::null_mut()));

#[cfg_attr(all(tuned, target_arch = "aarch64"), repr(align(65536)))]
#[repr(align(4096))]
struct OwnPage(AtomicPtr<Engine>);

/// An engine is never freed, since a thread may be on its way in when the run ends. Its large tables are given back.
pub(crate) struct Engine {
    pub controls: &'static Controls,
    /// Counts the renamings of threads, from 1.
    pub renamings: AtomicU32,
    /// How far apart each kind of supplier puts its blocks.
    pub spacings: [Spacing; 3],
    pub ledger: Ledger,
    /// Tells the process from a child of `vfork`, which shares its memory.
    #[cfg_attr(not(tuned), allow(dead_code))]
    pub process_id: u32,
    blocks: block_map::BlockMap,
    sites: sites::Sites,
    #[cfg(all(tuned, feature = "__c-library"))]
    script_sites: scripts::ScriptSites,
    stopwatches: stopwatches::Stopwatches,
    chosen: chosen_blocks::ChosenBlocks,
    peak: peak::Peak,
    /// The end and site of each anonymous mapping, by its start.
    #[cfg_attr(not(all(tuned, feature = "__c-library")), allow(dead_code))]
    pub mappings: Mutex<BTreeMap<u64, (u64, u32)>>,
    rare: Mutex<Rare>,
}

/// What is needed once in a while, and only under [`own_code::scope`].
struct Rare {
    /// The desks of threads that have ended.
    #[allow(clippy::vec_box)]
    spare_desks: Vec<Box<Desk>>,
    spare_seats: &'static [Seat],
    pools: FxHashMap<u32, &'static pools::Pool>,
    blind_spots: Vec<BlindSpot>,
    arena: Arena,
}

impl Engine {
    /// `None` for want of memory. The caller must be running our code.
    pub fn new(ledger: Ledger, malloc_spacing: Spacing) -> Option<&'static Self> {
        let mut arena = Arena::new();
        let stopwatches = stopwatches::Stopwatches::new(&mut arena)?;
        let rare = Rare {
            spare_desks: Vec::new(),
            spare_seats: &[],
            pools: FxHashMap::default(),
            blind_spots: Vec::new(),
            arena,
        };
        Some(Box::leak(Box::new(Self {
            controls: &ledger.header.controls,
            renamings: AtomicU32::new(1),
            spacings: [malloc_spacing, Spacing::UNKNOWN, malloc_spacing],
            ledger,
            process_id: std::process::id(),
            blocks: block_map::BlockMap::new()?,
            sites: sites::Sites::new(),
            #[cfg(all(tuned, feature = "__c-library"))]
            script_sites: scripts::ScriptSites::new(),
            stopwatches,
            chosen: chosen_blocks::ChosenBlocks::new(),
            peak: peak::Peak::new(),
            mappings: Mutex::default(),
            rare: Mutex::new(rare),
        })))
    }

    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: this is null, or what `turn_on` had as a reference that lasts for ever.
        unsafe { CURRENT.0.load(Acquire).as_ref() }
    }

    pub fn turn_on(&'static self) {
        let page = ptr::from_ref(&CURRENT).addr();
        pages::wipe_on_fork(page..page + size_of::<OwnPage>());
        self.sites.journal_modules(&self.ledger);
        self.publish_footprint();
        CURRENT.0.store(ptr::from_ref(self).cast_mut(), Release);
    }

    /// Stops all recording. It takes no lock, so a forked child may call it.
    pub fn turn_off() {
        CURRENT.0.store(ptr::null_mut(), Release);
    }

    /// Gives the memory back, once the run is over and its reader has finished.
    pub fn release(&self) {
        let _own = own_code::scope();
        self.blocks.release();
        self.sites.release();
        #[cfg(all(tuned, feature = "__c-library"))]
        self.script_sites.release();
        self.chosen.release();
        lock(&self.mappings).clear();
        let pools = {
            let mut rare = lock(&self.rare);
            rare.spare_desks = Vec::new();
            rare.arena.release();
            std::mem::take(&mut rare.pools)
        };
        pools.into_values().for_each(pools::Pool::release);
        self.ledger.release();
    }

    /// At the end of a run, what still waits for a pool is lost. The caller must be running our code.
    pub fn give_up_deferred(&self) {
        let rare = lock(&self.rare);
        let count: usize = rare.pools.values().map(|pool| pool.deferred_count()).sum();
        self.ledger
            .header
            .facts
            .missed_events
            .fetch_add(count as u64, Relaxed);
    }

    pub fn publish_footprint(&self) {
        let (facts, addresses) = (&self.ledger.header.facts, own_heap::addresses());
        facts.own_heap[0].store(addresses.start as u64, Relaxed);
        facts.own_heap[1].store(addresses.end as u64, Relaxed);
        facts.own_heap_bytes.store(own_heap::footprint(), Relaxed);
    }

    /// Stores a reason why the heap is partial: what was missed and how to see it, in whole sentences.
    pub fn note_blind_spot(&self, kind: BlindSpotKind, reason: &str) {
        let _own = own_code::scope();
        let spot = BlindSpot {
            kind: kind.into(),
            reason: reason.into(),
        };
        let noted = &mut lock(&self.rare).blind_spots;
        let of_its_kind = noted.iter().filter(|other| other.kind == spot.kind);
        if of_its_kind.count() < MAX_BLIND_SPOTS_OF_A_KIND && !noted.contains(&spot) {
            noted.push(spot.clone());
            if !self.ledger.write_journal(&Entry::BlindSpot(spot)) {
                self.ledger.note_missed();
            }
        }
    }

    /// A desk for the calling thread; `None` for want of memory.
    pub fn lend_desk(&'static self) -> Option<Box<Desk>> {
        let _own = own_code::scope();
        let mut rare = lock(&self.rare);
        rare.spare_desks
            .pop()
            .or_else(|| Desk::new(self, &mut rare.spare_seats))
    }

    pub fn take_back(&self, desk: Box<Desk>) {
        // In a forked child, the lock's holder may be gone.
        if process::is_forked_child() {
            return std::mem::forget(desk);
        }
        let _own = own_code::scope();
        if Self::current().is_some_and(|current| ptr::eq(current, self)) {
            lock(&self.rare).spare_desks.push(desk);
        } else {
            drop(desk);
        }
    }
}
