//! Joins one thread's timed calls with its time off the CPU, so that no moment is in two waits.
//!
//! The two come by different ways, and either may be late. So each is held until the other has caught up.

use super::rows::{Cause, Row};
use crate::{
    ledger::LONG_WAIT_NS,
    reader::timeline::{Absence, ThreadLane},
};
use heapline_proto::v1::WaitKind;
use std::{collections::VecDeque, ops::Range};

/// A call that goes on is told of this often.
const PIECE_NS: u64 = 1_000_000_000;
/// How long a call is held for its context switches, and these for a call that should be in the log.
const CALL_PATIENCE_NS: u64 = 200_000_000;
const ABSENCE_PATIENCE_NS: u64 = 3 * PIECE_NS;
/// A page fault is reported within this long after the thread has come back from it.
const FAULT_DELAY_NS: u64 = 500_000;
/// How many calls, absences and faults are held at most.
const MAX_HELD: usize = 1 << 14;
const MAX_REMEMBERED: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct TimedCall {
    pub cause: Cause,
    pub times: Range<u64>,
    /// Only its time off the CPU is a wait.
    pub may_work: bool,
    pub unfinished: bool,
    /// When a sleep was to end.
    pub due_ns: Option<u64>,
}

/// What holds for all threads at a cut.
pub(super) struct Moment<'a> {
    pub end_ns: u64,
    pub is_last: bool,
    /// The latest stretch of which all context switches are known.
    pub followed: Range<u64>,
    /// When the profiler has stopped the program. The wait for the scan at its exit has no end, and is left out.
    pub pauses: &'a [Range<u64>],
}

#[derive(Default)]
pub(super) struct Thread {
    calls: VecDeque<TimedCall>,
    absences: VecDeque<Absence>,
    /// The length of the pieces that have been told of the stretch that goes on.
    absent_ns: u64,
    /// The times and stacks of page faults, and of CPU samples.
    faults: VecDeque<(u64, u32)>,
    samples: VecDeque<(u64, u32)>,
    /// The calls that have been told of, and that absences may still fall in.
    told: VecDeque<TimedCall>,
    told_until_ns: u64,
    /// The end of the last call that was read from the log, and of the last piece of one that goes on.
    read_until_ns: u64,
    pieces_until_ns: u64,
    /// The thread is in a call since then, or has logged one that is yet to be read.
    busy_since_ns: Option<u64>,
    pub seen_ns: u64,
}

pub(super) fn overlap_ns(one: &Range<u64>, other: &Range<u64>) -> u64 {
    (one.end.min(other.end)).saturating_sub(one.start.max(other.start))
}

impl Moment<'_> {
    fn was_paused(&self, times: &Range<u64>) -> bool {
        (self.pauses.iter()).any(|pause| overlap_ns(pause, times) > (times.end - times.start) / 2)
    }
}

/// A sleeper that is woken late could have run meanwhile, which no context switch tells.
fn split_off_delay(sleep: &mut Row, due_ns: u64, now: &Moment) -> Option<Row> {
    let end_ns = sleep.start_ns + sleep.duration_ns;
    let delay = due_ns.clamp(sleep.start_ns, end_ns)..end_ns;
    let duration_ns =
        Some(delay.end - delay.start).filter(|&ns| ns >= LONG_WAIT_NS && sleep.summed == 0.0)?;
    sleep.duration_ns -= duration_ns;
    let kind = if now.was_paused(&delay) {
        WaitKind::Profiler
    } else {
        WaitKind::Runnable
    };
    Some(Row {
        cause: Cause {
            kind,
            ..sleep.cause
        },
        start_ns: delay.start,
        duration_ns,
        ..Row::default()
    })
}

impl Thread {
    pub fn add_call(&mut self, call: TimedCall) {
        self.read_until_ns = self.read_until_ns.max(call.times.end);
        self.calls.push_back(call);
    }

    pub fn add_lane(&mut self, lane: &ThreadLane) {
        self.absences.extend(&lane.off_cpu);
        self.faults.extend(&lane.faults);
        (self.samples).extend(lane.samples.iter().map(|it| (it.time_ns, it.stack)));
    }

