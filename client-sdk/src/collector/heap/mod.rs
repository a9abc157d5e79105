//! The live blocks and per-site figures of the heap and of the program's own pools.

mod block;
mod blocks;
mod histograms;
mod ids;
mod pool;
mod radix;
mod report;
mod sites;
mod table;
mod vacancies;

pub(super) use report::{AtCut, ShareCursor};

use super::{merge::Merged, timebase::StampWindow};
use crate::{rings::Event, tables};
use block::{Block, Identity};
use heapline_proto::HEAP_POOL;
use pool::Pool;
use rustc_hash::{FxHashMap, FxHashSet};
use sites::{Sites, SizesBefore};

/// Up to this many blocks and sites stay in the cache without prefetching.
const CACHED_BLOCKS: table::Place = 2048;
const CACHED_SITES: usize = 1024;
/// With this many sites, even that of a block that was born a moment ago may have left the cache.
const MANY_SITES: usize = 1 << 16;

/// What the next heap or pool event of a thread depends on.
#[derive(Default)]
pub(super) struct ThreadHeap {
    /// The block that the thread's last heap event allocated.
    newest: Identity,
    newest_in_pool: Option<PoolAllocation>,
    next_type: u32,
    next_replaces: Option<u64>,
    /// The thread's allocations on the heap so far.
    pub allocations: u64,
    pub allocated_bytes: u64,
}

#[derive(Clone, Copy)]
struct PoolAllocation {
    pool: usize,
    block: Block,
    /// The site before it had a type.
    plain_site: u32,
    is_realloc: bool,
    peak_before: u64,
    sizes_before: SizesBefore,
}

/// A thread whose events count.
pub(super) trait AsThreadHeap {
    fn as_thread_heap(&mut self) -> Option<&mut ThreadHeap>;
}

/// The loop of [`Heap::fold_plain`]. It is a function of its own, so that the compiler knows that its arguments do
/// not overlap.
#[inline(never)]
fn fold_plain(
    heap: &mut Pool,
    sites: &mut Sites,
    threads: &mut [impl AsThreadHeap],
    events: &[Merged],
    window: &mut StampWindow,
) -> usize {
    if heap.sample_bytes != 0 {
        return 0;
    }
    let stops = |merged: &Merged| {
        let Some(thread) = threads[merged.ring].as_thread_heap() else {
            return true;
        };
        let Some(time_ns) = window.pass(merged.stamp) else {
            return true;
        };
        match Event::unpack_common(merged.event) {
            Some(Event::Alloc {
                address,
                size: size @ ..=0xffff_ffff,
                site,
            }) => {
                thread.allocate(heap, sites, Block::new(address, size, site, time_ns), false);
            }
            Some(Event::Free { address }) => {
                _ = heap.free(sites, address, time_ns, std::mem::take(&mut thread.newest))
            }
            _ => return true,
        }
        false
    };
    events.iter().position(stops).unwrap_or(events.len())
}

impl ThreadHeap {
    #[inline(always)]
    fn allocate(&mut self, heap: &mut Pool, sites: &mut Sites, block: Block, is_realloc: bool) {
        self.newest = Identity::default();
        if block.site() != 0 {
            let count = heap.allocate(sites, block, is_realloc);
            self.newest = block.into();
            self.allocations += count;
            self.allocated_bytes = self.allocated_bytes.wrapping_add(block.size() * count);
        } else {
            heap.count_ignored(block.size());
        }
    }

    /// When the thread made a pool allocation whose type may be about to follow.
    pub fn awaits_type_since(&self) -> Option<u64> {
        self.newest_in_pool
            .filter(|newest| newest.block.site() == newest.plain_site)
            .map(|newest| newest.block.born_ns())
    }
}

pub(super) struct Heap {
    /// The heap comes first.
    pools: Vec<Pool>,
    pool_indexes: FxHashMap<u32, usize>,
    sites: Sites,
    /// The ring and old address of each realloc under way. The block stays live until the realloc commits, or
    /// until another thread is given its address, which shows that it will.
    parked: Vec<(usize, u64)>,
}

