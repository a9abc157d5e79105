//! What a thread says about its allocations.

use super::{
    ThisThread,
    text::{MAX_NAME_BYTES, with_text},
};
#[cfg(feature = "enabled")]
use crate::hook;
use std::{fmt::Display, marker::PhantomData};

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
