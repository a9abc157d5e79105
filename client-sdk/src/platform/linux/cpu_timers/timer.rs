//! Timers on a thread's CPU time. The kernel checks them only at its own tick, and says how many periods it missed.
#![allow(unsafe_code)]

use super::SIGNAL;
use crate::platform::linux::{
    shared::check,
    threads,
    trial::{self, Call},
};
use std::{ffi::c_int, io, ptr};

/// False if a seccomp filter punishes making one.
pub(crate) fn timers_are_survivable() -> bool {
    // SAFETY: with nowhere to put the timer's id, the call fails.
    unsafe { trial::is_survivable(Call(libc::SYS_timer_create, [0; 5])) }
}

pub(crate) struct CpuTimer(c_int);

impl CpuTimer {
    /// Sends the signal to `thread` after each period of its CPU time. Fails with `EINVAL` if the thread has ended.
    pub fn signal_each(period_ns: u64, thread: u32) -> io::Result<Self> {
        let clock = threads::cpu_clock(thread);
        let period = libc::timespec {
            tv_sec: (period_ns / 1_000_000_000) as i64,
            tv_nsec: (period_ns % 1_000_000_000) as i64,
        };
        let schedule = libc::itimerspec {
            it_interval: period,
            it_value: period,
        };
        // SAFETY: zeros are a valid `sigevent`, and all pointers are to live values of the right types.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = SIGNAL;
            event.sigev_notify_thread_id = thread as c_int;
            let mut id: c_int = 0;
            check(
                libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id)
                    as c_int,
            )?;
            let timer = Self(id);
            check(libc::syscall(
                libc::SYS_timer_settime,
                id,
                0,
                &raw const schedule,
                ptr::null::<u8>(),
            ) as c_int)?;
            Ok(timer)
        }
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
