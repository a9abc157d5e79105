//! One thread's chunks of the ledger in the epoch that it last wrote to.

mod blocks;
mod log;

pub(super) use blocks::{Allocation, Kept};

use super::{Engine, births::Births, rows::Rows};
use crate::{
    ledger::{BlockRecord, Cuts, Event, Kind, Ledger, Level, Seat, Waiting, view},
    own_code,
    stack::mix,
};
use heapline_proto::HEAP_POOL;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Relaxed, Release},
};

/// Later than any real one.
const NO_EPOCH: u64 = 1 << 60;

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
}
