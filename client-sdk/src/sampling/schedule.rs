//! Follows each thread on and off the CPU.

use super::{Observation, Visit};
use crate::platform::{inspect::Process, perf};
use rustc_hash::FxHashMap;

/// A thread is a spawner once so many of those that it has started have ended.
const SPAWNERS_ENDS: u32 = 4;
/// Each takes a descriptor.
const MAX_SPAWNERS: usize = 32;

#[derive(Clone, Copy, Default)]
enum Whereabouts {
    #[default]
    Unknown,
    OnSince(u64),
    Off {
        since_ns: u64,
        preempted: bool,
    },
}

#[derive(Default)]
struct Thread {
    is_ours: bool,
    whereabouts: Whereabouts,
    ran_ns: u64,
    /// For each processor on which the thread was sampled, the event that did so.
    events: Vec<(u32, u64)>,
    /// The thread that started it, if we saw that.
    starter: u32,
    /// How many of those that it has started have ended.
    ends: u32,
}

impl Thread {
    /// Reports the stretch off the CPU, if there is one, as far as `end_ns`.
    fn report(&mut self, id: u32, end_ns: u64, goes_on: bool, visit: Visit<'_>) {
        if let Whereabouts::Off {
            since_ns,
            preempted,
        } = &mut self.whereabouts
            && *since_ns < end_ns
            && !self.is_ours
        {
            visit(Observation::OffCpu {
                thread: id,
                start_ns: *since_ns,
                length_ns: end_ns - *since_ns,
                preempted: *preempted,
                goes_on,
            });
            *since_ns = end_ns;
        }
    }

    fn stop_running(&mut self, time_ns: u64) {
        if let Whereabouts::OnSince(since_ns) = self.whereabouts {
            self.ran_ns += time_ns.saturating_sub(since_ns);
        }
    }
}

pub(super) struct Schedule {
    process: Process,
    threads: FxHashMap<u32, Thread>,
    samples: u64,
    /// The CPU time of the threads that ended without a sample.
    unsampled_ns: u64,
    new_spawners: Vec<u32>,
    spawners: FxHashMap<u32, perf::Event>,
}

impl Schedule {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            threads: FxHashMap::default(),
            samples: 0,
            unsampled_ns: 0,
            new_spawners: Vec::new(),
            spawners: FxHashMap::default(),
        }
    }

    fn thread(&mut self, id: u32) -> &mut Thread {
        self.threads.entry(id).or_insert_with(|| Thread {
            is_ours: self.process.is_sdk_thread(id),
            ..Thread::default()
        })
    }

    /// Asks which of these threads are blocked, since no record tells of one that is so already.
    pub fn find_blocked(&mut self, threads: &[u32]) {
        for &id in threads {
            let since_ns = perf::now_ns();
            if matches!(self.thread(id).whereabouts, Whereabouts::Unknown)
                && self.process.is_blocked(id)
            {
                self.leave(id, since_ns, false);
            }
        }
    }

    /// After records were lost, which may have told of threads' ends too.
    pub fn find_blocked_again(&mut self) {
        let mut live = self.process.threads().unwrap_or_default();
        live.retain(|id| self.threads.contains_key(id));
        live.sort_unstable();
        self.threads.retain(|id, _| live.binary_search(id).is_ok());
        self.find_blocked(&live);
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    pub fn begin(&mut self, id: u32, starter: u32) {
        self.threads.remove(&id);
        self.thread(id).starter = starter;
    }

    pub fn end(&mut self, id: u32, time_ns: u64) {
        let Some(mut thread) = self.threads.remove(&id).filter(|it| !it.is_ours) else {
            return;
        };
        if thread.events.is_empty() {
            thread.stop_running(time_ns);
            self.unsampled_ns += thread.ran_ns;
        }
        if let Some(starter) = self.threads.get_mut(&thread.starter) {
            starter.ends = starter.ends.saturating_add(1);
            (self.new_spawners).extend((starter.ends == SPAWNERS_ENDS).then_some(thread.starter));
        }
    }

    /// Where a thread makes way for one that it has started, the kernel hands its events over, to save time. If that
    /// one ends, the time since the last sample goes with it, and a spawner would hardly ever be sampled.
    pub fn set_spawners_apart(&mut self) {
        self.spawners.retain(|id, _| self.threads.contains_key(id));
        for id in std::mem::take(&mut self.new_spawners) {
            if self.spawners.len() < MAX_SPAWNERS && self.threads.contains_key(&id) {
                (self.spawners).extend(perf::Event::set_apart(id).map(|event| (id, event)));
            }
        }
    }

    pub fn forget_threads(&mut self) {
        self.threads.clear();
    }

    /// Whether a sample counts. A thread that started along with the sampler may have both inherited an event and
    /// been given one.
    pub fn admit(&mut self, id: u32, processor: u32, event: u64) -> bool {
        let Thread {
            is_ours, events, ..
        } = self.thread(id);
        if events.iter().all(|&(other, _)| other != processor) {
            events.push((processor, event));
        }
        let counts = !*is_ours && events.contains(&(processor, event));
        self.samples += u64::from(counts);
        counts
    }

    pub fn leave(&mut self, id: u32, since_ns: u64, preempted: bool) {
        let thread = self.thread(id);
        thread.stop_running(since_ns);
        thread.whereabouts = Whereabouts::Off {
            since_ns,
            preempted,
        };
    }

    pub fn arrive(&mut self, id: u32, time_ns: u64, visit: Visit<'_>) {
        let thread = self.thread(id);
        thread.report(id, time_ns, false, visit);
        thread.whereabouts = Whereabouts::OnSince(time_ns);
    }

    /// Reports, as far as `end_ns`, the stretches that have lasted since `begun_by_ns`.
    pub fn report_stretches(&mut self, begun_by_ns: u64, end_ns: u64, visit: Visit<'_>) {
        for (&id, thread) in &mut self.threads {
            if matches!(thread.whereabouts, Whereabouts::Off { since_ns, .. } if since_ns <= begun_by_ns)
            {
                thread.report(id, end_ns, true, visit);
            }
        }
    }

    pub fn end_stretches(&mut self, end_ns: u64, visit: Visit<'_>) {
        for (&id, thread) in &mut self.threads {
            thread.report(id, end_ns, false, visit);
            thread.whereabouts = Whereabouts::Unknown;
        }
    }

    /// A thread's first sample comes after a whole period, so shorter threads have none.
    pub fn misses_threads(&self, period_ns: u64) -> bool {
        let missed = self.unsampled_ns / period_ns;
        missed >= 10 && missed * 10 >= self.samples
    }
}
