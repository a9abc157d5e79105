//! Replays the kernel's buffers in the order of time, so that each sample meets the code that was mapped then.

use super::{
    Notes, Observation, Place, Visit, code_map::CodeMap, control::Source, coverage::Coverage,
    module_numbers::ModuleNumbers, schedule::Schedule, scripts::ScriptFrames,
};
use crate::{
    interpreter::Runtimes,
    platform::{
        inspect::Process,
        perf::{self, Content, Record},
    },
};
use std::time::Duration;

/// How often stretches off the CPU are reported while they last.
const REPORT_INTERVAL_NS: u64 = 1_000_000_000;

pub(super) struct Buffered {
    process: Process,
    coverage: Coverage,
    code: CodeMap,
    /// `None` without a Python; else its frames, or why they cannot be read.
    scripts: Option<std::io::Result<ScriptFrames>>,
    frames: Vec<Place>,
    schedule: Schedule,
    /// The time of each ring's latest record.
    latest_ns: Vec<u64>,
    harvested_ns: u64,
    reported_ns: u64,
    stopped_ns: Option<u64>,
    /// How long the busiest ring would take to fill at its recent pace.
    recent_span: Duration,
    has_overflowed: bool,
    /// Since the last report, an overflow has made us forget which threads are blocked.
    has_lost_track: bool,
}

/// A step of the replay.
enum Step<'a> {
    /// A record, and the index of its ring.
    Record(Record<'a>, usize),
    /// A ring was full from here on.
    Overflow,
}

impl Buffered {
    pub fn start(
        process: Process,
        period_ns: u64,
        runtimes: &Runtimes,
        sees_faults: bool,
    ) -> Result<Self, String> {
        let mut coverage = Coverage::of(process, period_ns, runtimes.python.is_some())?;
        if sees_faults {
            coverage.cover_faults();
        }
        let now_ns = perf::now_ns();
        let mut source = Self {
            process,
            code: CodeMap::new(process),
            scripts: (runtimes.python.as_ref())
                .map(|places| ScriptFrames::start(process, places, coverage.rings.clone())),
            frames: Vec::new(),
            schedule: Schedule::new(process),
            latest_ns: vec![now_ns; coverage.rings.len()],
            harvested_ns: now_ns,
            reported_ns: now_ns,
            stopped_ns: None,
            recent_span: coverage.span(),
            has_overflowed: false,
            has_lost_track: false,
            coverage,
        };
        if runtimes.has_v8 {
            source.code.frame_pointers.trust();
        }
        source.code.survey(now_ns);
        source.schedule.find_blocked(&source.coverage.threads);
        Ok(source)
    }

