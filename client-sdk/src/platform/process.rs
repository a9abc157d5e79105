//! The life of the process, as far as it needs nothing of the tuned path.
#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    fs::File,
    io::Read,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

static IS_FORKED_CHILD: AtomicBool = AtomicBool::new(false);
/// The process that last began to fork, or 0.
static FORKER: AtomicU32 = AtomicU32::new(0);

/// This process was forked from one with our threads, which it does not have.
pub(crate) fn is_forked_child() -> bool {
    // The program's own fork handlers may allocate in the child before ours has run.
    let forker = FORKER.load(Relaxed);
    IS_FORKED_CHILD.load(Relaxed) || forker != 0 && forker != std::process::id()
}

pub(crate) fn become_forked_child() {
    IS_FORKED_CHILD.store(true, Relaxed);
}

pub(crate) fn at_exit(callback: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> c_int;
    }
    atexit(callback);
}

pub(crate) fn in_forked_child(callback: extern "C" fn()) {
    #[cfg(unix)]
    extern "C" fn before_fork() {
        FORKER.store(std::process::id(), Relaxed);
    }
    #[cfg(unix)]
    // SAFETY: this only registers functions that are safe to call at any time.
    unsafe {
        libc::pthread_atfork(Some(before_fork), None, Some(callback));
    }
    #[cfg(not(unix))]
    let _ = callback;
}

/// `None` where the system has no `/proc`.
pub(crate) fn resident_bytes() -> Option<u64> {
    let mut text = [0; 128];
    let length = File::open("/proc/self/statm").ok()?.read(&mut text).ok()?;
    let pages: u64 = str::from_utf8(&text[..length])
        .ok()?
        .split(' ')
        .nth(1)?
        .parse()
        .ok()?;
    Some(pages * page_size()?)
}

fn page_size() -> Option<u64> {
    #[cfg(unix)]
    // SAFETY: `sysconf` has no preconditions.
    return u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok();
    #[cfg(not(unix))]
    None
}

pub(crate) fn host_name() -> Option<String> {
    #[cfg(unix)]
    {
        let mut name = [0u8; 256];
        // SAFETY: the length is that of the buffer.
        unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
        Some(
            std::ffi::CStr::from_bytes_until_nul(&name)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    }
    #[cfg(not(unix))]
    std::env::var("COMPUTERNAME").ok()
}

/// The name that Rust's runtime knows this thread by.
pub(super) fn rust_thread_name() -> Option<String> {
    // `current` panics in a destructor that runs after the runtime's own.
    std::panic::catch_unwind(|| std::thread::current().name().map(str::to_owned)).ok()?
}
