//! Which descriptors the program has used as sockets. Asking the kernel is a call that a sandbox may forbid.

use crate::ledger::Awaited;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static SOCKETS: [AtomicU64; 1 << 12] = [const { AtomicU64::new(0) }; _];

/// The upper half of a register that holds an `int` is arbitrary.
#[inline]
fn place_of(descriptor: usize) -> Option<(&'static AtomicU64, u64)> {
    let number = descriptor as u32 as usize;
    Some((SOCKETS.get(number / 64)?, 1 << (number % 64)))
}

#[inline]
pub(super) fn mark(descriptor: usize, is_socket: bool) {
    if let Some((word, bit)) = place_of(descriptor)
        && (word.load(Relaxed) & bit != 0) != is_socket
    {
        match is_socket {
            true => word.fetch_or(bit, Relaxed),
            false => word.fetch_and(!bit, Relaxed),
        };
    }
}

#[inline]
pub(super) fn awaited(descriptor: usize) -> Awaited {
    match place_of(descriptor) {
        Some((word, bit)) if word.load(Relaxed) & bit != 0 => Awaited::Socket,
        _ => Awaited::Descriptor,
    }
}
