//! An engine that is not the process's own, with its reader, its stash and a listener.

use super::listener::Listener;
use crate::{
    arena::Arena,
    clock,
    engine::{Desk, Engine, Spacing},
    ledger::{Entry, HeapMode, Labels, Ledger, Seat, Source},
    monotonic,
    platform::{Origin, Unwinder},
    reader::{Home, Progress, Reader, Story, Told},
    stream::{Stash, Stasher, Taken},
};
use heapline_proto::v1::{Batch, BlindSpotKind, ZoneDescriptor};
use prost::Message;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// The names with the ids from 1 to this are those numbers. There is one zone.
pub const NAMES: u32 = 100;
pub const SAMPLE_BYTES: u64 = 4096;

pub struct Rig {
    pub engine: &'static Engine,
    pub story: Arc<Story>,
    pub listener: Listener,
    reader: Reader,
    stash: Arc<Stash>,
    stasher: Stasher,
    told: Told,
}

/// A desk for the calling thread, which may play several.
pub fn desk_of(engine: &'static Engine, thread: usize) -> Box<Desk> {
    let mut desk = engine.lend_desk().unwrap();
    desk.move_in(thread as u32, 1);
    desk
}

#[inline(never)]
pub fn site(desk: &mut Desk, pool: u32, tag: u32) -> u32 {
    std::hint::black_box(desk.site(
        &Origin::here(),
        Labels {
            pool,
            tag,
            ..Labels::default()
        },
    ))
}

impl Rig {
    pub fn new(stash_bytes: usize) -> Self {
        Unwinder::init(false);
        let ledger = Ledger::create(Source::Private(Arena::new())).unwrap();
        let (controls, facts) = (&ledger.header.controls, &ledger.header.facts);
        controls.sees_heap.store(1, Relaxed);
        controls.sample_bytes.store(SAMPLE_BYTES, Relaxed);
        controls.set_heap(HeapMode::Exact);
        facts.uses_cycles.store(clock::init(false).into(), Relaxed);
        facts.start_ns.store(monotonic::now_ns(), Relaxed);
        facts.start_stamp.store(clock::stamp(), Relaxed);
        let zone = Entry::Zone(ZoneDescriptor {
            name: 1,
            ..ZoneDescriptor::default()
        });
        let names = (1..=NAMES).map(|number| Entry::Name(number.to_string()));
        assert!(
            names
                .chain([zone])
                .all(|entry| ledger.write_journal(&entry))
        );
        let (story, stash) = (
            Arc::new(Story::default()),
            Arc::new(Stash::new(stash_bytes)),
        );
        // This spares the reader its surveys of the test's own memory.
        story.note(BlindSpotKind::OtherAllocator, String::new());
        Self {
            reader: Reader::new(&ledger, Home::Inside { may_signal: false }, story.clone()),
            engine: Engine::new(ledger, Spacing::UNKNOWN).unwrap(),
            story,
            listener: Listener::default(),
            stasher: Stasher::new(stash.clone()),
            stash,
            told: Told::default(),
        }
    }

    pub fn cut(&mut self) {
        self.reader.cut_now(&self.engine.ledger);
    }

    fn read_once(&mut self, is_dead: bool) -> Progress {
        let progress = self
            .reader
            .read(&self.engine.ledger, is_dead, &mut |snapshot| {
                self.stasher.push(snapshot)
            });
        self.stasher.serve_writer(&self.reader);
        progress.unwrap()
    }

    /// Reads the closed epochs that no thread is in.
    pub fn read(&mut self) {
        self.read_once(false);
        std::thread::sleep(Seat::GRACE);
        self.read_once(false);
    }

    /// Hands the listener a batch, if there is one. Returns false once it has the whole run.
    pub fn send(&mut self) -> bool {
        let batch = match self.stash.take() {
            Taken::Batch(batch) => Batch::decode(&batch.concat()[..]).unwrap(),
            Taken::NothingYet => return true,
            Taken::Finished | Taken::BrokenOff => return false,
        };
        let records = batch.records.into_iter().map(|record| record.kind.unwrap());
        self.told
            .tables(&self.story)
            .chain(records)
            .for_each(|record| self.listener.hear(record));
        true
    }

    pub fn reconnect(&mut self, loses_a_batch: bool) {
        if loses_a_batch {
            self.stash.take();
        }
        self.stash.restart_listener();
    }

    /// Ends the run as the program's death does, and gives the listener all of it.
    pub fn finish(&mut self) {
        assert!(matches!(self.read_once(true), Progress::Ended));
        self.stash.close();
        let rounds = (0..1000).take_while(|_| {
            self.stasher.serve_writer(&self.reader);
            self.send()
        });
        assert!(rounds.count() < 1000, "the stream never ends");
        assert!(self.listener.is_in_step());
        assert!(!self.story.has_any(&[BlindSpotKind::LostEvents]));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.engine.release();
    }
}

/// Takes the short way wherever the hook would.
pub fn allocate(desk: &mut Desk, new: crate::engine::NewBlock) {
    let place = desk.engine.usual_place(new.address, new.size, new.spacing);
    match place.filter(|_| desk.is_as_usual()) {
        Some(place) if new.site != 0 && !new.is_sample => desk.allocated_as_usual(place, new.site),
        _ => {
            let began = desk.begin_timing();
            desk.allocated(new, began);
        }
    }
}
