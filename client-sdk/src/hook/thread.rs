//! Each thread's state: its labels, and the recorder that it borrows for as long as it lives.

use super::{RINGS, session};
use crate::{
    blind_spots, clock,
    guest::lock,
    own_code,
    platform::{Origin, Unwinder, process, threads},
    rings::{Event, Writer},
    tables::{self, Labels, Source, Trail},
};
use std::{
    cell::Cell,
    sync::{
        Mutex,
        atomic::{Ordering::SeqCst, compiler_fence},
    },
};

/// The recorders of threads that have ended.
static SPARE: Mutex<Vec<&'static mut Recorder>> = Mutex::new(Vec::new());

// Constant and without a destructor, so using it never allocates, and it works until the thread's very end.
thread_local! {
    static LOCAL: Local = const {
        Local {
            recorder: Cell::new(None),
            phase: Cell::new(Phase::New),
            ignoring: Cell::new(0),
            tag: Cell::new(0),
            name: Cell::new(0),
        }
    };
}

struct Local {
    /// The recorder is taken out while in use, which guards against re-entry.
    recorder: Cell<Option<&'static mut Recorder>>,
    phase: Cell<Phase>,
    ignoring: Cell<u32>,
    tag: Cell<u32>,
    /// The thread's name id; 0 until it is first needed.
    name: Cell<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    HasRecorder,
    /// The thread has given its recorder up, but later destructors may still allocate.
    Ending,
}

pub(super) struct OpenZone {
    pub token: u64,
    pub zone: u32,
}

#[repr(align(64))]
pub(super) struct Recorder {
    pub ring: Writer,
    pub clock: clock::ThreadClock,
    /// The session that the thread has introduced itself to.
    session: u32,
    /// The recorder is lent for one event, to a thread that is ending.
    is_lent: bool,
    pub allocations: u32,
    pub open_zones: Vec<OpenZone>,
    pub last_token: u64,
    unwinder: Unwinder,
    trail: Trail,
}

/// Runs `record` with the thread's recorder, unless nothing is being recorded or the thread is already here.
#[inline(always)]
pub(super) fn with_recorder<T>(record: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let recorder = match LOCAL.with(|local| local.recorder.take()) {
        Some(recorder) if recorder.session == session() => recorder,
        other => prepare(other)?,
    };
    // A signal handler that allocates must find the recorder gone.
    compiler_fence(SeqCst);
    let result = record(recorder);
    compiler_fence(SeqCst);
    if recorder.is_lent {
        give_up(recorder);
    } else {
        LOCAL.with(|local| local.recorder.set(Some(recorder)));
    }
    Some(result)
}

/// [`with_recorder`] for an event of the heap, whose loss the run must know of.
#[inline(always)]
pub(super) fn with_heap_recorder(record: impl FnOnce(&mut Recorder)) {
    #[cold]
    fn note_loss() {
        if session() != 0 && !process::is_forked_child() {
            blind_spots::note_lost_event();
        }
    }
    with_recorder(record).unwrap_or_else(note_loss);
}

