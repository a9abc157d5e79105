//! Finds one thread's rows of the open epoch.

use crate::{ledger::Row, own_code};
use std::sync::atomic::Ordering::Relaxed;

const FEW_SLOTS: usize = 128;

type Slot = Option<&'static Row>;

pub(super) struct Rows {
    /// The first two rows among those of the sites with these low bits of their ids. Sites are numbered in the order
    /// of their first use, so those that are used together are neighbours here.
    firsts: Table<[Slot; 2]>,
    /// The rows that found their place there taken, by a hash of their keys.
    others: Table<(u32, Slot)>,
}

/// Its length is a power of two.
struct Table<T> {
    slots: Vec<T>,
    count: usize,
}

impl<T: Copy + Default> Table<T> {
    fn new() -> Option<Self> {
        Some(Self {
            slots: own_code::try_filled(FEW_SLOTS)?,
            count: 0,
        })
    }

    /// An empty table for a number of rows; `None` for want of memory.
    fn with_room(&self, rows: usize) -> Option<Self> {
        let mut length = self.slots.len();
        if rows * 2 > length {
            length *= if length < 1 << 14 { 4 } else { 2 };
        }
        Some(Self {
            slots: own_code::try_filled(length)?,
            count: 0,
        })
    }

    /// A table that was mostly empty shrinks, so that short epochs stay cheap.
    fn clear(&mut self, rows: usize) {
        if rows * 16 < self.slots.len() {
            self.slots.truncate((self.slots.len() / 2).max(FEW_SLOTS));
        }
        self.slots.fill(T::default());
        self.count = 0;
    }
}

impl Table<(u32, Slot)> {
    /// The key's slot, or the empty one where it belongs.
    #[inline(always)]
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
    /// `None` for want of memory.
    pub fn new() -> Option<Self> {
        Some(Self {
            firsts: Table::new()?,
            others: Table::new()?,
        })
    }

    #[inline(always)]
    fn firsts_of(&self, site: u32) -> Option<&[Slot; 2]> {
        let slots = &self.firsts.slots;
        slots.get(site as usize & slots.len().wrapping_sub(1))
    }

    /// Most likely a row of this site.
    #[inline(always)]
    pub fn first(&self, site: u32) -> Slot {
        self.firsts_of(site)?[0]
    }

    /// A row that is not the [first](Self::first).
    #[inline(always)]
    pub fn other(&mut self, key: u32) -> Slot {
        match self.firsts_of(Row::split_key(key).0)?[1]? {
            second if second.key.load(Relaxed) == key => Some(second),
            _ => self.others.of_key(key).1,
        }
    }

    pub fn add(&mut self, row: &'static Row) {
        let is_full = self.count() * 2 > self.firsts.slots.len()
            || self.others.count * 2 > self.others.slots.len();
        if is_full && self.grow().is_none() {
            self.clear();
        }
        self.place(row);
    }

    fn count(&self) -> usize {
        self.firsts.count + self.others.count
    }

    #[inline(always)]
    fn place(&mut self, row: &'static Row) {
        let key = row.key.load(Relaxed);
        let at = Row::split_key(key).0 as usize & (self.firsts.slots.len() - 1);
        if let Some(slot) = self.firsts.slots[at].iter_mut().find(|slot| slot.is_none()) {
            *slot = Some(row);
            self.firsts.count += 1;
        } else {
            *self.others.of_key(key) = (key, Some(row));
            self.others.count += 1;
        }
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let _own = own_code::scope();
        let larger = Self {
            firsts: self.firsts.with_room(self.count())?,
            others: self.others.with_room(self.others.count)?,
        };
        let Self { firsts, others } = std::mem::replace(self, larger);
        let others = others.slots.into_iter().map(|(_, row)| row);
        for row in firsts.slots.into_iter().flatten().chain(others).flatten() {
            self.place(row);
        }
        Some(())
    }

    /// Later changes get new rows, which the reader adds to the old.
    #[cold]
    pub fn clear(&mut self) {
        self.firsts.clear(self.count());
        self.others.clear(self.others.count);
    }
}
