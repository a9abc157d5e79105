//! Times the calls in which a thread can wait, and notes who ends each wait.
//!
//! The C library's functions are redirected when the first run starts. A lock that is free is taken with one load more,
//! and released with one more. No hook makes a system call of its own but to get memory, or waits for the reader.

mod calls;
mod records;
mod redirection;
mod releases;
mod restraint;
mod sockets;

pub(crate) use redirection::code_of_hooks;
pub use redirection::watch;
#[cfg(feature = "__c-library")]
pub use redirection::{find_originals, unwatch};
#[cfg(feature = "__c-library")]
pub use restraint::before_system_call;

use super::thread::with_idle_desk;
use crate::{
    engine::{Ender, Engine},
    ledger::{Awaited, Call, Errand, LONG_WAIT_NS, WaitMode},
    monotonic, own_code,
    platform::{Origin, c_caller::SavedErrno},
};
use std::ptr;

/// A call that is being timed. It has no destructor, since cancelling a thread or jumping out of a signal handler may
/// skip its end.
#[derive(Clone, Copy)]
struct Begun {
    engine: &'static Engine,
    errand: Errand,
    start_ns: u64,
}

#[inline(always)]
fn engine() -> Option<&'static Engine> {
    // The mode comes first, since the caller may have no thread-locals once the hooks have withdrawn.
    Engine::current()
        .filter(|engine| engine.controls.waits() == WaitMode::On)
        .filter(|_| !own_code::is_running() && !restraint::is_on_signal_stack())
}

fn has_releases(errand: Errand) -> bool {
    matches!(errand.awaited, Awaited::Lock | Awaited::Condition) && errand.object != 0
}

#[inline(never)]
fn begin(origin: &Origin, call: Call, awaited: Awaited, object: usize) -> Option<Begun> {
    let (engine, _errno) = (engine()?, SavedErrno::new());
    let start_ns = monotonic::now_ns();
    let mut errand = Errand {
        call,
        awaited,
        stack: 0,
        object: object as u64,
    };
    if has_releases(errand) {
        releases::enter(errand.object, start_ns);
    }
    // Signal handlers mostly write, and a thread that does nothing else is spared a desk.
    let may_take_desk = awaited != Awaited::File && call != Call::write;
    with_idle_desk(engine, may_take_desk, |desk| {
        // The stack is named now so that a call which never returns has one.
        if awaited == Awaited::Lock || desk.may_guess(start_ns) {
            errand.stack = desk.stack(origin);
        }
        desk.begin_wait(start_ns, errand);
    });
    Some(Begun {
        engine,
        errand,
        start_ns,
    })
}

#[inline(never)]
fn end(origin: &Origin, begun: &Begun, result: usize) {
    let (mut errand, _errno) = (begun.errand, SavedErrno::new());
    let is_fruitless = calls::is_fruitless(errand.call, result);
    let times = [begun.start_ns, monotonic::now_ns().max(begun.start_ns)];
    let mut ender = Ender::default();
    if has_releases(errand) {
        ender = releases::leave(errand.object, times[0], errand.awaited == Awaited::Lock);
    }
    let Some(engine) = engine().filter(|&engine| ptr::eq(engine, begun.engine)) else {
        return;
    };
    let length_ns = times[1] - times[0];
    with_idle_desk(engine, length_ns >= LONG_WAIT_NS, |desk| {
        if desk.is_notable(errand.awaited, length_ns) {
            if errand.stack == 0 {
                errand.stack = desk.stack(origin);
            }
            let ender = Some(ender).filter(|_| !is_fruitless);
            desk.log_wait(errand, times, ender.unwrap_or_default());
        }
        desk.end_wait();
    });
}

/// Comes before a call that may end other threads' waits for `object`.
#[inline(always)]
fn release(object: usize) {
    if releases::is_awaited(object as u64) {
        std::hint::cold_path();
        note_release(object as u64);
    }
}

#[inline(never)]
fn note_release(object: u64) {
    let Some(engine) = engine() else { return };
    let (_errno, origin, now_ns) = (SavedErrno::new(), Origin::here(), monotonic::now_ns());
    let ender = with_idle_desk(engine, true, |desk| {
        // A lock that was held for long is worth a stack, however busy the thread is.
        let is_wanted = desk.may_guess(now_ns) || releases::is_overdue(object, now_ns);
        is_wanted.then(|| desk.as_ender(&origin))
    });
    releases::note(object, now_ns, ender.flatten().unwrap_or_default());
}
