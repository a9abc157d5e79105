//! Follows what a slow frame waited for, from thread to thread.

use crate::model::program::{Blame, Frame, StackId, written_name};
use crate::model::time::Interval;
use crate::model::time::rows::{self, Sample, Wait};
use crate::run::RunState;
use crate::words::span;
use heapline_proto::v1::WaitKind;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io;

/// How many other threads a sentence names at most.
const MAX_LINKS: usize = 3;

/// What kept the frame's thread waiting for longer than usual.
pub(super) struct Chain {
    pub extra_ns: u64,
    /// To follow "because". It has no figures.
    pub clause: String,
    pub evidence: Vec<String>,
    pub waiter: Frame,
    /// The name of the thread that ended the wait, and its function.
    pub ender: Option<(String, Option<Frame>)>,
    /// It waited for a signal, and so for other work.
    pub is_for_work: bool,
    /// The id of the thread that ended the wait.
    pub ender_id: Option<u64>,
    /// It could have run.
    pub is_runnable: bool,
}

/// A kind of wait, and the function that is blamed for it.
type Habit = (WaitKind, Option<u32>);

struct Scene<'a> {
    run: &'a RunState,
    /// By thread id.
    waits: FxHashMap<u64, Vec<(Habit, Wait)>>,
    samples: FxHashMap<u64, Vec<Sample>>,
    blame: Blame<'a>,
    frames: FxHashMap<StackId, Option<Frame>>,
}

/// `others` are the ordinary frames around it.
pub(super) fn chain(
    run: &RunState,
    thread: u64,
    slow: Interval,
    others: &[Interval],
) -> io::Result<Option<Chain>> {
    if run.time.counts().waits == 0 {
        return Ok(None);
    }
    let scene = Scene::read(
        run,
        slow,
        others.iter().fold(slow, |all, &other| all.union(other)),
    )?;
    let usual = scene.habits(thread, others);
    let usual_ns = |habit: &Habit| {
        usual
            .get(habit)
            .map_or(0, |sum_ns| sum_ns / others.len() as u64)
    };
    let risen = scene
        .habits(thread, &[slow])
        .into_iter()
        .filter(|(habit, slow_ns)| {
            habit.1.is_some() && habit.0 != WaitKind::Profiler && slow_ns / 2 >= usual_ns(habit)
        });
    let Some((habit, slow_ns)) = risen.max_by_key(|(habit, slow_ns)| slow_ns - usual_ns(habit))
    else {
        return Ok(None);
    };
    let longest = scene
        .of_habit(thread, habit, &[slow])
        .max_by_key(|wait| wait.waited_ns(slow));
    let Some(waiter) = longest.and_then(|wait| scene.frames[&wait.cause.stack]) else {
        return Ok(None);
    };
    let name = scene.name(waiter.function);
    let usually = match usual_ns(&habit) {
        0 => "none".into(),
        usual_ns => span(usual_ns),
    };
    let mut chain = Chain {
        extra_ns: slow_ns - usual_ns(&habit),
        clause: format!("{name} {}", deed(habit.0)),
        evidence: vec![format!(
            "{name} {} for {}; usually {usually}.",
            deed(habit.0),
            span(slow_ns)
        )],
        waiter,
        ender: None,
        is_for_work: habit.0 == WaitKind::Condition,
        ender_id: None,
        is_runnable: habit.0 == WaitKind::Runnable,
    };
    scene.follow(&mut chain, (thread, habit), vec![slow]);
    Ok(Some(chain))
}

fn deed(kind: WaitKind) -> &'static str {
    match kind {
        WaitKind::Lock => "waited for a lock",
        WaitKind::Condition => "waited for a signal",
        WaitKind::Sleep => "slept",
        WaitKind::File => "waited for a file",
        WaitKind::Socket => "waited for a socket",
        WaitKind::PageFault => "waited for pages from disk",
        WaitKind::Runnable => "was kept off the CPU",
        WaitKind::Profiler => "was stopped for a scan",
        WaitKind::Other => "was blocked",
    }
}

