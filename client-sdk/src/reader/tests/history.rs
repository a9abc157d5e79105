//! Plays the program's threads, the reader and the writer, one step at a time.

use super::{
    addresses::{Addresses, any_size},
    model::{Block, Figures, Site},
    rig::{self, NAMES, Rig, SAMPLE_BYTES},
};
use crate::{
    engine::{Desk, NewBlock, Parked, PoolBlock, PoolChange},
    ledger::HeapMode,
};
use fastrand::Rng;
use heapline_proto::{
    HEAP_POOL, blocks_per_sample,
    v1::{HeapCommand, command},
};
use std::collections::{BTreeMap, BTreeSet};

const THREADS: usize = 4;
const POOLS: usize = 2;

/// A block that the program has. Its tag is 0 if it is not to be recorded.
#[derive(Clone, Copy)]
struct Held {
    block: Block,
    /// Tells it from all other blocks.
    serial: u64,
    is_sample: bool,
}

/// A realloc that is under way.
struct Resizing {
    old: Held,
    parked: Parked,
    new: Option<NewBlock>,
    block: Block,
    succeeds: bool,
}

struct Thread {
    desk: Box<Desk>,
    resizing: Option<Resizing>,
    /// The serial numbers of what its last event in the heap allocated, and its last in a pool.
    newest: [Option<u64>; 2],
    /// The address of that block in the heap, and how many readings came before it.
    newest_at: (u64, u32),
    allocated: (u64, u64),
    /// Each open zone's token, and what the thread had allocated before it.
    open_zones: Vec<(u64, (u64, u64))>,
}

#[derive(Default)]
struct Pool {
    model: Figures,
    blocks: BTreeMap<u64, Held>,
    /// The addresses that a sweep would keep.
    marked: Option<BTreeSet<u64>>,
}

pub struct History {
    seed: u64,
    dice: Rng,
    rig: Rig,
    threads: Vec<Thread>,
    addresses: Addresses,
    heap: Vec<Held>,
    model: Figures,
    pools: [Pool; POOLS],
    frames: u64,
    zones: BTreeMap<u64, Vec<(u64, u64)>>,
    serial: u64,
    readings: u32,
    /// Frees that may pass for temporary. The thread's last block was freed by another, and once the reader had let its
    /// record go, this one got its address, and perhaps that record too.
    lookalikes: BTreeMap<Site, u64>,
    /// The thread that has the heap to itself for so many more events.
    alone: (usize, u32),
    /// Few sizes bring the heap back to its very peak, and few tags make rows that many blocks share.
    has_few_sizes: bool,
    tags: u32,
}

impl History {
    pub fn new(seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let rig = Rig::new([600, 4000, 1 << 24, 1 << 24][dice.usize(..4)]);
        let thread = |id| Thread {
            desk: rig::desk_of(rig.engine, id),
            resizing: None,
            newest: [None; 2],
            newest_at: (0, 0),
            allocated: (0, 0),
            open_zones: Vec::new(),
        };
        Self {
            seed,
            threads: (0..THREADS).map(thread).collect(),
            rig,
            addresses: Addresses::new(dice.bool()),
            heap: Vec::new(),
            model: Figures::default(),
            pools: Default::default(),
            frames: 0,
            zones: BTreeMap::new(),
            serial: 0,
            readings: 0,
            lookalikes: BTreeMap::new(),
            alone: (0, dice.u32(..40)),
            has_few_sizes: dice.bool(),
            tags: [2, 6, NAMES][dice.usize(..3)],
            dice,
        }
    }

    pub fn step(&mut self) {
        match self.dice.u32(..400) {
            0..12 => self.rig.cut(),
            12..28 => {
                self.readings += 1;
                self.rig.read();
            }
            28..40 => _ = self.rig.send(),
            40 if self.seed.is_multiple_of(2) => self.rig.reconnect(self.dice.bool()),
            41..43 if self.seed.is_multiple_of(3) => {
                let mode = self.dice.i32(1..=3);
                self.rig.story.command(command::Kind::Heap(HeapCommand {
                    mode,
                    duration_ns: 0,
                }));
            }
            // Long enough for the thread to go solo.
            43 if self.alone.1 == 0 => self.alone = (self.dice.usize(..THREADS), 350),
            _ => self.program_step(),
        }
    }

    pub fn program_step(&mut self) {
        let thread = match self.alone.1.checked_sub(1) {
            Some(left) => {
                self.alone.1 = left;
                self.alone.0
            }
            None => self.dice.usize(..THREADS),
        };
        if self.threads[thread].resizing.is_some() {
            return self.finish_realloc(thread);
        }
        match self.dice.u32(..if self.alone.1 > 0 { 68 } else { 100 }) {
            0..28 => self.allocate(thread),
            28..56 => self.free(thread),
            56..68 => self.begin_realloc(thread),
            68..71 => self.end_frame(thread),
            71..77 => self.change_zone(thread),
            _ => self.change_pool(thread),
        }
    }

    pub fn end_frame(&mut self, thread: usize) {
        self.finish_realloc(thread);
        self.frames += 1;
        self.threads[thread].desk.end_frame();
    }

