//! Tells a terminal's Ctrl+C from the same signal sent by a process.
#![allow(unsafe_code)]

use rustix::process::{Signal, getpgrp};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static WAS_PROCESS: AtomicBool = AtomicBool::new(false);

/// Handlers run in the order of their registration, so call this before listening for the signal.
pub fn watch(signal: Signal) -> io::Result<()> {
    let note = |info: &libc::siginfo_t| {
        // Codes up to 0 are Linux's for a process. Elsewhere any signal in the foreground passes for the terminal's.
        let is_from_process = cfg!(target_os = "linux") && info.si_code <= 0;
        WAS_PROCESS.store(is_from_process, SeqCst);
    };
    // SAFETY: the handler only stores to an atomic.
    unsafe { signal_hook_registry::register_sigaction(signal.as_raw(), note) }.map(drop)
}

/// Of the last signal that is watched.
pub fn was_terminal() -> bool {
    !WAS_PROCESS.load(SeqCst)
        && std::fs::File::open("/dev/tty")
            .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}
