//! What a thread says about its allocations, and the other things that have a name.

use super::{
    ThisThread,
    text::{MAX_EVENT_BYTES, MAX_NAME_BYTES, with_text},
};
#[cfg(feature = "enabled")]
use crate::{
    hook,
    tables::{self, Source},
};
use std::{
    fmt::Display,
    marker::PhantomData,
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Release},
    },
};

/// An id that is looked up when it is first needed.
#[derive(Debug)]
pub(super) struct LazyId(#[cfg(feature = "enabled")] AtomicU32);

impl LazyId {
    pub const fn new() -> Self {
        if_enabled!({ Self(AtomicU32::new(0)) } else { Self() })
    }

    #[cfg(feature = "enabled")]
    #[inline(always)]
    pub fn get(&self, look_up: impl FnOnce() -> u32) -> u32 {
        #[cold]
        fn remember(cell: &AtomicU32, look_up: impl FnOnce() -> u32) -> u32 {
            let id = look_up();
            cell.store(id, Release);
            id
        }
        match self.0.load(Acquire) {
            0 => remember(&self.0, look_up),
            id => id,
        }
    }
}

/// A name that is written in the program's code.
#[derive(Debug)]
pub struct Name {
    text: &'static str,
    id: LazyId,
}

impl Name {
    /// It gets its id when it is first used.
    pub const fn new(text: &'static str) -> Self {
        Self { text, id: LazyId::new() }
    }

    /// Its id in the run's tables.
    #[inline(always)]
    pub fn id(&self) -> u32 {
        if_enabled!({ self.id.get(|| tables::name(self.text, Source::Code)) } else { 0 })
    }

    /// The id of a name that is made at run time.
    #[inline]
    pub fn id_of(name: &dyn Display) -> u32 {
        if_enabled!({ with_text::<MAX_NAME_BYTES, _>(name, |text| tables::name(text, Source::RunTime)) } else { 0 })
    }
}

/// Whether the profiler is running.
#[inline(always)]
pub fn is_recording() -> bool {
    if_enabled!({ hook::is_recording() } else { false })
}

/// Adds to a counter.
#[inline(always)]
pub fn count(name: u32, value: f64) {
    if_enabled!({ hook::time::count(name, value) });
}

/// Sets a gauge.
#[inline(always)]
pub fn gauge(name: u32, value: f64) {
    if_enabled!({ hook::time::gauge(name, value) });
}

/// Records an instant event.
#[inline]
pub fn mark(text: &dyn Display) {
    if_enabled!({ with_text::<MAX_EVENT_BYTES, _>(text, hook::time::mark) });
}

/// Restores the thread's tag when it is dropped.
pub struct Tag {
    #[cfg(feature = "enabled")]
    outer: u32,
    _thread: ThisThread,
}

impl Tag {
    /// Makes `name` the thread's tag.
    #[inline(always)]
    pub fn enter(name: u32) -> Self {
        if_enabled!({ Self { outer: hook::thread::replace_tag(name), _thread: PhantomData } } else { Self { _thread: PhantomData } })
    }
}

impl Drop for Tag {
    #[inline(always)]
    fn drop(&mut self) {
        if_enabled!({
            hook::thread::replace_tag(self.outer);
        });
    }
}

/// Leaves this thread's allocations out of the profile until the guard is dropped. Guards can be nested.
///
/// Frees are still recorded, so a block that was counted never turns into a false leak.
///
/// ```
/// let _ignore = heapline::ignore();
/// let debug_overlay = vec![0u8; 4096];
/// ```
#[inline]
pub fn ignore() -> Ignore {
    if_enabled!({ hook::thread::change_ignoring(1) });
    Ignore(PhantomData)
}

/// The guard of [`ignore`].
#[derive(Debug)]
#[must_use = "allocations are ignored only until this is dropped"]
pub struct Ignore(ThisThread);

impl Drop for Ignore {
    #[inline]
    fn drop(&mut self) {
        if_enabled!({ hook::thread::change_ignoring(-1) });
    }
}

/// Names this thread in the profile, in place of the name that it was spawned with.
///
/// ```
/// heapline::set_thread_name("audio");
/// ```
#[inline]
pub fn set_thread_name(name: impl Display) {
    if_enabled!({ with_text::<MAX_NAME_BYTES, _>(&name, hook::thread::set_name) });
}