    /// A block that has no address yet. Some are ignored.
    fn any_block(&mut self) -> Block {
        Block {
            address: 0,
            size: if self.has_few_sizes {
                24 * self.dice.u64(1..3)
            } else {
                any_size(&mut self.dice).max(1)
            },
            site: (
                if self.dice.u8(..20) == 0 {
                    0
                } else {
                    self.dice.u32(1..=self.tags)
                },
                0,
            ),
            count: 1,
        }
    }

    fn site(&mut self, thread: usize, pool: u32, block: Block) -> u32 {
        match block.site.0 {
            0 => 0,
            tag => rig::site(&mut self.threads[thread].desk, pool, tag),
        }
    }

    /// A block of the heap, and what the hook would make of it in the present mode.
    fn plan(&mut self, thread: usize) -> (Block, Option<NewBlock>) {
        let mut block = self.any_block();
        let is_sample = match self.rig.engine.controls.heap().mode() {
            HeapMode::Exact => false,
            HeapMode::Sampled if self.dice.bool() => true,
            _ => {
                return (
                    Block {
                        site: (0, 0),
                        ..block
                    },
                    None,
                );
            }
        };
        if is_sample {
            block.count = blocks_per_sample(SAMPLE_BYTES, block.size);
        }
        let (site, spacing) = (self.site(thread, HEAP_POOL, block), self.addresses.spacing);
        (
            block,
            Some(NewBlock {
                address: 0,
                size: block.size,
                site,
                is_sample,
                spacing,
            }),
        )
    }

    fn hold(&mut self, block: Block, is_sample: bool) -> Held {
        self.serial += 1;
        Held {
            block,
            serial: self.serial,
            is_sample,
        }
    }

    /// Gives a planned block its address, and tells the model.
    fn obtain(
        &mut self,
        thread: usize,
        mut block: Block,
        new: Option<NewBlock>,
        is_realloc: bool,
    ) -> Option<NewBlock> {
        block.address = self.addresses.take(block.size);
        let held = self.hold(block, new.is_some_and(|new| new.is_sample));
        self.heap.push(held);
        let (new, thread) = (new?, &mut self.threads[thread]);
        (thread.newest[0], thread.newest_at) = (Some(held.serial), (block.address, self.readings));
        if block.site.0 != 0 {
            self.model.allocate(block, is_realloc);
            thread.allocated.0 += block.count;
            thread.allocated.1 += block.count * block.size;
        }
        Some(NewBlock {
            address: block.address,
            ..new
        })
    }

    fn allocate(&mut self, thread: usize) {
        let (block, new) = self.plan(thread);
        if let Some(new) = self.obtain(thread, block, new, false) {
            rig::allocate(&mut self.threads[thread].desk, new);
        }
    }

    /// One of the heap's blocks, often the last, and its size if the caller would know that.
    fn pick(&mut self) -> Option<(Held, Option<u64>)> {
        let last = self.heap.len().checked_sub(1)?;
        let held = self.heap.remove(if self.dice.bool() {
            last
        } else {
            self.dice.usize(..=last)
        });
        Some((held, self.dice.bool().then_some(held.block.size)))
    }

    fn free_in_model(&mut self, thread: usize, held: Held) {
        let (newest, (address, readings)) = (
            self.threads[thread].newest[0].take(),
            self.threads[thread].newest_at,
        );
        let is_temporary = newest == Some(held.serial);
        if held.block.site.0 != 0 {
            if newest.is_some()
                && !is_temporary
                && address == held.block.address
                && readings < self.readings
            {
                *self.lookalikes.entry(held.block.site).or_default() += 1;
            }
            self.model.free(held.block, is_temporary && !held.is_sample);
        }
    }

    fn free(&mut self, thread: usize) {
        let Some((held, size)) = self.pick() else {
            return;
        };
        self.free_in_model(thread, held);
        self.threads[thread]
            .desk
            .freeing(held.block.address, size, self.addresses.spacing);
        self.addresses.release(held.block.address);
    }

    /// The old address is free for the others at once.
    fn begin_realloc(&mut self, thread: usize) {
        let Some((old, size)) = self.pick() else {
            return;
        };
        let ((block, new), succeeds) = (self.plan(thread), self.dice.u8(..5) > 0);
        let thread = &mut self.threads[thread];
        let parked = thread
            .desk
            .park(old.block.address, size, self.addresses.spacing);
        if succeeds {
            self.addresses.release(old.block.address);
        }
        thread.resizing = Some(Resizing {
            old,
            parked,
            new,
            block,
            succeeds,
        });
    }

    fn finish_realloc(&mut self, thread: usize) {
        let Some(Resizing {
            old,
            parked,
            new,
            block,
            succeeds,
        }) = self.threads[thread].resizing.take()
        else {
            return;
        };
        if succeeds {
            self.free_in_model(thread, old);
            let new = self.obtain(thread, block, new, true);
            self.threads[thread].desk.commit(parked, new);
        } else {
            self.heap.push(old);
            self.threads[thread]
                .desk
                .restore(parked, self.addresses.spacing);
        }
    }

