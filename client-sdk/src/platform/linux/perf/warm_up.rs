//! When no thread of the machine has had an event for a second, opening one waits 10 to 30 ms for all processors to
//! take note. Not even a thread may do that waiting, since its process could not exit meanwhile. So a child does.
#![allow(unsafe_code)]

use super::event;
use crate::{
    guest::lock,
    platform::linux::trial::{Call, Child, Errand},
};
use std::{
    mem::ManuallyDrop,
    sync::Mutex,
    time::{Duration, Instant},
};

const STAYS_WARM: Duration = Duration::from_millis(500);

enum State {
    Cold,
    Warming(Child, ManuallyDrop<Box<Errand>>),
    WarmSince(Instant),
}

/// Whether an event can be opened without that wait. If not, ask again soon. Only for those who have access.
pub(crate) fn is_warm() -> bool {
    static STATE: Mutex<State> = Mutex::new(State::Cold);
    let mut state = lock(&STATE);
    match &mut *state {
        State::WarmSince(time) if time.elapsed() < STAYS_WARM => true,
        State::Warming(child, _) if child.outcome().is_none() => false,
        State::Warming(_, errand) => {
            // SAFETY: the child has ended, and the state is replaced at once.
            unsafe { ManuallyDrop::drop(errand) };
            *state = State::WarmSince(Instant::now());
            true
        }
        _ => {
            // Whoever reads our output must not have to wait for the child.
            let close_all = Call(libc::SYS_close_range, [0, u32::MAX.into(), 0, 0, 0]);
            let mut errand = Errand::new([close_all, event::call_to_open_idle()]);
            // SAFETY: the child closes only its copies, and the state keeps the errand until it has ended.
            let Ok(child) = (unsafe { Child::spawn(&raw mut *errand, libc::CLONE_VM) }) else {
                return true;
            };
            *state = State::Warming(child, ManuallyDrop::new(errand));
            false
        }
    }
}
