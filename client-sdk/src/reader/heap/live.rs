//! What is live as of the last snapshot.

use super::Heap;
use crate::ledger::Recorded;

impl Heap {
    /// A pool's blocks, by address.
    pub fn blocks(&self, pool: u32) -> impl Iterator<Item = (u64, Recorded)> {
        let index = self.pool_indexes.get(&pool).into_iter();
        index
            .flat_map(|&index| self.pools[index].roster.from(0))
            .map(|live| (live.address, live.block))
    }

    #[cfg(traces)]
    pub fn live_blocks(&self) -> u64 {
        self.pools[0].totals.live_blocks
    }

    pub fn live_bytes(&self) -> u64 {
        self.pools[0].totals.live_bytes
    }

    pub fn has_ignored_blocks(&self) -> bool {
        self.ignored_bytes > 0
    }
}
