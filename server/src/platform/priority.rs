//! Work that should not take the processor from anything else.

/// Holds for the threads that this one starts too. Only Linux gives each thread a priority of its own.
pub fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(19) {
        tracing::debug!("cannot lower a thread's priority: {error}");
    }
}