    /// Replays all up to `end_ns`. Whatever caused such a record is in its ring by now, whichever that is.
    /// Returns whether records may have been lost.
    fn replay(&mut self, end_ns: u64, numbers: &mut ModuleNumbers, visit: Visit<'_>) -> bool {
        let Coverage {
            rings,
            ring_bytes,
            settings,
            ..
        } = &self.coverage;
        let (mut steps, mut taken) = (Vec::new(), vec![0; rings.len()]);
        for (index, ring) in rings.iter().enumerate() {
            let is_full = ring.unread_bytes() as u64 + self.coverage.sample_bytes() > *ring_bytes;
            let mut time_ns = 0;
            for record in ring.records().take_while(|record| record.time_ns <= end_ns) {
                taken[index] += record.bytes();
                time_ns = record.time_ns;
                let before_ns = std::mem::replace(&mut self.latest_ns[index], time_ns);
                match record.content() {
                    Some(Content::Mapped(mapping)) => self.code.expect(time_ns, mapping.range),
                    // The gap is that in the ring: the kernel stamps this a moment later than the record behind it.
                    Some(Content::Lost(records)) => {
                        let periods = time_ns.saturating_sub(before_ns) / settings.period_ns + 1;
                        self.has_overflowed = true;
                        visit(Observation::Dropped(records.min(periods)));
                    }
                    _ => {}
                }
                steps.push((time_ns, Step::Record(record, index)));
            }
            steps.extend(is_full.then_some((time_ns, Step::Overflow)));
        }
        steps.sort_by_key(|&(time_ns, _)| time_ns);

        let (process, mut is_whole) = (self.process.id(), true);
        for (time_ns, step) in steps {
            let Step::Record(record, index) = step else {
                // A thread's return to the CPU may be missing from here on.
                self.schedule.end_stretches(time_ns, visit);
                if std::mem::take(&mut is_whole) {
                    self.code.survey(time_ns);
                }
                continue;
            };
            let (thread, processor) = (record.thread, rings[index].processor);
            let is_fault = || self.coverage.fault_events.contains(&record.event);
            match record.content() {
                _ if record.process != process => {}
                Some(Content::Sample(sample))
                    if is_fault() && !self.process.is_sdk_thread(thread)
                        || !is_fault() && self.schedule.admit(thread, processor, record.event) =>
                {
                    let (native, frames) = (
                        self.code.unwind(&sample, time_ns, numbers, visit),
                        &mut self.frames,
                    );
                    let scripts = self.scripts.iter_mut().flatten().next();
                    let merged = scripts.and_then(|scripts| {
                        scripts.merge((&sample, thread, time_ns), native, frames, visit)
                    });
                    let root = merged.unwrap_or_else(|| {
                        frames.clear();
                        frames.extend(native.1.iter().map(|placed| placed.frame));
                        native.0
                    });
                    frames.reverse();
                    visit(match is_fault() {
                        true => Observation::Fault {
                            thread,
                            time_ns,
                            root,
                            frames,
                        },
                        false => Observation::Stack {
                            thread,
                            time_ns,
                            processor: Some(processor),
                            periods: 1,
                            root,
                            frames,
                        },
                    });
                }
                Some(Content::Left { preempted }) if is_whole => {
                    self.schedule.leave(thread, time_ns, preempted)
                }
                Some(Content::Arrived) if is_whole => self.schedule.arrive(thread, time_ns, visit),
                Some(Content::Mapped(mapping)) => self.code.add(mapping, time_ns),
                Some(Content::Exec) => {
                    self.code.clear();
                    self.schedule.forget_threads();
                }
                Some(Content::Started(started)) => self.schedule.begin(started, thread),
                Some(Content::Ended) => self.schedule.end(thread, time_ns),
                _ => {}
            }
        }
        self.code.expect_nothing();
        if is_whole && self.coverage.missed.is_none() {
            visit(Observation::Followed(self.harvested_ns..end_ns));
        }
        if let Some(Ok(scripts)) = &self.scripts {
            scripts.forget_until(end_ns);
        }

        let elapsed = Duration::from_nanos(end_ns.saturating_sub(self.harvested_ns));
        let busiest = taken.iter().copied().max().unwrap_or(0).max(1) as u32;
        // A short harvest says little about the pace.
        let span = elapsed.max(self.patience()) * *ring_bytes as u32 / busiest;
        self.recent_span = span.min(self.recent_span * 2).min(self.coverage.span());
        self.harvested_ns = end_ns;
        for (ring, bytes) in self.coverage.rings.iter().zip(taken) {
            ring.release(bytes);
        }
        !is_whole
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Source for Buffered {
    fn stop(&mut self) {
        self.stopped_ns = Some(perf::now_ns());
        self.coverage.close(self.schedule.thread_count());
    }

    fn harvest(&mut self, numbers: &mut ModuleNumbers, visit: Visit<'_>) {
        let end_ns = self.stopped_ns.unwrap_or_else(|| match &self.scripts {
            Some(Ok(scripts)) => scripts.ready_ns().max(self.harvested_ns),
            _ => perf::now_ns(),
        });
        let has_overflowed = self.replay(end_ns, numbers, visit);
        self.has_overflowed |= has_overflowed;
        self.has_lost_track |= has_overflowed;
        if self.stopped_ns.is_some() {
            self.schedule.end_stretches(end_ns, visit);
            return;
        }
        self.schedule.set_spawners_apart();
        if end_ns - self.reported_ns >= REPORT_INTERVAL_NS {
            self.schedule
                .report_stretches(self.reported_ns, end_ns, visit);
            self.reported_ns = end_ns;
            // Asking takes long with many threads: at each overflow, it would cause the next.
            if std::mem::take(&mut self.has_lost_track) {
                self.schedule.find_blocked_again();
            }
            // A thread without events loads libraries unseen.
            if self.coverage.missed.is_some() {
                self.code.survey(end_ns);
            }
        }
    }

    fn patience(&self) -> Duration {
        (self.recent_span / 2).clamp(Duration::from_millis(1), Duration::from_millis(500))
    }

    fn notes(&self) -> Notes {
        let overflow = self.has_overflowed.then(|| {
            "some were lost when the kernel's buffers filled up; lower HEAPLINE_CPU_HZ or raise `ulimit -l`".to_owned()
        });
        let mut notes: Vec<_> = self.coverage.note().into_iter().chain(overflow).collect();
        let context_switches = notes.join(". ");
        if self
            .schedule
            .misses_threads(self.coverage.settings.period_ns)
        {
            let remedy = if self.has_overflowed {
                ""
            } else {
                "; raise HEAPLINE_CPU_HZ"
            };
            notes.push(format!(
                "many threads ended before their first sample, so their work is missing{remedy}"
            ));
        }
        if let Some(Err(error)) = &self.scripts {
            notes.push(format!(
                "samples lack Python's frames, because the process's memory cannot be read: {error}"
            ));
        }
        Notes {
            samples: notes.join(". "),
            context_switches,
        }
    }
}
