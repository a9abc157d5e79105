//! System calls made by a short-lived child, which raises no `SIGCHLD` and which an ordinary `wait` does not see.
#![allow(unsafe_code)]

use super::{cpu, inspect::status_field, shelter::change_mask};
use std::{
    ffi::{c_int, c_void},
    io, ptr, thread,
    time::{Duration, Instant},
};

/// A system call's number and arguments.
#[derive(Clone, Copy)]
pub(super) struct Call(pub i64, pub [i64; 5]);

impl Call {
    /// Returns the result or the negated error. Unlike the C library's wrapper, this touches no thread-local.
    ///
    /// # Safety
    /// That of the system call.
    pub unsafe fn make(self) -> i64 {
        // SAFETY: the caller vouches for the call.
        unsafe { cpu::system_call(self.0, self.1) }
    }
}

/// What a child does, and the stack on which it does so.
#[repr(C, align(16))]
pub(super) struct Errand {
    stack: [u8; 4096],
    calls: [Call; 2],
}

impl Errand {
    pub fn new(calls: [Call; 2]) -> Box<Self> {
        Box::new(Self {
            stack: [0; _],
            calls,
        })
    }
}

pub(super) fn child_or_error(result: i64) -> io::Result<c_int> {
    match result as c_int {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
        id => Ok(id),
    }
}

pub(super) struct Child(c_int);

impl Child {
    /// # Safety
    /// The calls are safe to make. With `CLONE_VM`, the errand is left alone until the child has ended.
    pub unsafe fn spawn(errand: *mut Errand, flags: c_int) -> io::Result<Self> {
        extern "C" fn run(calls: *mut c_void) {
            // SAFETY: these are the errand's calls, for which the spawner vouches.
            unsafe {
                let [first, second] = *calls.cast::<[Call; 2]>();
                first.make();
                second.make();
            }
        }
        // No handler of the program's may run in the child, not even the one for `SIGSYS`.
        let before = change_mask(libc::SIG_SETMASK, u64::MAX);
        // SAFETY: the stack ends, aligned, where the calls begin, and is many times what `run` needs.
        let id = unsafe {
            let calls = (&raw mut (*errand).calls).cast();
            cpu::clone(flags | libc::CLONE_UNTRACED, calls, run, calls)
        };
        change_mask(libc::SIG_SETMASK, before);
        child_or_error(id).map(Self)
    }

    /// Whether the child came to its end unharmed; `None` while it runs.
    pub fn outcome(&self) -> Option<bool> {
        let mut status = -1;
        // SAFETY: `status` is a valid place for the answer.
        let found =
            unsafe { libc::waitpid(self.0, &raw mut status, libc::__WCLONE | libc::WNOHANG) };
        (found != 0).then_some(status == 0)
    }

    pub fn id(&self) -> u32 {
        self.0.cast_unsigned()
    }

    /// This is the last call for a child that has no outcome.
    pub fn kill(&self) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe {
            libc::kill(self.0, libc::SIGKILL);
            libc::waitpid(self.0, ptr::null_mut(), libc::__WCLONE);
        }
    }
}

/// False if this thread's seccomp filter may punish the call with a signal or with death, or never answer it.
///
/// # Safety
/// The call is safe to make in a copy of this process.
pub(super) unsafe fn is_survivable(call: Call) -> bool {
    const PATIENCE: Duration = Duration::from_secs(2);
    if status_field("/proc/thread-self", "Seccomp").is_some_and(|mode| mode == "0") {
        return true;
    }
    let dump_no_core = Call(libc::SYS_prctl, [libc::PR_SET_DUMPABLE.into(), 0, 0, 0, 0]);
    let mut errand = Errand::new([dump_no_core, call]);
    // SAFETY: the child has a copy of our memory. If it shared it, it would share being dumpable too.
    let Ok(child) = (unsafe { Child::spawn(&raw mut *errand, libc::CLONE_FILES) }) else {
        return false;
    };
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        thread::sleep(Duration::from_micros(100) + began.elapsed() / 8);
        if let Some(is_unharmed) = child.outcome() {
            return is_unharmed;
        }
    }
    child.kill();
    false
}
