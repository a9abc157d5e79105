//! Records frames, zones, counters and marks.

use super::thread::{OpenZone, Recorder, with_recorder};
use crate::{clock, monotonic, own_code, rings::Event};
use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Instant,
};

/// Zones nested deeper are not recorded.
const MAX_ZONE_DEPTH: usize = 1024;

static ZONES_ON: AtomicBool = AtomicBool::new(false);
static FRAME: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub(crate) fn zones_are_on() -> bool {
    ZONES_ON.load(Relaxed)
}

pub(crate) fn set_zones(on: bool) {
    ZONES_ON.store(on, Relaxed);
}

pub(super) fn restart_frames() {
    FRAME.store(0, Relaxed);
}

pub(crate) fn end_frame() {
    with_recorder(|recorder| {
        FRAME.fetch_add(1, Relaxed);
        recorder
            .ring
            .push(recorder.clock.ordered_stamp(), Event::Frame);
    });
}

/// Returns what ends the zone: `token` if the caller has one, else a new one below 2^63. 0 if no zone began.
pub(crate) fn begin_zone(zone: u32, token: Option<u64>) -> u64 {
    let began = with_recorder(|recorder| {
        if recorder.open_zones.len() == recorder.open_zones.capacity() && !make_room(recorder) {
            return 0;
        }
        recorder.name();
        recorder.last_token += 1;
        let token = token.unwrap_or(recorder.last_token);
        recorder.open_zones.push(OpenZone { token, zone });
        recorder
            .ring
            .push(clock::stamp(), Event::ZoneBegin { zone });
        token
    });
    began.unwrap_or(0)
}

#[cold]
fn make_room(recorder: &mut Recorder) -> bool {
    let _own = own_code::scope();
    recorder.open_zones.len() < MAX_ZONE_DEPTH && recorder.open_zones.try_reserve(1).is_ok()
}

/// Zones can end out of order, when futures that hold them take turns on one thread. Those inside then end
/// with this one, so that nesting stays right.
pub(crate) fn end_zone(token: u64) {
    with_recorder(|recorder| {
        if let Some(depth) = recorder
            .open_zones
            .iter()
            .rposition(|open| open.token == token)
        {
            recorder.close_zones_from(depth);
        }
    });
}

pub(crate) fn count(name: u32, value: f64) {
    let frame = FRAME.load(Relaxed);
    with_recorder(|recorder| {
        recorder
            .ring
            .push(clock::stamp(), Event::Counter { name, frame, value })
    });
}

pub(crate) fn gauge(name: u32, value: f64) {
    let frame = FRAME.load(Relaxed);
    with_recorder(|recorder| {
        recorder.ring.push(
            recorder.clock.ordered_stamp(),
            Event::Gauge { name, frame, value },
        )
    });
}

pub(crate) fn mark(text: &str) {
    with_recorder(|recorder| {
        recorder.name();
        let stamp = clock::stamp();
        for piece in text.as_bytes().chunks(16) {
            let mut bytes = [0; 16];
            bytes[..piece.len()].copy_from_slice(piece);
            recorder.ring.push(stamp, Event::Text { bytes });
        }
        recorder.ring.push(
            stamp,
            Event::Mark {
                length: text.len() as u32,
            },
        );
    });
}

pub(crate) fn span(track: u32, zone: u32, start: Instant, end: Instant) {
    let event = Event::TrackSpan {
        track,
        zone,
        start_ns: monotonic::ns_at(start),
        end_ns: monotonic::ns_at(end),
    };
    with_recorder(|recorder| recorder.ring.push(clock::stamp(), event));
}
