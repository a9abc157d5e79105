//! Copies the process that we are in. A process cannot trace itself, so a child that shares our memory does.
#![allow(unsafe_code)]

use super::{Thread, Trouble, Witness, glance::Transfer, halt::Halt};
use crate::platform::linux::{
    cpu, threads,
    trial::{self, Call, Child, Errand},
};
use std::{ffi::c_void, io, time::Duration};

const HELPER_STACK_WORDS: usize = 16 << 10;
/// The copy ends with the thread that made it. Should that have died first, it ends after this long.
const COPY_LIFE_MS: i64 = 10 * 60 * 1000;

/// A copy of this process, which only sleeps.
pub(super) struct Copy(Child);

impl Copy {
    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        self.0.kill();
    }
}

/// The caller must be a thread of ours, with all signals blocked.
pub(super) fn copy(
    delicate: &'static [Transfer],
    witness: &dyn Witness,
    paused: &mut Duration,
) -> Result<(Vec<Thread>, u64, Copy), Trouble> {
    let harmless = Call(libc::SYS_ptrace, [libc::PTRACE_DETACH.into(), 0, 0, 0, 0]);
    // SAFETY: there is no thread 0 to detach from.
    if !unsafe { trial::is_survivable(harmless) } {
        return Err(Trouble::Confined);
    }
    match attempt(delicate, witness, paused) {
        // Yama lets a process name who may trace it. That replaces the program's own choice, so it comes second.
        Err(Trouble::CannotTrace(_)) if let_trace(std::process::id()) => {
            let outcome = attempt(delicate, witness, paused);
            let_trace(0);
            outcome
        }
        outcome => outcome,
    }
}

/// The process's children may then too.
fn let_trace(process: u32) -> bool {
    // SAFETY: the call takes no address.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, u64::from(process), 0, 0, 0) == 0 }
}

fn attempt(
    delicate: &'static [Transfer],
    witness: &dyn Witness,
    paused: &mut Duration,
) -> Result<(Vec<Thread>, u64, Copy), Trouble> {
    let mut halt = Halt::prepare(std::process::id(), threads::of_sdk(), delicate)?;
    let mut errand = Errand::new([
        Call(
            libc::SYS_prctl,
            [libc::PR_SET_PDEATHSIG.into(), libc::SIGKILL.into(), 0, 0, 0],
        ),
        Call(libc::SYS_poll, [0, 0, COPY_LIFE_MS, 0, 0]),
    ]);
    let mut outcome = None;
    in_helper(&mut || {
        outcome = Some(halt.copy(witness, paused, |_| {
            // SAFETY: the calls take no address, and the child has memory of its own.
            let child =
                unsafe { Child::spawn(&raw mut *errand, libc::CLONE_FILES | libc::CLONE_PARENT) };
            child.map(Copy).map_err(Trouble::CannotFork)
        }));
    })
    .map_err(Trouble::CannotFork)?;
    outcome.unwrap_or(Err(Trouble::Gone))
}

/// Runs `work` in a child with our memory and thread-locals, while this thread stands still.
fn in_helper(mut work: &mut dyn FnMut()) -> io::Result<()> {
    extern "C" fn run(work: *mut c_void) {
        // An `exec` ends the thread that waits for us, and then waits until the threads that we trace are let go.
        // SAFETY: the call takes no address.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL, 0, 0, 0) };
        // SAFETY: this is the reference below, whose owner does not run until we have ended.
        let work = unsafe { &mut *work.cast::<&mut dyn FnMut()>() };
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
    }
    let mut stack = vec![0u128; HELPER_STACK_WORDS];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_UNTRACED;
    // SAFETY: the stack is aligned and ample, and with `CLONE_VFORK` nobody else uses it or our thread-locals meanwhile.
    unsafe {
        let id = trial::child_or_error(cpu::clone(
            flags,
            stack.as_mut_ptr_range().end.cast(),
            run,
            (&raw mut work).cast(),
        ))?;
        libc::waitpid(id, std::ptr::null_mut(), libc::__WCLONE);
    }
    Ok(())
}
