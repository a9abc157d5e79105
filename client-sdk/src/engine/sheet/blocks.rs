//! Writes a block's birth and its end on a sheet: in its row, its level and its record.

use super::{Sheet, add, carve};
use crate::{
    clock,
    engine::peak::Moment,
    ledger::{BlockRecord, Kind, Level, Place, Recorded, Row, lifetime_code, view},
    platform,
};
use std::sync::atomic::{
    AtomicU32,
    Ordering::{Relaxed, Release},
};

/// The time at which a block this large raises the peak is read from the clock. A smaller one takes the last reading.
const NOTABLE_BYTES: u64 = 64 << 10;

/// What the program's side remembers of a live block.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) struct Kept {
    pub block: Recorded,
    pub place: Place,
    pub is_timed: bool,
}

/// An allocation, as a row counts it.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Allocation {
    pub block: Recorded,
    /// How many blocks it stands for.
    pub count: u64,
    pub is_realloc: bool,
}

impl Sheet {
    #[inline(always)]
    fn row(&mut self, site: u32, key: u32) -> Option<&'static Row> {
        match self.rows.first(site) {
            Some(row) if row.key.load(Relaxed) == key => Some(row),
            _ => self.other_row(key),
        }
    }

    /// A free can be counted in any of its site's rows.
    #[inline(always)]
    fn any_row(&mut self, block: Recorded) -> Option<&'static Row> {
        match self.rows.first(block.site()) {
            Some(row) if Row::split_key(row.key.load(Relaxed)).0 == block.site() => Some(row),
            _ => self.other_row(Row::key(block.site(), block.size()).0),
        }
    }

    fn row_of(&mut self, block: Recorded) -> Option<&'static Row> {
        self.row(block.site(), Row::key(block.site(), block.size()).0)
    }

    #[cold]
    #[inline(never)]
    fn other_row(&mut self, key: u32) -> Option<&'static Row> {
        self.rows.other(key).or_else(|| self.add_row(key))
    }

    #[inline(never)]
    fn add_row(&mut self, key: u32) -> Option<&'static Row> {
        let words = carve(
            &mut self.room,
            &self.engine.ledger,
            self.epoch,
            size_of::<Row>(),
        )?;
        let row: &Row = view(words).first()?;
        row.smallest.store(u32::MAX, Relaxed);
        row.key.store(key, Release);
        self.rows.add(row);
        Some(row)
    }

    #[inline(always)]
    fn pass_peaks(row: &Row, moment: Moment) {
        if row.peak.load(Relaxed) != moment.peak {
            let net = row
                .allocated_bytes
                .load(Relaxed)
                .wrapping_sub(row.freed_bytes.load(Relaxed));
            row.before_peak.store(net, Relaxed);
            row.reach.store(0, Relaxed);
            row.peak.store(moment.peak, Release);
        }
    }

    /// Adds to one of a row's short counters, and sees to it that it never wraps.
    #[inline(always)]
    fn count(&mut self, counter: &AtomicU32, amount: u64) {
        const HALF: u32 = u32::MAX / 2;
        let sum = counter
            .load(Relaxed)
            .wrapping_add(amount.min(HALF.into()) as u32);
        counter.store(sum, Relaxed);
        if sum > HALF {
            self.rows.clear();
        }
    }

    /// Records a new block; `None` for want of memory. `raise` adds its bytes to the pool's total.
    #[inline(always)]
    pub fn born(
        &mut self,
        level: &Level,
        address: u64,
        allocation: Allocation,
        raise: impl FnOnce(u64) -> Moment,
    ) -> Option<Kept> {
        let Allocation { block, count, .. } = allocation;
        let (key, size) = Row::key(block.site(), block.size());
        let row = self.row(block.site(), key)?;
        if !self.births.has_vacancy() {
            self.find_vacancies()?;
        }
        let (place, record) = self.births.take()?;
        let bytes = block.size().wrapping_mul(count);
        let moment = raise(bytes);
        let number = self.count_in_row(row, size, allocation, moment);
        add(&level.allocations, count);
        add(&level.allocated_bytes, bytes);
        let net = add(&level.net, bytes).cast_signed();
        level.high.store(
            net.max(level.high.load(Relaxed).cast_signed())
                .cast_unsigned(),
            Relaxed,
        );
        // The row's n-th block is timed with a chance of 1/n, so the last that is timed is a fair pick of them all.
        let luck = number
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .wrapping_add(self.chance);
        let is_timed = count > 1 || luck.checked_mul(number).is_some();
        if is_timed {
            self.start_stopwatch(address);
        }
        if moment.headroom < 0 && bytes > 0 {
            if bytes >= NOTABLE_BYTES {
                self.last_stamp = clock::stamp();
            }
            level.risen_from.store(moment.peak, Relaxed);
            level
                .risen_by
                .store(moment.headroom.unsigned_abs(), Relaxed);
            level.rise_site.store(block.site().into(), Relaxed);
            level.rise_stamp.store(self.last_stamp, Relaxed);
        }
        record.fill(address, block);
        Some(Kept {
            block,
            place,
            is_timed,
        })
    }

    #[cold]
    #[inline(never)]
    fn find_vacancies(&mut self) -> Option<()> {
        (self.births).find_vacancies(&self.engine.ledger, self.epoch, self.seat_number)?;
        for turn in 0..Level::FREED {
            if (self
                .births
                .at_hand(self.level.freed_places[turn].load(Relaxed)))
            .is_some()
            {
                self.settle_waiting(turn, None);
            }
        }
        Some(())
    }

    /// Returns the row's number of allocations.
    #[inline(always)]
    fn count_in_row(
        &mut self,
        row: &Row,
        size: u32,
        allocation: Allocation,
        moment: Moment,
    ) -> u64 {
        Self::pass_peaks(row, moment);
        if size < row.smallest.load(Relaxed) {
            std::hint::cold_path();
            row.smallest.store(size, Relaxed);
        }
        if size > row.largest.load(Relaxed) {
            std::hint::cold_path();
            row.largest.store(size, Relaxed);
        }
        add(
            &row.allocated_bytes,
            allocation.block.size().wrapping_mul(allocation.count),
        );
        let number = add(&row.allocations, allocation.count);
        if allocation.is_realloc {
            self.count(&row.reallocs, allocation.count);
        }
        if moment.headroom == 0 && row.reach.load(Relaxed) == 0 {
            Self::note_reach(row);
        }
        number
    }

    #[cold]
    fn note_reach(row: &Row) {
        row.reach
            .store((clock::stamp() / Row::REACH_TICKS) as u32 | 1, Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn start_stopwatch(&mut self, address: u64) {
        self.last_stamp = clock::stamp();
        self.engine.stopwatches.start(address, self.last_stamp);
    }

    /// Records the end of a block that stands for `count`. `lower` takes its bytes from the pool's total.
    #[inline(always)]
    pub fn died<const IS_HEAP: bool>(
        &mut self,
        level: &Level,
        address: u64,
        kept: Kept,
        count: u64,
        is_temporary: bool,
        lower: impl FnOnce(u64) -> Moment,
    ) {
        let bytes = kept.block.size().wrapping_mul(count);
        let moment = lower(bytes);
        let net = add(&level.net, bytes.wrapping_neg()).cast_signed();
        level.low.store(
            net.min(level.low.load(Relaxed).cast_signed())
                .cast_unsigned(),
            Relaxed,
        );
        let Some(row) = self.any_row(kept.block) else {
            return self.note_missed();
        };
        Self::pass_peaks(row, moment);
        add(&row.freed_bytes, bytes);
        self.count(&row.temporaries, is_temporary.into());
        let is_plain = IS_HEAP && !kept.is_timed;
        if is_plain && let Some(record) = self.births.at_hand(kept.place) {
            if self.settle(record, address, kept.block) {
                self.births.give_back(kept.place);
            }
            return;
        }
        match self.engine.ledger.birth_at(self.epoch, kept.place) {
            Some((record, seat)) if is_plain && seat == self.seat_number => {
                self.settle_later(record, address, kept)
            }
            Some((record, _)) => {
                // Blocks that are handed over are mostly freed in the order of their births.
                platform::prefetch(std::ptr::from_ref(record).wrapping_add(8));
                if self.settle(record, address, kept.block) && kept.is_timed {
                    self.read_stopwatch(row, address);
                }
            }
            None => self.reclaim(address, kept.block),
        }
    }

    /// Ends a block whose birth may be this record, and tells whether it was.
    #[inline(always)]
    fn settle(&mut self, record: &BlockRecord, address: u64, block: Recorded) -> bool {
        // During a realloc even the block's address may have been given to another.
        let is_young = record.has(address, block);
        if is_young {
            record.vacate()
        } else {
            self.reclaim(address, block)
        }
        is_young
    }

    /// Leaves that for a few frees later, when the record will be in the cache. Nobody may fill it meanwhile, or the
    /// block's like at its address would be taken for it. So it must be one of this sheet's, and not at hand.
    #[inline(always)]
    fn settle_later(&mut self, record: &'static BlockRecord, address: u64, kept: Kept) {
        platform::prefetch(record);
        let turn = (self.next_freed + 1) % Level::FREED;
        self.next_freed = turn;
        self.settle_waiting(turn, Some(record));
        self.level.freed_places[turn].store(kept.place, Release);
        self.level.freed[turn].fill(address, kept.block);
    }

    #[inline(always)]
    fn settle_waiting(&mut self, turn: usize, next: Option<&'static BlockRecord>) {
        let waiting = &self.level.freed[turn];
        let record = std::mem::replace(&mut self.freed_births[turn], next);
        if let Some((record, (address, block))) = record.zip(waiting.get()) {
            self.settle(record, address, block);
        }
        waiting.vacate();
    }

    #[cold]
    #[inline(never)]
    fn read_stopwatch(&mut self, row: &Row, address: u64) {
        self.last_stamp = clock::stamp();
        if let Some(ticks) = self.engine.stopwatches.read(address, self.last_stamp) {
            row.lifetime.store(lifetime_code(ticks).into(), Relaxed);
        }
    }

    #[inline(always)]
    fn reclaim(&mut self, address: u64, block: Recorded) {
        match self.reclaims.split_off_first() {
            Some(record) => record.fill(address, block),
            None => self.reclaim_in_new_chunk(address, block),
        }
    }

    #[cold]
    #[inline(never)]
    fn reclaim_in_new_chunk(&mut self, address: u64, block: Recorded) {
        let Some((_, chunk)) = self.engine.ledger.take_chunk(self.epoch, Kind::Reclaims, 0) else {
            return self.note_missed();
        };
        self.reclaims = view(chunk);
        self.reclaim(address, block);
    }

    /// What an allocation's row had before it that cannot be worked out afterwards.
    pub fn before(&mut self, block: Recorded) -> Option<[u32; 3]> {
        let row = self.row_of(block)?;
        Some([&row.smallest, &row.largest, &row.reach].map(|field| field.load(Relaxed)))
    }

    /// Makes it as if the pool's last allocation on this sheet had been made at `site`.
    pub fn reassign(
        &mut self,
        level: &Level,
        address: u64,
        kept: Kept,
        made: (Allocation, Moment, [u32; 3]),
        site: u32,
    ) -> Option<Recorded> {
        let (allocation, moment, [smallest, largest, reach]) = made;
        let (record, _) = (self.engine.ledger.birth_at(self.epoch, kept.place))
            .filter(|(record, _)| record.has(address, kept.block))?;
        let (block, (_, size)) = (kept.block.at_site(site), Row::key(site, kept.block.size()));
        let (from, to) = (self.row_of(kept.block)?, self.row_of(block)?);
        self.count_in_row(
            to,
            size,
            Allocation {
                block,
                ..allocation
            },
            moment,
        );
        record.fill(address, block);
        add(&from.allocations, u64::MAX);
        add(&from.allocated_bytes, block.size().wrapping_neg());
        from.reallocs.store(
            from.reallocs
                .load(Relaxed)
                .saturating_sub(allocation.is_realloc.into()),
            Relaxed,
        );
        from.smallest.store(smallest, Relaxed);
        from.largest.store(largest, Relaxed);
        if from.reach.load(Relaxed) != reach {
            from.reach.store(0, Relaxed);
        }
        if moment.headroom < 0 {
            level.rise_site.store(site.into(), Relaxed);
        }
        Some(block)
    }
}
