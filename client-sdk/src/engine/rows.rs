//! Finds one thread's rows of the open epoch.

use crate::{ledger::Row, own_code};
use std::sync::atomic::Ordering::Relaxed;

const FEW_SLOTS: usize = 128;

type Slot = Option<&'static Row>;

pub(super) struct Rows {
    /// The row that was used last among those of the sites with these low bits of their ids; none if they have none.
    /// Sites are numbered in the order of their first use, so those that are used together are neighbours here.
    latest: Table<Slot>,
    /// The rows that have ever had to give way there, by a hash of their keys.
    displaced: Table<(u32, Slot)>,
}

/// Its length is a power of two.
struct Table<T> {
    slots: Vec<T>,
    count: usize,
}

impl<T: Copy + Default> Table<T> {
    fn new() -> Self {
        Self {
            slots: vec![T::default(); FEW_SLOTS],
            count: 0,
        }
    }

    fn is_full(&self) -> bool {
        self.count * 2 > self.slots.len()
    }

    /// Swaps the slots for more and empty ones, and returns the old. `None` for want of memory.
    fn enlarge(&mut self) -> Option<Vec<T>> {
        let (mut larger, length) = (
            Vec::new(),
            self.slots.len() * if self.slots.len() < 1 << 14 { 4 } else { 2 },
        );
        larger.try_reserve_exact(length).ok()?;
        larger.resize(length, T::default());
        Some(std::mem::replace(&mut self.slots, larger))
    }

    /// A table that was mostly empty shrinks, so that short epochs stay cheap.
    fn clear(&mut self) {
        if std::mem::take(&mut self.count) * 16 < self.slots.len() {
            self.slots.truncate((self.slots.len() / 2).max(FEW_SLOTS));
        }
        self.slots.fill(T::default());
    }
}

impl Table<Slot> {
    #[inline]
    fn of_key(&mut self, key: u32) -> &mut Slot {
        let at = Row::split_key(key).0 as usize & (self.slots.len() - 1);
        &mut self.slots[at]
    }
}

impl Table<(u32, Slot)> {
    /// The key's slot, or the empty one where it belongs.
    #[inline]
    fn of_key(&mut self, key: u32) -> &mut (u32, Slot) {
        let mask = self.slots.len() - 1;
        let mut at = (u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & mask;
        while self.slots[at].0 != key && self.slots[at].0 != 0 {
            at = (at + 1) & mask;
        }
        &mut self.slots[at]
    }
}

impl Rows {
    pub fn new() -> Self {
        Self {
            latest: Table::new(),
            displaced: Table::new(),
        }
    }

    /// Most likely a row of this site.
    #[inline]
    pub fn latest(&self, site: u32) -> Slot {
        let slots = &self.latest.slots;
        *slots.get(site as usize & slots.len().wrapping_sub(1))?
    }

    #[inline]
    pub fn find_or_add(&mut self, key: u32, add: impl FnOnce() -> Slot) -> Slot {
        if (self.latest.is_full() || self.displaced.is_full()) && self.grow().is_none() {
            self.clear();
        }
        let found = self.latest.of_key(key).and_then(|other| {
            let other_key = other.key.load(Relaxed);
            let before =
                std::mem::replace(self.displaced.of_key(other_key), (other_key, Some(other)));
            self.displaced.count += usize::from(before.0 == 0);
            self.displaced.of_key(key).1
        });
        let row = found.or_else(|| add().inspect(|_| self.latest.count += 1))?;
        *self.latest.of_key(key) = Some(row);
        Some(row)
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let _own = own_code::scope();
        if self.displaced.is_full() {
            for slot in self
                .displaced
                .enlarge()?
                .into_iter()
                .filter(|(key, _)| *key != 0)
            {
                *self.displaced.of_key(slot.0) = slot;
            }
        }
        if self.latest.is_full() {
            let latest = self.latest.enlarge()?;
            for row in self
                .displaced
                .slots
                .iter()
                .filter_map(|&(_, row)| row)
                .chain(latest.into_iter().flatten())
            {
                *self.latest.of_key(row.key.load(Relaxed)) = Some(row);
            }
        }
        Some(())
    }

    /// Later changes get new rows, which the reader adds to the old.
    #[cold]
    pub fn clear(&mut self) {
        self.latest.clear();
        self.displaced.clear();
    }
}