fn waited_ns(wait: &Wait, during: &[Interval]) -> u64 {
    (during.iter()).fold(0, |sum, &part| sum.saturating_add(wait.waited_ns(part)))
}

fn heaviest<Key: Ord>(amounts: impl Iterator<Item = (Key, u64)>) -> Option<(Key, u64)> {
    sums(amounts).into_iter().max_by_key(|&(_, sum)| sum)
}

fn sums<Key: Ord>(amounts: impl Iterator<Item = (Key, u64)>) -> BTreeMap<Key, u64> {
    let mut sums = BTreeMap::new();
    for (key, amount) in amounts.filter(|&(_, amount)| amount > 0) {
        let sum: &mut u64 = sums.entry(key).or_default();
        *sum = sum.saturating_add(amount);
    }
    sums
}

impl<'a> Scene<'a> {
    fn read(run: &'a RunState, slow: Interval, range: Interval) -> io::Result<Self> {
        let mut scene = Self {
            run,
            waits: FxHashMap::default(),
            samples: FxHashMap::default(),
            blame: run.model.blame(),
            frames: FxHashMap::default(),
        };
        run.time().for_each_snapshot(range, |snapshot| {
            for lane in snapshot.lanes.iter().filter(|lane| !lane.track) {
                let samples =
                    rows::samples(&lane.samples).filter(|sample| slow.contains(sample.time_ns));
                scene.samples.entry(lane.id).or_default().extend(samples);
                let waits = rows::waits(&lane.waits).filter(|wait| wait.waited_ns(range) > 0);
                waits.for_each(|wait| scene.add(lane.id, wait));
            }
            Ok(())
        })?;
        Ok(scene)
    }

    fn add(&mut self, thread: u64, wait: Wait) {
        let cause = wait.cause;
        let [waiter, _] = [cause.stack, cause.ender_stack].map(|stack| {
            let frame = self.frames.entry(stack);
            *frame.or_insert_with(|| self.blame.waiter(stack).first().copied())
        });
        let call = self.run.model.tables.name(cause.call);
        let (kind, _) = self.blame.awaited((cause.kind, 0), call, cause.stack);
        let habit = (kind, waiter.map(|frame| frame.function));
        self.waits.entry(thread).or_default().push((habit, wait));
    }

    fn name(&self, function: u32) -> String {
        written_name(&self.run.model.function_label(function)).to_owned()
    }

    fn habits(&self, thread: u64, during: &[Interval]) -> BTreeMap<Habit, u64> {
        let waits = self.waits.get(&thread).into_iter().flatten();
        sums(waits.map(|(habit, wait)| (*habit, waited_ns(wait, during))))
    }

    fn of_habit(
        &self,
        thread: u64,
        habit: Habit,
        during: &[Interval],
    ) -> impl Iterator<Item = &Wait> {
        let waits = self.waits.get(&thread).into_iter().flatten();
        waits.filter_map(move |(own, wait)| {
            (*own == habit && waited_ns(wait, during) > 0).then_some(wait)
        })
    }

