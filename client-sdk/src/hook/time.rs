//! Records frames, zones, counters and marks.

use super::thread::{Thread, with_desk, with_own_desk};
use crate::{clock, engine::Engine, ledger::Event, monotonic};
use std::time::Instant;

#[inline(always)]
fn with_thread<T>(record: impl FnOnce(&mut Thread<'_>) -> T) -> Option<T> {
    with_desk(Engine::current()?, false, record)
}

/// Whether a run is on, with zones.
#[inline(always)]
pub(crate) fn zones_are_on() -> bool {
    Engine::current().is_some_and(|engine| engine.controls.zones_are_on())
}

pub(crate) fn set_zones(on: bool) {
    Engine::current().inspect(|engine| engine.controls.set_zones(on));
}

pub(crate) fn end_frame() {
    with_thread(|thread| thread.desk.end_frame());
}

/// Returns what ends the zone: `token` if the caller has one, else a new one below 2^63. 0 if no zone began.
pub(crate) fn begin_zone(zone: u32, token: Option<u64>) -> u64 {
    let began = with_thread(|thread| {
        thread.name();
        thread.desk.begin_zone(zone, token)
    });
    began.unwrap_or(0)
}

/// The descriptor of the thread's innermost zone; 0 outside any.
pub(crate) fn innermost_zone() -> u32 {
    let mut zone = None;
    if let Some(engine) = Engine::current() {
        with_own_desk(engine, |desk, _| zone = desk.innermost_zone());
    }
    zone.unwrap_or(0)
}

pub(crate) fn end_zone(token: u64) {
    with_thread(|thread| thread.desk.end_zone(token));
}

pub(crate) fn count(name: u32, value: f64) {
    with_thread(|thread| thread.desk.log(Event::Counter { name, value }));
}

pub(crate) fn gauge(name: u32, value: f64) {
    with_thread(|thread| {
        thread.desk.log(Event::Gauge {
            name,
            stamp: clock::stamp(),
            value,
        })
    });
}

pub(crate) fn mark(text: &str) {
    with_thread(|thread| {
        thread.name();
        thread.desk.mark(text);
    });
}

pub(crate) fn span(track: u32, zone: u32, start: Instant, end: Instant) {
    let event = Event::Span {
        track,
        zone,
        start_ns: monotonic::ns_at(start),
        end_ns: monotonic::ns_at(end),
    };
    with_thread(|thread| thread.desk.log(event));
}
