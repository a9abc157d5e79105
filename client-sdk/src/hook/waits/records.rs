//! What the hooks read of the C library's records, to tell whether a call can wait at all.
#![allow(unsafe_code)]

use crate::ledger::Call;
use std::{ffi::c_int, ptr};

/// Reads a field of the C library's, which other threads may be changing.
///
/// # Safety
/// The field is readable.
#[inline(always)]
unsafe fn peek<T: Copy>(object: usize, index: usize) -> T {
    #[repr(C, packed)]
    #[derive(Clone, Copy)]
    struct Unaligned<T>(T);
    // SAFETY: the caller vouches for the field, and the value is only a hint.
    unsafe {
        let fields = ptr::with_exposed_provenance::<Unaligned<T>>(object);
        fields.wrapping_add(index).read_volatile().0
    }
}

/// Where a mutex has its lock and its kind, in words of 32 bits. Static initialisers have fixed these for good.
const MUTEX_LOCK: usize = if cfg!(target_env = "musl") { 1 } else { 0 };
const MUTEX_KIND: usize = if cfg!(target_env = "musl") { 0 } else { 4 };

/// # Safety
/// It is a mutex.
#[inline(always)]
pub(super) unsafe fn is_locked(mutex: usize) -> bool {
    // SAFETY: the caller vouches for the mutex.
    unsafe { peek::<u32>(mutex, MUTEX_LOCK) != 0 }
}

/// Whether its holder may take it again, and it has no other ways.
///
/// # Safety
/// It is a mutex.
#[inline(always)]
pub(super) unsafe fn is_recursive(mutex: usize) -> bool {
    /// The type, and the flags for being robust and for priorities.
    const BEHAVIOUR: c_int = 0x7f;
    // SAFETY: the caller vouches for the mutex.
    unsafe { peek::<c_int>(mutex, MUTEX_KIND) & BEHAVIOUR == libc::PTHREAD_MUTEX_RECURSIVE }
}

/// # Safety
/// It is a semaphore.
#[inline(always)]
pub(super) unsafe fn is_exhausted(semaphore: usize) -> bool {
    // SAFETY: the caller vouches for the semaphore, which begins with its value.
    unsafe { peek::<c_int>(semaphore, 0) & c_int::MAX == 0 }
}

/// Where a `FILE` has its positions, each followed by its limit. Programs that use `getc_unlocked` have these compiled in.
pub(super) const TO_READ: usize = 1;
pub(super) const TO_WRITE: usize = 5;

/// How much a stream can read or write without a system call.
///
/// # Safety
/// It is a stream.
#[inline(always)]
pub(super) unsafe fn buffered(stream: usize, position: usize) -> usize {
    // A call for no bytes need not look at its stream.
    if stream == 0 || !cfg!(target_env = "gnu") {
        return usize::MAX;
    }
    // SAFETY: the caller vouches for the stream.
    unsafe { peek::<usize>(stream, position + 1).saturating_sub(peek(stream, position)) }
}

/// How long a sleep was to last; 0 if that is unknown.
///
/// # Safety
/// The call has succeeded with these arguments, and so has read its time and left it alone.
pub(super) unsafe fn asked_ns(call: Call, [a, b, c]: [usize; 3], start_ns: u64) -> u64 {
    const SECOND_NS: u64 = 1_000_000_000;
    // SAFETY: the caller vouches for the time.
    let read = |time: usize| unsafe {
        peek::<u64>(time, 0)
            .saturating_mul(SECOND_NS)
            .saturating_add(peek(time, 1))
    };
    match (call, a as c_int, b as c_int) {
        (Call::sleep, ..) => u64::from(a as u32) * SECOND_NS,
        (Call::usleep, ..) => u64::from(a as u32) * 1000,
        (Call::nanosleep, ..) => read(a),
        (Call::clock_nanosleep, libc::CLOCK_MONOTONIC | libc::CLOCK_REALTIME, 0) => read(c),
        (Call::clock_nanosleep, libc::CLOCK_MONOTONIC, _) => read(c).saturating_sub(start_ns),
        _ => 0,
    }
}
