//! Passes word from the thread that releases a lock or signals a condition to those that wait for it.
//!
//! Each object has one place, which it may lose to another. A wait then has no ender, and never a wrong one.

use crate::{engine::Ender, ledger::LONG_WAIT_NS};
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

const PLACE_BITS: u32 = 11;
/// The low bits of a key count the threads that wait.
const WAITERS: u64 = 0xffff;

/// Apart from the rest, since every release reads one.
static KEYS: [AtomicU64; 1 << PLACE_BITS] = [const { AtomicU64::new(0) }; _];
static HISTORIES: [History; 1 << PLACE_BITS] = [const {
    History {
        held_since_ns: AtomicU64::new(0),
        holds: [const { Hold([const { AtomicU64::new(0) }; _]) }; _],
    }
}; _];

#[repr(align(64))]
struct History {
    /// The last release, or the start of the first wait.
    held_since_ns: AtomicU64,
    /// The latest, and a long one of late. Those who queue behind a long hold are woken by each other.
    holds: [Hold; 2],
}

/// Its start, its end, and who ended it.
struct Hold([AtomicU64; 3]);

impl Hold {
    fn get(&self) -> [u64; 3] {
        self.0.each_ref().map(|word| word.load(Acquire))
    }

    fn set(&self, hold: [u64; 3]) {
        for (word, value) in self.0.iter().zip(hold).rev() {
            word.store(value, Release);
        }
    }
}

#[inline(always)]
fn place_of(object: u64) -> usize {
    (object.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PLACE_BITS)) as usize
}

/// No address looks like this, so a scan does not take it for a pointer.
#[inline(always)]
fn key_of(object: u64) -> u64 {
    object << WAITERS.count_ones()
}

#[inline(always)]
pub(super) fn is_awaited(object: u64) -> bool {
    KEYS[place_of(object)].load(Relaxed) & !WAITERS == key_of(object)
}

pub(super) fn enter(object: u64, now_ns: u64) {
    let (place, key) = (place_of(object), key_of(object));
    let before = KEYS[place].update(Relaxed, Relaxed, |word| match word & !WAITERS == key {
        true => word + u64::from(word & WAITERS != WAITERS),
        false => key | 1,
    });
    if before & !WAITERS != key {
        let history = &HISTORIES[place];
        history.held_since_ns.store(now_ns, Relaxed);
        history.holds.iter().for_each(|hold| hold.set([0; 3]));
    }
}

/// Who ended a wait that began at `start_ns`: for a lock whoever held it longest since, else whoever signalled last.
pub(super) fn leave(object: u64, start_ns: u64, is_lock: bool) -> Ender {
    let (place, key) = (place_of(object), key_of(object));
    let holds = HISTORIES[place].holds.each_ref().map(Hold::get);
    let one_less = |word: u64| match word & WAITERS {
        _ if word & !WAITERS != key => None,
        0 | 1 => Some(0),
        _ => Some(word - 1),
    };
    let has_place = KEYS[place].try_update(Release, Relaxed, one_less).is_ok();
    let during = holds[..1 + usize::from(is_lock)]
        .iter()
        .filter(|hold| has_place && hold[1] >= start_ns);
    let longest = during.max_by_key(|hold| hold[1].saturating_sub(hold[0].max(start_ns)));
    Ender(longest.map_or(0, |hold| hold[2]))
}

pub(super) fn is_overdue(object: u64, now_ns: u64) -> bool {
    let since_ns = HISTORIES[place_of(object)].held_since_ns.load(Relaxed);
    now_ns.saturating_sub(since_ns) >= LONG_WAIT_NS / 4
}

pub(super) fn note(object: u64, now_ns: u64, Ender(ender): Ender) {
    if !is_awaited(object) {
        return;
    }
    let History {
        held_since_ns,
        holds: [latest, long],
    } = &HISTORIES[place_of(object)];
    let hold = [held_since_ns.load(Relaxed), now_ns, ender];
    held_since_ns.store(now_ns, Relaxed);
    latest.set(hold);
    // A hold is remembered for as long again as it took.
    let [start_ns, end_ns, _] = long.get();
    let (length_ns, age_ns) = (
        now_ns.saturating_sub(hold[0]),
        hold[0].saturating_sub(end_ns),
    );
    if length_ns + age_ns >= end_ns.saturating_sub(start_ns) {
        long.set(hold);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_who_queue_behind_a_long_hold_all_blame_it() {
        let lock = 0x7000_1230;
        assert!(!is_awaited(lock));
        [100, 200, 300].into_iter().for_each(|at| enter(lock, at));
        note(lock, 50_000, Ender(1));
        assert_eq!(leave(lock, 100, true).0, 1);
        enter(lock, 50_050);
        note(lock, 50_100, Ender(2));
        assert_eq!(leave(lock, 200, true).0, 1);
        note(lock, 50_200, Ender(3));
        // It came after the long hold, and a condition's waiter goes by the last signal.
        assert_eq!(leave(lock, 50_050, true).0, 3);
        assert_eq!(leave(lock, 300, false).0, 3);
        assert!(!is_awaited(lock));
    }

    #[test]
    fn a_wait_is_not_ended_by_an_earlier_release_or_by_that_of_another_object() {
        let one = 0x7000_4560;
        let other = (one + 8..)
            .step_by(8)
            .find(|&other| place_of(other) == place_of(one))
            .unwrap();
        enter(one, 100);
        note(one, 150, Ender(1));
        enter(one, 200);
        assert_eq!(leave(one, 200, true).0, 0);
        enter(other, 300);
        note(other, 400, Ender(2));
        assert_eq!(leave(one, 100, true).0, 0);
        assert_eq!(leave(other, 300, true).0, 2);
    }
}
