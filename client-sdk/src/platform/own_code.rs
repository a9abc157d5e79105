//! Marks the stretches in which a thread runs the SDK's code. What it allocates there is ours, and is not recorded.
//!
//! Signals and cancellation are held meanwhile. So no handler finds one of our locks taken by its own thread, and
//! nothing jumps away with it.

use super::shelter::{HeldSignals, on_spare_stack};
use std::{
    cell::Cell,
    marker::PhantomData,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

/// One byte has both facts, so that the allocator learns them with one load.
static ACTIVITY: AtomicU8 = AtomicU8::new(0);
const HAS_RUN: u8 = 1;
const MEASURING: u8 = 0x81;

#[derive(Clone, Copy)]
pub(crate) struct Activity(u8);

impl Activity {
    /// Until any of our code has run, there is no block of ours, and nothing to record.
    #[inline(always)]
    pub fn has_ever_run(self) -> bool {
        self.0 != 0
    }

    /// Whether a measurement is open.
    #[inline(always)]
    pub fn is_measuring(self) -> bool {
        self.0.cast_signed() < 0
    }
}

crate::platform::lasting_thread_local! {
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
    static IS_OUR_THREAD: Cell<bool> = const { Cell::new(false) };
    static CAN_DO_WITHOUT: Cell<bool> = const { Cell::new(false) };
}

/// When dropped, gives the thread back the mark that it had before.
pub(crate) struct Scope {
    outer: bool,
    _held: Option<HeldSignals>,
    _this_thread: PhantomData<*const ()>,
}

impl Scope {
    fn enter(is_ours: bool) -> Self {
        Self {
            _held: (is_ours && !is_running()).then(HeldSignals::new),
            outer: IS_RUNNING.replace(is_ours),
            _this_thread: PhantomData,
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        IS_RUNNING.set(self.outer);
    }
}

/// The thread runs our code until the scope is dropped.
pub(crate) fn scope() -> Scope {
    if !activity().has_ever_run() {
        ACTIVITY.fetch_or(HAS_RUN, Relaxed);
    }
    Scope::enter(true)
}

/// Runs rare and deep work of ours off the thread's stack, which may be nearly full.
pub(crate) fn aside<T>(work: impl FnOnce() -> T) -> T {
    let _own = scope();
    on_spare_stack(work)
}

/// Runs a call of the program's whose allocations and frees are not to be recorded. Signals are not held, so it must
/// take none of our locks.
#[cfg(all(tuned, feature = "__c-library"))]
#[inline(always)]
pub(crate) fn briefly<T>(call: impl FnOnce() -> T) -> T {
    let outer = IS_RUNNING.replace(true);
    let result = call();
    IS_RUNNING.set(outer);
    result
}

/// Makes room in a table that the hook can do without, and so leaves our heap's reserve to the needs that cannot fail.
#[cold]
pub(crate) fn try_reserve<T>(table: &mut Vec<T>, additional: usize) -> Option<()> {
    let _own = scope();
    CAN_DO_WITHOUT.set(true);
    let reserved = table.try_reserve_exact(additional);
    CAN_DO_WITHOUT.set(false);
    reserved.ok()
}

/// A new table of that kind.
pub(crate) fn try_filled<T: Clone + Default>(length: usize) -> Option<Vec<T>> {
    let mut table = Vec::new();
    try_reserve(&mut table, length)?;
    table.resize(length, T::default());
    Some(table)
}

pub(crate) fn can_do_without() -> bool {
    CAN_DO_WITHOUT.get()
}

/// The calling thread is one that we have started. All that it runs is our code, its destructors included.
pub(super) fn adopt_thread() {
    IS_OUR_THREAD.set(true);
    IS_RUNNING.set(true);
}

pub(crate) fn is_our_thread() -> bool {
    IS_OUR_THREAD.get()
}

/// Runs `work` as the program's code, whose allocations and frees are recorded.
pub(crate) fn outside_scope(work: impl FnOnce()) {
    let _programs = Scope::enter(false);
    work();
}

#[inline(always)]
pub(crate) fn activity() -> Activity {
    Activity(ACTIVITY.load(Relaxed))
}

pub(crate) fn set_measuring(is_on: bool) {
    ACTIVITY.store(if is_on { MEASURING } else { HAS_RUN }, Relaxed);
}

#[inline(always)]
pub(crate) fn is_running() -> bool {
    IS_RUNNING.get()
}
