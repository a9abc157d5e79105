//! Time stamps for events: the cycle counter where all cores agree on it, else the monotonic clock.

use crate::{monotonic, platform};
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
    compiler_fence,
};

static USE_CYCLES: AtomicBool = AtomicBool::new(false);

static SEQUENCE: Sequence = Sequence::new();
/// The id of the one [`ThreadClock`] that needs no fence, or 0.
static SOLOIST: OwnLine = OwnLine(AtomicU64::new(0));

#[repr(align(128))]
struct OwnLine(AtomicU64);

/// Chooses the source of stamps, before any are taken.
pub(crate) fn init(portable: bool) {
    monotonic::init();
    SOLOIST.0.store(0, Relaxed);
    USE_CYCLES.store(!portable && platform::cycles_are_reliable(), Relaxed);
}

/// A stamp that may be taken a little early, for events whose order matters only within their thread.
#[inline(always)]
pub(crate) fn stamp() -> u64 {
    if USE_CYCLES.load(Relaxed) {
        platform::cycles()
    } else {
        monotonic::now_ns()
    }
}

/// A stamp later than that of every event, on any thread, that caused this one.
#[inline(always)]
pub(crate) fn ordered_stamp() -> u64 {
    if USE_CYCLES.load(Relaxed) {
        platform::ordered_cycles()
    } else {
        SEQUENCE.after(monotonic::now_ns())
    }
}

/// Ordered stamps for one thread, which skip the fence while no other thread is taking any.
///
/// A thread that has paid for many fences claims [`SOLOIST`], and any other thread revokes the claim after
/// taking its stamp. So a thread that still holds it has no cause on another thread that is later than the claim.
pub(crate) struct ThreadClock {
    id: u64,
    fenced: u32,
}

impl ThreadClock {
    const CLAIM_AFTER: u32 = 512;

    pub fn new() -> Self {
        static CLOCKS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: CLOCKS.fetch_add(1, Relaxed) + 1,
            fenced: 0,
        }
    }

    /// A stamp later than that, from any thread's clock, of every event that caused this one.
    #[inline(always)]
    pub fn ordered_stamp(&mut self) -> u64 {
        if SOLOIST.0.load(Relaxed) == self.id {
            let stamp = platform::cycles();
            // The thread may have been preempted since it looked.
            compiler_fence(SeqCst);
            if SOLOIST.0.load(Relaxed) == self.id {
                return stamp;
            }
        }
        let stamp = ordered_stamp();
        compiler_fence(SeqCst);
        self.fenced = self.fenced.wrapping_add(1);
        if SOLOIST.0.load(Relaxed) != 0 || self.fenced.is_multiple_of(Self::CLAIM_AFTER) {
            self.revoke_or_claim();
        }
        stamp
    }

    #[cold]
    fn revoke_or_claim(&self) {
        let claims = self.fenced.is_multiple_of(Self::CLAIM_AFTER) && USE_CYCLES.load(Relaxed);
        SOLOIST.0.swap(if claims { self.id } else { 0 }, SeqCst);
        // This stamp's fence keeps the next one from being read before the claim.
        ordered_stamp();
    }
}

/// Makes stamps from a coarse or skewed clock strictly increasing, so that they still give the order.
pub(crate) struct Sequence(AtomicU64);

impl Sequence {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn after(&self, reading: u64) -> u64 {
        let next = |last: u64| reading.max(last + 1);
        next(self.0.update(Relaxed, Relaxed, next))
    }
}
