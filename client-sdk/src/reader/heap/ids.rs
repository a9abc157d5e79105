//! A set of site ids, as one bit for each.

#[derive(Default)]
pub(super) struct IdSet(Vec<u64>);

impl IdSet {
    /// Makes room for the ids below `limit`.
    pub fn grow(&mut self, limit: usize) {
        self.0.resize(limit.div_ceil(64), 0);
    }

    #[inline(always)]
    pub fn insert(&mut self, id: u32) {
        self.0[id as usize / 64] |= 1 << (id % 64);
    }

    /// Empties the set, and returns its ids in order.
    pub fn take(&mut self) -> Vec<u32> {
        let mut ids = Vec::new();
        for (first, word) in (0..).step_by(64).zip(&mut self.0) {
            while *word != 0 {
                ids.push(first + word.trailing_zeros());
                *word &= *word - 1;
            }
        }
        ids
    }
}
