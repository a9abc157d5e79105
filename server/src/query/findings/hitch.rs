//! Frames far slower than usual, and what differed in them.

use super::{about_range, milliseconds};
use crate::model::heap::site_rows;
use crate::model::program::{Frame, NameId, PoolId, StackId};
use crate::model::time::{Interval, rows};
use crate::query::stacks::describe;
use crate::run::RunState;
use crate::words::{bytes, count, counted, span};
use anyhow::Result;
use heapline_proto::columns::cell;
use heapline_proto::parts::Parts;
use heapline_proto::v1::{Finding, FindingKind, FrameCost, FrameStatistics, Severity, Snapshot};
use rustc_hash::FxHashMap;

/// How many of the slowest frames are counted, and how many of those are looked into.
pub(super) const LISTED: u32 = 100;
const EXAMINED: usize = 6;
/// Frames that a busy machine slowed do not count among those, up to this many.
const EXCUSED: usize = 10;
const LEAST_FRAMES: u64 = 20;
/// A slow frame is compared with about this many on either side.
const NEIGHBOURS: u64 = 12;
/// Reading the detail of a longer frame would take too long.
const LONGEST_NS: u64 = 30_000_000_000;

fn is_slow(duration_ns: u64, usual_ns: u64) -> bool {
    duration_ns / 3 >= usual_ns && duration_ns - usual_ns >= 4_000_000
}

pub(super) fn slow_frames(run: &RunState, frames: &FrameStatistics) -> Result<Vec<Finding>> {
    // The first frame holds the program's start.
    let stands_out =
        |frame: &&FrameCost| frame.index > 0 && is_slow(frame.duration_ns, frames.median_ns);
    let slow: Vec<&FrameCost> = frames
        .slowest
        .iter()
        .filter(stands_out)
        .filter(|_| frames.count >= LEAST_FRAMES)
        .collect();
    let mut found: Vec<(Finding, Vec<u64>)> = Vec::new();
    let mut examined = 0;
    for frame in slow.iter().take(EXAMINED + EXCUSED) {
        if examined == EXAMINED {
            break;
        }
        let range = Interval::new(
            frame.start_ns,
            frame.start_ns.saturating_add(frame.duration_ns),
        );
        let why = explain_frame(run, range, frames.median_ns)?;
        if !is_slow(frame.duration_ns, why.usual_ns) {
            continue;
        }
        examined += usize::from(!why.preempted);
        let key = format!("slow-frame:{}", why.cause);
        match found.iter_mut().find(|(finding, _)| finding.key == key) {
            Some((_, others)) => others.push(frame.index),
            None => found.push((
                describe_frame(run, frame.index, range, key, why),
                Vec::new(),
            )),
        }
    }
    let finish = |(mut finding, mut others): (Finding, Vec<u64>)| {
        others.sort_unstable();
        let list = others
            .iter()
            .map(u64::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        match others.len() {
            0 => {}
            1 => finding
                .evidence
                .push(format!("Frame {list} was slow in the same way.")),
            _ => finding
                .evidence
                .push(format!("Frames {list} were slow in the same way.")),
        }
        if slow.len() > EXAMINED {
            let at_least = if frames
                .slowest
                .last()
                .is_some_and(|frame| stands_out(&frame))
            {
                "At least "
            } else {
                ""
            };
            let all = counted(frames.count as i64, "frame");
            finding.evidence.push(format!(
                "{at_least}{} of {all} took over three times as long as usual.",
                slow.len()
            ));
        }
        finding
    };
    Ok(found.into_iter().map(finish).collect())
}

fn describe_frame(
    run: &RunState,
    index: u64,
    range: Interval,
    key: String,
    why: Explanation,
) -> Finding {
    let (took, usual) = (span(range.length_ns()), span(why.usual_ns));
    let margin_ns = range.length_ns() / 2;
    let zoom = milliseconds(Interval::new(
        range.start_ns.saturating_sub(margin_ns),
        range.end_ns.saturating_add(margin_ns),
    ));
    let view = [
        (
            "view",
            if run.time().capture().has_lanes {
                "timeline"
            } else {
                ""
            },
        ),
        ("zoom", &zoom),
    ];
    let code = why
        .code
        .map(|frame| describe(&run.model, &frame))
        .unwrap_or_default();
    Finding {
        severity: if why.preempted {
            Severity::Low
        } else {
            Severity::Medium
        }
        .into(),
        summary: format!(
            "Frame {index} took {took} instead of the usual {usual}{}.",
            why.cause
        ),
        evidence: why.differences,
        function: code.function,
        short_name: code.short_name,
        file: code.file,
        line: code.line,
        frame: Some(index),
        usual_frame_ns: Some(why.usual_ns),
        zone: why.zone,
        ..about_range(run, FindingKind::SlowFrame, key, range, &view)
    }
}

#[derive(Default)]
pub(in crate::query) struct Explanation {
    /// Sentences.
    pub differences: Vec<String>,
    /// The median of the frames around it.
    usual_ns: u64,
    /// The end of a sentence, with no figure in it; empty if nothing explains the time.
    cause: String,
    zone: String,
    code: Option<Frame>,
    preempted: bool,
}

/// Something that a frame spends. A thread is its id, and any other number is a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Cost {
    ZoneTime { name: NameId, thread: u64 },
    OffCpu { preempted: bool, thread: u64 },
    Samples(u32),
    Allocations(u32),
    AllocatedBytes(u32),
    Counter(NameId),
    ProfilerTime,
}

