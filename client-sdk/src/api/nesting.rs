//! Begins and ends zones, and knows which of the thread's is the innermost.

use crate::hook::time;
use std::cell::Cell;

/// Of zones that are nested deeper, the last that fits counts as the innermost.
const DEPTH: usize = 24;

struct Open {
    count: Cell<usize>,
    /// Tokens and descriptors, outermost first.
    zones: [Cell<(u64, u32)>; DEPTH],
}

thread_local! {
    static OPEN: Open = const { Open { count: Cell::new(0), zones: [const { Cell::new((0, 0)) }; DEPTH] } };
}

/// As [`time::begin_zone`].
#[inline(always)]
pub(super) fn begin(zone: u32, token: Option<u64>) -> u64 {
    let token = time::begin_zone(zone, token);
    OPEN.with(|open| {
        if let Some(free) = open.zones.get(open.count.get()).filter(|_| token != 0) {
            free.set((token, zone));
            open.count.update(|count| count + 1);
        }
    });
    token
}

#[inline(always)]
pub(super) fn end(token: u64) {
    time::end_zone(token);
    OPEN.with(|open| {
        let mut zones = open.zones.iter().take(open.count.get());
        if let Some(depth) = zones.rposition(|zone| zone.get().0 == token) {
            open.count.set(depth);
        }
    });
}

/// The descriptor's id; 0 outside any zone.
pub(super) fn innermost() -> u32 {
    OPEN.with(|open| {
        let last = open.zones.get(open.count.get().wrapping_sub(1));
        last.map_or(0, |zone| zone.get().1)
    })
}
