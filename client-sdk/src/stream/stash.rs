//! Where encoded records wait for the writer, up to a limit in bytes.
//!
//! When it overflows, or a connection is lost with records in flight, the server can no longer add up the
//! changes. The stash then asks the reader for a baseline, and for its blocks one share at a time.

use crate::guest::lock;
use heapline_proto::{
    v1::{Baseline, LiveBlocks, record::Kind},
    wire,
};
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

/// A batch is closed once it has this much.
const BATCH_BYTES: usize = 1 << 20;
/// What a stashed snapshot costs beyond its bytes: its place in the queue, and rounding by the allocator.
const SNAPSHOT_OVERHEAD: usize = 80;

pub(crate) struct Stash {
    limit_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Item>,
    /// The size of the queued snapshots. Baselines do not count, since a baseline must get through however large the
    /// heap is.
    bytes: usize,
    listener: Listener,
    /// Something has left the queue, so it no longer holds the whole run.
    is_partial: bool,
    has_queued_share: bool,
    is_closed: bool,
    is_broken_off: bool,
}

struct Item {
    encoded: Arc<[u8]>,
    is_snapshot: bool,
}

impl Item {
    fn of_baseline(record: Kind) -> Self {
        Self {
            encoded: wire::encode(record).into(),
            is_snapshot: false,
        }
    }

    fn cost(&self) -> usize {
        if self.is_snapshot {
            self.encoded.len() * 5 / 4 + SNAPSHOT_OVERHEAD
        } else {
            0
        }
    }
}

/// Where a listener will stand once it has all that is queued.
#[derive(Clone, Copy, Default, PartialEq)]
enum Listener {
    #[default]
    InStep,
    /// Records were dropped.
    Overrun,
    WantsBaseline,
    WantsShares,
}

pub(crate) enum Taken {
    /// Encoded records, which make a batch when they are joined.
    Batch(Vec<Arc<[u8]>>),
    NothingYet,
    /// The run is over, and the listener has all of it.
    Finished,
    /// The run has no proper end, and the listener has all that there will be.
    BrokenOff,
}

impl Stash {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            state: Mutex::default(),
        }
    }

    pub fn push_snapshot(&self, encoded: &[u8]) {
        self.push(
            Item {
                encoded: encoded.into(),
                is_snapshot: true,
            },
            |state| {
                while state.bytes > self.limit_bytes && state.queue.len() > 1 {
                    state.pop();
                    state.listener = Listener::Overrun;
                }
            },
        );
    }

    pub fn wants_baseline(&self) -> bool {
        lock(&self.state).listener == Listener::WantsBaseline
    }

    pub fn push_baseline(&self, baseline: Baseline) {
        self.push(Item::of_baseline(Kind::Baseline(baseline)), |state| {
            if state.listener == Listener::WantsBaseline {
                state.listener = Listener::WantsShares;
            }
        });
    }

    pub fn wants_share(&self) -> bool {
        let state = lock(&self.state);
        state.listener == Listener::WantsShares && !state.has_queued_share
    }

    pub fn push_share(&self, share: LiveBlocks) {
        let is_last = share.last;
        self.push(
            Item::of_baseline(Kind::LiveBlocks(share)),
            |state| match state.listener {
                Listener::WantsShares if is_last => state.listener = Listener::InStep,
                Listener::WantsShares => {}
                // The connection was lost while the share was being made.
                _ => drop(state.queue.pop_back()),
            },
        );
    }

    fn push(&self, item: Item, then: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        state.bytes += item.cost();
        state.has_queued_share |= !item.is_snapshot;
        state.queue.push_back(item);
        then(&mut state);
    }

    /// No more snapshots will come.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
    }

    /// No more snapshots will come, nor a baseline, though the program goes on.
    pub fn break_off(&self) {
        let mut state = lock(&self.state);
        (state.is_closed, state.is_broken_off) = (true, true);
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// The encoded snapshots, which stay in the stash, and whether they are all that the run has had.
    pub fn snapshots(&self) -> (Vec<Arc<[u8]>>, bool) {
        let state = lock(&self.state);
        (
            state
                .queue
                .iter()
                .filter(|item| item.is_snapshot)
                .map(|item| item.encoded.clone())
                .collect(),
            !state.is_partial,
        )
    }

    /// A new connection begins. The waiting snapshots still go first, for their frames.
    pub fn restart_listener(&self) {
        let mut state = lock(&self.state);
        if state.is_partial {
            state.queue.retain(|item| item.is_snapshot);
            (state.listener, state.has_queued_share) = (Listener::WantsBaseline, false);
        }
    }

    pub fn take(&self) -> Taken {
        let mut state = lock(&self.state);
        if state.listener == Listener::Overrun {
            // This listener is too slow for the backlog, which would only keep the baseline from it.
            while state.pop().is_some() {}
            state.listener = Listener::WantsBaseline;
        }
        if state.queue.is_empty() {
            return if state.is_broken_off {
                Taken::BrokenOff
            } else if state.is_closed && state.listener == Listener::InStep {
                Taken::Finished
            } else {
                Taken::NothingYet
            };
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(item) = state.pop()
        {
            bytes += item.encoded.len();
            items.push(item.encoded);
        }
        drop(state);
        Taken::Batch(items)
    }
}

impl State {
    fn pop(&mut self) -> Option<Item> {
        let item = self.queue.pop_front()?;
        self.bytes -= item.cost();
        self.is_partial = true;
        self.has_queued_share &= item.is_snapshot;
        Some(item)
    }
}