/// Compares one frame with the ordinary frames around it.
pub(in crate::query) fn explain_frame(
    run: &RunState,
    frame: Interval,
    usual_ns: u64,
) -> Result<Explanation> {
    let margin_ns = usual_ns.saturating_mul(NEIGHBOURS).min(LONGEST_NS / 4);
    let mut snapshots = Vec::new();
    if frame.length_ns() <= LONGEST_NS {
        let times =
            frame.start_ns.saturating_sub(margin_ns)..=frame.end_ns.saturating_add(margin_ns);
        run.snapshots(
            times,
            Parts {
                sites: true,
                time: true,
                ..Parts::NONE
            },
            |snapshot| snapshots.push(snapshot.clone()),
        )?;
    }
    let first_ns = snapshots.first().map_or(0, |snapshot| snapshot.start_ns);
    let ends = snapshots
        .iter()
        .filter(|snapshot| snapshot.ends_frame && snapshot.frame_start_ns >= first_ns);
    let mut frames: Vec<_> = ends
        .map(|end| (end.frame, Interval::new(end.frame_start_ns, end.end_ns)))
        .collect();
    if !frames.iter().any(|&(_, range)| range == frame) {
        let differences = vec!["Its detail is not at hand, so what differed is unknown.".into()];
        return Ok(Explanation {
            differences,
            usual_ns,
            ..Explanation::default()
        });
    }
    let mut lengths: Vec<u64> = frames
        .iter()
        .filter(|other| other.1 != frame)
        .map(|other| other.1.length_ns())
        .collect();
    lengths.sort_unstable();
    let usual_ns = lengths.get(lengths.len() / 2).copied().unwrap_or(usual_ns);
    frames.retain(|&(_, range)| range == frame || range.length_ns() / 2 <= usual_ns);

    let mut costs = Costs {
        run,
        frames,
        slow: frame,
        sums: FxHashMap::default(),
        code: FxHashMap::default(),
    };
    snapshots.iter().for_each(|snapshot| costs.add(snapshot));
    Ok(costs.explain(usual_ns))
}

struct Costs<'a> {
    run: &'a RunState,
    /// The slow frame and its ordinary neighbours, in order, with their indices.
    frames: Vec<(u64, Interval)>,
    slow: Interval,
    /// Each cost in the slow frame, and its mean in the others.
    sums: FxHashMap<Cost, [f64; 2]>,
    /// By function: a place in it that the slow frame was at.
    code: FxHashMap<u32, Frame>,
}

