//! Each thread's labels, and the desk that it has for as long as it lives.
//!
//! A signal handler that interrupts the hook borrows another desk for its one event. If it jumps away instead of
//! returning, the thread's next call finds that no handler is running, and puts the desk in order.
#![allow(unsafe_code)]

use crate::{
    engine::{Desk, Engine},
    ledger::Labels,
    own_code,
    platform::{
        self, Origin, process,
        shelter::{HeldSignals, on_spare_stack},
        threads,
    },
    tables::{self, Source},
};
use heapline_proto::HEAP_POOL;
use std::{
    cell::Cell,
    ptr::{self, NonNull},
    sync::atomic::{
        Ordering::{Relaxed, SeqCst},
        compiler_fence,
    },
};

// Constant and without a destructor, so using it never allocates, and it works until the thread's very end.
crate::platform::lasting_thread_local! {
    static LOCAL: Local = const {
        Local {
            desk: Cell::new(None),
            free_for: Cell::new(ptr::null()),
            phase: Cell::new(Phase::New),
            first_frees: Cell::new(0),
            ignoring: Cell::new(0),
            tag: Cell::new(0),
            name: Cell::new(0),
            named_at: Cell::new(0),
            #[cfg(tuned)]
            kernel_named_at: Cell::new(0),
            #[cfg(tuned)]
            cut_named_at: Cell::new(0),
            has_chosen_name: Cell::new(false),
        }
    };
}

const FOR_A_BLOCK: *const Engine = ptr::null();
const FOR_TIME_DATA: *const Engine = ptr::dangling();

struct Local {
    /// A box that the thread owns.
    desk: Cell<Option<NonNull<Desk>>>,
    /// The desk's engine; while the desk is in use, [`FOR_A_BLOCK`] or [`FOR_TIME_DATA`].
    free_for: Cell<*const Engine>,
    phase: Cell<Phase>,
    /// Those that it has made without a desk of its own.
    first_frees: Cell<u8>,
    ignoring: Cell<u32>,
    tag: Cell<u32>,
    /// The thread's name id, and the engine's count of renamings when it was looked up; 0 until it is first needed.
    name: Cell<u32>,
    named_at: Cell<u32>,
    /// Likewise, for a name that only the kernel was asked for: by a wait, and by a block.
    #[cfg(tuned)]
    kernel_named_at: Cell<u32>,
    #[cfg(tuned)]
    cut_named_at: Cell<u32>,
    has_chosen_name: Cell<bool>,
}

impl Local {
    #[inline(always)]
    fn labels(&self, pool: u32) -> Labels {
        Labels {
            pool,
            tag: self.tag.get(),
            thread_name: self.name.get(),
            ..Labels::default()
        }
    }

    fn desk_is_in_use(&self) -> bool {
        [FOR_A_BLOCK, FOR_TIME_DATA].contains(&self.free_for.get())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Running,
    /// The thread has given its desk up, or is about to. Later destructors may still allocate.
    Ending,
}

/// Gives the calling thread's labels to its desk.
#[derive(Clone, Copy)]
pub(super) struct Labeller(&'static Local);

/// The calling thread, for one event.
pub(super) struct Thread<'a> {
    pub desk: &'a mut Desk,
    local: &'static Local,
    /// The desk is borrowed for this event alone.
    is_borrowed: bool,
}

#[inline(always)]
fn local() -> &'static Local {
    // SAFETY: the value has no destructor, so it lasts as long as the thread, which a `Local` cannot leave.
    unsafe { &*LOCAL.with(ptr::from_ref) }
}

/// Runs `record` with the thread's own desk, if that is at hand.
#[inline(always)]
pub(super) fn with_own_desk(
    engine: &'static Engine,
    record: impl FnOnce(&mut Desk, Labeller),
) -> bool {
    let local = local();
    let Some(mut desk) = local
        .desk
        .get()
        .filter(|_| ptr::eq(local.free_for.get(), engine))
    else {
        return false;
    };
    local.free_for.set(FOR_A_BLOCK);
    compiler_fence(SeqCst);
    // SAFETY: the desk is the thread's own, and is marked as in use.
    let desk = unsafe { desk.as_mut() };
    record(desk, Labeller(local));
    compiler_fence(SeqCst);
    // Reading the engine again spares a register.
    local.free_for.set(desk.engine);
    true
}

