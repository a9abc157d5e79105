//! Manners for code that runs inside someone else's program: it neither panics nor makes noise.

use std::{
    fmt::Display,
    io::Write,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// Prints one line to standard error, which may be closed.
pub(crate) fn warn(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("heapline: {message}\n").as_bytes());
}

/// Locks a mutex even if one of our threads died holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a notification or the time limit, even if one of our threads died holding the mutex.
pub(crate) fn wait<'a, T>(
    signal: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
) -> MutexGuard<'a, T> {
    signal
        .wait_timeout(guard, limit)
        .unwrap_or_else(PoisonError::into_inner)
        .0
}
