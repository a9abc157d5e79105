//! CPU samples and context switches for every thread of the program.

mod handler;
mod perf;
mod switches;
mod timer;

use super::{modules, threads};
use crate::{
    guest::lock,
    platform::{Observation, ProbeNotes},
};
use rustc_hash::FxHashMap;
use std::{
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, Weak},
};
use switches::SwitchLog;
use timer::CpuTimer;

/// Each perf event takes one of the program's file descriptors, so further threads get timers.
const MAX_PERF_THREADS: usize = 128;

/// The collector reads these logs, so the lock is never held while calling the C library's allocator.
static SWITCH_LOGS: Mutex<Vec<Weak<Mutex<SwitchLog>>>> = Mutex::new(Vec::new());

/// What interrupts a thread. Dropping it stops that.
enum Interrupter {
    Perf { _event: OwnedFd },
    Timer { _timer: CpuTimer },
}

struct Watched {
    interrupter: Option<Interrupter>,
    _switches: Option<Arc<Mutex<SwitchLog>>>,
}

/// Samples the program's threads until it is dropped.
#[derive(Default)]
pub(crate) struct ThreadProbes {
    threads: FxHashMap<u32, Watched>,
    notes: ProbeNotes,
    signal: Option<i32>,
}

impl ThreadProbes {
    /// Starts on new threads and lets go of ended ones. An error says why there can be no sampling.
    pub fn follow_threads(&mut self, hz: u32) -> Result<ProbeNotes, String> {
        if !modules::init() {
            return Err(
                "CPU sampling needs a dynamically linked program and glibc 2.35 or later".into(),
            );
        }
        let signal = handler::install().ok_or(
            "the program handles both SIGURG and SIGPROF itself, which leaves no signal for sampling",
        )?;
        if self.signal.replace(signal) != Some(signal) {
            self.threads.clear();
        }
        let mut live = threads::of_program()
            .map_err(|error| format!("cannot list the threads in /proc: {error}"))?;
        live.sort_unstable();
        self.threads
            .retain(|thread, _| live.binary_search(thread).is_ok());
        for thread in live {
            if !self.threads.contains_key(&thread) {
                let interrupter = self.interrupt(thread, hz, signal);
                let watched = Watched {
                    interrupter,
                    _switches: self.log_switches(thread),
                };
                self.threads.insert(thread, watched);
            }
        }
        Ok(self.notes.clone())
    }

    pub fn count(&self) -> usize {
        self.threads.len()
    }

    fn interrupt(&mut self, thread: u32, hz: u32, signal: i32) -> Option<Interrupter> {
        let period_ns = 1_000_000_000 / u64::from(hz.max(1));
        let has_perf =
            |watched: &&Watched| matches!(watched.interrupter, Some(Interrupter::Perf { .. }));
        let reason = if self.threads.values().filter(has_perf).count() < MAX_PERF_THREADS {
            match perf::signal_each(period_ns, thread, signal) {
                Ok(event) => return Some(Interrupter::Perf { _event: event }),
                Err(error) => refusal(&error)?,
            }
        } else {
            format!("more than {MAX_PERF_THREADS} threads are running")
        };
        match CpuTimer::signal_each(period_ns, thread, signal) {
            Ok(timer) => {
                self.notes.samples =
                    format!("{reason}, so a CPU timer takes fewer samples and weights them");
                Some(Interrupter::Timer { _timer: timer })
            }
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => None,
            Err(error) => {
                self.notes.samples = format!(
                    "some threads are not sampled: {reason}, and a CPU timer failed: {error}"
                );
                None
            }
        }
    }

    fn log_switches(&mut self, thread: u32) -> Option<Arc<Mutex<SwitchLog>>> {
        match SwitchLog::open(thread) {
            Ok(log) => {
                let log = Arc::new(Mutex::new(log));
                lock(&SWITCH_LOGS).push(Arc::downgrade(&log));
                Some(log)
            }
            Err(error) => {
                self.notes.context_switches = refusal(&error)?;
                None
            }
        }
    }
}

/// Why perf events were refused; `None` if the thread has merely ended.
fn refusal(error: &io::Error) -> Option<String> {
    (error.raw_os_error() != Some(libc::ESRCH))
        .then(|| format!("the kernel refused perf events ({error}; see kernel.perf_event_paranoid and the container's seccomp profile)"))
}

/// Hands over all that has been sampled since the last call. Only the collector calls this.
pub(crate) fn harvest_observations(mut visit: impl FnMut(Observation<'_>)) {
    handler::harvest(&mut visit);
    lock(&SWITCH_LOGS).retain(|log| {
        log.upgrade()
            .map(|log| lock(&log).harvest(&mut visit))
            .is_some()
    });
}
