//! A lock that knows its holder, so that it can be had again after a signal handler has jumped away with it.

use crate::own_code;
use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

const SPINS: u32 = 500;
const NAP: Duration = Duration::from_micros(50);
/// A lock that is held for more naps than this belongs to a call that may never return. They are counted and not
/// timed, since the whole process may be stopped meanwhile.
const NAPS: u32 = 10_000;

#[derive(Default)]
pub(super) struct PoolLock<T> {
    /// 0 while it is free.
    holder: AtomicUsize,
    /// Someone has waited for the holder in vain, so that the next need not.
    is_stuck: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for PoolLock<T> {}

pub(super) struct Guard<'a, T>(&'a PoolLock<T>);

impl<T> PoolLock<T> {
    /// `holder` is not 0, and is the caller's alone. A signal handler, whose own thread may have the lock, is not `patient`.
    #[inline(always)]
    pub fn lock(&self, holder: usize, patient: bool) -> Option<Guard<'_, T>> {
        (self.try_take(holder) || self.wait(holder, patient)).then(|| Guard(self))
    }

    #[inline(always)]
    fn try_take(&self, holder: usize) -> bool {
        self.holder
            .compare_exchange(0, holder, Acquire, Relaxed)
            .is_ok()
    }

    #[cold]
    fn wait(&self, holder: usize, patient: bool) -> bool {
        let naps = if patient && !self.is_stuck.load(Relaxed) {
            NAPS
        } else {
            0
        };
        let is_taken = (0..SPINS + naps).any(|attempt| {
            if attempt < SPINS {
                std::hint::spin_loop()
            } else {
                // The thread must not be cancelled in this sleep.
                let _own = own_code::scope();
                std::thread::sleep(NAP)
            }
            self.try_take(holder)
        });
        if !is_taken && naps > 0 {
            self.is_stuck.store(true, Relaxed);
        }
        is_taken
    }

    /// Frees the lock, if this holder has it.
    ///
    /// # Safety
    /// The holder's guard is never used or dropped, and the value is fit for use wherever it was left.
    pub unsafe fn take_from(&self, holder: usize) {
        let _ = self.holder.compare_exchange(holder, 0, Release, Relaxed);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_stuck.store(false, Relaxed);
        self.0.holder.store(0, Release);
    }
}
