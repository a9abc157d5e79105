//! Makes waits of the calls that threads have timed, and of the time off the CPU that none of those explains.

mod rows;
#[cfg(test)]
mod tests;
mod thread;

use super::{catalog::Catalog, dictionary::Dictionary, timebase::Timebase, timeline::Timeline};
use crate::{
    ledger::{Awaited, Errand, Ledger, WaitMode, Whereabouts},
    platform::Process,
};
use heapline_proto::v1::{Snapshot, WaitKind};
use rows::Cause;
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::atomic::Ordering::Relaxed};
use thread::{Moment, Thread, TimedCall, overlap_ns};

const MAX_PAUSES: usize = 8;

/// A call as a thread's log has it.
pub(super) struct LoggedCall {
    pub thread: u32,
    pub errand: Errand,
    pub times: Range<u64>,
    /// A thread's id, below the id of its stack.
    pub ender: u64,
}

pub(super) struct Waits {
    process: Process,
    mode: WaitMode,
    threads: FxHashMap<u32, Thread>,
    seats: Vec<Whereabouts>,
    /// What the descriptors were when they were first asked about since the seats were read.
    sockets: FxHashMap<u64, bool>,
    pauses: Vec<Range<u64>>,
    /// How many the program has dropped, and how many of those were told of.
    dropped: [u64; 2],
}

/// What turns the program's ids and times into the run's.
pub(super) struct Translation<'a> {
    pub dictionary: &'a Dictionary,
    pub catalog: &'a mut Catalog,
    pub timebase: &'a Timebase,
}

impl Waits {
    pub fn new(process: Process) -> Self {
        Self {
            process,
            mode: WaitMode::Off,
            threads: FxHashMap::default(),
            seats: Vec::new(),
            sockets: FxHashMap::default(),
            pauses: Vec::new(),
            dropped: [0; 2],
        }
    }

    /// Comes after the cuts whose snapshots are to be made.
    pub fn read_seats(&mut self, ledger: &Ledger) {
        self.mode = ledger.header.controls.waits();
        self.dropped[0] = ledger.header.facts.dropped_waits.load(Relaxed);
        self.sockets.clear();
        self.seats.clear();
        if self.mode == WaitMode::On {
            (self.seats).extend(ledger.seats().filter_map(|seat| seat.2.read()));
            // A signal handler's borrowed seat has the same thread, and must not hide its call.
            (self.seats).sort_by_key(|seat| (seat.call.is_some(), seat.logged_until_ns));
        }
    }

    /// The profiler may have stopped the program during this time.
    pub fn note_pause(&mut self, times: Range<u64>) {
        self.pauses
            .drain(..self.pauses.len().saturating_sub(MAX_PAUSES));
        self.pauses.push(times);
    }

    /// From this time on, the program only waits for its last scan.
    pub fn note_exit(&mut self, time_ns: u64) {
        if self.pauses.last().is_none_or(|pause| pause.end != u64::MAX) {
            self.note_pause(time_ns..u64::MAX);
        }
    }

    pub fn paused_ns(&self, snapshot: &Snapshot) -> u64 {
        let times = snapshot.start_ns..snapshot.end_ns;
        let pauses = self.pauses.iter().filter(|pause| pause.end != u64::MAX);
        pauses.map(|pause| overlap_ns(pause, &times)).sum()
    }

    /// The timeline must have its samples and its absences. All context switches during `followed` are known.
    pub fn cut(
        &mut self,
        calls: Vec<LoggedCall>,
        (snapshot, is_last): (&mut Snapshot, bool),
        followed: Range<u64>,
        mut names: Translation,
        timeline: &mut Timeline,
    ) {
        if self.mode == WaitMode::Off {
            return;
        }
        let end_ns = snapshot.end_ns;
        for call in calls {
            let call = self.translate(call, &mut names);
            if call.cause.ender_thread != 0 {
                // Only a lane gives a thread its name.
                timeline.thread(call.cause.ender_thread);
            }
            self.thread(call.cause.thread, end_ns).add_call(call);
        }
        for (id, lane) in timeline.threads() {
            self.thread(id, end_ns).add_lane(lane);
        }
        let (seats, pauses) = (std::mem::take(&mut self.seats), self.pauses.clone());
        let now = Moment {
            end_ns,
            is_last,
            followed,
            pauses: &pauses,
        };
        for seat in &seats {
            self.look_at(seat, &now, &mut names);
        }
        self.seats = seats;

        let mut rows = Vec::new();
        self.threads.retain(|&id, thread| {
            thread.cut(id, &now, &mut rows);
            !thread.is_idle(end_ns)
        });
        rows::hand_over(&rows::bound(rows, end_ns - snapshot.start_ns), timeline);
        snapshot.waits_dropped = self.dropped[0].saturating_sub(self.dropped[1]);
        self.dropped[1] = self.dropped[0];
    }