    /// Takes what the thread's seat says. Returns the times of a call that goes on, if a piece of that is due.
    pub fn locate(
        &mut self,
        since_ns: Option<u64>,
        logged_until_ns: u64,
        now: &Moment,
        is_blocked: impl FnOnce() -> bool,
    ) -> Option<Range<u64>> {
        if logged_until_ns > self.read_until_ns && !now.is_last {
            self.busy_since_ns = Some(self.read_until_ns);
            return None;
        }
        // A signal handler can jump out of a call, which then never ends.
        let has_run = |since_ns: u64| {
            (self.samples.back()).is_some_and(|&(time_ns, _)| time_ns > since_ns + LONG_WAIT_NS)
        };
        self.busy_since_ns = since_ns.filter(|&since_ns| !has_run(since_ns));
        let since_ns = self.busy_since_ns?;
        let untold_ns = (now.end_ns).saturating_sub(since_ns.max(self.pieces_until_ns));
        let is_due = match now.is_last {
            true => untold_ns >= LONG_WAIT_NS,
            false => untold_ns >= PIECE_NS && (self.pieces_until_ns > since_ns || is_blocked()),
        };
        is_due.then_some(since_ns..now.end_ns)
    }

    pub fn add_piece(&mut self, piece: TimedCall) {
        self.pieces_until_ns = piece.times.end;
        self.calls.push_back(piece);
    }

    /// Whether it can be forgotten.
    pub fn is_idle(&self, now_ns: u64) -> bool {
        self.calls.is_empty()
            && self.absences.is_empty()
            && now_ns > self.seen_ns + ABSENCE_PATIENCE_NS
    }

    /// Gives the waits that are settled.
    pub fn cut(&mut self, id: u32, now: &Moment, rows: &mut Vec<Row>) {
        let is_settled = |call: &TimedCall| {
            !call.may_work
                || call.times.end <= now.followed.end
                || now.followed.is_empty()
                || now.followed.end + CALL_PATIENCE_NS < now.end_ns
                || now.is_last
        };
        let mut excess = self.calls.len().saturating_sub(MAX_HELD);
        while let Some(call) = (self.calls).pop_front_if(|call| excess > 0 || is_settled(call)) {
            excess = excess.saturating_sub(1);
            let mut row = self.judge_call(&call, now);
            let delay = row
                .as_mut()
                .zip(call.due_ns)
                .and_then(|(row, due_ns)| split_off_delay(row, due_ns, now));
            rows.extend(row.into_iter().chain(delay));
            self.told.push_back(call);
        }

        let busy_ns = self.busy_since_ns.take();
        let known_ns = [
            self.calls.front().map(|call| call.times.start),
            busy_ns.map(|since_ns| since_ns.max(self.pieces_until_ns)),
            Some(
                now.end_ns
                    .min(now.followed.end)
                    .saturating_sub(FAULT_DELAY_NS),
            ),
        ];
        let known_ns = (known_ns.into_iter().flatten().min())
            .filter(|_| !now.is_last)
            .unwrap_or(u64::MAX)
            .max(now.end_ns.saturating_sub(ABSENCE_PATIENCE_NS));
        let mut excess = self.absences.len().saturating_sub(MAX_HELD);
        while let Some(absence) =
            (self.absences).pop_front_if(|it| excess > 0 || it.times().end <= known_ns)
        {
            excess = excess.saturating_sub(1);
            rows.extend(self.judge_absence(id, absence, now));
        }

        self.told
            .drain(..self.told.len().saturating_sub(MAX_REMEMBERED));
        for list in [&mut self.faults, &mut self.samples] {
            list.drain(..list.len().saturating_sub(MAX_REMEMBERED));
        }
    }

