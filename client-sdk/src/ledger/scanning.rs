//! What the program tells a reader that is to scan its heap.
#![cfg_attr(not(traces), allow(dead_code))]

use crate::monotonic;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

const REALLOC_WAIT_NS: u64 = 50_000_000;
const ASKED: u64 = 1;
const OVER: u64 = 2;
/// A command that has not shown itself for this long is stopped or dead.
const ABSENCE_NS: u64 = 1_500_000_000;

#[repr(C, align(128))]
pub(crate) struct Scanning {
    /// The address of the instructions through which a stopped thread forks.
    pub detour: AtomicU64,
    pub malloc_is_glibcs: AtomicU64,
    /// No allocator had handed out a block when the run began.
    pub is_from_birth: AtomicU64,
    /// The first and last address of the stacks that the SDK borrows.
    pub spare_stacks: [AtomicU64; 2],
    reallocs_wait_until_ns: AtomicU64,
    present_until_ns: AtomicU64,
    exit: AtomicU64,
    exit_ns: AtomicU64,
    exiting: [AtomicU64; Exiting::WORDS],
}

/// The thread that is ending the run, as it was before it entered the SDK: its id, its thread pointer, and then `rip`,
/// `rsp`, `rbp` and the other registers that a call preserves.
#[derive(Clone, Copy)]
pub(crate) struct Exiting(pub [u64; Self::WORDS]);

impl Exiting {
    pub const WORDS: usize = 10;
}

impl Scanning {
    pub fn hold_reallocs(&self, is_on: bool) {
        let until_ns = if is_on {
            monotonic::now_ns() + REALLOC_WAIT_NS
        } else {
            0
        };
        self.reallocs_wait_until_ns.store(until_ns, Relaxed);
    }

    /// Comes before a realloc, while the thread can still be stopped for a scan.
    #[inline(always)]
    pub fn give_way(&self) {
        #[cold]
        fn wait(until_ns: &AtomicU64) {
            // Unlike a sleep, this is no place at which the thread can be cancelled.
            let latest_ns = monotonic::now_ns() + REALLOC_WAIT_NS;
            while monotonic::now_ns() < until_ns.load(Relaxed).min(latest_ns) {
                std::thread::yield_now();
            }
            // The command may have died meanwhile.
            until_ns.store(0, Relaxed);
        }
        if self.reallocs_wait_until_ns.load(Relaxed) != 0 {
            wait(&self.reallocs_wait_until_ns);
        }
    }

    pub fn show_presence(&self) {
        self.present_until_ns
            .store(monotonic::now_ns() + ABSENCE_NS, Relaxed);
    }

    #[cfg(all(tuned, feature = "__launcher"))]
    pub fn withdraw(&self) {
        self.present_until_ns.store(0, Relaxed);
    }

    pub fn is_command_present(&self) -> bool {
        monotonic::now_ns() < self.present_until_ns.load(Relaxed)
    }

    pub fn ask_at_exit(&self, Exiting(words): Exiting) {
        for (place, word) in self.exiting.iter().zip(words) {
            place.store(word, Relaxed);
        }
        self.exit_ns.store(monotonic::now_ns(), Relaxed);
        self.exit.store(ASKED, Release);
    }

    /// When the program began to wait for its last scan, if it has.
    pub fn exit_ns(&self) -> Option<u64> {
        Some(self.exit_ns.load(Relaxed)).filter(|&time_ns| time_ns != 0)
    }

    /// `None` unless the program is waiting for its last scan.
    pub fn waiting_thread(&self) -> Option<Exiting> {
        (self.exit.load(Acquire) == ASKED)
            .then(|| Exiting(self.exiting.each_ref().map(|word| word.load(Relaxed))))
    }

    /// Either side may end the wait. Tells whether it had lasted until now.
    pub fn end_wait(&self) -> bool {
        self.exit.swap(OVER, std::sync::atomic::Ordering::AcqRel) == ASKED
    }
}
