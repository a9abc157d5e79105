//! Samples this process by keeping a CPU timer on each of its threads.

use super::{Notes, Observation, Place, Visit, control::Source, module_numbers::ModuleNumbers};
use crate::platform::{
    cpu_timers::{self, CpuTimer, Taken},
    modules, threads,
};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// How long a new thread can go unsampled, among few.
const SCAN_INTERVAL: Duration = Duration::from_millis(10);
const SCANS_BETWEEN_CHECKS: u32 = 25;

pub(super) struct Signalled {
    period_ns: u64,
    /// Why there are no perf events.
    refusal: String,
    /// What else has gone wrong.
    trouble: Option<String>,
    timers: FxHashMap<u32, CpuTimer>,
    /// `None` once stopped.
    next_scan: Option<Instant>,
    scans: u32,
    /// The number of each module that has been handed over, by its id.
    numbers: FxHashMap<u32, u32>,
}

impl Signalled {
    pub fn start(period_ns: u64, refusal: String) -> Result<Self, String> {
        if !cpu_timers::timers_are_survivable() {
            return Err(refusal);
        }
        let mut source = Self {
            period_ns,
            refusal,
            trouble: None,
            timers: FxHashMap::default(),
            next_scan: None,
            scans: 0,
            numbers: FxHashMap::default(),
        };
        match source.follow_threads() {
            Ok(()) => Ok(source),
            Err(trouble) => Err(format!("{trouble}, and {}", source.refusal)),
        }
    }

    fn follow_threads(&mut self) -> Result<(), String> {
        self.next_scan = Some(Instant::now() + self.patience());
        cpu_timers::install().inspect_err(|_| self.timers.clear())?;
        let mut live =
            threads::of_program().map_err(|error| format!("cannot list the threads: {error}"))?;
        live.sort_unstable();
        self.timers
            .retain(|thread, _| live.binary_search(thread).is_ok());
        self.scans += 1;
        if self.scans.is_multiple_of(SCANS_BETWEEN_CHECKS)
            && self
                .timers
                .keys()
                .copied()
                .any(cpu_timers::holds_signal_back)
        {
            self.trouble = Some("threads that block SIGURG are not sampled".into());
        }
        live.retain(|thread| !self.timers.contains_key(thread));
        for thread in live {
            match CpuTimer::signal_each(self.period_ns, thread) {
                Ok(timer) => drop(self.timers.insert(thread, timer)),
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
                Err(error) => return Err(format!("a thread's CPU timer failed: {error}")),
            }
        }
        Ok(())
    }
}

impl Source for Signalled {
    fn stop(&mut self) {
        self.next_scan = None;
        self.timers.clear();
    }

    fn harvest(&mut self, numbers: &mut ModuleNumbers, visit: Visit<'_>) {
        let mut frames = Vec::new();
        let dropped = cpu_timers::harvest(&mut |taken: Taken<'_>| {
            frames.clear();
            frames.extend(taken.codes.iter().rev().map(|&code| {
                Place {
                    module: match modules::locate(code).0 {
                        0 => 0,
                        id => *(self.numbers.entry(id))
                            .or_insert_with(|| numbers.of(&modules::describe(id), visit)),
                    },
                    return_address: code.address(),
                }
            }));
            visit(Observation::Stack {
                thread: taken.thread,
                time_ns: taken.time_ns,
                processor: taken.processor,
                periods: taken.periods,
                root: taken.root,
                frames: &frames,
            });
        });
        if dropped > 0 {
            visit(Observation::Dropped(dropped));
        }
        if self.next_scan.is_some_and(|due| Instant::now() >= due)
            && let Err(trouble) = self.follow_threads()
        {
            self.trouble = Some(trouble);
        }
    }

    fn patience(&self) -> Duration {
        SCAN_INTERVAL * (1 + self.timers.len() as u32 / 50).min(10)
    }

    fn notes(&self) -> Notes {
        let how =
            (self.trouble.as_deref()).unwrap_or("a CPU timer takes fewer samples and weights them");
        Notes {
            samples: format!("{how}, because {}", self.refusal),
            context_switches: self.refusal.clone(),
        }
    }
}
