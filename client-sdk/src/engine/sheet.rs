//! One thread's chunks of the ledger in the epoch that it last wrote to.

use super::{
    Engine,
    births::{self, Births, Place},
    peak::Moment,
    rows::Rows,
};
use crate::{
    clock,
    ledger::{
        BlockRecord, Cuts, Event, Kind, Ledger, Level, Recorded, Row, Seat, Waiting, lifetime_code,
        view,
    },
    own_code, platform,
    stack::mix,
};
use heapline_proto::HEAP_POOL;
use std::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Relaxed, Release},
};

/// Later than any real one.
const NO_EPOCH: u64 = 1 << 60;

/// The time at which a block this large raises the peak is read from the clock. A smaller one takes the last reading.
const NOTABLE_BYTES: u64 = 64 << 10;

/// What the program's side remembers of a live block.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kept {
    pub block: Recorded,
    pub place: Place,
    pub is_timed: bool,
}

/// An allocation, as a row counts it.
#[derive(Clone, Copy)]
pub(super) struct Allocation {
    pub block: Recorded,
    /// How many blocks it stands for.
    pub count: u64,
    pub is_realloc: bool,
}

pub(super) struct Sheet {
    cuts: &'static Cuts,
    seat: &'static Seat,
    epoch: u64,
    /// The heap's.
    pub level: &'static Level,
    rows: Rows,
    births: Births,
    /// The likely records of the level's freed blocks, and the one that was put there last.
    freed_births: [Option<&'static BlockRecord>; Level::FREED],
    next_freed: usize,
    engine: &'static Engine,
    /// Varies with the epoch, so that no pattern of allocations keeps in step with those that are timed.
    chance: u64,
    last_stamp: u64,

    /// What is left of the last chunk of each kind.
    room: &'static [AtomicU64],
    reclaims: &'static [BlockRecord],
    log: &'static [AtomicU64],
    log_chunks: u32,
    pool_levels: Vec<&'static Level>,
    seat_number: u32,
    /// What introduces the thread, and whether events have been dropped since the last chunk of the log.
    pub introduction: Event,
    has_gap: bool,
}

/// Adds to a word that no other thread writes.
#[inline]
pub(super) fn add(word: &AtomicU64, amount: u64) -> u64 {
    let sum = word.load(Relaxed).wrapping_add(amount);
    word.store(sum, Relaxed);
    sum
}

fn carve_level(
    room: &mut &'static [AtomicU64],
    ledger: &Ledger,
    epoch: u64,
    seat: u32,
    pool: u32,
) -> Option<&'static Level> {
    let level: &Level = view(carve(room, ledger, epoch, size_of::<Level>())?).first()?;
    level.pool.store(pool, Relaxed);
    level.seat.store(seat, Relaxed);
    level.mark.store(Level::MARK, Release);
    Some(level)
}

#[inline]
fn carve(
    room: &mut &'static [AtomicU64],
    ledger: &Ledger,
    epoch: u64,
    bytes: usize,
) -> Option<&'static [AtomicU64]> {
    if size_of_val(*room) < bytes {
        *room = ledger.take_chunk(epoch, Kind::Sheet, 0)?.1;
    }
    room.split_off(..bytes / 8)
}

impl Sheet {
    pub fn new(engine: &'static Engine, seat: &'static Seat, seat_number: u32) -> Option<Self> {
        let (cuts, mut room) = (&engine.ledger.header.cuts, &[][..]);
        let rows = Rows::new()?;
        let epoch = cuts.enter_open(seat)?;
        let level = carve_level(&mut room, &engine.ledger, epoch, seat_number, HEAP_POOL);
        seat.leave();
        Some(Self {
            cuts,
            seat,
            epoch,
            level: level?,
            rows,
            births: Births::default(),
            freed_births: [None; _],
            next_freed: 0,
            engine,
            chance: 0,
            last_stamp: 0,

            room,
            reclaims: &[],
            log: &[],
            log_chunks: 0,
            pool_levels: Vec::new(),
            seat_number,
            introduction: Event::Gap,
            has_gap: false,
        })
    }

    #[inline]
    pub fn ledger(&self) -> &'static Ledger {
        &self.engine.ledger
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Takes the seat in the open epoch, to cut it and write nothing. False if the run is over.
    pub fn sit(&self) -> bool {
        self.cuts.enter_open(self.seat).is_some()
    }

    /// Makes the seat the calling thread's.
    pub fn claim_seat(&self) {
        self.seat
            .1
            .store(crate::platform::thread_pointer(), Relaxed);
    }

