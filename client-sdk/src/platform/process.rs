//! The life of the process, as far as it needs nothing of the tuned path.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io::Read,
    path::PathBuf,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

static IS_FORKED_CHILD: AtomicBool = AtomicBool::new(false);
static HAS_FORKED: AtomicBool = AtomicBool::new(false);
/// The process that last began to fork, or 0.
static FORKER: AtomicU32 = AtomicU32::new(0);

/// This process was forked from one with our threads, which it does not have.
pub(crate) fn is_forked_child() -> bool {
    // The program's own fork handlers may allocate in the child before ours has run.
    let forker = FORKER.load(Relaxed);
    IS_FORKED_CHILD.load(Relaxed) || forker != 0 && forker != std::process::id()
}

#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) fn note_fork() {
    HAS_FORKED.store(true, Relaxed);
}

#[cfg_attr(not(tuned), allow(dead_code))]
pub(crate) fn has_forked() -> bool {
    HAS_FORKED.load(Relaxed)
}

pub(crate) fn become_forked_child() {
    IS_FORKED_CHILD.store(true, Relaxed);
}

/// The real user and the effective one, where the system has them.
#[cfg(not(tuned_windows))]
pub(crate) fn users() -> Vec<u32> {
    #[cfg(unix)]
    // SAFETY: these calls take nothing and cannot fail.
    return unsafe { vec![libc::getuid(), libc::geteuid()] };
    #[cfg(not(unix))]
    Vec::new()
}

/// 0 where the system does not say.
pub(crate) fn parent_id() -> u32 {
    #[cfg(unix)]
    return std::os::unix::process::parent_id();
    #[cfg(not(unix))]
    0
}

#[cfg(tuned_windows)]
pub(crate) use super::windows::{exit::before as at_exit, owner::create_private_file};

#[cfg(not(tuned_windows))]
pub(crate) fn at_exit(callback: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> std::ffi::c_int;
    }
    atexit(callback);
}

pub(crate) fn in_forked_child(callback: extern "C" fn()) {
    #[cfg(unix)]
    extern "C" fn before_fork() {
        note_fork();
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

/// The resident set, and the part of it that is files or shared, from a folder of `/proc`.
pub(super) fn read_statm(folder: &str) -> Option<(u64, u64)> {
    let mut text = [0; 128];
    let length = File::open(format!("{folder}/statm"))
        .ok()?
        .read(&mut text)
        .ok()?;
    let mut fields = str::from_utf8(&text[..length]).ok()?.split(' ').skip(1);
    let mut next_bytes = || Some(fields.next()?.parse::<u64>().ok()? * page_size()?);
    Some((next_bytes()?, next_bytes()?))
}

fn page_size() -> Option<u64> {
    #[cfg(unix)]
    // SAFETY: `sysconf` has no preconditions.
    return u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok();
    #[cfg(not(unix))]
    None
}

/// A new file that only its owner can read.
#[cfg(not(tuned_windows))]
pub(crate) fn create_private_file(path: &std::path::Path) -> std::io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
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

/// The command line. A library may start before Rust's runtime has it, and musl never tells that.
pub(crate) fn arguments() -> Vec<String> {
    let known =
        Vec::from_iter(std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()));
    if !known.is_empty() {
        return known;
    }
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&line)
        .split_terminator('\0')
        .map(Into::into)
        .collect()
}

/// The path that was given to `exec`, unless it names a descriptor or the system does not say.
pub(crate) fn started_as() -> Option<PathBuf> {
    #[cfg(tuned)]
    {
        // SAFETY: the kernel gives null, or a C string that lasts as long as the process.
        let path = unsafe {
            std::ffi::CStr::from_ptr(
                std::ptr::with_exposed_provenance::<std::ffi::c_char>(libc::getauxval(
                    libc::AT_EXECFN,
                ) as usize)
                .as_ref()?,
            )
        };
        Some(PathBuf::from(path.to_str().ok()?))
            .filter(|path| !path.starts_with("/proc") && !path.starts_with("/dev"))
    }
    #[cfg(not(tuned))]
    None
}