#[cold]
fn prepare(held: Option<&'static mut Recorder>) -> Option<&'static mut Recorder> {
    let session = session();
    if session == 0 || own_code::is_running() || process::is_forked_child() {
        LOCAL.with(|local| local.recorder.set(held));
        return None;
    }
    let _own = own_code::scope();
    let phase = LOCAL.with(|local| local.phase.replace(Phase::HasRecorder));
    let recorder = match (held, phase) {
        (Some(recorder), _) => recorder,
        (None, Phase::HasRecorder) => return None,
        (None, Phase::New | Phase::Ending) => {
            let spare = lock(&SPARE).pop();
            spare.unwrap_or_else(Recorder::leak_new)
        }
    };
    if phase == Phase::New {
        threads::at_exit(end_thread);
    }
    (recorder.session, recorder.is_lent) = (session, phase == Phase::Ending);
    recorder.open_zones.clear();
    recorder.unwinder.move_to_this_thread();
    recorder.introduce();
    Some(recorder)
}

fn end_thread() {
    if let Some(recorder) = LOCAL.with(|local| local.recorder.take()) {
        give_up(recorder);
    }
}

#[cold]
fn give_up(recorder: &'static mut Recorder) {
    // In a forked child, the lock's holder may be gone.
    if !process::is_forked_child() {
        if recorder.session == session() {
            recorder.close_zones_from(0);
        }
        let _own = own_code::scope();
        lock(&SPARE).push(recorder);
    }
    LOCAL.with(|local| local.phase.set(Phase::Ending));
}

impl Recorder {
    fn leak_new() -> &'static mut Self {
        let (ring, unwinder) = (RINGS.add(), Unwinder::default());
        Box::leak(Box::new(Self {
            ring,
            clock: clock::ThreadClock::new(),
            session: 0,
            is_lent: false,
            allocations: 0,
            open_zones: Vec::new(),
            last_token: 0,
            unwinder,
            trail: Trail::default(),
        }))
    }

    fn introduce(&mut self) {
        let name = LOCAL.with(|local| local.name.get());
        self.ring.push(
            clock::stamp(),
            Event::Thread {
                id: threads::id(),
                name,
                session: self.session,
            },
        );
    }

    /// The thread's name id. A thread's first event can come before the thread is named, so this waits for
    /// one that needs the name.
    #[inline(always)]
    pub fn name(&mut self) -> u32 {
        match LOCAL.with(|local| local.name.get()) {
            0 => self.look_up_name(),
            name => name,
        }
    }

    #[cold]
    fn look_up_name(&mut self) -> u32 {
        let _own = own_code::scope();
        let name = tables::name(
            threads::name(self.is_lent).as_deref().unwrap_or("unnamed"),
            Source::Thread,
        );
        LOCAL.with(|local| local.name.set(name));
        self.introduce();
        name
    }

    /// The site to blame for an allocation made at `origin`, or 0 if the thread's allocations are ignored.
    #[inline(always)]
    pub fn site(&mut self, origin: &Origin, pool: u32) -> u32 {
        if is_ignoring() {
            return 0;
        }
        let context = self.labels(pool).hash();
        self.unwinder
            .recall(origin, context)
            .unwrap_or_else(|| self.unwind_to_site(origin, pool))
    }

    #[inline(always)]
    fn labels(&mut self, pool: u32) -> Labels {
        let zone = self.open_zones.last().map_or(0, |open| open.zone);
        Labels {
            pool,
            type_name: 0,
            thread_name: self.name(),
            tag: LOCAL.with(|local| local.tag.get()),
            zone,
        }
    }

    #[inline(never)]
    fn unwind_to_site(&mut self, origin: &Origin, pool: u32) -> u32 {
        let (labels, trail) = (self.labels(pool), &mut self.trail);
        self.unwinder.identify(origin, labels.hash(), |stack| {
            tables::site(stack, labels, trail)
        })
    }

    #[inline(always)]
    pub fn close_zones_from(&mut self, depth: usize) {
        let stamp = clock::stamp();
        for _ in depth..self.open_zones.len() {
            self.ring.push(stamp, Event::ZoneEnd);
        }
        self.open_zones.truncate(depth);
    }
}

pub(crate) fn set_name(name: &str) {
    let name = tables::name(name, Source::Thread);
    LOCAL.with(|local| local.name.set(name));
    with_recorder(Recorder::introduce);
}

/// Sets the thread's tag, and returns the one that it had.
#[inline]
pub(crate) fn replace_tag(tag: u32) -> u32 {
    LOCAL.with(|local| local.tag.replace(tag))
}

#[inline(always)]
pub(super) fn is_ignoring() -> bool {
    LOCAL.with(|local| local.ignoring.get()) > 0
}

#[inline]
pub(crate) fn change_ignoring(change: i32) {
    LOCAL.with(|local| {
        local
            .ignoring
            .update(|depth| depth.saturating_add_signed(change))
    });
}
