//! Carries events from each thread to the collector, with no lock and no cache line shared between threads.
//!
//! A ring is a chain of chunks from one budget, so a busy thread gets a deep buffer and an idle one holds a
//! single chunk. When the budget is spent, the writer waits for the collector, and for nothing else.

mod event;

pub(crate) use event::{Event, Packed};

use crate::{
    guest::{lock, wait},
    own_code, platform,
};
use std::{
    collections::VecDeque,
    sync::{
        Condvar, Mutex,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant},
};

const CHUNK_SLOTS: usize = 512;
/// The chunks that all rings share: 4 MiB, beside the one chunk that each ring may hold.
const SHARED_CHUNKS: usize = 256;
/// With this many chunks handed out since it last woke, the collector is woken early.
const WAKE_AFTER_CHUNKS: usize = 48;
/// How many events ahead each side prefetches.
const READ_AHEAD: usize = 64;
const WRITE_AHEAD: usize = 6;

/// A stamp and a packed [`Event`].
#[repr(align(32))]
struct Slot([AtomicU64; 4]);

impl Slot {
    #[inline(always)]
    fn words(&self) -> Packed {
        [
            self.0[1].load(Relaxed),
            self.0[2].load(Relaxed),
            self.0[3].load(Relaxed),
        ]
    }
}

type Chunk = [Slot; CHUNK_SLOTS];

/// All the rings of a process, and their chunks.
pub(crate) struct Rings {
    state: Mutex<State>,
    chunk_returned: Condvar,
    collector_wanted: Condvar,
}

struct State {
    /// The process in which a collector is reading.
    collecting_in: Option<u32>,
    rings: Vec<&'static Ring>,
    spare: Vec<&'static Chunk>,
    chunks_made: usize,
    taken_since_wake: usize,
    wake_requested: bool,
    waiters: usize,
    waited: Duration,
}

#[repr(align(128))]
struct Ring {
    /// How many events have ever been written.
    published: AtomicU64,
    /// Chunks that the writer has begun and the reader has not.
    chunks: Mutex<VecDeque<&'static Chunk>>,
}

impl Rings {
    pub const fn new() -> Self {
        let state = State {
            collecting_in: None,
            rings: Vec::new(),
            spare: Vec::new(),
            chunks_made: 0,
            taken_since_wake: 0,
            wake_requested: false,
            waiters: 0,
            waited: Duration::ZERO,
        };
        Self {
            state: Mutex::new(state),
            chunk_returned: Condvar::new(),
            collector_wanted: Condvar::new(),
        }
    }

    /// Rings are never freed: when its thread ends, another writes on.
    pub fn add(&'static self) -> Writer {
        let ring = Box::leak(Box::new(Ring {
            published: AtomicU64::new(0),
            chunks: Mutex::default(),
        }));
        lock(&self.state).rings.push(ring);
        Writer {
            rings: self,
            ring,
            written: 0,
            room: &[],
        }
    }

    /// Adds a reader for each ring beyond those that `readers` has.
    pub fn adopt_new(&'static self, readers: &mut Vec<Reader>) {
        let state = lock(&self.state);
        let new = state.rings.iter().skip(readers.len());
        readers.extend(new.map(|ring| Reader {
            rings: self,
            ring,
            read: 0,
            chunk: None,
            unread: &[],
        }));
    }

    /// While nobody collects, a writer that would have to wait drops its event.
    pub fn set_collecting(&self, collecting: bool) {
        lock(&self.state).collecting_in = collecting.then(std::process::id);
        self.chunk_returned.notify_all();
    }

    /// Where the collector sleeps, until the time is up or there is much to read.
    pub fn wait_for_events(&self, limit: Duration) {
        let mut state = lock(&self.state);
        if !state.wake_requested {
            state = wait(&self.collector_wanted, state, limit);
        }
        state.wake_requested = false;
        state.taken_since_wake = 0;
    }

    pub fn wake_collector(&self) {
        lock(&self.state).wake_requested = true;
        self.collector_wanted.notify_one();
    }

    /// How long writers have waited since the last call.
    pub fn take_waited(&self) -> Duration {
        std::mem::take(&mut lock(&self.state).waited)
    }