    fn change_zone(&mut self, id: usize) {
        let thread = &mut self.threads[id];
        let now = thread.allocated;
        match thread.open_zones.pop_if(|_| self.dice.u8(..3) > 0) {
            Some((token, before)) => {
                thread.desk.end_zone(token);
                self.zones
                    .entry(id as u64)
                    .or_default()
                    .push((now.0 - before.0, now.1 - before.1));
            }
            None => thread
                .open_zones
                .push((thread.desk.begin_zone(1, None), now)),
        }
    }

    fn change_pool(&mut self, thread: usize) {
        let (index, address) = (
            self.dice.usize(..POOLS),
            self.dice.u64(..8) * (u64::MAX / 7),
        );
        let pool = &mut self.pools[index];
        let change = match self.dice.u8(..24) {
            0..12 => return self.allocate_in_pool(thread, index, address),
            12..19 => {
                self.free_in_pool(thread, index, address);
                PoolChange::Free(address)
            }
            19 => {
                pool.marked = Some(BTreeSet::new());
                PoolChange::BeginMarking
            }
            20 | 21 => {
                pool.marked.get_or_insert_default().insert(address);
                PoolChange::Mark(address)
            }
            22 => {
                if let Some(marked) = pool.marked.take() {
                    self.keep_in_pool(thread, index, &marked);
                }
                PoolChange::Sweep
            }
            _ => {
                self.keep_in_pool(thread, index, &BTreeSet::new());
                PoolChange::Reset
            }
        };
        self.threads[thread]
            .desk
            .change_pool_by(index as u32 + 1, change, true);
    }

    fn allocate_in_pool(&mut self, thread: usize, index: usize, address: u64) {
        let (id, mut block) = (
            index as u32 + 1,
            Block {
                address,
                ..self.any_block()
            },
        );
        let (site, type_name, old) = (
            self.site(thread, id, block),
            self.dice.u32(..3),
            self.dice.u64(..8) * (u64::MAX / 7),
        );
        let kind = [
            PoolBlock::Plain,
            PoolBlock::Typed(type_name),
            PoolBlock::Replaces(old),
        ][self.dice.usize(..3)];
        let desk = &mut self.threads[thread].desk;
        desk.pool_allocated(id, (address, block.size), site, kind, true);
        block.site.1 = match kind {
            PoolBlock::Plain => {
                if self.dice.bool() {
                    self.rig.cut();
                }
                desk.change_pool_by(id, PoolChange::SetType { address, type_name }, true);
                type_name
            }
            PoolBlock::Typed(_) => type_name,
            PoolBlock::Replaces(_) => self
                .free_in_pool(thread, index, old)
                .map_or(0, |old| old.site.1),
        };
        self.threads[thread].newest[1] = None;
        self.free_in_pool(thread, index, address);
        if site != 0 {
            let (held, pool) = (self.hold(block, false), &mut self.pools[index]);
            pool.model
                .allocate(block, matches!(kind, PoolBlock::Replaces(_)));
            pool.blocks.insert(address, held);
            pool.marked
                .iter_mut()
                .for_each(|marked| _ = marked.insert(address));
            self.threads[thread].newest[1] = Some(held.serial);
        }
    }

    fn free_in_pool(&mut self, thread: usize, index: usize, address: u64) -> Option<Block> {
        let (newest, pool) = (
            self.threads[thread].newest[1].take(),
            &mut self.pools[index],
        );
        let held = pool.blocks.remove(&address)?;
        pool.model.free(held.block, newest == Some(held.serial));
        Some(held.block)
    }

    fn keep_in_pool(&mut self, thread: usize, index: usize, kept: &BTreeSet<u64>) {
        let Pool { model, blocks, .. } = &mut self.pools[index];
        self.threads[thread].newest[1] = None;
        for (_, held) in blocks.extract_if(.., |address, _| !kept.contains(address)) {
            model.free(held.block, false);
        }
    }

    pub fn check(mut self) {
        (0..THREADS).for_each(|thread| self.finish_realloc(thread));
        self.rig.finish();
        let listener = &mut self.rig.listener;
        for (site, &count) in &self.lookalikes {
            let heard = listener.pools[&HEAP_POOL].figures.sites[site].temporaries;
            let exact = &mut self.model.sites.get_mut(site).unwrap().temporaries;
            *exact = heard.clamp(*exact, *exact + count);
        }
        let heap = (&self.model, self.heap.iter().collect::<Vec<_>>());
        let pools = self
            .pools
            .iter()
            .map(|pool| (&pool.model, pool.blocks.values().collect()));
        for (id, (model, live)) in (0..).zip([heap].into_iter().chain(pools)) {
            let heard = listener.pools.entry(id).or_default();
            heard.assert_has(
                live.iter()
                    .map(|held| held.block)
                    .filter(|block| block.site.0 != 0),
                model,
            );
            assert_eq!(heard.figures.peak, model.peak, "pool {id}");
        }
        assert_eq!(listener.frames, self.frames);
        if !listener.has_lost_snapshots {
            assert_eq!(listener.zones, self.zones);
        }
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.seed);
        }
    }
}
