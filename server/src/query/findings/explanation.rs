//! What differed between a slow frame and the ordinary ones around it.

use super::costs::{Cost, Costs, RisenZone};
use super::waiting::{Chain, chain};
use crate::model::program::Frame;
use crate::model::time::Interval;
use crate::run::RunState;
use crate::words::{bytes, count, counted, span};
use anyhow::Result;
use heapline_proto::parts::Parts;

/// A slow frame is compared with about this many on either side.
const NEIGHBOURS: u64 = 12;
/// Reading the detail of a longer frame would take too long.
const LONGEST_NS: u64 = 30_000_000_000;

#[derive(Default)]
pub(in crate::query) struct Explanation {
    /// Sentences.
    pub differences: Vec<String>,
    /// The median of the frames around it.
    pub(super) usual_ns: u64,
    /// The end of a sentence, with no figure in it; empty if nothing explains the time.
    pub(super) cause: String,
    pub(super) zone: String,
    pub(super) code: Option<Frame>,
    pub(super) preempted: bool,
    did_other_work: bool,
    /// The zone is of a thread whose work the frame waited for.
    is_awaited: bool,
    /// How long the profiler stopped the program in it, for a scan.
    pub(super) paused_ns: u64,
    /// The thread that it waited for, and the function in which that let go.
    pub(super) ender: Option<(String, Option<Frame>)>,
}

impl Explanation {
    fn blame_the_machine(&mut self) {
        self.cause = ", because the machine was busy".into();
        (self.zone, self.preempted) = (String::new(), true);
    }

    /// A busy machine stays the cause, and so does work that the frame waited for.
    fn add_wait(&mut self, chain: Chain, extra_ns: u64) {
        if chain.extra_ns < extra_ns / 4 {
            return;
        }
        if chain.is_runnable {
            if chain.extra_ns >= extra_ns / 2 && !self.did_other_work && !self.preempted {
                self.blame_the_machine();
                self.differences.extend(chain.evidence);
            }
            return;
        }
        let is_loose = chain.is_for_work && chain.ender.is_none();
        let is_settled = self.preempted || self.is_awaited || is_loose && !self.cause.is_empty();
        if !is_settled && (chain.extra_ns >= extra_ns / 2 || self.cause.is_empty()) {
            self.cause = format!(", because {}", chain.clause);
            (self.code, self.ender) = (Some(chain.waiter), chain.ender);
        }
        self.differences.extend(chain.evidence);
    }
}

pub(super) fn is_slow(duration_ns: u64, usual_ns: u64) -> bool {
    duration_ns / 3 >= usual_ns && duration_ns - usual_ns >= 4_000_000
}

/// How long the scans that the run still has may have stopped the program in this frame. A scan's cut lies anywhere in
/// its pause.
pub(super) fn scan_pause_ns(run: &RunState, frame: Interval) -> u64 {
    let scans = run.model.scans.until(u64::MAX).iter();
    scans.filter(|scan| !scan.at_exit).fold(0, |sum, scan| {
        let from_ns = scan.time_ns.saturating_sub(scan.paused_ns);
        let inside_ns = frame.overlap_ns(from_ns, scan.time_ns.saturating_add(scan.paused_ns));
        sum.saturating_add(inside_ns.min(scan.paused_ns))
    })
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

    let costs = Costs::new(run, frames, frame, &snapshots);

    let own = || {
        snapshots
            .iter()
            .filter(|snapshot| frame.contains(snapshot.start_ns))
    };
    let thread = own()
        .map(|snapshot| snapshot.frame_thread)
        .find(|&id| id != 0);
    let thread = thread.unwrap_or(run.model.info.process_id.into());
    let others = Vec::from_iter(
        costs
            .frames
            .iter()
            .map(|it| it.1)
            .filter(|&other| other != frame),
    );
    let (chain, extra_ns) = (
        chain(run, thread, frame, &others)?,
        frame.length_ns().saturating_sub(usual_ns),
    );
    let awaited = (chain.as_ref())
        .filter(|chain| chain.is_for_work && chain.extra_ns >= extra_ns / 2)
        .and_then(|chain| costs.awaited_zone(thread, chain));
    let mut why = costs.explain(usual_ns, awaited);
    if let Some(chain) = chain {
        why.add_wait(chain, extra_ns);
    }
    let pauses = own()
        .flat_map(|snapshot| snapshot.overhead)
        .map(|it| it.paused_ns);
    why.paused_ns = pauses
        .fold(0, u64::saturating_add)
        .max(scan_pause_ns(run, frame));
    if why.paused_ns > 0 {
        let pause = span(why.paused_ns.min(frame.length_ns()));
        why.differences.insert(
            0,
            format!("The profiler stopped the program for a scan, for up to {pause}."),
        );
    }
    if why.differences.is_empty() {
        why.differences.push(
            "No zone, CPU sample, allocation or counter differed much from the frames around it."
                .into(),
        );
    }
    Ok(why)
}