    fn thread(&mut self, id: u32, now_ns: u64) -> &mut Thread {
        let thread = self.threads.entry(id).or_default();
        thread.seen_ns = now_ns;
        thread
    }

    fn look_at(&mut self, seat: &Whereabouts, now: &Moment, names: &mut Translation) {
        let (id, process, timebase) = (seat.thread, self.process, names.timebase);
        let since_ns = seat.call.map(|call| timebase.since_start(call.0));
        let logged_until_ns = timebase.since_start(seat.logged_until_ns);
        let due = (self.thread(id, now.end_ns))
            .locate(since_ns, logged_until_ns, now, || is_blocked(process, id));
        if let Some((times, (_, errand))) = due.zip(seat.call) {
            let call = LoggedCall {
                thread: id,
                errand,
                times,
                ender: 0,
            };
            let piece = TimedCall {
                unfinished: true,
                ..self.translate(call, names)
            };
            self.thread(id, now.end_ns).add_piece(piece);
        }
    }

    fn translate(&mut self, call: LoggedCall, names: &mut Translation) -> TimedCall {
        let Errand {
            awaited, object, ..
        } = call.errand;
        let mut is_socket = || {
            let known = self.sockets.entry(object);
            *known.or_insert_with(|| is_socket(self.process, object))
        };
        let due_ns = (awaited == Awaited::Sleep && object != 0)
            .then(|| call.times.start.saturating_add(object));
        let (kind, object) = match awaited {
            Awaited::Lock => (WaitKind::Lock, object),
            Awaited::Condition => (WaitKind::Condition, object),
            Awaited::Sleep => (WaitKind::Sleep, 0),
            Awaited::Socket => (WaitKind::Socket, 0),
            Awaited::Descriptor if is_socket() => (WaitKind::Socket, 0),
            Awaited::File | Awaited::Descriptor => (WaitKind::File, 0),
        };
        TimedCall {
            cause: Cause {
                thread: call.thread,
                kind,
                call: names.catalog.name(call.errand.call.name()),
                stack: names.dictionary.bare_stack(call.errand.stack),
                object,
                ender_thread: call.ender as u32,
                ender_stack: names.dictionary.bare_stack((call.ender >> 32) as u32),
            },
            times: call.times,
            may_work: awaited.may_work(),
            unfinished: false,
            due_ns,
        }
    }
}

/// Why waits, or some kinds of them, are not recorded.
pub(super) fn note(mode: WaitMode, has_switches: bool) -> &'static str {
    match mode {
        _ if cfg!(not(tuned)) => "waits are recorded only on Linux",
        WaitMode::Off => "waits are not recorded, because HEAPLINE_WAITS is off",
        WaitMode::Untimed => {
            "calls that wait have no stacks, because the program is linked statically, has a sanitizer, may not \
             redirect its calls, has entered a sandbox, or has made a thread with clone"
        }
        WaitMode::On if has_switches => "",
        WaitMode::On => {
            "without context switches, page faults and preemption are unknown, and calls on files and sockets count \
             whole, from 1 ms up"
        }
    }
}

#[cfg(tuned)]
fn is_blocked(process: Process, thread: u32) -> bool {
    process.is_blocked(thread)
}

#[cfg(tuned)]
fn is_socket(process: Process, descriptor: u64) -> bool {
    process.is_socket(descriptor)
}

#[cfg(not(tuned))]
fn is_blocked(_: Process, _thread: u32) -> bool {
    false
}

#[cfg(not(tuned))]
fn is_socket(_: Process, _descriptor: u64) -> bool {
    false
}
