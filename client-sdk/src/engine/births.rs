//! Finds vacant records among a thread's births.
//!
//! Any thread may vacate one, with a single store, so there is no list of them. The owner goes round and round its
//! records, in the order of memory, and adds more when a round finds most of them taken.

use crate::{
    ledger::{BlockRecord, CHUNK_RECORDS, Ledger, Place},
    own_code, platform,
};

const GROUP: usize = 64;
const GROUPS: usize = CHUNK_RECORDS as usize / GROUP;

#[derive(Default)]
pub(super) struct Births {
    /// A bit for each vacancy in the group of records at hand.
    vacant: u64,
    group: &'static [BlockRecord],
    first_place: Place,
    chunks: Vec<(Place, &'static [BlockRecord])>,
    next_group: usize,
    /// The records that this round has found taken.
    taken: usize,
    /// The chunks to add before the next round.
    owed: usize,
    /// The groups of the newest chunk that have never been used.
    unused: usize,
}

impl Births {
    pub fn clear(&mut self) {
        self.chunks.clear();
        self.group = &[];
        (
            self.vacant,
            self.next_group,
            self.taken,
            self.owed,
            self.unused,
        ) = (0, 0, 0, 0, 0);
    }

    #[inline(always)]
    pub fn has_vacancy(&self) -> bool {
        self.vacant != 0
    }

    /// Takes a vacancy of the group at hand.
    #[inline(always)]
    pub fn take(&mut self) -> Option<(Place, &'static BlockRecord)> {
        let at = self.vacant.trailing_zeros();
        self.vacant &= self.vacant.wrapping_sub(1);
        Some((self.first_place + at, self.group.get(at as usize)?))
    }

    /// The record at a place, if that is in the group at hand.
    #[inline(always)]
    pub fn at_hand(&self, place: Place) -> Option<&'static BlockRecord> {
        self.group
            .get(place.wrapping_sub(self.first_place) as usize)
    }

    /// Has a record at hand that has just been vacated used again, while it is in the nearest cache.
    #[inline(always)]
    pub fn give_back(&mut self, place: Place) {
        self.vacant |= 1 << (place % GROUP as u32);
    }

    /// Goes on to a group that has a vacancy; `None` for want of memory.
    #[inline(always)]
    pub fn find_vacancies(&mut self, ledger: &Ledger, epoch: u64, seat: u32) -> Option<()> {
        while self.vacant == 0 {
            if self.next_group == self.chunks.len() * GROUPS {
                if std::mem::take(&mut self.taken) * 2 >= self.next_group * GROUP {
                    self.owed = self.chunks.len() / 2 + 1;
                }
                if self.owed == 0 {
                    self.next_group = 0;
                } else {
                    self.add_chunk(ledger, epoch, seat)?;
                }
            }
            let ((place, records), first) = (
                self.chunks[self.next_group / GROUPS],
                self.next_group % GROUPS * GROUP,
            );
            (self.group, self.first_place) = (&records[first..first + GROUP], place + first as u32);
            self.next_group += 1;
            if let Some(unused) = self.unused.checked_sub(1) {
                (self.vacant, self.unused) = (u64::MAX, unused);
                break;
            }
            self.prefetch_group();
            // Without a branch for each record, which would be as good as random.
            let bits = |eight: &[BlockRecord; 8]| {
                eight.iter().rev().fold(0, |bits, record| {
                    bits + bits + u64::from(record.is_vacant())
                })
            };
            self.vacant = self
                .group
                .as_chunks()
                .0
                .iter()
                .rev()
                .fold(0, |all, eight| all << 8 | bits(eight));
            self.taken += self.vacant.count_zeros() as usize;
        }
        Some(())
    }

    fn prefetch_group(&self) {
        if let Some((_, records)) = self.chunks.get(self.next_group / GROUPS) {
            records
                .iter()
                .skip(self.next_group % GROUPS * GROUP)
                .take(GROUP)
                .step_by(4)
                .for_each(|record| platform::prefetch(record));
        }
    }

    fn add_chunk(&mut self, ledger: &Ledger, epoch: u64, seat: u32) -> Option<()> {
        if self.chunks.len() == self.chunks.capacity() {
            let more = self.chunks.len().max(16);
            own_code::try_reserve(&mut self.chunks, more)?;
        }
        self.chunks.push(ledger.take_births(epoch, seat)?);
        (self.owed, self.unused) = (self.owed - 1, GROUPS);
        Some(())
    }
}