impl Costs<'_> {
    /// A scheduler's zone grows with the job that it waits for. Of several workers, another may give the signal.
    fn awaited_zone(&self, waiter: u64, chain: &Chain) -> Option<RisenZone> {
        let least_ns = chain.extra_ns as f64 / 2.0;
        let worked = |thread| thread != waiter && self.extra_off_cpu_ns(thread, false) < least_ns;
        self.risen_zone(least_ns, |thread| Some(thread) == chain.ender_id)
            .or_else(|| self.risen_zone(least_ns, worked))
    }

    fn explain(&self, usual_ns: u64, awaited: Option<RisenZone>) -> Explanation {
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
            is_awaited: awaited.is_some(),
            ..Explanation::default()
        };

        let (mut frame_thread, mut did_other_work) = (u64::from(model.info.process_id), false);
        let zone = awaited.or_else(|| self.risen_zone(extra_ns / 4.0, |_| true));
        if let Some(((zone, thread), slow, usual)) = zone {
            (why.zone, frame_thread) = (model.tables.name(zone).to_owned(), thread);
            let off_cpu_ns = [false, true].map(|it| self.extra_off_cpu_ns(thread, it).max(0.0));
            let ran_ns = (slow - usual - off_cpu_ns.iter().sum::<f64>()) as u64;
            did_other_work = usual == 0.0 || is_slow(usual_ns.saturating_add(ran_ns), usual_ns);
            let place = match awaited {
                Some(_) => format!(
                    " on the thread \"{}\"",
                    self.run.time().thread_by_id(thread).0
                ),
                None => " itself".into(),
            };
            why.cause = format!(", because of the zone \"{}\"", why.zone);
            why.differences.push(format!(
                "The zone \"{}\"{place} took {}; usually {}.",
                why.zone,
                time(slow),
                time(usual)
            ));
        }
        let samples = |cost| match cost {
            Cost::Samples(function) => Some(function),
            _ => None,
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
            why.blame_the_machine();
        }
        why.did_other_work = did_other_work;
        let profiler = |cost| (cost == Cost::ProfilerTime).then_some(());
        if let Some(((), slow, usual)) = self.most_risen(extra_ns / 4.0, profiler) {
            why.differences.push(format!(
                "Profiling itself cost {}; usually {}.",
                time(slow),
                time(usual)
            ));
        }

        let by_count = |cost| match cost {
            Cost::Allocations(function) => Some(function),
            _ => None,
        };
        let by_size = |cost| match cost {
            Cost::AllocatedBytes(function) => Some(function),
            _ => None,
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
        let counter = |cost| match cost {
            Cost::Counter(name) => Some(name),
            _ => None,
        };
        if let Some((counter, slow, usual)) = self.most_risen(5.0, counter) {
            let (slow, usual) = (count(slow.round() as i64), count(usual.round() as i64));
            why.differences.push(format!(
                "The counter \"{}\" came to {slow}; usually {usual}.",
                model.tables.name(counter)
            ));
        }
        why
    }
}
