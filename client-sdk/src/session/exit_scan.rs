//! Has the `heapline` command scan the heap before the run ends, while the program waits.

use crate::{
    engine::Engine,
    ledger::Exiting,
    platform::{self, threads},
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// No scan within the limits takes this long.
const LONGEST: Duration = Duration::from_secs(120);
const NAPS: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(10));

/// `registers` are the caller's from before it entered the SDK, whose frames would show what is stale on the stack.
pub(super) fn await_scan(engine: &Engine, registers: &[u64; 8]) {
    let (header, mut words) = (engine.ledger.header, [threads::id().into(); Exiting::WORDS]);
    words[1] = platform::thread_pointer();
    words[2..].copy_from_slice(registers);
    engine.publish_footprint();
    header.scanning.ask_at_exit(Exiting(words));
    header.pace.wake_reader();
    let began = Instant::now();
    while header.scanning.waiting_thread().is_some()
        && header.scanning.is_command_present()
        && began.elapsed() < LONGEST
    {
        thread::sleep((began.elapsed() / 32).clamp(NAPS.0, NAPS.1));
    }
    header.scanning.end_wait();
}