    fn judge_call(&mut self, call: &TimedCall, now: &Moment) -> Option<Row> {
        let Range { start, end } = call.times;
        let is_short = end - start < LONG_WAIT_NS;
        let times = match is_short {
            true => start..end,
            false => start.max(self.told_until_ns).min(end)..end,
        };
        let (length_ns, is_followed) = (
            times.end - times.start,
            now.followed.start <= times.start && end <= now.followed.end,
        );
        let waited_ns = match call.may_work && !call.unfinished {
            true if is_followed => self.blocked_ns(&times),
            // Most short ones do not wait at all.
            true if is_short => 0,
            _ => length_ns,
        };
        let row = Row {
            cause: call.cause,
            start_ns: times.start,
            ..Row::default()
        };
        if is_short {
            return (waited_ns > 0).then(|| Row {
                duration_ns: LONG_WAIT_NS * waited_ns / length_ns,
                summed: LONG_WAIT_NS as f64 / length_ns as f64,
                ..row
            });
        }
        self.told_until_ns = self.told_until_ns.max(end);
        let earlier_ns = times.start - start;
        (waited_ns > 0 || earlier_ns > 0).then_some(Row {
            duration_ns: length_ns,
            working_ns: length_ns - waited_ns,
            earlier_ns,
            unfinished: call.unfinished,
            ..row
        })
    }

    fn blocked_ns(&self, times: &Range<u64>) -> u64 {
        let first = (self.absences).partition_point(|it| it.times().end <= times.start);
        let inside = (self.absences.range(first..)).take_while(|it| it.start_ns < times.end);
        let blocked = inside.filter(|it| !it.preempted);
        let blocked_ns: u64 = blocked.map(|it| overlap_ns(&it.times(), times)).sum();
        blocked_ns.min(times.end - times.start)
    }

    fn judge_absence(&mut self, thread: u32, absence: Absence, now: &Moment) -> Option<Row> {
        let (times, preempted) = (absence.times(), absence.preempted);
        let earlier_ns = std::mem::take(&mut self.absent_ns);
        while (self.told.front()).is_some_and(|call| call.times.end <= times.start) {
            self.told.pop_front();
        }
        // From its exit on, the program waits for us.
        let exit = now.pauses.iter().find(|pause| pause.end == u64::MAX);
        let over_ns = exit.map_or(now.end_ns, |exit| exit.start.min(now.end_ns));
        let times = times.start.min(over_ns)..times.end.min(over_ns);
        let length_ns = times.end - times.start;
        let call = (self.told.iter().take_while(|it| it.times.start < times.end))
            .find(|call| overlap_ns(&call.times, &times) > 0);
        let (kind, stack) = match call {
            Some(call) if preempted && call.may_work => (WaitKind::Runnable, call.cause.stack),
            Some(_) => return None,
            None if preempted => (WaitKind::Runnable, self.nearest_sample(&times)),
            None if now.was_paused(&times) => (WaitKind::Profiler, 0),
            None => match self.fault_after(times.end) {
                Some(stack) => (WaitKind::PageFault, stack),
                // A sample of the short calls stands for it, if it was in one.
                None if earlier_ns + length_ns < LONG_WAIT_NS => return None,
                None => (WaitKind::Other, 0),
            },
        };
        if !preempted {
            self.told_until_ns = self.told_until_ns.max(times.end);
        }
        self.absent_ns = if absence.goes_on {
            earlier_ns + length_ns
        } else {
            0
        };
        (length_ns > 0).then_some(Row {
            cause: Cause {
                thread,
                kind,
                stack,
                ..Cause::default()
            },
            start_ns: times.start,
            duration_ns: length_ns,
            summed: f64::from(u8::from(earlier_ns + length_ns < LONG_WAIT_NS)),
            earlier_ns,
            unfinished: absence.goes_on,
            ..Row::default()
        })
    }

    fn fault_after(&self, time_ns: u64) -> Option<u32> {
        let next = self.faults.partition_point(|fault| fault.0 < time_ns);
        let &(fault_ns, stack) = self.faults.get(next)?;
        (fault_ns <= time_ns + FAULT_DELAY_NS).then_some(stack)
    }

    fn nearest_sample(&self, times: &Range<u64>) -> u32 {
        let next = self.samples.partition_point(|it| it.0 <= times.start);
        let around = self.samples.range(next.saturating_sub(1)..).take(2);
        let distance = |time_ns: u64| time_ns.abs_diff(time_ns.clamp(times.start, times.end));
        (around.min_by_key(|sample| distance(sample.0))).map_or(0, |sample| sample.1)
    }
}
