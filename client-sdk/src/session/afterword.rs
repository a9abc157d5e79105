//! Tells a run that has ended that the program went on without it, as it does after `let _ = heapline::start()`.
//!
//! When the guard is dropped, nothing shows whether `main` is about to return. So the program's later allocations
//! are counted, and the run's file and server hear of them if they are many.

use super::workers::PATIENCE;
use crate::{
    guest::lock,
    hook::after_end::{self, Allocating},
    output::warn,
    own_code,
    platform::threads,
    stream::{self, Endpoint, WrittenDump},
};
use heapline_proto::v1::{BlindSpot, BlindSpotKind, RunInfo};
use std::{
    ops::RangeInclusive,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

/// The program has gone on if it allocates as much again as in the run, within these bounds.
const MUCH_BYTES: RangeInclusive<u64> = 64 << 10..=16 << 20;
/// Other threads may work on while `main` returns, but not for this long.
const TEARDOWN: Duration = Duration::from_secs(1);
/// A run without a single allocation is watched this often and this long, since its program may never exit.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const POLLS: u32 = 200;

const REASON: &str = "The program went on allocating after the profiler's guard was dropped, which ended the run. \
    To record all of it, keep the guard until the end of main: `let _profiler = heapline::start();`.";

/// Held while the word is sent, so that the process does not end meanwhile. It is boxed because storing a large `None`
/// brings old words of the stack along, which a scan would take for pointers.
static LAST_RUN: Mutex<Option<Box<(EndedRun, Instant)>>> = Mutex::new(None);

/// A run, and where it went.
pub(super) struct EndedRun {
    pub run: RunInfo,
    pub allocated_bytes: u64,
    pub server: Option<Endpoint>,
    pub file: Option<WrittenDump>,
}

/// The calling thread has dropped the run's guard.
pub(super) fn begin_watching(ended: EndedRun) {
    let is_empty = ended.allocated_bytes == 0;
    let much_bytes = (ended.allocated_bytes).clamp(*MUCH_BYTES.start(), *MUCH_BYTES.end());
    after_end::start(if is_empty { 1 } else { much_bytes });
    *lock(&LAST_RUN) = Some(Box::new((ended, Instant::now())));
    if is_empty {
        // Without the thread, the word waits for the exit.
        let _ = threads::spawn("heapline-after", || {
            for _ in 0..POLLS {
                thread::sleep(POLL_INTERVAL);
                send_if_due();
                if lock(&LAST_RUN).is_none() {
                    break;
                }
            }
        });
    }
}

/// A program that starts another run has ended the last one on purpose.
pub(super) fn stop_watching() {
    after_end::stop();
    *lock(&LAST_RUN) = None;
}

pub(super) fn send_if_due() {
    let _own = own_code::scope();
    let mut last_run = lock(&LAST_RUN);
    let has_gone_on = |last: &mut Box<(EndedRun, Instant)>| match after_end::who_is_allocating() {
        Allocating::Nobody => false,
        Allocating::OtherThreads => last.1.elapsed() >= TEARDOWN,
        Allocating::Ender => true,
    };
    if let Some(last) = last_run.take_if(has_gone_on) {
        after_end::stop();
        send(last.0);
    }
}

fn send(
    EndedRun {
        run, server, file, ..
    }: EndedRun,
) {
    let spot = BlindSpot {
        kind: BlindSpotKind::EarlyEnd.into(),
        reason: REASON.into(),
    };
    if let Some(Err(error)) = file.map(|file| file.amend(spot.clone())) {
        warn(format_args!(
            "cannot add to the dump that its run ended early: {error}"
        ));
    }
    let Some(server) = server else { return };
    // An exiting thread may have lost the thread-locals that a runtime needs, and must not wait for the network.
    let done = Arc::new((Mutex::new(false), Condvar::new()));
    let reply = done.clone();
    let spawned = threads::spawn("heapline-write", move || {
        let amend =
            async { tokio::time::timeout(PATIENCE, stream::amend_run(&server, run, spot)).await };
        let _ =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| stream::on_runtime(amend)));
        *lock(&reply.0) = true;
        reply.1.notify_one();
    });
    if spawned.is_ok() {
        drop(
            done.1
                .wait_timeout_while(lock(&done.0), PATIENCE, |is_done| !*is_done),
        );
    }
}
