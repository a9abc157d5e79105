//! Starts and stops the CPU sampler, and keeps it on the program's threads as they come and go.

use crate::{
    guest::{lock, wait},
    monotonic,
    platform::{ProbeNotes, ThreadProbes},
};
use heapline_proto::v1::Status;
use std::{
    sync::{Condvar, Mutex},
    time::{Duration, Instant},
};

/// How long a new thread can go unsampled.
const SCAN_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct CpuProfiler {
    hz: u32,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_on: bool,
    until: Option<Instant>,
    restarted_ns: Option<u64>,
    is_finished: bool,
    notes: ProbeNotes,
    /// Commands given, and those of them that have taken effect.
    commands: u64,
    obeyed: u64,
}

impl CpuProfiler {
    pub fn new(hz: u32, is_on: bool) -> Self {
        Self {
            hz,
            state: Mutex::new(State {
                is_on,
                ..State::default()
            }),
            changed: Condvar::new(),
        }
    }

    /// The sampler's thread, until [`Self::finish`].
    pub fn run(&self) {
        let mut threads: Option<ThreadProbes> = None;
        let mut state = lock(&self.state);
        while !state.is_finished {
            state.is_on &= state.until.is_none_or(|until| Instant::now() < until);
            let (is_on, commands) = (state.is_on, state.commands);
            // The collector takes this lock, and finding the modules calls the loader.
            drop(state);
            let outcome = is_on.then(|| threads.get_or_insert_default().follow_threads(self.hz));
            if !matches!(outcome, Some(Ok(_))) {
                threads = None;
            }
            // With thousands of threads, look for new ones less often.
            let pause = threads.as_ref().map_or(Duration::MAX, |threads| {
                SCAN_INTERVAL * (1 + threads.count() as u32 / 50)
            });
            state = lock(&self.state);
            match outcome {
                Some(Ok(notes)) => state.notes = notes,
                Some(Err(reason)) => {
                    (state.is_on, state.notes) = (
                        false,
                        ProbeNotes {
                            samples: reason.clone(),
                            context_switches: reason,
                        },
                    )
                }
                None => {}
            }
            if std::mem::replace(&mut state.obeyed, commands) != commands {
                self.changed.notify_all();
            }
            if state.commands == commands && !state.is_finished {
                let left = state
                    .until
                    .filter(|_| is_on)
                    .map(|until| until.saturating_duration_since(Instant::now()));
                state = wait(
                    &self.changed,
                    state,
                    left.map_or(pause, |left| left.min(pause)),
                );
            }
        }
        drop(state);
    }

    /// `afresh` discards the samples so far.
    pub fn start(&self, afresh: bool, duration: Option<Duration>) {
        self.command(|state| {
            state.is_on = true;
            state.until = duration.and_then(|duration| Instant::now().checked_add(duration));
            if afresh {
                state.restarted_ns = Some(monotonic::now_ns());
            }
        });
    }

    pub fn stop(&self) {
        self.command(|state| state.is_on = false);
    }

    /// Returns when it has taken effect, so that the caller's next lines are sampled, or are not.
    fn command(&self, change: impl FnOnce(&mut State)) {
        let deadline = Instant::now() + Duration::from_millis(200);
        let mut state = lock(&self.state);
        change(&mut state);
        state.commands += 1;
        let command = state.commands;
        self.changed.notify_all();
        while state.obeyed < command
            && !state.is_finished
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            state = wait(&self.changed, state, left);
        }
    }

    pub fn finish(&self) {
        lock(&self.state).is_finished = true;
        self.changed.notify_all();
    }

    /// When the sampler was started afresh, if it has been since the last call.
    pub fn take_restart(&self) -> Option<u64> {
        lock(&self.state).restarted_ns.take()
    }

    pub fn status(&self) -> Status {
        let state = lock(&self.state);
        let ProbeNotes {
            samples: sampler_note,
            mut context_switches,
        } = state.notes.clone();
        if !state.is_on && context_switches.is_empty() {
            context_switches =
                "context switches are recorded only while the CPU sampler is on".into();
        }
        Status {
            sampler_on: state.is_on,
            sampler_hz: self.hz,
            sampler_note,
            context_switch_note: context_switches,
            ..Status::default()
        }
    }
}
