//! One pool's live blocks, in two generations.
//!
//! Most blocks die in the snapshot that they were born in, so the young have a small, roomy table that stays
//! in the cache however large the heap is. The old are packed tightly, in shards, so that neither growing
//! nor a baseline handles them all at once.

use super::table::{Block, Table, hash};
use heapline_proto::{columns::to_deltas, v1::Blocks};

const SHARD_BITS: u32 = 8;
/// Blocks this close share a shard, so that freeing neighbours, as programs do, stays in the cache.
const REGION_BITS: u32 = 16;
pub(super) const SHARDS: usize = 1 << SHARD_BITS;
const MIN_YOUNG_SLOTS: usize = 64;
/// A shard this small is not worth shrinking.
const SMALL_SHARD_SLOTS: usize = 128;
/// With this many young blocks it is time for a cut, to bound the roomy table.
const MAX_YOUNG: usize = 60_000;

#[derive(Default)]
pub(super) struct LiveBlocks {
    young: Table,
    /// Empty until a block survives.
    old: Vec<Table>,
    /// The old blocks removed since the last cut.
    reclaimed: Vec<u64>,
}

fn shard_of(address: u64) -> usize {
    (hash(address >> REGION_BITS << 4) >> (64 - SHARD_BITS)) as usize
}

/// A shard is between 53% and 80% full, so a block takes 30 to 45 bytes.
fn slots_for(blocks: usize) -> usize {
    blocks * 15 / 8 + 8
}

impl LiveBlocks {
    #[inline(always)]
    pub fn prefetch(&self, address: u64, may_be_old: bool) {
        self.young.prefetch(address);
        if may_be_old && let Some(shard) = self.old.get(shard_of(address)).filter(|shard| shard.len() > 0) {
            shard.prefetch(address);
        }
    }

    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.young.len() >= MAX_YOUNG
    }

    /// Returns a young block that had the address.
    #[inline(always)]
    pub fn insert(&mut self, block: Block) -> Option<Block> {
        // Emptier while it is small, where that costs little and shortens the probes.
        let spread = if self.young.slots() < 1 << 16 { 4 } else { 2 };
        if self.young.len() * spread >= self.young.slots() {
            self.young.resize((self.young.slots() * 2).max(MIN_YOUNG_SLOTS));
        }
        self.young.insert(block)
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.young.remove(address).or_else(|| {
            let block = self.old.get_mut(shard_of(address))?.remove(address)?;
            self.reclaimed.push(address);
            Some(block)
        })
    }

    pub fn remove_young(&mut self, address: u64) -> Option<Block> {
        self.young.remove(address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.young.iter().chain(self.old.iter().flat_map(Table::iter)).map(|block| block.address)
    }

    /// Ends a snapshot: the young grow old. Returns the reclaims and the survivors. An old block whose free was
    /// never seen gives way to the new one at its address, and is passed to `displaced`.
    pub fn cut(&mut self, mut displaced: impl FnMut(Block)) -> (Vec<u64>, Blocks) {
        let mut survivors = self.young.take_all();
        if self.young.take_high_water() * 32 < self.young.slots() && self.young.slots() > MIN_YOUNG_SLOTS {
            self.young.resize(self.young.slots() / 2);
        }
        if !survivors.is_empty() {
            self.old.resize_with(SHARDS, Table::default);
        }
        let mut arrivals = [0; SHARDS];
        for block in &survivors {
            arrivals[shard_of(block.address)] += 1;
        }
        for (shard, arrivals) in self.old.iter_mut().zip(arrivals) {
            let wanted = shard.len() + arrivals;
            if wanted * 5 > shard.slots() * 4 {
                shard.resize(slots_for(wanted));
            }
        }
        let columns = columns(&mut survivors);
        for (index, &block) in survivors.iter().enumerate() {
            if let Some(later) = survivors.get(index + 8) {
                self.old[shard_of(later.address)].prefetch(later.address);
            }
            if let Some(before) = self.old[shard_of(block.address)].insert(block) {
                self.reclaimed.push(before.address);
                displaced(before);
            }
        }
        let mut reclaimed = std::mem::take(&mut self.reclaimed);
        reclaimed.sort_unstable();
        (to_deltas(reclaimed), columns)
    }

    /// Gives back the room of shards that have stayed empty enough since the last call.
    pub fn shrink(&mut self) {
        for shard in &mut self.old {
            let high = shard.take_high_water();
            if high * 2 < shard.slots() && shard.slots() > SMALL_SHARD_SLOTS {
                shard.resize(slots_for(high));
            }
        }
    }

    pub fn old_in_shard(&self, shard: usize) -> impl Iterator<Item = Block> {
        self.old.get(shard).into_iter().flat_map(Table::iter)
    }
}

/// Sorts `blocks` by address, as the schema wants them.
pub(super) fn columns(blocks: &mut [Block]) -> Blocks {
    blocks.sort_unstable_by_key(|block| block.address);
    Blocks {
        address_delta: to_deltas(blocks.iter().map(|block| block.address)),
        size: blocks.iter().map(|block| block.size()).collect(),
        site: blocks.iter().map(|block| block.site()).collect(),
    }
}
