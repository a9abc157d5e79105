//! Reads memory that another thread may unmap at any moment.
//!
//! Only the kernel can do that without a fault. It copies through a pipe, since containers, sandboxes and emulators
//! refuse `process_vm_readv`.

use crate::platform::linux::{
    shelter::HeldSignals,
    trial::{self, Call},
};
use std::{
    ffi::c_int,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

/// The program is about to get a seccomp filter which the trial has not met, and which may punish making a pipe.
pub(crate) fn note_sandbox() {
    IS_CONFINED.store(true, Relaxed);
}

/// Keeps two descriptors open, so it is only for a moment.
pub(super) struct Copier {
    ends: [c_int; 2],
    /// A handler that jumped away would leave them open.
    _held: HeldSignals,
}

impl Copier {
    pub fn is_allowed() -> bool {
        // SAFETY: with no place for its answer, the call does nothing.
        unsafe { trial::is_survivable(Call(libc::SYS_pipe2, [0; 5])) }
    }

    pub fn new() -> Option<Self> {
        if IS_CONFINED.load(Relaxed) {
            return None;
        }
        let (_held, mut ends) = (HeldSignals::new(), [0; 2]);
        let place = (&raw mut ends).expose_provenance() as i64;
        let flags = (libc::O_CLOEXEC | libc::O_NONBLOCK).into();
        // SAFETY: `ends` is a valid place for the answer.
        let error = unsafe { Call(libc::SYS_pipe2, [place, flags, 0, 0, 0]).make() };
        (error == 0).then(|| Self { ends, _held })
    }

    /// `None` if any of them is not mapped.
    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let (mut words, bytes) = ([0; COUNT], 8 * COUNT as i64);
        let place = (&raw mut words).expose_provenance() as i64;
        let [source, sink] = self.ends.map(i64::from);
        // SAFETY: the kernel checks the address, and gives back no more than `words` holds.
        let copied = unsafe {
            Call(libc::SYS_write, [sink, address.cast_signed(), bytes, 0, 0]).make();
            Call(libc::SYS_read, [source, place, bytes, 0, 0]).make()
        };
        (copied == bytes).then_some(words)
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        for end in self.ends {
            // SAFETY: the descriptor is ours.
            unsafe { Call(libc::SYS_close, [end.into(), 0, 0, 0, 0]).make() };
        }
    }
}
