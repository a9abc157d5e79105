//! Puts perf events on a process's threads, within the limits on locked memory and descriptors.

use crate::platform::{
    inspect::Process,
    perf::{self, Event, Ring, Settings},
    threads,
};
use rustc_hash::FxHashSet;
use std::{io, sync::Arc, time::Duration};

/// The most that fits in a record beside the rest of a sample.
const MAX_STACK_BYTES: u64 = 62 << 10;
/// A ring should hold the samples of this long, so that a reader which is late loses none.
const WANTED_SPAN_NS: u64 = 60_000_000;
/// What any user may lock for each processor, unless another profiler has taken it.
const GRANTED_RING_BYTES: u64 = 512 << 10;
/// Larger rings count against `RLIMIT_MEMLOCK`, and take time to make.
const ALL_RINGS_BYTES: u64 = 4 << 20;
const MIN_RING_BYTES: u64 = 16 << 10;
/// What a sample may take beside its stack.
const SAMPLE_EXTRA_BYTES: u64 = 1200;
/// A thread that starts while we go through the list may have inherited nothing, so we look again.
const MAX_ROUNDS: usize = 4;

/// The kernel takes some microseconds to remove each event, be it ours or an inherited one.
const MAX_EVENTS_CLOSED_IN_PLACE: usize = 256;

pub(super) struct Coverage {
    pub rings: Vec<Arc<Ring>>,
    pub ring_bytes: u64,
    pub settings: Settings,
    events: Vec<Event>,
    /// The threads that were given events.
    pub threads: Vec<u32>,
    /// The ids of the events that sample page faults.
    pub fault_events: FxHashSet<u64>,
    /// How many threads were not given any, and why.
    pub missed: Option<(usize, io::Error)>,
}

impl Coverage {
    pub fn of(process: Process, period_ns: u64, wakes: bool) -> Result<Self, String> {
        let wanted_samples = WANTED_SPAN_NS.div_ceil(period_ns);
        // Twice that room spares the reader half of its wake-ups.
        let (rings, ring_bytes) = open_rings(2 * wanted_samples * MAX_STACK_BYTES)?;
        let least = (ring_bytes / 8).min(16 << 10);
        let stack_bytes = (ring_bytes / wanted_samples.max(8)).clamp(least, MAX_STACK_BYTES) & !7;
        let mut coverage = Self {
            rings: rings.into_iter().map(Arc::new).collect(),
            ring_bytes,
            settings: Settings {
                period_ns,
                stack_bytes: stack_bytes as u32,
                wakes,
            },
            events: Vec::new(),
            threads: Vec::new(),
            fault_events: FxHashSet::default(),
            missed: None,
        };
        let mut seen = FxHashSet::default();
        for _ in 0..MAX_ROUNDS {
            let mut threads = process.threads().unwrap_or_default();
            threads.retain(|&thread| seen.insert(thread));
            if threads.is_empty() {
                break;
            }
            coverage.cover(process, &threads);
        }
        match &coverage.missed {
            Some((_, error)) if coverage.threads.is_empty() => Err(format!(
                "the kernel refused perf events on process {}: {error}; {}",
                process.id(),
                remedy(error)
            )),
            _ => Ok(coverage),
        }
    }

    fn cover(&mut self, process: Process, threads: &[u32]) {
        // Events take at most half of the descriptors, and a program's limit is not ours to raise.
        let wanted = match process {
            Process::This => 0,
            Process::Other(_) => 2 * (self.events.len() + threads.len() * self.rings.len()),
        };
        let room = perf::descriptor_limit(wanted as u64) as usize / 2;
        for &thread in threads {
            let events: io::Result<Vec<_>> = if self.events.len() + self.rings.len() > room {
                Err(io::Error::from_raw_os_error(libc::EMFILE))
            } else {
                let rings = self.rings.iter();
                rings
                    .map(|ring| Event::open(thread, ring, self.settings))
                    .collect()
            };
            match events {
                Ok(events) => {
                    self.events.extend(events);
                    self.threads.push(thread);
                }
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => self.missed.get_or_insert((0, error)).0 += 1,
            }
        }
    }

    /// Adds events for page faults, as far as there are descriptors to spare.
    pub fn cover_faults(&mut self) {
        let room = perf::descriptor_limit(0) as usize / 4;
        for &thread in &self.threads {
            if self.events.len() + self.rings.len() > room {
                return;
            }
            let rings = self.rings.iter();
            for (event, id) in rings.filter_map(|ring| Event::open_for_faults(thread, ring).ok()) {
                self.events.push(event);
                self.fault_events.insert(id);
            }
        }
    }

    /// Ends the sampling, or has it end soon if the process has many threads. The rings stay.
    pub fn close(&mut self, live_threads: usize) {
        let events = std::mem::take(&mut self.events);
        if !events.is_empty()
            && events.len().max(live_threads * self.rings.len()) > MAX_EVENTS_CLOSED_IN_PLACE
        {
            // If there is no thread to be had, they are dropped here.
            let _ = threads::spawn("heapline-close", || drop(events));
        }
    }

    pub fn sample_bytes(&self) -> u64 {
        u64::from(self.settings.stack_bytes) + SAMPLE_EXTRA_BYTES
    }

    /// How long a busy processor takes to fill its ring with samples.
    pub fn span(&self) -> Duration {
        Duration::from_nanos(self.ring_bytes / self.sample_bytes() * self.settings.period_ns)
    }

    pub fn note(&self) -> Option<String> {
        let (count, error) = self.missed.as_ref()?;
        Some(format!(
            "{count} threads and those that they start are left out: {error}; {}",
            remedy(error)
        ))
    }
}

fn remedy(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EMFILE) => "raise `ulimit -n`, or start sampling before the threads",
        _ => "run as the process's user",
    }
}

/// One ring for each processor, all of the largest size that the kernel grants.
fn open_rings(wanted_bytes: u64) -> Result<(Vec<Ring>, u64), String> {
    let processors = perf::processors();
    let share = (ALL_RINGS_BYTES.checked_div(processors.len() as u64))
        .ok_or("cannot list the processors; mount /proc")?;
    let most = 1 << share.max(GRANTED_RING_BYTES).ilog2();
    let mut bytes = wanted_bytes
        .next_power_of_two()
        .clamp(GRANTED_RING_BYTES, most);
    loop {
        let rings = processors
            .iter()
            .map(|&processor| Ring::open(processor, bytes as usize));
        match rings.collect() {
            Ok(rings) => return Ok((rings, bytes)),
            Err(_) if bytes > MIN_RING_BYTES => bytes /= 2,
            Err(error) => {
                return Err(format!(
                    "the kernel refused buffers for perf events: {error}; raise `ulimit -l` or kernel.perf_event_mlock_kb"
                ));
            }
        }
    }
}