impl Heap {
    pub fn new() -> Self {
        Self {
            pools: vec![Pool::new(0, HEAP_POOL)],
            pool_indexes: FxHashMap::default(),
            sites: Sites::default(),
            parked: Vec::new(),
        }
    }

    pub fn expect_samples(&mut self, sample_bytes: u64) {
        self.pools[0].sample_bytes = sample_bytes;
    }

    /// Gets the cache ready for events with these addresses and sites. Each pass fetches what the next one reads,
    /// so that the misses of many events overlap.
    #[inline(always)]
    pub fn prefetch(&self, events: impl Iterator<Item = (u64, u32)> + Clone) {
        let table = &self.pools[0].blocks.table;
        if table.places() <= CACHED_BLOCKS && self.sites.limit() <= CACHED_SITES {
            return;
        }
        for (address, site) in events.clone() {
            table.prefetch_bucket(address);
            self.sites.prefetch(site);
        }
        events
            .clone()
            .for_each(|(address, _)| table.prefetch_block(address));
        if self.sites.limit() > MANY_SITES {
            events.for_each(|(address, _)| self.sites.prefetch(table.likely_site(address)));
        }
    }

    /// The heap has so many young blocks that it is time for a cut.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.pools[0].blocks.is_crowded()
    }

    #[inline(always)]
    pub fn allocate(
        &mut self,
        thread: &mut ThreadHeap,
        address: u64,
        size: u64,
        site: u32,
        is_realloc: bool,
        time_ns: u64,
    ) {
        if !self.parked.is_empty() {
            self.settle_parked(
                |&(_, parked)| parked == address,
                time_ns,
                Identity::default(),
            );
        }
        thread.allocate(
            &mut self.pools[0],
            &mut self.sites,
            Block::new(address, size, site, time_ns),
            is_realloc,
        );
    }

    /// Folds events for as long as they are allocations and frees within `window`, and returns how many. It does what
    /// [`Self::allocate`] and [`Self::free`] would, with less to look up for each.
    pub fn fold_plain(
        &mut self,
        threads: &mut [impl AsThreadHeap],
        events: &[Merged],
        window: &mut StampWindow,
    ) -> usize {
        let heap = &mut self.pools[0];
        if self.parked.is_empty() {
            fold_plain(heap, &mut self.sites, threads, events, window)
        } else {
            0
        }
    }

    /// An unknown block is one from before the run, or one that was ignored.
    #[inline(always)]
    pub fn free(&mut self, thread: &mut ThreadHeap, address: u64, time_ns: u64) {
        self.pools[0].free(
            &mut self.sites,
            address,
            time_ns,
            std::mem::take(&mut thread.newest),
        );
    }

    pub fn park(&mut self, ring: usize, address: u64) {
        self.parked.push((ring, address));
    }

    pub fn restore(&mut self, ring: usize) {
        self.parked.retain(|&(parker, _)| parker != ring);
    }

    /// The free half of a realloc that has succeeded.
    pub fn commit(&mut self, ring: usize, thread: &ThreadHeap, time_ns: u64) {
        self.settle_parked(|&(parker, _)| parker == ring, time_ns, thread.newest);
    }

    #[inline(never)]
    fn settle_parked(
        &mut self,
        is_settled: impl FnMut(&(usize, u64)) -> bool,
        time_ns: u64,
        newest: Identity,
    ) {
        if let Some(at) = self.parked.iter().position(is_settled) {
            let (_, address) = self.parked.swap_remove(at);
            self.pools[0].free(&mut self.sites, address, time_ns, newest);
        }
    }

    fn pool_index(&mut self, id: u32) -> usize {
        *self.pool_indexes.entry(id).or_insert_with(|| {
            self.pools.push(Pool::new(self.pools.len(), id));
            self.pools.len() - 1
        })
    }

    /// Takes the events of the program's own pools, and ignores any other.
    pub fn fold_pool_event(&mut self, thread: &mut ThreadHeap, event: Event, time_ns: u64) {
        match event {
            Event::PoolNextType { type_name } => thread.next_type = type_name,
            Event::PoolNextReplaces { address } => thread.next_replaces = Some(address),
            Event::PoolAlloc {
                pool,
                address,
                size,
                site,
            } => {
                let pool = self.pool_index(pool);
                self.allocate_in_pool(thread, pool, Block::new(address, size, site, time_ns));
            }
            Event::PoolSetType {
                pool,
                address,
                type_name,
            } => {
                let pool = self.pool_index(pool);
                if let Some(newest) = thread
                    .newest_in_pool
                    .as_mut()
                    .filter(|newest| newest.pool == pool && newest.block.address() == address)
                {
                    let site = tables::site_with_type(newest.plain_site, type_name);
                    let sizes_before = self.sites.sizes_before(site);
                    let moved = self.pools[pool].reassign(
                        &mut self.sites,
                        newest.block,
                        site,
                        newest.is_realloc,
                        newest.peak_before,
                    );
                    if let Some(moved) = moved.filter(|_| site != newest.block.site()) {
                        self.sites
                            .restore_sizes(newest.block.site(), newest.sizes_before);
                        (newest.block, newest.sizes_before) = (moved, sizes_before);
                    }
                }
            }
            Event::PoolFree { pool, address } => {
                let pool = self.pool_index(pool);
                let newest = thread
                    .newest_in_pool
                    .take()
                    .map(|newest| newest.block.into())
                    .unwrap_or_default();
                self.pools[pool].free(&mut self.sites, address, time_ns, newest);
            }
            Event::PoolReset { pool } => {
                let pool = self.pool_index(pool);
                self.pools[pool].free_all_but(&mut self.sites, &FxHashSet::default(), time_ns);
            }
            Event::PoolBeginMarking { pool } => {
                let pool = self.pool_index(pool);
                self.pools[pool].marked = Some(FxHashSet::default());
            }
            Event::PoolMark { pool, address } => {
                let pool = self.pool_index(pool);
                self.pools[pool]
                    .marked
                    .get_or_insert_default()
                    .insert(address);
            }
            Event::PoolSweep { pool } => {
                let pool = self.pool_index(pool);
                if let Some(marked) = self.pools[pool].marked.take() {
                    self.pools[pool].free_all_but(&mut self.sites, &marked, time_ns);
                }
            }
            _ => {}
        }
    }

    fn allocate_in_pool(&mut self, thread: &mut ThreadHeap, index: usize, plain: Block) {
        let (pool, sites, time_ns) = (&mut self.pools[index], &mut self.sites, plain.born_ns());
        let newest = thread
            .newest_in_pool
            .take()
            .map(|newest| newest.block.into())
            .unwrap_or_default();
        let replaces = thread.next_replaces.take();
        let replaced = replaces.and_then(|address| pool.free(sites, address, time_ns, newest));
        let type_name = replaced.map_or(std::mem::take(&mut thread.next_type), |block| {
            tables::type_of(block.site())
        });
        if plain.site() == 0 {
            pool.free(sites, plain.address(), time_ns, Identity::default());
            return;
        }
        let block = Block::new(
            plain.address(),
            plain.size(),
            tables::site_with_type(plain.site(), type_name),
            time_ns,
        );
        let (is_realloc, peak_before) = (replaces.is_some(), pool.totals.peak_bytes);
        let sizes_before = sites.sizes_before(block.site());
        pool.allocate(sites, block, is_realloc);
        thread.newest_in_pool = Some(PoolAllocation {
            pool: index,
            block,
            plain_site: plain.site(),
            is_realloc,
            peak_before,
            sizes_before,
        });
        // What is born during a mark phase cannot have been found by it.
        if let Some(marked) = &mut pool.marked {
            marked.insert(block.address());
        }
    }
}
