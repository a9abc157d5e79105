//! Plays the program's threads, the collector and the writer, one step at a time.

use super::{model::Figures, reader::Reader};
use crate::{
    clock::Sequence,
    collector::{Collector, Merge, Reading},
    cpu_profiler::CpuProfiler,
    rings::{Event, Rings, Writer},
    stream::{Stash, Taken},
};
use std::{collections::BTreeMap, sync::Arc};

pub const THREADS: usize = 3;
/// The addresses are few, so that threads keep getting each other's addresses.
pub const ADDRESSES: u64 = 24;
/// The least time between two steps.
pub const HANDOVER_NS: u64 = 100;
const SESSION: u32 = 1;
const START_NS: u64 = 20_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Also ends the thread's realloc, if it is in one.
    Alloc {
        thread: usize,
        address: u64,
        size: u64,
        site: u32,
    },
    Free {
        thread: usize,
        address: u64,
    },
    BeginRealloc {
        thread: usize,
        address: u64,
        succeeds: bool,
    },
    Zone {
        thread: usize,
        begins: bool,
    },
    Frame {
        thread: usize,
    },
    /// The thread stamps its next event, and then stands still until it has another step to take.
    Preempt {
        thread: usize,
    },
    Wait {
        milliseconds: u64,
    },
    Jump {
        ticks: i64,
    },
    /// The collector's two looks at the rings, in turn.
    Collector,
    Send,
    Reconnect {
        loses_a_batch: bool,
    },
}

/// How far each thread's clock is ahead.
#[derive(Clone, Copy, Debug)]
pub enum Clocks {
    Cycles([u64; THREADS]),
    /// Ticks once a microsecond, so it goes through the portable clock's guard.
    Coarse([u64; THREADS]),
}

struct Thread {
    ring: Writer,
    is_preempted: bool,
    unpublished: Option<(u64, Event)>,
    /// The old block's address and serial number, and whether the realloc will succeed.
    realloc: Option<(u64, u64, bool)>,
    newest_serial: Option<u64>,
    open_zones: usize,
}

pub struct History {
    threads: [Thread; THREADS],
    clocks: Clocks,
    sequence: Sequence,
    now_ns: u64,
    jump: i64,
    /// The serial number of the block at each address that the allocator has handed out.
    taken: BTreeMap<u64, u64>,
    /// The serial number of each block that the model holds, by address.
    tracked: BTreeMap<u64, u64>,
    model: Figures,
    zones: usize,
}

impl History {
    pub fn check(steps: &[Step], clocks: Clocks, stash_bytes: usize, publishes_late: bool) {
        let rings: &'static Rings = Box::leak(Box::new(Rings::new()));
        let stash = Arc::new(Stash::new(stash_bytes));
        let mut history = Self::new(rings, clocks);
        let mut merge = Merge::new(rings);
        let cpu_profiler = Arc::new(CpuProfiler::new(1, false));
        let mut collector = Collector::new(
            rings,
            &mut merge,
            SESSION,
            history.reading(),
            stash.clone(),
            cpu_profiler,
        );
        let (mut reader, mut marked_at) = (Reader::default(), None);
        for &step in steps {
            history.now_ns += HANDOVER_NS;
            match step {
                Step::Collector => match marked_at.take() {
                    Some(began_ns) => _ = collector.fold_due(began_ns, history.reading()),
                    None => {
                        collector.merge.mark_due();
                        marked_at = Some(history.now_ns);
                    }
                },
                Step::Send => _ = send(&stash, &mut reader),
                Step::Reconnect { loses_a_batch } => {
                    if loses_a_batch {
                        stash.take();
                    }
                    stash.restart_reader();
                }
                Step::Preempt { thread } => history.threads[thread].is_preempted = publishes_late,
                step => history.take(step),
            }
        }
        (0..THREADS).for_each(|thread| history.publish(thread));
        history.now_ns += HANDOVER_NS;
        collector.merge.mark_due();
        collector.fold_due(history.now_ns, history.reading());
        let mut flushed = collector.flush();
        stash.close();
        let rounds = (0..100).take_while(|_| {
            flushed.serve_writer();
            send(&stash, &mut reader)
        });
        assert!(rounds.count() < 100, "the stream never ends");
        history.compare(&reader, publishes_late);
    }

    fn new(rings: &'static Rings, clocks: Clocks) -> Self {
        let thread = |id: usize| {
            let mut ring = rings.add();
            ring.push(
                0,
                Event::Alloc {
                    address: 1,
                    size: 99,
                    site: 1,
                },
            );
            ring.push(
                0,
                Event::Thread {
                    id: id as u32 + 1,
                    name: 1,
                    session: SESSION,
                },
            );
            Thread {
                ring,
                is_preempted: false,
                unpublished: None,
                realloc: None,
                newest_serial: None,
                open_zones: 0,
            }
        };
        Self {
            threads: std::array::from_fn(thread),
            clocks,
            sequence: Sequence::new(),
            now_ns: START_NS,
            jump: 0,
            // These were allocated before the run.
            taken: (0..4).map(|address| (address, address)).collect(),
            tracked: BTreeMap::new(),
            model: Figures::default(),
            zones: 0,
        }
    }

