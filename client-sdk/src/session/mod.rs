//! Starts and ends a run. There is at most one at a time.

mod afterword;
#[cfg(all(traces, any(feature = "__c-library", feature = "__launcher")))]
pub mod attached;
mod books;
#[cfg(traces)]
mod exit_scan;
mod identity;
#[cfg(tuned)]
pub(crate) mod launcher;
#[cfg(all(tuned, feature = "__c-library"))]
pub(crate) mod plans;
#[cfg(all(tuned, feature = "__launcher"))]
pub(crate) mod presence;
mod second_start;
mod settings;
mod workers;

pub(crate) use settings::{Choices, DEFAULT_SAMPLE_BYTES, Descriptors, Heap, MAX_SAMPLE_BYTES};

use crate::{
    arena::Arena,
    engine::Engine,
    guest::lock,
    hook,
    ledger::{Controls, Source},
    output::warn,
    own_code,
    platform::{self, Unwinder, process, threads},
};
use afterword::EndedRun;
use heapline_proto::v1::RunInfo;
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

/// The lock is held while a run starts, stops or dumps.
static CURRENT: Mutex<Option<Run>> = Mutex::new(None);
/// The process that has started a run, which a child made by a raw system call is not; 0 until one has.
static OWNER: AtomicU32 = AtomicU32::new(0);

struct Run {
    books: books::Books,
    home: Home,
}

/// Where the run's reader is.
enum Home {
    Inside(Arc<Workers>),
    #[cfg(tuned)]
    Outside(Box<launcher::Launcher>),
    /// In a command that has attached to the program. This is the run's id.
    #[cfg(all(traces, feature = "__c-library"))]
    Attached(Vec<u8>),
}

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
        second_start::refuse(choices);
        return false;
    }
    if OWNER
        .compare_exchange(0, std::process::id(), Relaxed, Relaxed)
        .is_ok()
    {
        platform::leave_sdk_note();
        if !choices.preloaded {
            process::at_exit(stop_at_exit);
            process::in_forked_child(leave_parent);
        }
    }
    afterword::stop_watching();
    let settings = Arc::new(Settings::resolve(choices));
    second_start::note_first(&settings);
    Unwinder::init(settings.portable);
    let info = identity::describe(&settings);
    #[cfg(tuned)]
    {
        *current = launcher::hand_over(choices, &settings, &info).map(|(books, launcher)| Run {
            books,
            home: Home::Outside(Box::new(launcher)),
        });
    }
    if current.is_none() {
        *current = start_inside(choices, &settings, &info)
            .inspect_err(|error| {
                warn(format_args!("cannot start the profiler's threads: {error}"));
                workers::leave_word_of_no_start(&settings, info, error);
            })
            .ok();
    }
    current
        .as_ref()
        .inspect(|run| run.books.turn_on(&settings))
        .is_some()
}

fn start_inside(choices: &Choices, settings: &Arc<Settings>, info: &RunInfo) -> io::Result<Run> {
    let books = books::Books::open(Source::Private(Arena::new()), choices, settings, info)
        .ok_or(io::ErrorKind::OutOfMemory)?;
    let (engine, settings, info) = (books.engine, settings.clone(), info.clone());
    let start_workers = move || Workers::start(engine, &settings, info);
    let workers = match choices.descriptors {
        Descriptors::Shared => start_workers(),
        Descriptors::Private { holds_stderr } => {
            threads::with_private_descriptors(holds_stderr, start_workers)
        }
    };
    workers.inspect_err(|_| books.close()).map(|workers| Run {
        books,
        home: Home::Inside(workers),
    })
}

/// Ends the run, as the program or its exit asks.
#[inline(always)]
pub(crate) fn stop() {
    let registers = platform::preserved_registers();
    stop_with(Some(&registers));
}

/// Ends the run of a program that goes on in another shape, so that nothing is lost yet.
#[cfg(feature = "__c-library")]
pub(crate) fn break_off() {
    stop_with(None);
}

#[inline(never)]
fn stop_with(registers: Option<&[u64; 8]>) {
    with_current(|current| end(current, registers));
}

/// Ends the run because its guard is gone, which the program may not have meant.
#[inline(never)]
pub(crate) fn drop_guard() {
    #[inline(never)]
    fn end_and_watch(registers: &[u64; 8]) {
        with_current(|current| end(current, Some(registers)).map(afterword::begin_watching));
    }
    end_and_watch(&platform::preserved_registers());
}

extern "C" fn stop_at_exit() {
    stop();
    with_current(|_| {
        afterword::send_if_due();
        Some(())
    });
}

/// `None` unless the run has ended in good order, with a heap. A last scan needs the caller's `registers`.
#[cfg_attr(not(traces), allow(unused_variables))]
fn end(current: &mut Option<Run>, registers: Option<&[u64; 8]>) -> Option<EndedRun> {
    let Run { books, home } = current.take()?;
    hook::thread::leave_seat();
    #[cfg(traces)]
    if let (Home::Outside(_), Some(registers), true) = (&home, registers, books.scans_at_exit) {
        exit_scan::await_scan(books.engine, registers);
    }
    books.close();
    let ended = match home {
        Home::Inside(workers) => workers.stop(),
        #[cfg(tuned)]
        Home::Outside(launcher) => launcher.take_leave(books.engine),
        #[cfg(all(traces, feature = "__c-library"))]
        Home::Attached(_) => launcher::await_receipt(books.engine).and(None),
    };
    ended.filter(|_| books.has_heap)
}

#[cfg(feature = "__c-library")]
pub(crate) fn is_running() -> bool {
    hook::is_recording() && OWNER.load(Relaxed) == std::process::id()
}

/// Whether the run has threads of ours in the program.
#[cfg(feature = "__c-library")]
pub(crate) fn has_threads() -> bool {
    with_current(|current| {
        current
            .as_ref()
            .map(|run| matches!(run.home, Home::Inside(_)))
    }) == Some(true)
}

pub(crate) extern "C" fn leave_parent() {
    Engine::turn_off();
    process::become_forked_child();
}

fn with_current<T>(work: impl FnOnce(&mut Option<Run>) -> Option<T>) -> Option<T> {
    if OWNER.load(Relaxed) != std::process::id() {
        return None;
    }
    let _own = own_code::scope();
    work(&mut lock(&CURRENT))
}

/// Returns when the command, which gives its number, has taken effect: the caller's next lines are sampled, or are not.
pub(crate) fn command_sampler(command: impl FnOnce(&Controls) -> u64) {
    if let Some(engine) = Engine::current() {
        let (number, header) = (command(engine.controls), engine.ledger.header);
        header
            .pace
            .wait_until(|| header.controls.has_obeyed(number) || header.cuts.open_epoch().1);
    }
}

pub(crate) fn dump(path: &Path) -> io::Result<()> {
    let dumped = with_current(|current| {
        let Run { home, .. } = current.as_ref()?;
        Some(match home {
            Home::Inside(workers) => workers.request_dump(path.to_owned()),
            #[cfg(tuned)]
            Home::Outside(launcher) => launcher.request_dump(path),
            #[cfg(all(traces, feature = "__c-library"))]
            Home::Attached(_) => Err(io::ErrorKind::Unsupported.into()),
        })
    });
    dumped.unwrap_or_else(|| Err(io::Error::other("the profiler is not running")))
}
