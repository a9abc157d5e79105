//! Runs the CPU sampler as the controls ask, and keeps what it finds until the snapshot of its time.

use super::{
    Story,
    catalog::Catalog,
    timebase::Timebase,
    timeline::{Absence, CpuSample, Timeline},
};
use crate::{
    guest::lock,
    interpreter::Runtimes,
    ledger::{Controls, Header, WaitMode},
    monotonic,
    platform::{Process, threads},
    sampling::{Observation, Place, Sampler, Target},
    stack::Code,
    tables::{MAX_THREAD_NAMES, OTHER_THREAD_NAMES},
};
use heapline_proto::{
    Language,
    v1::{SamplerCommand, StackRoot, Status, sampler_command::Action},
};
use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    ops::Range,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
    time::Duration,
};

/// How long threads' names are cached: a thread may be named, or its id used again, after we first look.
const THREAD_NAMES_NS: u64 = 1_000_000_000;
/// Samples' times are rounded to this. Finer ones would be noise, and most of a sample's size on disk.
const SAMPLE_GRAIN_NS: u64 = 8192;
/// While no snapshot can be made, more than this is dropped.
const MAX_WAITING: usize = 1 << 18;

pub(super) struct Cpu {
    sampler: Sampler,
    target: Target,
    process: Process,
    hz: u32,
    /// How many periods a sample stands for.
    stride: u32,
    is_on: bool,
    /// Why the sampler could not start, and the command that it failed at.
    refusal: Option<(String, u64)>,
    /// The run's id of each of the sampler's modules.
    modules: Vec<u16>,
    functions: FxHashMap<u32, u32>,
    /// Samples from before this time belong to an earlier profile. The next snapshot may have to say so.
    profile_start_ns: u64,
    is_restarted: bool,
    samples: VecDeque<(u32, CpuSample)>,
    absences: VecDeque<(u32, Absence)>,
    /// Each page fault's thread, time and stack.
    faults: VecDeque<(u32, u64, u32)>,
    /// The latest stretch of which all context switches are known.
    pub followed: Range<u64>,
    dropped: u64,
    names: FxHashMap<u32, u32>,
    named_ns: u64,
    new_names: usize,
}

pub(super) fn obey(controls: &Controls, command: SamplerCommand) {
    let duration = (command.duration_ns > 0).then(|| Duration::from_nanos(command.duration_ns));
    match command.action() {
        Action::Start => controls.start_sampler(true, duration),
        Action::Resume => controls.start_sampler(false, duration),
        Action::Stop => controls.stop_sampler(),
        Action::Unspecified => 0,
    };
}

fn new_sampler(target: Target, hz: u32, controls: &Controls) -> Sampler {
    Sampler::new(target, hz).with_faults(controls.waits() != WaitMode::Off)
}

/// `modules` and `functions` have the run's ids for the sampler's.
fn stack_of(
    (root, frames): (StackRoot, &[Place]),
    (modules, functions): (&[u16], &FxHashMap<u32, u32>),
    catalog: &mut Catalog,
) -> u32 {
    frames.iter().fold(root as u32, |caller, place| {
        if place.module == Place::SCRIPT {
            let (function, line) = Code(place.return_address).function_and_line();
            let function = functions.get(&function).copied().unwrap_or(0);
            return catalog.script_stack(caller, function, line);
        }
        let module = modules.get((place.module as usize).wrapping_sub(1));
        catalog.stack(caller, module.copied().unwrap_or(0), place.return_address)
    })
}

