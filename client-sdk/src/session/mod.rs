//! Starts and ends a run. There is at most one at a time.

mod afterword;
mod identity;
mod settings;
mod workers;

pub(crate) use settings::{Choices, DEFAULT_SAMPLE_BYTES, Descriptors, MAX_SAMPLE_BYTES};

use crate::{
    blind_spots, clock,
    cpu_profiler::CpuProfiler,
    guest::{lock, warn},
    hook::{self, heap::Mode},
    own_code, own_heap,
    platform::{self, Unwinder, process, threads},
};
use heapline_proto::v1::BlindSpotKind;
use settings::Settings;
use std::{
    io,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};
use workers::Workers;

/// The current run's threads. The lock is held while a run starts, stops or dumps.
static CURRENT: Mutex<Option<Arc<Workers>>> = Mutex::new(None);
static RUNS: AtomicU32 = AtomicU32::new(0);
/// The process that has our threads, which a child made by a raw system call is not.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Starts profiling. Returns whether this call began a run.
pub(crate) fn start(choices: &Choices) -> bool {
    if process::is_forked_child() {
        warn(
            "a process forked from a profiled one is not profiled; start the profiler after forking",
        );
        return false;
    }
    let _own = own_code::scope();
    let mut current = lock(&CURRENT);
    if current.is_some() {
        warn("the profiler is already running");
        return false;
    }
    let session = RUNS.fetch_add(1, Relaxed) + 1;
    if session == 1 {
        OWNER.store(std::process::id(), Relaxed);
        platform::leave_sdk_note();
        if !choices.preloaded {
            process::at_exit(stop_at_exit);
            process::in_forked_child(leave_parent);
        }
    }
    afterword::stop_watching();
    let settings = Arc::new(Settings::resolve(choices));
    note_first_blind_spots(choices, settings.heap);
    clock::init(settings.portable);
    Unwinder::init(settings.portable);
    hook::time::set_zones(settings.zones);
    let for_workers = settings.clone();
    let start_workers = move || Workers::start(&for_workers, session);
    let workers = match choices.descriptors {
        Descriptors::Shared => start_workers(),
        Descriptors::Private { holds_stderr } => {
            threads::with_private_descriptors(holds_stderr, start_workers)
        }
    };
    match workers {
        Ok(workers) => {
            *current = Some(workers);
            hook::turn_on(session, settings.heap);
        }
        Err(error) => {
            warn(format_args!("cannot start the profiler's threads: {error}"));
            workers::leave_word_of_no_start(&settings, &error);
        }
    }
    current.is_some()
}

fn note_first_blind_spots(choices: &Choices, heap: Mode) {
    blind_spots::restart();
    for (kind, reason) in &choices.blind_spots {
        blind_spots::note(*kind, reason);
    }
    if heap != Mode::Off && !own_heap::is_reached() {
        blind_spots::note(
            BlindSpotKind::NoGlobalAllocator,
            "No allocation is recorded, because the program's global allocator is not Heapline's. Add \
             `#[global_allocator] static ALLOC: heapline::Allocator = heapline::Allocator::system();`.",
        );
    }
}

/// Ends the run, as the program or its exit asks.
pub(crate) fn stop() {
    with_current(|current| end(current).map(drop));
}

/// Ends the run because its guard is gone, which the program may not have meant.
pub(crate) fn drop_guard() {
    with_current(|current| end(current)?.ended_run().map(afterword::begin_watching));
}

extern "C" fn stop_at_exit() {
    stop();
    with_current(|_| {
        afterword::send_if_due();
        Some(())
    });
}

fn end(current: &mut Option<Arc<Workers>>) -> Option<Arc<Workers>> {
    hook::turn_off();
    current.take().inspect(|workers| workers.stop())
}

#[cfg(feature = "__c-library")]
pub(crate) fn is_running() -> bool {
    hook::is_recording() && OWNER.load(Relaxed) == std::process::id()
}

pub(crate) extern "C" fn leave_parent() {
    hook::turn_off();
    process::become_forked_child();
}

fn with_current<T>(work: impl FnOnce(&mut Option<Arc<Workers>>) -> Option<T>) -> Option<T> {
    if OWNER.load(Relaxed) != std::process::id() {
        return None;
    }
    let _own = own_code::scope();
    work(&mut lock(&CURRENT))
}

pub(crate) fn with_cpu_profiler(command: impl FnOnce(&CpuProfiler)) {
    if let Some(cpu_profiler) = with_current(|current| Some(current.as_ref()?.cpu_profiler.clone()))
    {
        command(&cpu_profiler);
    }
}

pub(crate) fn dump(path: &Path) -> io::Result<()> {
    with_current(|current| Some(current.as_ref()?.request_dump(path.to_owned())))
        .unwrap_or_else(|| Err(io::Error::other("the profiler is not running")))
}
