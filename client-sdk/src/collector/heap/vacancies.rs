//! Hands out a table's vacant places.
//!
//! A plain free list would give them in the order of the frees, and so scatter blocks that are allocated together.
//! Here each group of neighbours is used up before the next, and the group that was freed into last comes first.

#[derive(Default)]
pub(super) struct Vacancies {
    /// A bit for each place.
    groups: Vec<u64>,
    /// The groups that are not 0.
    open: Vec<u32>,
}

impl Vacancies {
    /// Adds vacant places up to `limit`, which is a multiple of 64. Those below `first` are taken.
    pub fn extend(&mut self, first: u32, limit: u32) {
        self.groups.resize(limit as usize / 64, 0);
        (first..limit).rev().for_each(|place| self.give_back(place));
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<u32> {
        let index = *self.open.last()?;
        let group = &mut self.groups[index as usize];
        let place = index * 64 + group.trailing_zeros();
        *group &= *group - 1;
        self.open
            .truncate(self.open.len() - usize::from(*group == 0));
        Some(place)
    }

    #[inline(always)]
    pub fn give_back(&mut self, place: u32) {
        let group = &mut self.groups[place as usize / 64];
        if *group == 0 {
            self.open.push(place / 64);
        }
        *group |= 1 << (place % 64);
    }
}
