//! Tells whether the loader's list has changed, from words that the loader never frees.

use super::any_object;
use crate::{
    platform::linux::{cpu, linking},
    stack::mix,
};
use std::sync::atomic::{Ordering::Acquire, fence};

pub(super) struct Changes {
    /// Where the loader tells debuggers whether it is adding or removing an object.
    state: u64,
    /// Where glibc counts the objects that are loaded, and all that ever were.
    counts: Option<[u64; 2]>,
}

/// Once the list has changed, a stamp that is settled never comes again.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    pub hash: u64,
    pub is_settled: bool,
}

impl Changes {
    /// # Safety
    /// The loader's `struct r_debug` is at this address.
    pub unsafe fn new(for_debuggers: u64) -> Self {
        Self {
            state: for_debuggers + 24,
            counts: find_glibcs_counts(),
        }
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        let word = |address| {
            fence(Acquire);
            // SAFETY: each of our addresses is in the loader's own variables.
            unsafe { cpu::load(address) }
        };
        // In this order, counts that are unchanged show that the list was as before when the state was read.
        let state = word(self.state) as u32;
        let counts = match self.counts {
            Some([loaded, ever]) => Some((word(loaded) as u32, word(ever))),
            None => cfg!(target_env = "musl").then(|| (0, ask_musl())),
        };
        let (loaded, ever) = counts.unwrap_or_default();
        Stamp {
            hash: mix(mix(mix(1, state.into()), loaded.into()), ever),
            is_settled: state == 0 && counts.is_some(),
        }
    }
}

/// musl unloads nothing that has been in use, and takes its lock only to go on to the second object.
fn ask_musl() -> u64 {
    let mut ever = 0;
    any_object(|first| {
        ever = first.dlpi_adds;
        true
    });
    ever
}

/// glibc gives its counts only under its lock. The releases that need this are no longer changed: their variables begin
/// with the list and its length, and have the other count right behind the loader's locks.
fn find_glibcs_counts() -> Option<[u64; 2]> {
    const LOCK_BYTES: u64 = size_of::<libc::pthread_mutex_t>() as u64;
    const KIND_OFFSET: u64 = 16;
    const SEARCHED_BYTES: u64 = 3 << 10;
    let variables = linking::first_definition("_rtld_global")? as u64;
    // SAFETY: the variables are longer than what is searched.
    let word = |offset| unsafe { cpu::load(variables + offset) };
    let is_lock = |offset| word(offset + KIND_OFFSET) as i32 == libc::PTHREAD_MUTEX_RECURSIVE;
    let mut found = None;
    any_object(|first| {
        found = (2 * LOCK_BYTES..SEARCHED_BYTES).step_by(8).find(|&offset| {
            word(offset) == first.dlpi_adds
                && is_lock(offset - LOCK_BYTES)
                && is_lock(offset - 2 * LOCK_BYTES)
        });
        true
    });
    Some([variables + 8, variables + found?])
}