    fn reading(&self) -> Reading {
        Reading {
            stamp: self.now_ns.wrapping_add_signed(self.jump),
            ns: self.now_ns,
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Wait { milliseconds } => self.now_ns += milliseconds * 1_000_000,
            Step::Jump { ticks } => self.jump += ticks,
            Step::Alloc {
                thread,
                address,
                size,
                site,
            } => self.allocate(thread, address, size, site),
            Step::Free { thread, address } if self.may_use(thread, address) => {
                let serial = self.taken.remove(&address).unwrap();
                self.free_in_model(address, serial, self.threads[thread].newest_serial);
                self.threads[thread].newest_serial = None;
                self.record(thread, Event::Free { address });
            }
            Step::BeginRealloc {
                thread,
                address,
                succeeds,
            } if self.may_use(thread, address) => {
                self.threads[thread].realloc = Some((address, self.taken[&address], succeeds));
                if succeeds {
                    self.taken.remove(&address);
                }
                self.record(thread, Event::Park { address });
            }
            Step::Zone { thread, begins } if begins || self.threads[thread].open_zones > 0 => {
                let open = &mut self.threads[thread].open_zones;
                *open = if begins { *open + 1 } else { *open - 1 };
                self.zones += usize::from(!begins);
                self.record(
                    thread,
                    if begins {
                        Event::ZoneBegin { zone: 1 }
                    } else {
                        Event::ZoneEnd
                    },
                );
            }
            Step::Frame { thread } => {
                self.model.frames += 1;
                self.record(thread, Event::Frame);
            }
            _ => {}
        }
    }

    /// No thread has an address until the event that handed it over has been published.
    fn is_in_transit(&self, address: u64) -> bool {
        self.threads.iter().any(|thread| match thread.unpublished {
            Some((
                _,
                Event::Alloc { address: held, .. }
                | Event::Commit { address: held, .. }
                | Event::Free { address: held }
                | Event::Park { address: held },
            )) => held == address,
            _ => false,
        })
    }

    fn may_use(&mut self, thread: usize, address: u64) -> bool {
        self.publish(thread);
        let is_being_resized = self
            .threads
            .iter()
            .any(|thread| matches!(thread.realloc, Some((old, _, false)) if old == address));
        self.threads[thread].realloc.is_none()
            && self.taken.contains_key(&address)
            && !is_being_resized
            && !self.is_in_transit(address)
    }

    fn allocate(&mut self, thread: usize, address: u64, size: u64, site: u32) {
        self.publish(thread);
        if let Some((_, _, false)) = self.threads[thread].realloc {
            self.threads[thread].realloc = None;
            self.record(thread, Event::Restore);
            return self.publish(thread);
        }
        if self.taken.contains_key(&address) || self.is_in_transit(address) {
            return;
        }
        let realloc = self.threads[thread].realloc.take();
        if let Some((old, serial, _)) = realloc {
            self.free_in_model(old, serial, self.threads[thread].newest_serial);
        }
        // If the address is still the model's, another thread's realloc has released it.
        if let Some(&serial) = self.tracked.get(&address) {
            self.free_in_model(address, serial, None);
        }
        let serial = self.now_ns;
        self.taken.insert(address, serial);
        self.threads[thread].newest_serial = Some(serial);
        if site != 0 {
            self.tracked.insert(address, serial);
            self.model.allocate(address, size, site, realloc.is_some());
        }
        self.record(
            thread,
            if realloc.is_some() {
                Event::Commit {
                    address,
                    size,
                    site,
                }
            } else {
                Event::Alloc {
                    address,
                    size,
                    site,
                }
            },
        );
    }

    fn free_in_model(&mut self, address: u64, serial: u64, newest_serial: Option<u64>) {
        if self.tracked.get(&address) == Some(&serial) {
            self.tracked.remove(&address);
            self.model.free(address, newest_serial == Some(serial));
        }
    }

    fn record(&mut self, thread: usize, event: Event) {
        self.publish(thread);
        let now = self.reading().stamp;
        let stamp = match self.clocks {
            Clocks::Cycles(ahead) => now + ahead[thread],
            Clocks::Coarse(ahead) => self.sequence.after((now + ahead[thread]) / 1000 * 1000),
        };
        self.threads[thread].unpublished = Some((stamp, event));
        if !std::mem::take(&mut self.threads[thread].is_preempted) {
            self.publish(thread);
        }
    }

    fn publish(&mut self, thread: usize) {
        let thread = &mut self.threads[thread];
        if let Some((stamp, event)) = thread.unpublished.take() {
            thread.ring.push(stamp, event);
        }
    }

    fn compare(mut self, reader: &Reader, publishes_late: bool) {
        assert!(!reader.has_gap && !reader.awaits_blocks);
        assert_eq!(reader.figures.blocks, self.model.blocks);
        assert_eq!(reader.figures.frames, self.model.frames);
        assert_eq!(
            reader.totals.allocations,
            self.model.sites.values().map(|site| site.allocations).sum()
        );
        assert_eq!(reader.totals.live_blocks, self.model.blocks.len() as u64);
        if publishes_late {
            // A call that is under way may be taken to happen at any moment until it returns. That moves the peak,
            // and decides whether a realloc's old block is freed by its own thread or by the address's next owner.
            for (site, figures) in &mut self.model.sites {
                figures.temporaries = reader.figures.sites[site].temporaries;
            }
        } else {
            assert_eq!(reader.figures.peak, self.model.peak);
        }
        assert_eq!(reader.figures.sites, self.model.sites);
        assert!(reader.zones.len() == self.zones || reader.has_lost_snapshots);
        assert!(
            reader
                .zones
                .iter()
                .all(|(start_ns, duration_ns)| start_ns + duration_ns <= self.now_ns - START_NS)
        );
    }
}

/// Hands the reader a batch, if there is one. Returns false once the run has been sent.
fn send(stash: &Stash, reader: &mut Reader) -> bool {
    match stash.take() {
        Taken::Batch(batch) => reader.read(&batch.concat()),
        Taken::NothingYet => {}
        Taken::Finished | Taken::BrokenOff => return false,
    }
    true
}