/// Runs `record` with a desk, unless none can be had. The run must know of the loss of an event that `counts`.
#[inline(always)]
pub(super) fn with_desk<T>(
    engine: &'static Engine,
    counts: bool,
    record: impl FnOnce(&mut Thread<'_>) -> T,
) -> Option<T> {
    let local = local();
    let (mut desk, is_borrowed) = match local.desk.get() {
        Some(desk) if ptr::eq(local.free_for.get(), engine) => (desk, false),
        _ => find_desk(local, engine, counts)?,
    };
    if !is_borrowed {
        local
            .free_for
            .set(if counts { FOR_A_BLOCK } else { FOR_TIME_DATA });
    }
    compiler_fence(SeqCst);
    let result = record(&mut Thread {
        // SAFETY: the desk is borrowed, or is the thread's own and marked as in use.
        desk: unsafe { desk.as_mut() },
        local,
        is_borrowed,
    });
    compiler_fence(SeqCst);
    if is_borrowed {
        // SAFETY: `find_desk` leaked the box for this event.
        give_back(unsafe { Box::from_raw(desk.as_ptr()) });
    } else {
        local.free_for.set(engine);
    }
    Some(result)
}

/// Lends a desk for one of the first frees of a thread that has done nothing else. False if this is not one.
///
/// The C library frees for an ending thread after its last destructor, when nothing would give a desk back.
#[cold]
pub(super) fn with_desk_for_first_frees(
    engine: &'static Engine,
    record: impl FnOnce(&mut Desk),
) -> bool {
    const MOST: u8 = 16;
    let local = local();
    if local.phase.get() != Phase::New
        || local.first_frees.get() >= MOST
        || process::is_forked_child()
    {
        return false;
    }
    // A handler that jumped away would take the desk along.
    let _held = HeldSignals::new();
    local.first_frees.update(|count| count + 1);
    if let Some(mut desk) = own_code::aside(|| lend_desk(local, engine, true)) {
        record(&mut desk);
        give_back(desk);
    }
    true
}

/// Like [`with_desk`], for what an allocator may do inside a realloc, which must keep its seat. Signals must be held.
#[cfg(all(tuned, feature = "__c-library"))]
#[inline(always)]
pub(super) fn with_unseated_desk<T>(
    engine: &'static Engine,
    record: impl FnOnce(&mut Thread<'_>) -> T,
) -> Option<T> {
    with_desk(engine, true, |thread| {
        let mut other = None;
        if thread.desk.is_seated() {
            other = Some(own_code::aside(|| lend_desk(thread.local, engine, true))?);
        }
        let desk = other.as_deref_mut().unwrap_or(thread.desk);
        let result = record(&mut Thread { desk, ..*thread });
        other.into_iter().for_each(give_back);
        Some(result)
    })?
}

/// Runs `record` with the thread's own desk, unless the thread is in the middle of an event: an allocator takes locks
/// too. A thread that has no desk gets one only if it `may_take` one.
#[cfg(tuned)]
#[inline(always)]
pub(super) fn with_idle_desk<T>(
    engine: &'static Engine,
    may_take: bool,
    record: impl FnOnce(&mut Desk) -> T,
) -> Option<T> {
    let local = local();
    let is_at_hand = local.desk.get().is_some() && ptr::eq(local.free_for.get(), engine);
    if !(is_at_hand || may_take && can_take_desk(local, engine)) {
        return None;
    }
    with_desk(engine, false, |thread| {
        if thread.desk.is_seated() {
            return None;
        }
        let renamings = engine.renamings.load(Relaxed);
        if may_take
            && local.kernel_named_at.replace(renamings) != renamings
            && local.named_at.get() != renamings
            && !local.has_chosen_name.get()
        {
            take_kernels_name(thread.desk, local);
        }
        Some(record(thread.desk))
    })?
}

#[cfg(tuned)]
#[cold]
fn can_take_desk(local: &Local, engine: &Engine) -> bool {
    let is_busy = local.desk.get().is_some() && local.desk_is_in_use();
    !is_busy && local.phase.get() != Phase::Ending && engine.process_id == std::process::id()
}

/// Asking Rust for the whole name may call the allocator, whose lock the thread may hold. That is left to its first block.
/// Returns whether this is the whole name.
#[cfg(tuned)]
#[cold]
fn take_kernels_name(desk: &mut Desk, local: &Local) -> bool {
    own_code::aside(|| {
        threads::name(true).is_some_and(|name| {
            local.name.set(tables::name(&name, Source::Thread));
            desk.introduce(threads::id(), local.name.get());
            name.len() < threads::KERNEL_NAME_BYTES
        })
    })
}

/// The desk to use, and whether it is borrowed.
#[cold]
fn find_desk(
    local: &Local,
    engine: &'static Engine,
    counts: bool,
) -> Option<(NonNull<Desk>, bool)> {
    let is_current = Engine::current().is_some_and(|current| ptr::eq(current, engine));
    if own_code::is_running() || !is_current || process::is_forked_child() {
        return None;
    }
    let _own = own_code::scope();
    let is_interrupting = local.desk.get().is_some()
        && local.desk_is_in_use()
        && platform::may_be_in_signal_handler();
    if let Some(mut desk) = local.desk.get().filter(|_| !is_interrupting) {
        // SAFETY: the desk is not in use, or the call that was using it will never go on.
        unsafe {
            if ptr::eq(desk.as_ref().engine, engine) {
                desk.as_mut().recover(local.free_for.get() == FOR_A_BLOCK);
                local.free_for.set(engine);
                return Some((desk, false));
            }
            local.desk.set(None);
            drop(Box::from_raw(desk.as_ptr()));
        }
    }
    on_spare_stack(|| take_desk(local, engine, counts, is_interrupting))
}

fn lend_desk(local: &Local, engine: &'static Engine, counts: bool) -> Option<Box<Desk>> {
    let Some(mut desk) = engine.lend_desk() else {
        if counts && !engine.ledger.header.cuts.open_epoch().1 {
            engine.ledger.note_missed();
        }
        return None;
    };
    desk.move_in(threads::id(), local.name.get());
    Some(desk)
}

fn take_desk(
    local: &Local,
    engine: &'static Engine,
    counts: bool,
    is_interrupting: bool,
) -> Option<(NonNull<Desk>, bool)> {
    let desk = lend_desk(local, engine, counts)?;
    let (desk, is_borrowed) = (
        NonNull::from(Box::leak(desk)),
        is_interrupting || local.phase.get() == Phase::Ending,
    );
    if !is_borrowed {
        if local.phase.replace(Phase::Running) == Phase::New {
            threads::at_exit(end_thread);
        }
        local.desk.set(Some(desk));
        local.free_for.set(engine);
    }
    Some((desk, is_borrowed))
}

fn end_thread() {
    LOCAL.with(|local| {
        let _own = own_code::scope();
        // Destructors run in rounds, and ours is among the first. The program's would borrow a desk for each free.
        if local.phase.replace(Phase::Ending) != Phase::Ending && cfg!(tuned) {
            return threads::at_exit(end_thread);
        }
        if let Some(desk) = local.desk.take() {
            // SAFETY: the box is the thread's, and a call that was using it will never go on.
            let mut desk = unsafe { Box::from_raw(desk.as_ptr()) };
            if local.desk_is_in_use() && is_current(&desk) {
                desk.recover(local.free_for.get() == FOR_A_BLOCK);
            }
            give_back(desk);
        }
    });
}

fn is_current(desk: &Desk) -> bool {
    Engine::current().is_some_and(|current| ptr::eq(current, desk.engine))
}

#[cold]
fn give_back(mut desk: Box<Desk>) {
    if is_current(&desk) {
        desk.move_out();
    }
    desk.engine.take_back(desk);
}

/// Lets the reader go on, should the caller be a signal handler that has interrupted the hook and now waits for it.
pub(crate) fn leave_seat() {
    if let Some(desk) = LOCAL.with(|local| local.desk.get()) {
        // SAFETY: the desk is this thread's, and this only stores to its seat, which is shared in any case.
        unsafe { desk.as_ref() }.leave_seat();
    }
}

impl Thread<'_> {
    /// Whether it may wait for a lock, which a signal handler's own thread may be holding.
    pub fn is_patient(&self) -> bool {
        !self.is_borrowed || self.local.phase.get() == Phase::Ending
    }

    #[inline(always)]
    pub fn name(&mut self) -> u32 {
        self.labeller().name(self.desk)
    }

    #[inline(always)]
    pub fn site(&mut self, origin: &Origin, pool: u32) -> u32 {
        self.labeller().site(self.desk, origin, pool)
    }

    #[inline(always)]
    pub fn labeller(&self) -> Labeller {
        Labeller(self.local)
    }
}

impl Labeller {
    /// The thread's name id. A thread's first event can come before the thread is named, so this waits for one that
    /// needs the name.
    #[inline(always)]
    fn name(self, desk: &mut Desk) -> u32 {
        let renamings = desk.engine.renamings.load(Relaxed);
        if self.0.named_at.get() != renamings {
            look_up_name(desk, self.0, renamings);
        }
        self.0.name.get()
    }

    /// The site to blame for an allocation made at `origin`, or 0 if it is not to be recorded.
    #[inline(always)]
    pub fn site(self, desk: &mut Desk, origin: &Origin, pool: u32) -> u32 {
        if self.0.ignoring.get() > 0 {
            return 0;
        }
        self.name(desk);
        desk.site(origin, self.0.labels(pool))
    }

    /// Like [`Self::site`] for the heap, but a name that the kernel has cut short stays so until another block.
    #[cfg(tuned)]
    pub fn site_without_rust(self, desk: &mut Desk, origin: &Origin) -> u32 {
        let (local, renamings) = (self.0, desk.engine.renamings.load(Relaxed));
        if local.ignoring.get() > 0 {
            return 0;
        }
        if local.named_at.get() != renamings
            && local.cut_named_at.replace(renamings) != renamings
            && (local.has_chosen_name.get() || take_kernels_name(desk, local))
        {
            local.named_at.set(renamings);
        }
        desk.site(origin, local.labels(HEAP_POOL))
    }

    /// Whether [`Self::usual_site`] will do.
    #[inline(always)]
    pub fn is_as_usual(self, engine: &Engine) -> bool {
        self.0.ignoring.get() == 0 && self.0.named_at.get() == engine.renamings.load(Relaxed)
    }

    #[inline(always)]
    pub fn usual_site(self, desk: &mut Desk, origin: &Origin) -> u32 {
        desk.site(origin, self.0.labels(HEAP_POOL))
    }
}

#[cold]
fn look_up_name(desk: &mut Desk, local: &Local, renamings: u32) {
    local.named_at.set(renamings);
    if !local.has_chosen_name.get() {
        own_code::aside(|| {
            let name = threads::name(local.phase.get() == Phase::Ending);
            let name = tables::name(name.as_deref().unwrap_or("unnamed"), Source::Thread);
            if local.name.replace(name) != name {
                desk.introduce(threads::id(), name);
            }
        });
    }
}

pub(crate) fn set_name(name: &str) {
    let name = tables::name(name, Source::Thread);
    LOCAL.with(|local| {
        local.name.set(name);
        local.has_chosen_name.set(true);
    });
    if let Some(engine) = Engine::current() {
        with_desk(engine, false, |thread| {
            thread.desk.introduce(threads::id(), name)
        });
    }
}

/// Sets the thread's tag, and returns the one that it had.
#[inline]
pub(crate) fn replace_tag(tag: u32) -> u32 {
    LOCAL.with(|local| local.tag.replace(tag))
}

#[inline(always)]
pub(super) fn is_ignoring() -> bool {
    ignoring_depth() > 0
}

#[inline(always)]
pub(super) fn ignoring_depth() -> u32 {
    LOCAL.with(|local| local.ignoring.get())
}

#[inline]
pub(crate) fn change_ignoring(change: i32) {
    LOCAL.with(|local| {
        local
            .ignoring
            .update(|depth| depth.saturating_add_signed(change))
    });
}
