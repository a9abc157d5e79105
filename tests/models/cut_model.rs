//! The reader finds each event in its epoch, whole, and never a free before its allocation.
#![allow(unsafe_code)]

use crate::{
    cuts::{Cuts, Seat},
    fault::{Fault, check},
    rc::Rc,
    sync::atomic::{self, AtomicU64, Ordering::*},
};
use loom::thread::spawn;

const EPOCHS: usize = 4;

struct Ledger {
    cuts: Box<Cuts>,
    seats: [Box<Seat>; 2],
    /// By seat and epoch: how many events it has.
    events: [[AtomicU64; EPOCHS]; 2],
}

impl Ledger {
    fn new() -> Rc<Self> {
        // SAFETY: both records have nothing but atomics.
        let (cuts, seats): (Box<Cuts>, _) =
            unsafe { (atomic::zeroed(10), [atomic::zeroed(1), atomic::zeroed(1)]) };
        cuts.begin();
        let events = [(); 2].map(|()| [(); EPOCHS].map(|()| AtomicU64::new(0)));
        Rc::new(Self {
            cuts,
            seats,
            events,
        })
    }

    /// Enters as a sheet does that was last in the first epoch, and counts an event.
    fn write(&self, thread: usize) -> u64 {
        let seat = &self.seats[thread];
        let epoch = if self.cuts.enter(seat, 1) {
            1
        } else {
            self.cuts.enter_open(seat).unwrap()
        };
        self.events[thread][epoch as usize].fetch_add(1, Relaxed);
        epoch
    }

    fn events_in(&self, epoch: u64) -> [u64; 2] {
        self.events
            .each_ref()
            .map(|events| events[epoch as usize].load(Relaxed))
    }

    /// The events of each epoch that the reader may read now.
    fn read(&self, patient_from: u64) -> Vec<[u64; 2]> {
        let closed = self.cuts.open_epoch().0;
        atomic::grace();
        let seats = self
            .seats
            .iter()
            .filter_map(|seat| seat.occupied(patient_from));
        (1..seats.fold(closed, u64::min))
            .map(|epoch| self.events_in(epoch))
            .collect()
    }

    fn assert_whole(&self, read: &[[u64; 2]]) {
        for (epoch, &events) in (1..).zip(read) {
            assert_eq!(events, self.events_in(epoch), "an event is lost");
        }
    }
}

fn hand_a_block_over() {
    let (ledger, block) = (Ledger::new(), Rc::new(AtomicU64::new(0)));
    let shared = (ledger.clone(), block.clone());
    let allocator = spawn(move || {
        let (ledger, block) = shared;
        let epoch = ledger.write(0);
        ledger.seats[0].leave();
        block.swap(epoch, Release);
    });
    let shared = ledger.clone();
    let freer = spawn(move || {
        let born = block.load(Acquire);
        assert!(
            shared.write(1) >= born,
            "a free comes before its allocation"
        );
        shared.seats[1].leave();
    });
    assert!(ledger.cuts.cut(false, || 1));
    let read = ledger.read(0);
    allocator.join().unwrap();
    freer.join().unwrap();
    ledger.assert_whole(&read);
}

#[test]
fn an_epoch_that_may_be_read_has_all_its_events() {
    check(Fault::None, 3, hand_a_block_over);
}

#[test]
fn so_it_has_where_a_store_may_stay_unseen_for_any_time() {
    check(Fault::SlowStores, 3, hand_a_block_over);
}

#[test]
#[should_panic = "an event is lost"]
fn without_the_grace_period_it_does_not() {
    check(Fault::NoGrace, 3, hand_a_block_over);
}

#[test]
#[should_panic = "an event is lost"]
fn nor_if_a_seat_is_left_without_ordering() {
    check(Fault::NoRelease, 3, hand_a_block_over);
}

#[test]
fn a_frame_that_races_with_the_readers_cut_is_noted_once() {
    check(Fault::None, 4, || {
        let ledger = Ledger::new();
        let shared = ledger.clone();
        let thread = spawn(move || {
            shared.write(0);
            assert!(shared.cuts.cut(true, || 7));
            shared.seats[0].leave();
        });
        assert!(ledger.cuts.cut(false, || 5));
        let read = ledger.read(0);
        let note = |epoch| {
            ledger
                .cuts
                .note(epoch)
                .map(|cut| (cut.ends_frame, cut.stamp))
        };
        let noted: Vec<_> = (1..=read.len() as u64).map(note).collect();
        thread.join().unwrap();
        ledger.assert_whole(&read);
        let mut notes = [1, 2].map(note);
        assert!(notes.starts_with(&noted), "a note is late");
        notes.sort();
        assert_eq!(notes, [Some((false, 5)), Some((true, 7))]);
    });
}

#[test]
fn a_thread_that_lingers_amends_its_event_before_it_is_read_or_not_at_all() {
    for patient_from in [0, 2] {
        check(Fault::None, 4, move || {
            let ledger = Ledger::new();
            let shared = ledger.clone();
            let thread = spawn(move || {
                let (epoch, seat) = (shared.write(0), &shared.seats[0]);
                seat.linger(epoch);
                if seat.come_back(epoch) || shared.cuts.enter(seat, epoch) {
                    shared.events[0][epoch as usize].fetch_add(1, Relaxed);
                }
                seat.leave();
            });
            assert!(ledger.cuts.cut(false, || 1));
            let read = ledger.read(patient_from);
            thread.join().unwrap();
            ledger.assert_whole(&read);
        });
    }
}