impl Costs<'_> {
    fn frame_at(&self, time_ns: u64) -> Option<Interval> {
        let next = self
            .frames
            .partition_point(|frame| frame.1.end_ns <= time_ns);
        self.frames
            .get(next)
            .map(|frame| frame.1)
            .filter(|frame| frame.contains(time_ns))
    }

    fn spend(&mut self, frame: Interval, cost: Cost, amount: f64) {
        let (is_usual, others) = (frame != self.slow, self.frames.len() - 1);
        self.sums.entry(cost).or_default()[usize::from(is_usual)] += if is_usual {
            amount / others as f64
        } else {
            amount
        };
    }

    fn blame(&mut self, frame: Interval, stack: StackId) -> u32 {
        let blamed = self.run.model.code.blamed(&self.run.model.tables, stack);
        if frame == self.slow {
            self.code.insert(blamed.function, blamed);
        }
        blamed.function
    }

    fn add(&mut self, snapshot: &Snapshot) {
        let tables = &self.run.model.tables;
        for lane in snapshot.lanes.iter().filter(|lane| !lane.track) {
            let thread = lane.id;
            for zone in rows::zones(&lane.zones) {
                // One that outlasts its frame is background work, which the frame did not wait for.
                let frame = self
                    .frame_at(zone.start_ns)
                    .filter(|frame| zone.end_ns() <= frame.end_ns);
                if let Some((frame, descriptor)) =
                    frame.zip(tables.zones.get(zone.descriptor as usize))
                {
                    self.spend(
                        frame,
                        Cost::ZoneTime {
                            name: NameId(descriptor.name),
                            thread,
                        },
                        (zone.duration_ns - zone.children_ns) as f64,
                    );
                }
            }
            for rows::Stretch {
                start_ns,
                duration_ns,
                preempted,
            } in rows::off_cpu(&lane.off_cpu)
            {
                if let Some(frame) = self.frame_at(start_ns) {
                    self.spend(
                        frame,
                        Cost::OffCpu { preempted, thread },
                        frame.overlap_ns(start_ns, start_ns + duration_ns) as f64,
                    );
                }
            }
            for sample in rows::samples(&lane.samples) {
                if let Some(frame) = self.frame_at(sample.time_ns) {
                    let function = self.blame(frame, sample.stack);
                    self.spend(frame, Cost::Samples(function), sample.periods as f64);
                }
            }
        }
        for counter in snapshot
            .counters
            .iter()
            .filter(|counter| !counter.gauge && counter.value.is_finite())
        {
            if let Ok(at) = self
                .frames
                .binary_search_by_key(&counter.frame, |frame| frame.0)
            {
                self.spend(
                    self.frames[at].1,
                    Cost::Counter(NameId(counter.name)),
                    counter.value,
                );
            }
        }
        let Some(frame) = self.frame_at(snapshot.start_ns) else {
            return;
        };
        let overhead = snapshot.overhead.unwrap_or_default();
        self.spend(
            frame,
            Cost::ProfilerTime,
            overhead.waited_ns as f64 + overhead.recording_ns as f64,
        );
        let Some(changes) = &snapshot.sites else {
            return;
        };
        for (row, site) in site_rows(&changes.site_delta).enumerate() {
            let (site, allocations) = (tables.sites[site], cell(&changes.allocations, row));
            if site.pool == PoolId::HEAP && allocations > 0 {
                let function = self.blame(frame, site.stack);
                self.spend(frame, Cost::Allocations(function), allocations as f64);
                self.spend(
                    frame,
                    Cost::AllocatedBytes(function),
                    cell(&changes.allocated_bytes, row) as f64,
                );
            }
        }
    }

    /// Of the costs that `pick` takes, the one that rose most, if it rose by `least` and at least doubled.
    fn most_risen<T>(&self, least: f64, pick: impl Fn(Cost) -> Option<T>) -> Option<(T, f64, f64)> {
        let risen = self.sums.iter().filter(|&(&cost, &[slow, usual])| {
            slow - usual >= least && slow >= 2.0 * usual && pick(cost).is_some()
        });
        let (&cost, &[slow, usual]) =
            risen.max_by_key(|&(cost, [slow, usual])| ((slow - usual) as u64, cost))?;
        Some((pick(cost)?, slow, usual))
    }

    /// Of all threads, since the frame's own may have been waiting for them.
    fn extra_preemption_ns(&self) -> f64 {
        let preempted = self.sums.iter().filter(|(cost, _)| {
            matches!(
                cost,
                Cost::OffCpu {
                    preempted: true,
                    ..
                }
            )
        });
        preempted.map(|(_, [slow, usual])| slow - usual).sum()
    }

    fn explain(&self, usual_ns: u64) -> Explanation {
        let model = &self.run.model;
        let extra_ns = self.slow.length_ns().saturating_sub(usual_ns) as f64;
        let name = |function: u32| model.function_label(function);
        let time = |ns: f64| {
            if ns < 1.0 {
                "none".to_owned()
            } else {
                span(ns as u64)
            }
        };
        let mut why = Explanation {
            usual_ns,
            ..Explanation::default()
        };

        let (mut frame_thread, mut did_other_work) = (u64::from(model.info.process_id), false);
        let zone = |cost| {
            if let Cost::ZoneTime { name, thread } = cost {
                Some((name, thread))
            } else {
                None
            }
        };
        if let Some(((zone, thread), slow, usual)) = self.most_risen(extra_ns / 4.0, zone) {
            (why.zone, frame_thread) = (model.tables.name(zone).to_owned(), thread);
            did_other_work = usual == 0.0;
            why.cause = format!(", because of the zone \"{}\"", why.zone);
            why.differences.push(format!(
                "The zone \"{}\" itself took {}; usually {}.",
                why.zone,
                time(slow),
                time(usual)
            ));
        }
        let samples = |cost| {
            if let Cost::Samples(function) = cost {
                Some(function)
            } else {
                None
            }
        };
        let hertz = model.status.as_ref().map_or(0, |status| status.sampler_hz);
        if let Some((function, slow, usual)) =
            self.most_risen((extra_ns / 5e9 * f64::from(hertz)).max(3.0), samples)
        {
            (why.code, did_other_work) = (self.code.get(&function).copied(), true);
            why.differences.push(format!(
                "{} had {slow:.0} CPU samples; usually {usual:.0}.",
                name(function)
            ));
            if why.cause.is_empty() {
                why.cause = format!(", because of {}", name(function));
            }
        }
        for (preempted, state) in [
            (false, "waiting"),
            (true, "ready to run but kept off the CPU"),
        ] {
            let wanted = Cost::OffCpu {
                preempted,
                thread: frame_thread,
            };
            if let Some(((), slow, usual)) =
                self.most_risen(extra_ns / 4.0, |cost| (cost == wanted).then_some(()))
            {
                why.differences.push(format!(
                    "The thread was {state} for {}; usually {}.",
                    time(slow),
                    time(usual)
                ));
                why.preempted =
                    preempted && !did_other_work && self.extra_preemption_ns() >= extra_ns / 2.0;
            }
        }
        if why.preempted {
            (why.cause, why.zone) = (", because the machine was busy".into(), String::new());
        }
        let profiler = |cost| (cost == Cost::ProfilerTime).then_some(());
        if let Some(((), slow, usual)) = self.most_risen(extra_ns / 4.0, profiler) {
            why.differences.push(format!(
                "Profiling itself cost {}; usually {}.",
                time(slow),
                time(usual)
            ));
        }

        let by_count = |cost| {
            if let Cost::Allocations(function) = cost {
                Some(function)
            } else {
                None
            }
        };
        let by_size = |cost| {
            if let Cost::AllocatedBytes(function) = cost {
                Some(function)
            } else {
                None
            }
        };
        if let Some((function, ..)) = self
            .most_risen(100.0, by_count)
            .or_else(|| self.most_risen(65536.0, by_size))
        {
            let [calls, size] = [Cost::Allocations(function), Cost::AllocatedBytes(function)]
                .map(|cost| self.sums[&cost]);
            let (made, usually) = (
                counted(calls[0] as i64, "allocation"),
                count(calls[1].round() as i64),
            );
            why.differences.push(format!(
                "{} made {made} of {} in all; usually {usually}.",
                name(function),
                bytes(size[0] as i64)
            ));
            why.code = why.code.or(self
                .code
                .get(&function)
                .copied()
                .filter(|_| why.cause.is_empty()));
        }
        let counter = |cost| {
            if let Cost::Counter(name) = cost {
                Some(name)
            } else {
                None
            }
        };
        if let Some((counter, slow, usual)) = self.most_risen(5.0, counter) {
            let (slow, usual) = (count(slow.round() as i64), count(usual.round() as i64));
            why.differences.push(format!(
                "The counter \"{}\" came to {slow}; usually {usual}.",
                model.tables.name(counter)
            ));
        }
        if why.differences.is_empty() {
            why.differences.push(
                "No zone, CPU sample, allocation or counter differed much from the frames around it.".into(),
            );
        }
        why
    }
}
