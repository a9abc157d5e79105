//! One pool's live blocks, and which of them have come and gone since the last cut.

use super::{
    block::Block,
    radix,
    report::NoOpenChanges,
    table::{Place, Table},
};
use heapline_proto::{columns::to_deltas, v1::Blocks};
use std::{mem::take, ops::Range};

/// With this many survivors or reclaims in store it is time for a cut, to bound the memory that it takes.
/// The last batch may overshoot, and must not double the buffers.
const MAX_CHANGES: usize = (1 << 18) - 256;
/// A table this small is not worth shrinking.
const FEW_PLACES: usize = if cfg!(test) { 1 } else { 1 << 14 };

#[derive(Default)]
pub(super) struct LiveBlocks {
    pub table: Table,
    /// Blocks born after this time belong to the open snapshot.
    cut_ns: u64,
    /// The places that young blocks have had, once each.
    young: Vec<Place>,
    /// The addresses of older blocks that have been removed.
    reclaimed: Vec<u64>,
    /// The last cut's columns, since fresh memory would cost more than filling them does.
    spare: Blocks,
    /// How many blocks survived the last cut.
    old: usize,
    /// No more blocks than this have been live at once since the last [`Self::shrink`].
    most: usize,
    most_changes: usize,
}

impl LiveBlocks {
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.young.len().max(self.reclaimed.len()) >= MAX_CHANGES
    }

    #[inline(always)]
    pub fn is_young(&self, block: Block) -> bool {
        block.born_ns() > self.cut_ns
    }

    /// Adds a young block, whose address no other has.
    #[inline(always)]
    pub fn insert(&mut self, block: Block) {
        let (place, before) = self.table.insert(block);
        if !self.is_young(before) {
            self.young.push(place);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.table.remove(address)?;
        if !self.is_young(block) {
            self.reclaimed.push(address);
        }
        Some(block)
    }

    /// The live blocks among `places`, each with its own.
    pub fn within(&self, places: Range<Place>) -> impl Iterator<Item = (Place, Block)> {
        let places = places.start..places.end.min(self.table.places());
        places
            .map(|place| (place, self.table.at(place)))
            .filter(|(_, block)| block.is_live())
    }

    /// Ends a snapshot, after which no block is born at `end_ns` or before. Returns the reclaims and the survivors.
    pub fn cut(&mut self, end_ns: u64) -> (Vec<u64>, Blocks) {
        self.cut_ns = end_ns;
        self.most = self.most.max(self.old + self.young.len());
        self.most_changes = self
            .most_changes
            .max(self.young.len())
            .max(self.reclaimed.len());
        let (mut reclaimed, mut survivors) = (take(&mut self.reclaimed), take(&mut self.spare));
        survivors.address_delta.resize(reclaimed.len(), 0);
        radix::sort(&mut reclaimed, &mut survivors.address_delta, 0);
        let reclaimed = to_deltas(reclaimed);
        survivors.site = take(&mut self.young);
        self.fill_columns(&mut survivors, |_| {});
        self.old = self.old + survivors.site.len() - reclaimed.len();
        (reclaimed, survivors)
    }

    /// Takes back what [`Self::cut`] has just returned.
    pub fn recycle(&mut self, reclaimed: Vec<u64>, mut survivors: Blocks) {
        (self.reclaimed, self.young, self.spare) =
            (reclaimed, take(&mut survivors.site), survivors);
        self.reclaimed.clear();
        self.young.clear();
    }

    /// Gives room back that has not been needed since the last call.
    pub fn shrink(&mut self, _: &NoOpenChanges) {
        let most = std::mem::replace(&mut self.most, self.old);
        if self.table.places() as usize > FEW_PLACES.max(most * 3 / 2) {
            self.table.compact();
        }
        if self.young.capacity().max(self.reclaimed.capacity()) > 4 * take(&mut self.most_changes) {
            self.recycle(Vec::new(), Blocks::default());
        }
    }

    /// Given places in `blocks.site`, makes the columns of the blocks that are live there: by address, as the
    /// schema wants them. `visit` sees each in that order.
    pub fn fill_columns(&self, blocks: &mut Blocks, mut visit: impl FnMut(Block)) {
        let Blocks {
            address_delta,
            size: sizes,
            site: sites,
        } = blocks;
        let (places, keys) = (&mut *sites, &mut *sizes);
        keys.resize(places.len(), 0);
        let mut live = 0;
        for at in 0..places.len() {
            let block = self.table.at(places[at]);
            (places[live], keys[live]) = (places[at], block.address());
            live += usize::from(block.is_live());
        }
        places.truncate(live);
        keys.truncate(live);
        address_delta.resize(live, 0);
        self.sort_places(places, keys, address_delta);
        for ((address, size), site) in address_delta.iter_mut().zip(sizes).zip(sites) {
            let block = self.table.at(*size as Place);
            (*address, *size, *site) = (block.address(), block.size(), block.site());
            visit(block);
        }
        *address_delta = to_deltas(take(address_delta));
    }

    /// Replaces `keys`, the addresses at `places`, with the places in the order of those addresses.
    fn sort_places(&self, places: &[Place], keys: &mut [u64], scratch: &mut [u64]) {
        let varying = keys
            .iter()
            .fold(0, |bits, address| bits | address ^ keys[0]);
        let index_bits = usize::BITS - places.len().leading_zeros();
        if varying.leading_zeros() + varying.trailing_zeros() < index_bits {
            // Only a pool's own numbering can leave no room for an index beside the address.
            keys.iter_mut()
                .zip(places)
                .for_each(|(key, &place)| *key = place.into());
            return keys.sort_unstable_by_key(|&place| self.table.at(place as Place).address());
        }
        for (index, key) in (0..).zip(&mut *keys) {
            *key = (*key & varying).unbounded_shl(varying.leading_zeros()) | index;
        }
        radix::sort(keys, scratch, index_bits);
        for key in keys {
            *key = places[*key as usize & ((1 << index_bits) - 1)].into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heapline_proto::columns::from_deltas;

    #[test]
    fn survivors_and_reclaims_come_in_order_whatever_the_addresses() {
        let spreads: [fn(u64) -> u64; 3] = [
            |number| 0x5555_0000_0000 + number * 7919 % 3001 * 48,
            |number| {
                [0x5555_0000_0000, 0x7fff_0000_0008][number as usize % 2] + (3000 - number) * 16
            },
            |number| fastrand::Rng::with_seed(number).u64(..),
        ];
        for address in spreads {
            let mut blocks = LiveBlocks::default();
            let mut rows: Vec<_> = (0..3000)
                .map(|number| (address(number), number, number as u32 + 1))
                .collect();
            rows.iter().for_each(|&(address, size, site)| {
                blocks.insert(Block::new(address, size, site, 5))
            });
            let (
                _,
                Blocks {
                    address_delta,
                    size,
                    site,
                },
            ) = blocks.cut(5);
            rows.iter()
                .for_each(|&(address, ..)| _ = blocks.remove(address));
            rows.sort_unstable();
            let survivors = from_deltas(&address_delta)
                .zip(size)
                .zip(site)
                .map(|((a, b), c)| (a, b, c));
            assert!(survivors.eq(rows.iter().copied()));
            assert_eq!(blocks.cut(6).0, address_delta);
        }
    }
}