impl Cpu {
    pub fn new(target: Target, process: Process, controls: &Controls) -> Self {
        let hz = controls.sampler_hz.load(Relaxed).clamp(1, Controls::MAX_HZ);
        let stride = controls.sampler_stride.load(Relaxed).clamp(1, hz);
        Self {
            sampler: new_sampler(target, hz / stride, controls),
            target,
            stride,
            process,
            hz,
            is_on: false,
            refusal: None,
            modules: Vec::new(),
            functions: FxHashMap::default(),
            profile_start_ns: 0,
            is_restarted: false,
            samples: VecDeque::new(),
            absences: VecDeque::new(),
            faults: VecDeque::new(),
            followed: 0..0,
            dropped: 0,
            names: FxHashMap::default(),
            named_ns: 0,
            new_names: 0,
        }
    }

    pub fn patience(&self) -> Duration {
        if self.is_on {
            self.sampler.patience()
        } else {
            Duration::MAX
        }
    }

    /// Obeys the controls, and empties the sampler's buffers.
    pub fn harvest(
        &mut self,
        Header {
            controls, scanning, ..
        }: &Header,
        runtimes: &Runtimes,
        has_frames: bool,
        is_last: bool,
        timebase: &Timebase,
        story: &Story,
    ) {
        let command = controls.sampler_commands.load(Acquire);
        // The first command is the run's own.
        if self.stride > 1 && (has_frames || command > 1) && !is_last {
            self.sampler.stop();
            self.collect(timebase, story);
            (self.sampler, self.stride, self.is_on) =
                (new_sampler(self.target, self.hz, controls), 1, false);
            self.modules.clear();
        }
        self.sampler.follow(runtimes);
        let has_failed = self
            .refusal
            .as_ref()
            .is_some_and(|(_, failed)| *failed == command);
        let is_wanted =
            monotonic::now_ns() < controls.sampler_until_ns.load(Relaxed) && !has_failed;
        if self.is_on && (!is_wanted || is_last) {
            self.sampler.stop();
            self.is_on = is_wanted;
        } else if !self.is_on && is_wanted && !is_last && scanning.exit_ns().is_none() {
            self.refusal = self.sampler.start().err().map(|reason| (reason, command));
            self.is_on = self.refusal.is_none();
        }

        let start_ns = timebase.since_start(controls.sampler_restart_ns.load(Relaxed));
        if std::mem::replace(&mut self.profile_start_ns, start_ns) != start_ns {
            self.samples
                .retain(|(_, sample)| sample.time_ns >= start_ns);
            (self.is_restarted, self.dropped) = (true, 0);
        }
        self.collect(timebase, story);
        if !self.sampler.is_starting() {
            controls.sampler_obeyed.store(command, Release);
        }
    }

    fn collect(&mut self, timebase: &Timebase, story: &Story) {
        let (start_ns, stride) = (self.profile_start_ns, self.stride);
        self.sampler.harvest(&mut |observation| match observation {
            Observation::Module(module) => self.modules.push(lock(&story.catalog).module(module)),
            Observation::Function { number, name, file } => {
                let id = lock(&story.catalog).function(Language::Python, &name, &file);
                self.functions.insert(number, id);
            }
            Observation::Stack { periods, .. } if self.samples.len() >= MAX_WAITING => {
                self.dropped += u64::from(periods) * u64::from(stride)
            }
            Observation::Stack {
                thread,
                time_ns,
                processor,
                periods,
                root,
                frames,
            } => {
                let time_ns = timebase.since_start(time_ns);
                if time_ns > start_ns {
                    let ids = (&self.modules[..], &self.functions);
                    let stack = stack_of((root, frames), ids, &mut lock(&story.catalog));
                    let time_ns = (time_ns - time_ns % SAMPLE_GRAIN_NS).max(start_ns + 1);
                    self.samples.push_back((
                        thread,
                        CpuSample {
                            stack,
                            time_ns,
                            processor,
                            periods: periods.saturating_mul(stride),
                        },
                    ));
                }
            }
            Observation::Fault { .. } if self.faults.len() >= MAX_WAITING => {}
            Observation::Fault {
                thread,
                time_ns,
                root,
                frames,
            } => {
                let ids = (&self.modules[..], &self.functions);
                let stack = stack_of((root, frames), ids, &mut lock(&story.catalog));
                self.faults
                    .push_back((thread, timebase.since_start(time_ns), stack));
            }
            Observation::Followed(times) => {
                let [start_ns, end_ns] =
                    [times.start, times.end].map(|at| timebase.since_start(at));
                let goes_on = start_ns == self.followed.end;
                self.followed = if goes_on {
                    self.followed.start
                } else {
                    start_ns
                }..end_ns;
            }
            Observation::OffCpu { .. } if self.absences.len() >= MAX_WAITING => {}
            Observation::OffCpu {
                thread,
                start_ns,
                length_ns,
                preempted,
                goes_on,
            } => {
                let [start_ns, end_ns] = [start_ns, start_ns.saturating_add(length_ns)]
                    .map(|time_ns| timebase.since_start(time_ns));
                self.absences.push_back((
                    thread,
                    Absence {
                        start_ns,
                        duration_ns: end_ns - start_ns,
                        preempted,
                        goes_on,
                    },
                ));
            }
            Observation::Dropped(count) => self.dropped += count * u64::from(stride),
        });
        self.samples
            .make_contiguous()
            .sort_by_key(|(_, sample)| sample.time_ns);
        self.absences
            .make_contiguous()
            .sort_by_key(|(_, absence)| absence.start_ns + absence.duration_ns);
    }

