//! Work that should not take the processor from anything else.
#![allow(unsafe_code)]

/// Holds for the threads that this one starts too. Only Linux gives each thread a priority of its own.
///
/// A thread that is merely nice finishes its time slice first, which delays a waking one by milliseconds.
pub fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: zeros are a valid `sched_param`, which the call only reads. Id 0 is the calling thread.
        let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
        if result != 0 {
            tracing::debug!(
                "cannot lower a thread's priority: {}",
                std::io::Error::last_os_error()
            );
        }
    }
}
