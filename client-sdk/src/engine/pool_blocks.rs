//! A pool's live blocks by address.
//!
//! A signal handler may jump out of any change, which would leave a library's hash table unsound. Here a block comes
//! or goes with one store, and the table is rebuilt only while signals are held.

use super::sheet::Kept;
use crate::{ledger::Recorded, own_code, own_heap, stack::mix};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

const FEW_SLOTS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub kept: Kept,
    pub type_name: u32,
    /// The last phase that marked the block, or during which it was born.
    pub phase: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Tag {
    Empty,
    Live,
    /// A search goes on past it.
    Gone,
}

#[derive(Default)]
pub(super) struct Blocks {
    /// Both have one length, which is a power of two or 0.
    tags: Vec<Tag>,
    slots: Vec<(u64, Block)>,
    /// At least as many as there are tags that are not empty.
    used: usize,
}

impl Blocks {
    /// The slots in which to look for an address, in order.
    #[inline(always)]
    fn path(&self, address: u64) -> impl Iterator<Item = usize> + use<> {
        let (first, length) = (
            mix(0x243f_6a88_85a3_08d3, address) as usize,
            self.tags.len(),
        );
        (0..length).map(move |step| first.wrapping_add(step) & (length - 1))
    }

    #[inline(always)]
    fn find(&self, address: u64) -> Option<usize> {
        self.path(address)
            .take_while(|&at| self.tags[at] != Tag::Empty)
            .find(|&at| self.tags[at] == Tag::Live && self.slots[at].0 == address)
    }

    pub fn get_mut(&mut self, address: u64) -> Option<&mut Block> {
        self.find(address).map(|at| &mut self.slots[at].1)
    }

    /// Makes room for one more block. `None` for want of memory.
    #[inline(always)]
    pub fn reserve(&mut self) -> Option<()> {
        if self.used * 8 < self.tags.len() * 5 {
            Some(())
        } else {
            self.rebuild(self.live().count())
        }
    }

    /// Adds a block whose address is not known, after [`Self::reserve`].
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) {
        if let Some(at) = self.path(address).find(|&at| self.tags[at] != Tag::Live) {
            self.used += usize::from(self.tags[at] == Tag::Empty);
            self.slots[at] = (address, block);
            compiler_fence(SeqCst);
            self.tags[at] = Tag::Live;
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.find(address).map(|at| self.vacate(at).1)
    }

    #[inline(always)]
    fn vacate(&mut self, at: usize) -> (u64, Block) {
        let ends_path = self.tags[(at + 1) & (self.tags.len() - 1)] == Tag::Empty;
        self.tags[at] = if ends_path { Tag::Empty } else { Tag::Gone };
        compiler_fence(SeqCst);
        self.used -= usize::from(ends_path);
        self.slots[at]
    }

    pub fn remove_if(
        &mut self,
        is_doomed: impl Fn(&Block) -> bool,
        mut removed: impl FnMut(u64, Block),
    ) {
        let mut before = 0;
        // Backwards, so that whole paths become empty.
        for at in (0..self.tags.len()).rev() {
            let tag = self.tags[at];
            before += usize::from(tag == Tag::Live);
            if tag == Tag::Gone || tag == Tag::Live && is_doomed(&self.slots[at].1) {
                let (address, block) = self.vacate(at);
                if tag == Tag::Live {
                    removed(address, block);
                }
            }
        }
        // A table that was once large would make every later reset slow.
        if self.tags.len() > 16 * before.max(FEW_SLOTS) {
            self.rebuild(before);
        }
    }

    fn live(&self) -> impl Iterator<Item = (u64, Block)> {
        let slots = self.tags.iter().zip(&self.slots);
        slots
            .filter(|(tag, _)| **tag == Tag::Live)
            .map(|(_, slot)| *slot)
    }

    /// Moves to a table that suits this many blocks, which are no fewer than it has.
    #[cold]
    fn rebuild(&mut self, blocks: usize) -> Option<()> {
        let _own = own_code::scope();
        let (mut next, length) = (
            Self::default(),
            (blocks * 2 + 1).next_power_of_two().max(FEW_SLOTS),
        );
        if length > self.tags.len() && own_heap::is_low() {
            return None;
        }
        next.tags.try_reserve_exact(length).ok()?;
        next.slots.try_reserve_exact(length).ok()?;
        let kept = Kept {
            block: Recorded::default(),
            place: 0,
            is_timed: false,
        };
        next.tags.resize(length, Tag::Empty);
        next.slots.resize(
            length,
            (
                0,
                Block {
                    kept,
                    type_name: 0,
                    phase: 0,
                },
            ),
        );
        self.live()
            .for_each(|(address, block)| next.insert(address, block));
        *self = next;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn agrees_with_a_map_as_it_grows_and_shrinks() {
        let (mut dice, mut blocks, mut map) = (
            fastrand::Rng::with_seed(1),
            Blocks::default(),
            BTreeMap::new(),
        );
        let kept = Kept {
            block: Recorded::default(),
            place: 0,
            is_timed: false,
        };
        for phase in 0..60_000 {
            let address = dice.u64(..[5000, 20][phase as usize / 10_000 % 2]) << 12;
            assert_eq!(
                blocks.remove(address).map(|block| block.phase),
                map.remove(&address)
            );
            if dice.u8(..4) > 0 {
                blocks.reserve().unwrap();
                blocks.insert(
                    address,
                    Block {
                        kept,
                        type_name: 0,
                        phase,
                    },
                );
                map.insert(address, phase);
            }
            if dice.u32(..2000) == 0 {
                let (mut removed, is_doomed) = (BTreeMap::new(), |born: u32| born % 8 != phase % 8);
                blocks.remove_if(
                    |block| is_doomed(block.phase),
                    |address, block| _ = removed.insert(address, block.phase),
                );
                assert_eq!(
                    removed,
                    map.extract_if(.., |_, born| is_doomed(*born)).collect()
                );
            }
        }
    }
}
