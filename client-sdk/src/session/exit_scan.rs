//! Has the `heapline` command scan the heap before the run ends, while the program waits.

use crate::{
    engine::Engine,
    ledger::Exiting,
    platform::{self, threads},
};

/// `registers` are the caller's from before it entered the SDK, whose frames would show what is stale on the stack.
pub(super) fn await_scan(engine: &Engine, registers: &[u64; 8]) {
    let (header, mut words) = (engine.ledger.header, [threads::id().into(); Exiting::WORDS]);
    words[1] = platform::thread_pointer();
    words[2..].copy_from_slice(registers);
    engine.publish_footprint();
    header.scanning.ask_at_exit(Exiting(words));
    header
        .pace
        .wait_until(|| header.scanning.waiting_thread().is_none());
    header.scanning.end_wait();
}
