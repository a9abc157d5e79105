//! A hash table of live blocks at 24 bytes each, which can have any number of slots so that it stays full.

use crate::platform;

/// Sizes have 48 bits, sites 24, and times 56, which is over two years.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Block {
    pub address: u64,
    site_and_low_size: u64,
    born_and_high_size: u64,
}

impl Block {
    pub const MAX_SIZE: u64 = (1 << 48) - 1;

    #[inline(always)]
    pub fn new(address: u64, size: u64, site: u32, born_ns: u64) -> Self {
        Self {
            address,
            site_and_low_size: size << 24 | u64::from(site),
            born_and_high_size: born_ns << 8 | size >> 40,
        }
    }

    #[inline(always)]
    pub fn size(self) -> u64 {
        self.site_and_low_size >> 24 | (self.born_and_high_size & 0xff) << 40
    }

    #[inline(always)]
    pub fn site(self) -> u32 {
        self.site_and_low_size as u32 & 0xff_ffff
    }

    #[inline(always)]
    pub fn born_ns(self) -> u64 {
        self.born_and_high_size >> 8
    }

    /// Every block has a site, whereas a pool may well use address 0.
    #[inline(always)]
    fn is_vacant(self) -> bool {
        self.site_and_low_size == 0
    }
}

/// Spreads addresses that follow each other evenly, which collides less than chance would.
#[inline(always)]
pub(super) fn hash(address: u64) -> u64 {
    address.rotate_right(4).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Linear probing. The owner sees to it that a slot stays vacant.
#[derive(Default)]
pub(super) struct Table {
    slots: Box<[Block]>,
    len: usize,
    high_water: usize,
}

impl Table {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The most blocks that it has had since the last call.
    pub fn take_high_water(&mut self) -> usize {
        std::mem::replace(&mut self.high_water, self.len)
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    fn home(&self, address: u64) -> usize {
        ((u128::from(hash(address)) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    /// The slot that has `address`, or the vacant one where it belongs.
    #[inline(always)]
    fn probe(&self, address: u64) -> Option<(usize, Block)> {
        let mut slot = self.home(address);
        loop {
            let block = *self.slots.get(slot)?;
            if block.address == address || block.is_vacant() {
                return Some((slot, block));
            }
            slot = self.after(slot);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, address: u64) {
        let home = self.slots.as_ptr().wrapping_add(self.home(address));
        platform::prefetch(home);
        // A removal reads on to the first vacant slot, which is often in the next line.
        platform::prefetch(home.wrapping_byte_add(63));
    }

    /// Returns the block that had the address before.
    #[inline(always)]
    pub fn insert(&mut self, block: Block) -> Option<Block> {
        let (slot, before) = self.probe(block.address)?;
        self.slots[slot] = block;
        self.len += usize::from(before.is_vacant());
        self.high_water = self.high_water.max(self.len);
        (!before.is_vacant()).then_some(before)
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let (mut hole, block) = self.probe(address).filter(|(_, block)| !block.is_vacant())?;
        // Later blocks move up into the hole, unless that would put them before their home.
        let mut slot = self.after(hole);
        while !self.slots[slot].is_vacant() {
            let home = self.home(self.slots[slot].address);
            if slot.wrapping_sub(home) >= slot.wrapping_sub(hole) {
                self.slots[hole] = self.slots[slot];
                hole = slot;
            }
            slot = self.after(slot);
        }
        self.slots[hole] = Block::default();
        self.len -= 1;
        Some(block)
    }

    pub fn iter(&self) -> impl Iterator<Item = Block> {
        self.slots.iter().copied().filter(|block| !block.is_vacant())
    }

    pub fn take_all(&mut self) -> Vec<Block> {
        // Copying every slot and counting only the full ones avoids a branch that cannot be predicted.
        let mut blocks = vec![Block::default(); self.len + 1];
        let mut taken = 0;
        for slot in &mut self.slots {
            if taken == self.len {
                break;
            }
            blocks[taken] = std::mem::take(slot);
            taken += usize::from(!blocks[taken].is_vacant());
        }
        blocks.truncate(std::mem::take(&mut self.len));
        blocks
    }

    #[cold]
    pub fn resize(&mut self, slots: usize) {
        let before =
            std::mem::replace(self, Self { slots: vec![Block::default(); slots].into(), len: 0, ..*self });
        for block in before.iter() {
            self.insert(block);
        }
    }
}
