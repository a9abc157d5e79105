//! Chooses how to sample, and switches that on and off.

use super::{
    Notes, Target, Visit, buffered::Buffered, module_numbers::ModuleNumbers, signalled::Signalled,
};
use crate::{
    interpreter::Runtimes,
    platform::{inspect::Process, perf},
};
use std::time::{Duration, Instant};

/// After this long, events are opened whether the kernel is warm or not.
const LONGEST_WARM_UP: Duration = Duration::from_millis(100);

/// A way to sample, from its start to its last harvest.
pub(super) trait Source: Send {
    fn stop(&mut self);
    fn harvest(&mut self, numbers: &mut ModuleNumbers, visit: Visit<'_>);
    fn patience(&self) -> Duration;
    fn notes(&self) -> Notes;
}

enum State {
    Off,
    WarmingSince(Instant),
    On(Box<dyn Source>),
}

pub(crate) struct Sampler {
    target: Target,
    period_ns: u64,
    runtimes: Runtimes,
    sees_faults: bool,
    state: State,
    /// What has been stopped since the last harvest.
    stopped: Vec<Box<dyn Source>>,
    numbers: ModuleNumbers,
    /// Those of the last source, or why there was none.
    last_notes: Notes,
}

impl Sampler {
    /// Begins switched off.
    pub fn new(target: Target, hz: u32) -> Self {
        Self {
            target,
            period_ns: 1_000_000_000 / u64::from(hz.clamp(1, 100_000)),
            runtimes: Runtimes::default(),
            sees_faults: false,
            state: State::Off,
            stopped: Vec::new(),
            numbers: ModuleNumbers::default(),
            last_notes: Notes::default(),
        }
    }

    /// Has it report page faults too.
    pub fn with_faults(self, sees_faults: bool) -> Self {
        Self {
            sees_faults,
            ..self
        }
    }

    /// An error says why there are no samples, and how to get them.
    ///
    /// The kernel may need 30 ms to get ready. For this process the call waits for that. For another it does not,
    /// and sampling begins at the first harvest afterwards.
    pub fn start(&mut self) -> Result<(), String> {
        if !matches!(self.state, State::Off) {
            return Ok(());
        }
        self.enter(match self.target {
            Target::ThisProcess { may_signal } => self.start_here(may_signal),
            Target::Process(id) => perf::check_access().and_then(|()| {
                Process::Other(id).check_access().map_err(|error| {
                    format!(
                        "cannot sample process {id}: {error}; it must be running, as the same user"
                    )
                })?;
                self.start_outside(id, Instant::now())
            }),
        })
    }

    /// Samples have the frames of these from now on.
    pub fn follow(&mut self, runtimes: &Runtimes) {
        if self.runtimes != *runtimes {
            self.runtimes = runtimes.clone();
            if matches!(self.state, State::On(_)) {
                self.stop();
                // The notes tell of a failure.
                let _ = self.start();
            }
        }
    }

    /// Whether sampling has been asked for, and has yet to begin.
    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::WarmingSince(_))
    }

    fn start_here(&self, may_signal: bool) -> Result<State, String> {
        match perf::check_access().and_then(|()| {
            Buffered::start(
                Process::This,
                self.period_ns,
                &self.runtimes,
                self.sees_faults,
            )
        }) {
            Ok(source) => Ok(State::On(Box::new(source))),
            Err(refusal) if may_signal => Ok(State::On(Box::new(Signalled::start(
                self.period_ns,
                refusal,
            )?))),
            Err(refusal) => Err(format!(
                "{refusal}, or set HEAPLINE_CPU_HZ to sample with a timer's signal"
            )),
        }
    }

    fn start_outside(&self, id: u32, asked: Instant) -> Result<State, String> {
        if !perf::is_warm() && asked.elapsed() < LONGEST_WARM_UP {
            return Ok(State::WarmingSince(asked));
        }
        Ok(State::On(Box::new(Buffered::start(
            Process::Other(id),
            self.period_ns,
            &self.runtimes,
            self.sees_faults,
        )?)))
    }

    fn enter(&mut self, state: Result<State, String>) -> Result<(), String> {
        self.last_notes = Notes::of_both(state.as_ref().err().cloned().unwrap_or_default());
        self.state = State::Off;
        self.state = state?;
        Ok(())
    }

    /// What was sampled can still be harvested, and each stretch off the CPU ends here.
    pub fn stop(&mut self) {
        if let State::On(mut source) = std::mem::replace(&mut self.state, State::Off) {
            source.stop();
            self.last_notes = source.notes();
            self.stopped.push(source);
        }
    }

    /// Hands over all that has happened since the last call, even if the process has died.
    pub fn harvest(&mut self, visit: Visit<'_>) {
        for mut source in self.stopped.drain(..) {
            source.harvest(&mut self.numbers, visit);
            self.last_notes = source.notes();
        }
        match (&mut self.state, self.target) {
            (State::On(source), _) => source.harvest(&mut self.numbers, visit),
            (&mut State::WarmingSince(asked), Target::Process(id)) => {
                // The notes tell of a failure.
                let _ = self.enter(self.start_outside(id, asked));
            }
            _ => {}
        }
    }

    /// How long the caller may sleep before the next harvest.
    pub fn patience(&self) -> Duration {
        match &self.state {
            State::Off => Duration::from_secs(1),
            State::WarmingSince(asked) => Duration::from_millis(1) + asked.elapsed() / 4,
            State::On(source) => source.patience(),
        }
    }

    pub fn notes(&self) -> Notes {
        match &self.state {
            State::On(source) => source.notes(),
            _ => self.last_notes.clone(),
        }
    }
}

/// Whether this thread may use perf events. A seccomp filter cannot make this fatal.
#[cfg(any(test, feature = "__launcher"))]
pub(crate) fn perf_is_allowed() -> bool {
    perf::check_access().is_ok()
}
