//! The reasons why the run's heap is not the whole of the program's. Any part of the SDK may note one, and the
//! stream carries them all.

mod watch;

pub(crate) use watch::{Recorded, Watch};

use crate::{guest::lock, own_code};
use heapline_proto::v1::{BlindSpot, BlindSpotKind};
use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// A program may load libraries without end.
const MAX_OF_A_KIND: usize = 4;

static NOTED: Mutex<Vec<BlindSpot>> = Mutex::new(Vec::new());
static HAS_LOST_AN_EVENT: AtomicBool = AtomicBool::new(false);

/// Forgets what an earlier run missed.
pub(crate) fn restart() {
    lock(&NOTED).clear();
    HAS_LOST_AN_EVENT.store(false, Relaxed);
}

/// `reason` says what was missed and how to see it, in whole sentences.
pub(crate) fn note(kind: BlindSpotKind, reason: &str) {
    let _own = own_code::scope();
    let spot = BlindSpot {
        kind: kind.into(),
        reason: reason.into(),
    };
    let mut noted = lock(&NOTED);
    let of_its_kind = noted.iter().filter(|other| other.kind == spot.kind);
    if of_its_kind.count() < MAX_OF_A_KIND && !noted.contains(&spot) {
        noted.push(spot);
    }
}

/// Notes a call of the allocator that came while its thread was recording another. A signal handler may call this.
pub(crate) fn note_lost_event() {
    HAS_LOST_AN_EVENT.store(true, Relaxed);
}

/// The run's blind spots in the order of their finding, without the first `skipped`.
pub(crate) fn since(skipped: usize) -> Vec<BlindSpot> {
    if HAS_LOST_AN_EVENT.swap(false, Relaxed) {
        note(
            BlindSpotKind::LostEvents,
            "Some allocations or frees were not recorded, because a signal handler made them, or jumped away, \
             while the profiler was recording another.",
        );
    }
    lock(&NOTED).iter().skip(skipped).cloned().collect()
}

/// Whether a blind spot of one of these kinds has been noted.
fn has_any(kinds: &[BlindSpotKind]) -> bool {
    lock(&NOTED).iter().any(|spot| kinds.contains(&spot.kind()))
}