    /// Adds who ended most of these waits, and what that thread did meanwhile, and so on.
    fn follow(
        &self,
        chain: &mut Chain,
        (mut thread, mut habit): (u64, Habit),
        mut during: Vec<Interval>,
    ) {
        let (mut blocked, mut is_timed) = (Vec::new(), true);
        for _ in 0..MAX_LINKS {
            blocked.push(thread);
            let ended = Vec::from_iter(
                self.of_habit(thread, habit, &during)
                    .filter(|it| it.cause.ender_thread != 0),
            );
            let ender_of = |wait: &Wait| {
                let frame = self.frames[&wait.cause.ender_stack];
                (wait.cause.ender_thread, frame.map(|frame| frame.function))
            };
            let parts_of = |wait: &Wait| {
                let (first_ns, length_ns) = (
                    wait.start_ns - wait.earlier_ns,
                    wait.earlier_ns + wait.duration_ns,
                );
                Vec::from_iter(
                    during
                        .iter()
                        .filter_map(|part| part.part_of(first_ns, length_ns)),
                )
            };
            let weight = |wait: &Wait| match wait.summed {
                0 => parts_of(wait).iter().map(|part| part.length_ns()).sum(),
                _ => wait.duration_ns,
            };
            let Some((ender, ended_ns)) =
                heaviest(ended.iter().map(|wait| (ender_of(wait), weight(wait))))
            else {
                return;
            };
            if blocked.contains(&ender.0) {
                // Threads seem to wait for each other while one has been woken, and has no processor yet.
                chain.is_runnable |= is_timed && habit.0 == WaitKind::Condition;
                return;
            }
            let ended = Vec::from_iter(ended.into_iter().filter(|wait| ender_of(wait) == ender));
            let (thread_name, _) = self.run.time().thread_by_id(ender.0);
            let who = match ender.1 {
                Some(function) => {
                    format!("{} on the thread \"{thread_name}\"", self.name(function))
                }
                None => format!("the thread \"{thread_name}\""),
            };
            let time = span(ended_ns);
            let (link, evidence) = match habit.0 {
                WaitKind::Lock => (
                    format!(" that {who} held"),
                    format!("For {time}, {who} held the lock."),
                ),
                _ => (
                    format!(" from {who}"),
                    format!("The signal came from {who}, after {time}."),
                ),
            };
            chain.clause.push_str(&link);
            chain.evidence.push(evidence);
            chain
                .ender
                .get_or_insert((thread_name, self.frames[&ended[0].cause.ender_stack]));
            chain.ender_id.get_or_insert(ender.0);
            // Where short waits were is unknown.
            if ended.iter().all(|wait| wait.summed == 0) {
                during = ended.into_iter().flat_map(parts_of).collect();
            } else {
                is_timed = false;
            }
            thread = ender.0;
            match self.meanwhile(chain, ender, &during) {
                Some(next) => habit = next,
                None => return,
            }
        }
    }

    /// Adds what a thread did for most of this time, and returns that if it was waiting.
    fn meanwhile(
        &self,
        chain: &mut Chain,
        (thread, ender): (u64, Option<u32>),
        during: &[Interval],
    ) -> Option<Habit> {
        let length_ns: u64 = during.iter().map(|part| part.length_ns()).sum();
        let hertz = self
            .run
            .model
            .status
            .as_ref()
            .map_or(0, |status| status.sampler_hz);
        let period_ns = 1_000_000_000u64.checked_div(hertz.into()).unwrap_or(0);
        let samples = self.samples.get(&thread).into_iter().flatten();
        let samples =
            samples.filter(|sample| during.iter().any(|part| part.contains(sample.time_ns)));
        let ran = samples.map(|sample| {
            let function = self.blame.frame(sample.stack).function;
            (
                (None, Some(function)),
                sample.periods.saturating_mul(period_ns),
            )
        });
        let waited = self.habits(thread, during).into_iter();
        let waited = waited.map(|((kind, function), time_ns)| ((Some(kind), function), time_ns));
        let ((kind, function), time_ns) =
            heaviest(ran.chain(waited)).filter(|it| it.1 >= length_ns / 3)?;
        let (name, deed) = (
            function.or(ender).map(|id| self.name(id)),
            kind.map_or("ran", deed),
        );
        let is_same = function.is_none() || name == ender.map(|id| self.name(id));
        let subject = name.as_deref().filter(|_| !is_same).unwrap_or("it");
        chain.clause.push_str(&format!(" while {subject} {deed}"));
        let name = name.as_deref().unwrap_or("that thread");
        chain.evidence.push(format!(
            "Meanwhile {name} {deed} for {}.",
            span(time_ns.min(length_ns))
        ));
        Some((kind?, function))
    }
}
