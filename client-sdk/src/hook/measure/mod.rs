//! Counts what a piece of work allocates. It needs no run, and shares nothing with one but the way in.
//!
//! Each thread works in a *context*, which is a number, and each open tally knows the contexts that count for it. A
//! free counts on whichever thread it happens.

mod stacks;
mod tally;

pub(crate) use stacks::addresses;
pub(crate) use tally::{Figures, Outcome};

use super::thread::ignoring_depth;
use crate::{
    guest::lock,
    own_code, own_heap,
    platform::{Origin, Unwinder, process},
};
use std::{
    cell::Cell,
    marker::PhantomData,
    sync::{
        Mutex, Once,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};
use tally::{Block, Tally};

/// Locked only under [`own_code::scope`].
static OPEN: Mutex<Vec<Tally>> = Mutex::new(Vec::new());
static OPEN_TO_ALL: AtomicUsize = AtomicUsize::new(0);
static LAST_CONTEXT: AtomicU64 = AtomicU64::new(0);

crate::platform::lasting_thread_local! {
    /// With the number of `ignore` guards that were there before it, and so do not apply to it.
    static CONTEXT: Cell<(Context, u32)> = const { Cell::new((Context::NONE, 0)) };
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Context(u64);

impl Context {
    const NONE: Self = Self(0);

    #[inline]
    pub fn of_this_thread() -> Self {
        CONTEXT.get().0
    }

    /// The thread's allocations count for this context's tallies too, until the guard is dropped.
    #[inline]
    pub fn enter(self) -> Entered {
        let outer = CONTEXT.get();
        if self != Self::NONE && self != outer.0 {
            CONTEXT.set((self.joined_with(outer.0), ignoring_depth()));
        }
        Entered(outer, PhantomData)
    }

    #[cold]
    fn joined_with(self, other: Self) -> Self {
        if other == Self::NONE {
            return self;
        }
        with_open(|open| Self::within(&[self, other], open)).unwrap_or(self)
    }

    /// A new context, which counts wherever one of these does.
    fn within(outers: &[Self], open: &mut [Tally]) -> Self {
        let new = Self(LAST_CONTEXT.fetch_add(1, Relaxed) + 1);
        for tally in open {
            if outers.iter().any(|outer| tally.contexts.contains(outer)) {
                tally.contexts.insert(new);
            }
        }
        new
    }
}

pub(crate) struct Entered((Context, u32), PhantomData<*const ()>);

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        CONTEXT.set(self.0);
    }
}

/// An open tally. It closes when this is dropped, as by a panic.
pub(crate) struct Meter(pub Context);

impl Meter {
    /// The error says why nothing could be counted.
    pub fn open(of_all_threads: bool) -> Result<Self, &'static str> {
        static PREPARED: Once = Once::new();
        if !process::is_forked_child() && !own_heap::is_reached() {
            return Err(
                "the global allocator is not Heapline's. Add `#[global_allocator] static ALLOC: heapline::Allocator \
                 = heapline::Allocator::system();` to this test's crate",
            );
        }
        PREPARED.call_once(|| {
            extern "C" fn leave_parent() {
                process::become_forked_child();
            }
            let _own = own_code::scope();
            Unwinder::prepare();
            process::in_forked_child(leave_parent);
        });
        let opened = with_open(|open| {
            let context = Context::within(&[Context::of_this_thread()], open);
            open.push(Tally::new(context, of_all_threads));
            publish(open);
            Self(context)
        });
        opened.ok_or("this is a forked child")
    }

    /// `None` in a child that was forked meanwhile.
    pub fn close(&self) -> Option<Outcome> {
        with_open(|open| {
            let tally = open.swap_remove(open.iter().position(|tally| tally.id == self.0)?);
            publish(open);
            Some(tally.close())
        })?
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.close();
    }
}

fn publish(open: &[Tally]) {
    let to_all = open.iter().filter(|tally| tally.is_of_all_threads);
    OPEN_TO_ALL.store(to_all.count(), Relaxed);
    own_code::set_measuring(!open.is_empty());
}

/// `None` in a forked child, where the lock's holder may be gone.
fn with_open<T>(work: impl FnOnce(&mut Vec<Tally>) -> T) -> Option<T> {
    (!process::is_forked_child()).then(|| {
        let _own = own_code::scope();
        work(&mut lock(&OPEN))
    })
}

/// Counts a block that has just been obtained.
#[inline(never)]
pub(crate) fn allocated(address: usize, size: usize) {
    let (context, ignored_before) = CONTEXT.get();
    if context == Context::NONE && OPEN_TO_ALL.load(Relaxed) == 0
        || own_code::is_running()
        || ignoring_depth() > ignored_before
        || process::is_forked_child()
    {
        return;
    }
    let _own = own_code::scope();
    // The unwinder may ask the loader, whose lock's holder may be waiting for ours.
    let stack = stacks::identify(&Origin::here());
    for tally in lock(&OPEN).iter_mut() {
        if tally.is_of_all_threads || tally.contexts.contains(&context) {
            let size = size as u64;
            tally.allocated(address, Block { size, stack });
        }
    }
}

fn may_be_counted(address: usize) -> bool {
    tally::may_hold(address) && !own_code::is_running()
}

/// Counts the free of a block that is about to be released.
pub(crate) fn freeing(address: usize) {
    if may_be_counted(address) {
        with_open(|open| open.iter_mut().for_each(|tally| _ = tally.freed(address)));
    }
}

/// Runs and counts a realloc. `resize` returns null if it fails.
pub(crate) fn reallocate(address: usize, size: usize, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    let take = |tally: &mut Tally| Some((tally.id, tally.freed(address)?));
    let taken = may_be_counted(address)
        .then(|| with_open(|open| Vec::from_iter(open.iter_mut().filter_map(take))));
    let resized = resize();
    if !resized.is_null() {
        allocated(resized.addr(), size);
    }
    if let Some(taken) = taken.flatten() {
        // The list is ours, and so is freed as ours.
        with_open(|open| {
            for (id, block) in taken.into_iter().filter(|_| resized.is_null()) {
                let tally = open.iter_mut().find(|tally| tally.id == id);
                tally.into_iter().for_each(|it| it.hold(address, block));
            }
        });
    }
    resized
}
