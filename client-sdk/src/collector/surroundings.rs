//! What a snapshot says beyond the events: CPU samples, the resident set, and our own overhead.

use super::{
    fold::Figures,
    timebase::Timebase,
    timeline::{Absence, CpuSample, Timeline},
};
use crate::{
    clock,
    cpu_profiler::CpuProfiler,
    monotonic, own_heap,
    platform::{self, Observation, process, threads},
    rings::Rings,
    tables::{self, Source},
};
use heapline_proto::v1::{Overhead, Snapshot};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Samples and the resident set are read at most this often, however many frames a second a program has.
const HARVEST_NS: u64 = 5_000_000;
const RSS_NS: u64 = 40_000_000;
/// How long threads' names are cached: a thread may be named, or its id used again, after we first look.
const THREAD_NAMES_NS: u64 = 1_000_000_000;
/// Samples' times are rounded to this. Finer ones would be noise, and most of a sample's size on disk.
const SAMPLE_GRAIN_NS: u64 = 8192;

/// A job that is done when it has not been for a while.
#[derive(Default)]
struct Periodic(Option<u64>);

impl Periodic {
    fn is_due(&mut self, now_ns: u64, period_ns: u64) -> bool {
        let is_due = self.0.is_none_or(|last_ns| now_ns >= last_ns + period_ns);
        if is_due {
            self.0 = Some(now_ns);
        }
        is_due
    }
}

pub(super) struct Surroundings {
    rings: &'static Rings,
    cpu_profiler: Arc<CpuProfiler>,
    harvest: Periodic,
    /// Samples from before this time belong to an earlier profile.
    profile_start_ns: u64,
    rss: Periodic,
    rss_bytes: u64,
    renaming: Periodic,
    thread_names: FxHashMap<u32, u32>,
    /// What each event costs its thread at least.
    stamp_ns: u64,
    pub collector_ns: u64,
}

impl Surroundings {
    pub fn new(rings: &'static Rings, cpu_profiler: Arc<CpuProfiler>) -> Self {
        Self {
            rings,
            cpu_profiler,
            harvest: Periodic::default(),
            profile_start_ns: 0,
            rss: Periodic::default(),
            rss_bytes: 0,
            renaming: Periodic::default(),
            thread_names: FxHashMap::default(),
            stamp_ns: time_a_stamp(),
            collector_ns: 0,
        }
    }

    /// Empties the sampler's small buffers, if it is time to or if `force` is set.
    pub fn harvest(&mut self, timeline: &mut Timeline, timebase: &Timebase, force: bool) {
        if !self.harvest.is_due(timebase.now_ns(), HARVEST_NS) && !force {
            return;
        }
        if let Some(clock_ns) = self.cpu_profiler.take_restart() {
            self.profile_start_ns = timebase.since_start(clock_ns);
            timeline.restart_samples(self.profile_start_ns);
        }
        platform::harvest_observations(|observation| match observation {
            Observation::Stack {
                thread,
                time_ns,
                processor,
                periods,
                stack,
            } => {
                let time_ns = timebase.since_start(time_ns);
                if time_ns > self.profile_start_ns {
                    timeline.thread(thread).samples.push(CpuSample {
                        stack: tables::stack(stack),
                        time_ns: (time_ns - time_ns % SAMPLE_GRAIN_NS)
                            .max(self.profile_start_ns + 1),
                        processor,
                        periods,
                    });
                }
            }
            Observation::OffCpu {
                thread,
                start_ns,
                length,
                preempted,
            } => {
                let absence = Absence {
                    start_ns: timebase.since_start(start_ns),
                    duration_ns: length.as_nanos() as u64,
                    preempted,
                };
                timeline.thread(thread).off_cpu.push(absence);
            }
            Observation::Dropped(count) => timeline.samples_dropped += count,
        });
    }

    pub fn cut(
        &mut self,
        snapshot: &mut Snapshot,
        figures: &mut Figures,
        timebase: &Timebase,
        flush: bool,
    ) {
        self.harvest(&mut figures.timeline, timebase, flush);
        for thread in &mut figures.threads {
            thread.hand_over_zones(&mut figures.timeline);
            if !thread.zones.is_idle() {
                figures.timeline.thread(thread.id).open_zones =
                    thread.zones.open_at(snapshot.end_ns, &thread.heap);
            }
        }
        if self.renaming.is_due(snapshot.end_ns, THREAD_NAMES_NS) {
            self.thread_names.clear();
        }
        let look_up =
            |id: u32| threads::name_of(id).map_or(0, |name| tables::name(&name, Source::Thread));
        figures.timeline.cut(snapshot, |id| {
            *self.thread_names.entry(id).or_insert_with(|| look_up(id))
        });

        if self.rss.is_due(snapshot.end_ns, RSS_NS) || flush {
            self.rss_bytes =
                process::resident_and_shared_bytes().map_or(0, |(resident, _)| resident);
        }
        snapshot.rss_bytes = self.rss_bytes;
        snapshot.overhead = Some(Overhead {
            memory_bytes: own_heap::footprint(),
            waited_ns: self.rings.take_waited().as_nanos() as u64,
            collector_ns: std::mem::take(&mut self.collector_ns),
            recording_ns: std::mem::take(&mut figures.allocating_ns)
                + std::mem::take(&mut figures.events) * self.stamp_ns,
        });
    }
}

fn time_a_stamp() -> u64 {
    const STAMPS: u64 = 64;
    let attempt = |_| {
        let start_ns = monotonic::now_ns();
        for _ in 0..STAMPS {
            std::hint::black_box(clock::ordered_stamp());
        }
        (monotonic::now_ns() - start_ns) / STAMPS
    };
    (0..3).map(attempt).min().unwrap_or(0)
}
