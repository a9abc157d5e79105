//! Where a block's birth is recorded.

use super::{BlockRecord, CHUNK_WORDS, Kind, Ledger, view};

/// A record's chunk and its index there.
pub(crate) type Place = u32;
pub(crate) const PLACE_BITS: u32 = 27;
pub(crate) const CHUNK_RECORDS: u32 = CHUNK_WORDS as u32 / 2;

impl Ledger {
    /// A chunk of vacant records for this seat's births, and the place of the first.
    pub fn take_births(&self, epoch: u64, seat: u32) -> Option<(Place, &'static [BlockRecord])> {
        let (id, chunk) = self.take_chunk(epoch, Kind::Births, seat.into())?;
        Some((id * CHUNK_RECORDS, view(chunk)))
    }

    /// The record at a place that is among this epoch's births, and the seat that fills it. An old block's place may
    /// since have been given to another.
    #[inline(always)]
    pub fn birth_at(&self, epoch: u64, place: Place) -> Option<(&'static BlockRecord, u32)> {
        let (chunk, rank) = self.chunk_if(place / CHUNK_RECORDS, epoch, Kind::Births)?;
        let record = view::<BlockRecord>(chunk).get((place % CHUNK_RECORDS) as usize)?;
        Some((record, rank as u32))
    }
}
