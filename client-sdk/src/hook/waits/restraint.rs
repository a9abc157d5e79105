//! Where timing a call would harm the program, so that the hooks only pass it on.

use crate::{engine::Engine, ledger::WaitMode, own_code};
use std::{
    cell::Cell,
    ffi::{c_int, c_long, c_uint},
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static HAS_WITHDRAWN: AtomicBool = AtomicBool::new(false);
static CANCELS_ANYWHERE: AtomicBool = AtomicBool::new(false);

crate::platform::lasting_thread_local! {
    /// The start and the length of the thread's stack for signals.
    static SIGNAL_STACK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Whether no call may be timed again, in this run or a later one.
pub(super) fn has_withdrawn() -> bool {
    HAS_WITHDRAWN.load(Relaxed)
}

#[cold]
#[inline(never)]
fn withdraw() {
    if has_withdrawn() || own_code::is_running() {
        return;
    }
    HAS_WITHDRAWN.store(true, Relaxed);
    if let Some(engine) = Engine::current().filter(|it| it.controls.waits() == WaitMode::On) {
        engine.controls.set_waits(WaitMode::Untimed);
    }
}

/// A sandbox may punish the calls that a new desk or a new stack takes, and the strict one even a look at the clock.
#[inline(never)]
pub fn before_system_call(number: c_long, [a, b, c]: [usize; 3]) {
    // Libraries ask what the kernel can do with arguments that it refuses.
    let confines = match number {
        libc::SYS_prctl => {
            a as c_int == libc::PR_SET_SECCOMP
                && (b as c_uint == libc::SECCOMP_MODE_STRICT || c != 0)
        }
        libc::SYS_seccomp => match a as c_uint {
            libc::SECCOMP_SET_MODE_STRICT => b as c_uint == 0,
            libc::SECCOMP_SET_MODE_FILTER => c != 0,
            _ => false,
        },
        _ => false,
    };
    if confines {
        crate::platform::note_sandbox();
        withdraw();
    }
}

/// A child that runs beside us in our memory has its parent's thread-locals, and so its desk, or has none.
pub(super) fn before_clone(flags: c_int) {
    let has_parents_turn = flags & (libc::CLONE_VFORK | libc::CLONE_SETTLS) == libc::CLONE_VFORK;
    if flags & libc::CLONE_VM != 0 && !has_parents_turn {
        withdraw();
    }
}

pub(super) fn before_cancel_type(kind: c_int) {
    const ASYNCHRONOUS: c_int = 1;
    if kind == ASYNCHRONOUS {
        CANCELS_ANYWHERE.store(true, Relaxed);
    }
}

/// Whether some thread may be cancelled at any instruction, as those of Redis may.
#[inline(always)]
pub(super) fn cancels_anywhere() -> bool {
    CANCELS_ANYWHERE.load(Relaxed) && !has_withdrawn()
}

pub(super) fn note_signal_stack(stack: libc::stack_t) {
    if !has_withdrawn() {
        let is_on = stack.ss_flags & libc::SS_DISABLE == 0;
        let length = if is_on { stack.ss_size } else { 0 };
        SIGNAL_STACK.with(|known| known.set((stack.ss_sp.addr(), length)));
    }
}

/// Such a stack is sized for its handler alone, which often reports a crash.
#[inline(always)]
pub(super) fn is_on_signal_stack() -> bool {
    let here = 0u8;
    let (start, length) = SIGNAL_STACK.with(Cell::get);
    ptr::from_ref(&here).addr().wrapping_sub(start) < length
}
