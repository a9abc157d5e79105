//! Plays a thread's life, with its calls and its context switches each late by chance.

use super::{
    rows::{Cause, Row},
    thread::{Moment, Thread, TimedCall},
};
use crate::reader::timeline::{Absence, ThreadLane};
use heapline_proto::v1::WaitKind;
use std::{collections::BTreeMap, ops::Range};

const MS: u64 = 1_000_000;

struct Step {
    kind: WaitKind,
    /// That of a timed call. It is logged a little after its end.
    call: Option<(Range<u64>, u64)>,
    off_cpu: Range<u64>,
}

fn life(random: &mut fastrand::Rng) -> Vec<Step> {
    use WaitKind::*;
    let mut time_ns = MS;
    let step = |_| {
        let kind = [Lock, Sleep, File, Other, Runnable, PageFault][random.usize(..6)];
        let length_ns = match random.u8(..20) {
            0 if kind != Runnable && kind != PageFault => random.u64(1000 * MS..3500 * MS),
            _ => random.u64(MS..80 * MS),
        };
        let (start_ns, lead_ns) = (time_ns, random.u64(1..MS));
        let off_cpu = start_ns + lead_ns..start_ns + lead_ns + length_ns;
        let end_ns = off_cpu.end + random.u64(1..MS);
        let logged_ns = end_ns + random.u64(..3 * MS);
        time_ns = logged_ns + random.u64(MS..5 * MS);
        Step {
            kind,
            call: matches!(kind, Lock | Sleep | File).then_some((start_ns..end_ns, logged_ns)),
            off_cpu,
        }
    };
    (0..60).map(step).collect()
}

fn play(steps: &[Step], random: &mut fastrand::Rng) -> Vec<Row> {
    let (mut thread, mut rows) = (Thread::default(), Vec::new());
    let last_ns = steps.last().unwrap().off_cpu.end + 10 * MS;
    let timed = |step: &Step, times, unfinished| TimedCall {
        cause: Cause {
            kind: step.kind,
            ..Cause::default()
        },
        times,
        may_work: step.kind == WaitKind::File,
        unfinished,
        due_ns: None,
    };
    let (mut start_ns, mut followed_ns) = (0, 0);
    while start_ns < last_ns {
        let end_ns = (start_ns + random.u64(MS..50 * MS)).min(last_ns);
        let (is_last, seen_ns) = (end_ns == last_ns, end_ns + random.u64(..2 * MS));
        let lag_ns = if is_last { 0 } else { random.u64(..40 * MS) };
        let switches = followed_ns..followed_ns.max(end_ns.saturating_sub(lag_ns));
        let (mut lane, mut logged_until_ns, mut current) = (ThreadLane::default(), 0, None);
        for step in steps {
            if switches.contains(&step.off_cpu.end) {
                lane.off_cpu.push(Absence {
                    start_ns: step.off_cpu.start,
                    duration_ns: step.off_cpu.end - step.off_cpu.start,
                    preempted: step.kind == WaitKind::Runnable,
                    goes_on: false,
                });
            }
            if step.kind == WaitKind::PageFault && switches.contains(&(step.off_cpu.end + 9000)) {
                lane.faults.push((step.off_cpu.end + 9000, 4));
            }
            let Some((times, logged_ns)) = step.call.clone() else {
                continue;
            };
            if (start_ns..end_ns).contains(&logged_ns) {
                thread.add_call(timed(step, times.clone(), false));
            }
            if logged_ns <= seen_ns {
                logged_until_ns = times.end;
            } else if times.start <= seen_ns {
                current = Some((step, times.start));
            }
        }
        thread.add_lane(&lane);
        let now = Moment {
            end_ns,
            is_last,
            followed: 0..switches.end.max(1),
            pauses: &[],
        };
        let since_ns = current.map(|(_, since_ns)| since_ns);
        if let Some(times) = thread.locate(since_ns, logged_until_ns, &now, || true) {
            thread.add_piece(timed(current.unwrap().0, times, true));
        }
        thread.cut(1, &now, &mut rows);
        (start_ns, followed_ns) = (end_ns, switches.end);
    }
    rows
}

#[test]
fn each_wait_is_told_once_with_its_kind_and_length() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps = life(&mut random);
        let mut expected = BTreeMap::<_, (u64, u64)>::new();
        for step in &steps {
            let times = match (&step.call, step.kind) {
                (Some((times, _)), WaitKind::Lock | WaitKind::Sleep) => times,
                _ => &step.off_cpu,
            };
            let sum = expected.entry(step.kind).or_default();
            *sum = (sum.0 + 1, sum.1 + times.end - times.start);
        }
        let mut found = BTreeMap::<_, (u64, u64)>::new();
        for row in play(&steps, &mut random) {
            let sum = found.entry(row.cause.kind).or_default();
            sum.0 += u64::from(!row.unfinished);
            sum.1 += row.duration_ns - row.working_ns;
        }
        // A piece of a call that goes on counts whole.
        let pieces = steps.iter().filter(|step| step.call.is_some());
        let slack_ns = 5
            * MS
            * pieces
                .filter(|it| it.off_cpu.end - it.off_cpu.start > 990 * MS)
                .count() as u64;
        assert!(found.keys().eq(expected.keys()), "{seed}: {found:?}");
        for (kind, (count, time_ns)) in expected {
            assert_eq!(found[&kind].0, count, "{seed}: {kind:?}");
            assert!(
                found[&kind].1.abs_diff(time_ns) <= slack_ns,
                "{seed}: {kind:?}"
            );
        }
    }
}
