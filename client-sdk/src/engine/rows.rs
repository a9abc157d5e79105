//! Finds one thread's rows of the open epoch.

use crate::{ledger::Row, own_code};

const FEW_SLOTS: usize = 256;

pub(super) struct Rows {
    /// The row that each site has used last, by the low bits of its id. Sites are numbered in the order of their first
    /// use, so those that are used together are neighbours here.
    latest: Vec<Option<&'static Row>>,
    /// All rows, by a hash of their keys. Both lengths are the same power of two.
    slots: Vec<(u32, Option<&'static Row>)>,
    count: usize,
}

/// The key's slot, or the empty one where it belongs.
#[inline]
fn slot_of(slots: &[(u32, Option<&Row>)], key: u32) -> usize {
    let mut at =
        (u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & (slots.len() - 1);
    while slots[at].0 != key && slots[at].0 != 0 {
        at = (at + 1) & (slots.len() - 1);
    }
    at
}

impl Rows {
    pub fn new() -> Self {
        Self {
            latest: vec![None; FEW_SLOTS],
            slots: vec![(0, None); FEW_SLOTS],
            count: 0,
        }
    }

    /// Most likely a row of this site.
    #[inline]
    pub fn latest(&self, site: u32) -> Option<&'static Row> {
        *self
            .latest
            .get(site as usize & self.latest.len().wrapping_sub(1))?
    }

    #[inline]
    pub fn find_or_add(
        &mut self,
        key: u32,
        add: impl FnOnce() -> Option<&'static Row>,
    ) -> Option<&'static Row> {
        if self.count * 2 > self.slots.len() {
            self.grow();
        }
        let (at, site) = (slot_of(&self.slots, key), Row::split_key(key).0 as usize);
        if self.slots[at].0 == 0 {
            self.slots[at] = (key, Some(add()?));
            self.count += 1;
        }
        self.latest[site & (self.slots.len() - 1)] = self.slots[at].1;
        self.slots[at].1
    }

    #[cold]
    fn grow(&mut self) {
        let _own = own_code::scope();
        let length = self.slots.len() * if self.slots.len() < 1 << 14 { 4 } else { 2 };
        let (mut latest, mut slots) = (Vec::new(), Vec::new());
        if latest.try_reserve_exact(length).is_err() || slots.try_reserve_exact(length).is_err() {
            return self.forget();
        }
        latest.resize(length, None);
        slots.resize(length, (0, None));
        for &(key, row) in self.slots.iter().filter(|(key, _)| *key != 0) {
            let at = slot_of(&slots, key);
            (slots[at], latest[Row::split_key(key).0 as usize % length]) = ((key, row), row);
        }
        (self.latest, self.slots) = (latest, slots);
    }

    /// Later changes get new rows, which the reader adds to the old.
    #[cold]
    pub fn forget(&mut self) {
        self.latest.fill(None);
        self.slots.fill((0, None));
        self.count = 0;
    }

    /// Forgets all rows for a new epoch. Tables that were mostly empty shrink, so that short epochs stay cheap.
    pub fn clear(&mut self) {
        if self.count * 16 < self.slots.len() && self.slots.len() > FEW_SLOTS {
            self.latest.truncate(self.slots.len() / 2);
            self.slots.truncate(self.slots.len() / 2);
        }
        self.forget();
    }
}