    /// Moves what has ended by this time to the timeline.
    pub fn hand_over(&mut self, end_ns: u64, timeline: &mut Timeline) {
        while let Some((thread, sample)) = self
            .samples
            .pop_front_if(|(_, sample)| sample.time_ns <= end_ns)
        {
            timeline.thread(thread).samples.push(sample);
        }
        while let Some((thread, absence)) = self
            .absences
            .pop_front_if(|(_, absence)| absence.start_ns + absence.duration_ns <= end_ns)
        {
            timeline.thread(thread).off_cpu.push(absence);
        }
        while let Some((thread, time_ns, stack)) = self.faults.pop_front_if(|it| it.1 <= end_ns) {
            timeline.thread(thread).faults.push((time_ns, stack));
        }
        timeline.samples_dropped = std::mem::take(&mut self.dropped);
        timeline.samples_restarted =
            self.profile_start_ns <= end_ns && std::mem::take(&mut self.is_restarted);
    }

    /// The name id of a thread that only the sampler has seen; 0 if it has ended unseen.
    pub fn name_of(&mut self, thread: u32, now_ns: u64, catalog: &mut Catalog) -> u32 {
        if now_ns >= self.named_ns + THREAD_NAMES_NS {
            (self.names, self.named_ns) = (FxHashMap::default(), now_ns);
        }
        *self.names.entry(thread).or_insert_with(|| {
            let Some(name) = threads::name_of(self.process, thread) else {
                return 0;
            };
            let is_new = !catalog.has_name(&name);
            self.new_names += usize::from(is_new);
            catalog.name(if is_new && self.new_names > MAX_THREAD_NAMES {
                OTHER_THREAD_NAMES
            } else {
                &name
            })
        })
    }

    /// Whether context switches are being recorded, or are about to be.
    pub fn has_switches(&self) -> bool {
        self.is_on
            && (!self.followed.is_empty() || self.sampler.notes().context_switches.is_empty())
    }

    pub fn status(&self) -> Status {
        let notes = self.sampler.notes();
        let (sampler_note, mut context_switch_note) = match &self.refusal {
            Some((reason, _)) => (reason.clone(), reason.clone()),
            None => (notes.samples, notes.context_switches),
        };
        if !self.is_on && context_switch_note.is_empty() {
            context_switch_note =
                "context switches are recorded only while the CPU sampler is on".into();
        }
        Status {
            sampler_on: self.is_on,
            sampler_hz: self.hz,
            sampler_stride: self.stride,
            sampler_note,
            context_switch_note,
            ..Status::default()
        }
    }
}