    #[inline]
    pub fn waiting(&self) -> &'static Waiting {
        &self.seat.2
    }

    pub fn seat_number(&self) -> u32 {
        self.seat_number
    }

    /// Counts an event that went unrecorded, unless that is because the run is over.
    #[cold]
    pub fn note_missed(&self) {
        if !self.cuts.open_epoch().1 {
            self.ledger().note_missed();
        }
    }

    /// Takes the seat in the open epoch. False, with the seat left, if the run is over or there is no memory.
    #[inline(always)]
    pub fn enter(&mut self) -> bool {
        self.cuts.enter(self.seat, self.epoch) || self.turn().is_some()
    }

    /// Goes on in the epoch that was entered and not left, or else enters.
    #[inline]
    pub fn resume(&mut self) -> bool {
        self.is_seated() || self.enter()
    }

    #[inline]
    pub fn is_seated(&self) -> bool {
        self.seat.is_in(self.epoch)
    }

    #[inline]
    pub fn leave(&self) {
        self.seat.leave();
    }

    /// Leaves, and returns the epoch to come back to.
    pub fn linger(&self) -> u64 {
        self.seat.linger(self.epoch);
        self.epoch
    }

    /// Takes the seat in an earlier event's epoch, if it can still be changed. If not, the seat must be left.
    pub fn come_back(&mut self, epoch: u64) -> bool {
        self.epoch == epoch && (self.seat.come_back(epoch) || self.cuts.enter(self.seat, epoch))
    }

    /// Has the next event begin new chunks, since those at hand may be half written.
    pub fn start_over(&mut self) {
        (self.epoch, self.has_gap) = (NO_EPOCH, true);
        self.leave();
    }

    #[cold]
    fn turn(&mut self) -> Option<()> {
        self.epoch = NO_EPOCH;
        let epoch = self.cuts.enter_open(self.seat)?;
        self.rows.clear();
        self.births.clear();
        self.freed_births = [None; _];
        self.pool_levels.clear();
        (self.room, self.reclaims, self.log) = (&[], &[], &[]);
        let Some(level) = carve_level(
            &mut self.room,
            &self.engine.ledger,
            epoch,
            self.seat_number,
            HEAP_POOL,
        ) else {
            self.leave();
            return None;
        };
        self.engine.publish_footprint();
        (self.level, self.chance, self.epoch) = (level, mix(epoch, self.seat_number.into()), epoch);
        Some(())
    }

    pub fn level_of(&mut self, pool: u32) -> Option<&'static Level> {
        let known = self
            .pool_levels
            .iter()
            .rev()
            .find(|level| level.pool.load(Relaxed) == pool);
        known.copied().or_else(|| {
            if self.pool_levels.len() == self.pool_levels.capacity() {
                let _own = own_code::scope();
                self.pool_levels.try_reserve(1).ok()?;
            }
            let level = carve_level(
                &mut self.room,
                &self.engine.ledger,
                self.epoch,
                self.seat_number,
                pool,
            )?;
            self.pool_levels.push(level);
            Some(level)
        })
    }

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
        let (place, record) = self.births.vacancy(&self.engine.ledger, self.epoch)?;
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
        match births::record_at(&self.engine.ledger, self.epoch, kept.place) {
            Some(record) if kept.is_timed || !IS_HEAP => {
                if self.settle(record, address, kept.block) && kept.is_timed {
                    self.read_stopwatch(row, address);
                }
            }
            Some(record) => self.settle_later(record, address, kept.block),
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

    /// Leaves that for a few frees later, when the record will be in the cache.
    #[inline(always)]
    fn settle_later(&mut self, record: &'static BlockRecord, address: u64, block: Recorded) {
        platform::prefetch(record);
        self.next_freed = (self.next_freed + 1) % Level::FREED;
        let waiting = &self.level.freed[self.next_freed];
        if let Some((earlier, (address, block))) = self.freed_births[self.next_freed]
            .replace(record)
            .zip(waiting.get())
        {
            self.settle(earlier, address, block);
        }
        waiting.vacate();
        waiting.fill(address, block);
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
        let record = births::record_at(&self.engine.ledger, self.epoch, kept.place)
            .filter(|record| record.has(address, kept.block))?;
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

    #[inline]
    pub fn log_has_room(&self, tail_words: usize) -> bool {
        self.log.len() >= Event::WORDS + tail_words
    }

    /// Writes an event; `None` for want of memory.
    #[inline]
    pub fn log(&mut self, event: Event, tail: impl ExactSizeIterator<Item = u64>) -> Option<()> {
        if !self.log_has_room(tail.len()) {
            self.begin_log_chunk()?;
        }
        event.write(self.log.split_off(..Event::WORDS + tail.len())?, tail);
        Some(())
    }

    #[inline(never)]
    fn begin_log_chunk(&mut self) -> Option<()> {
        self.log_chunks = self.log_chunks.wrapping_add(1);
        let rank = u64::from(self.seat_number) << 32 | u64::from(self.log_chunks);
        self.log = self
            .engine
            .ledger
            .take_chunk(self.epoch, Kind::Log, rank)?
            .1;
        if std::mem::take(&mut self.has_gap) {
            for event in [Event::Gap, self.introduction] {
                event.write(self.log.split_off(..Event::WORDS)?, std::iter::empty());
            }
        }
        Some(())
    }

    /// Counts time data for which there is no room. The thread must have tried to enter.
    #[cold]
    pub fn drop_event(&mut self) {
        if self.is_seated() {
            add(&self.level.dropped_events, 1);
        }
        (self.log, self.has_gap) = (&[], true);
    }
}