    fn take_chunk(&self) -> Option<&'static Chunk> {
        let mut state = lock(&self.state);
        state.taken_since_wake += 1;
        loop {
            let is_spent =
                state.spare.is_empty() && state.chunks_made >= SHARED_CHUNKS + state.rings.len();
            let wake =
                (is_spent || state.taken_since_wake >= WAKE_AFTER_CHUNKS) && !state.wake_requested;
            state.wake_requested |= wake;
            if wake {
                self.collector_wanted.notify_one();
            }
            if !is_spent {
                break;
            }
            // A child made by a raw system call runs no fork handlers, and has no collector to wait for.
            if state.collecting_in != Some(std::process::id()) {
                return None;
            }
            let since = Instant::now();
            state.waiters += 1;
            state = wait(&self.chunk_returned, state, Duration::from_millis(2));
            state.waiters -= 1;
            state.waited += since.elapsed();
        }
        state.spare.pop().or_else(|| {
            state.chunks_made += 1;
            drop(state);
            // Built on the heap, since this thread's stack may be tiny.
            let slots: Box<[Slot]> = (0..CHUNK_SLOTS).map(|_| Slot(Default::default())).collect();
            (&*Box::leak(slots)).try_into().ok()
        })
    }

    fn return_chunk(&self, chunk: &'static Chunk) {
        let mut state = lock(&self.state);
        state.spare.push(chunk);
        // Waking a writer for each chunk would cost both sides more than the chunk's events do.
        if state.waiters > 0 && state.spare.len() == WAKE_AFTER_CHUNKS {
            self.chunk_returned.notify_all();
        }
    }
}

pub(crate) struct Writer {
    rings: &'static Rings,
    ring: &'static Ring,
    written: u64,
    room: &'static [Slot],
}

impl Writer {
    #[inline(always)]
    pub fn push(&mut self, stamp: u64, event: Event) {
        if self.room.is_empty() {
            self.begin_chunk();
        }
        let Some((slot, rest)) = self.room.split_first() else {
            return;
        };
        let [head, a, b] = event.pack();
        for (word, value) in slot.0.iter().zip([stamp, head, a, b]) {
            word.store(value, Relaxed);
        }
        // Otherwise the next locked instruction, such as the allocator's, waits for the collector's copy of the line.
        platform::prefetch_to_write(rest.as_ptr().wrapping_add(WRITE_AHEAD));
        self.room = rest;
        self.written += 1;
        self.ring.published.store(self.written, Release);
    }

    #[cold]
    fn begin_chunk(&mut self) {
        let _own = own_code::scope();
        if !platform::process::is_forked_child()
            && let Some(chunk) = self.rings.take_chunk()
        {
            lock(&self.ring.chunks).push_back(chunk);
            self.room = chunk;
        }
    }
}

pub(crate) struct Reader {
    rings: &'static Rings,
    ring: &'static Ring,
    read: u64,
    chunk: Option<&'static Chunk>,
    unread: &'static [Slot],
}

impl Reader {
    pub fn published(&self) -> u64 {
        self.ring.published.load(Acquire)
    }

    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.read
    }

    /// The stamp of the next event, which must have been published.
    #[inline(always)]
    pub fn next_stamp(&mut self) -> u64 {
        if self.unread.is_empty() {
            self.chunk = lock(&self.ring.chunks).pop_front();
            self.unread = self.chunk.map_or(&[], |chunk| chunk);
        }
        self.unread
            .first()
            .map_or(0, |slot| slot.0[0].load(Relaxed))
    }

    /// The stamp of the last of the first `published` events, unless it has been read.
    pub fn last_stamp(&self, published: u64) -> Option<u64> {
        let ahead = published.checked_sub(self.read + 1)? as usize;
        let slot = match ahead.checked_sub(self.unread.len()) {
            None => &self.unread[ahead],
            Some(beyond) => {
                &lock(&self.ring.chunks).get(beyond / CHUNK_SLOTS)?[beyond % CHUNK_SLOTS]
            }
        };
        Some(slot.0[0].load(Relaxed))
    }

    /// Takes events into `places` until one is stamped after `last_stamp` or the chunk ends, and returns how many.
    /// As many as there are places must have been published, and [`Self::next_stamp`] must have been asked.
    #[inline(always)]
    pub fn take<T>(
        &mut self,
        places: &mut [T],
        last_stamp: u64,
        make: impl Fn(u64, Packed) -> T,
    ) -> usize {
        let mut taken = 0;
        for (place, slot) in places.iter_mut().zip(self.unread) {
            let stamp = slot.0[0].load(Relaxed);
            if stamp > last_stamp {
                break;
            }
            platform::prefetch(std::ptr::from_ref(slot).wrapping_add(READ_AHEAD));
            (*place, taken) = (make(stamp, slot.words()), taken + 1);
        }
        self.unread = &self.unread[taken..];
        self.read += taken as u64;
        if self.unread.is_empty()
            && let Some(chunk) = self.chunk.take()
        {
            self.rings.return_chunk(chunk);
        }
        taken
    }
}
