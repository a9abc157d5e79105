//! The ways in which a process ends, each of which first ends the run.

use super::{SavedErrno, next::next};
use sdk::__c_library as inner;
use std::{
    ffi::{c_int, c_void},
    fs, ptr,
    sync::OnceLock,
    thread,
    time::Duration,
};

/// Registers handlers that end the run. Handlers run in reverse, so these come after all the destructors of the
/// program and its libraries.
pub(super) fn stop_at_exit() {
    type Handler = extern "C" fn(*mut c_void);
    unsafe extern "C" {
        safe fn __cxa_atexit(
            handler: Handler,
            argument: *mut c_void,
            library: *mut c_void,
        ) -> c_int;
        #[cfg_attr(target_env = "musl", link_name = "at_quick_exit")]
        safe fn __cxa_at_quick_exit(handler: Handler, library: *mut c_void) -> c_int;
    }
    extern "C" fn stop(_: *mut c_void) {
        inner::stop();
    }
    // musl runs the handlers before the destructors, of which those of the first library to start are the last.
    #[cfg(target_env = "musl")]
    {
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static LAST_DESTRUCTOR: Handler = stop;
    }
    // Naming our library would have them run with its destructors, which are among the first.
    if cfg!(target_env = "gnu") {
        __cxa_atexit(stop, ptr::null_mut(), ptr::null_mut());
    }
    __cxa_at_quick_exit(stop, ptr::null_mut());
}

#[unsafe(no_mangle)]
pub extern "C" fn _exit(status: c_int) -> ! {
    inner::stop();
    loop {
        // SAFETY: the call does not return.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// The C library ends the parent in `daemon` without going through `_exit`.
#[unsafe(no_mangle)]
pub extern "C" fn daemon(keep_folder: c_int, keep_streams: c_int) -> c_int {
    let Some(next) = next() else { return -1 };
    let mut errno = SavedErrno::new();
    inner::note_blind_spot(
        inner::BlindSpotKind::OtherProcess,
        "The run ends where the process became a daemon. The daemon's heap is in a run of its own, which needs --follow.",
    );
    inner::break_off();
    // SAFETY: the caller's arguments pass through.
    errno.except(|| unsafe { (next.daemon)(keep_folder, keep_streams) })
}

/// After `pthread_exit` on the main thread, a process ends with its last thread. Ours must not keep it alive.
pub(crate) fn watch_main_thread() {
    extern "C" fn main_thread_ends(_: *mut c_void) {
        if inner::is_forked_child() {
            return;
        }
        let _own = inner::own_code();
        // This thread shares the program's descriptors, which `exit` flushes its streams to.
        let _ = inner::spawn("heapline-exit", || {
            while !has_only_our_threads() {
                thread::sleep(Duration::from_millis(20));
            }
            end_as_the_program();
        });
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    if !inner::has_threads() {
        return;
    }
    // SAFETY: `key` is a valid place for the answer, and the key is never deleted.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            (libc::pthread_key_create(&raw mut key, Some(main_thread_ends)) == 0).then_some(key)
        });
        if let Some(key) = key.filter(|_| libc::syscall(libc::SYS_gettid) == libc::getpid().into())
        {
            libc::pthread_setspecific(key, ptr::dangling());
        }
    }
}

fn has_only_our_threads() -> bool {
    // The main thread stays listed, as a zombie.
    inner::program_threads().is_ok_and(|threads| threads.len() <= 1)
        && fs::read("/proc/self/status")
            .is_ok_and(|status| String::from_utf8_lossy(&status).contains("State:\tZ"))
}

/// The exit handlers are the program's code, so they run on a thread that is not marked as ours.
fn end_as_the_program() {
    extern "C" fn run(_: *mut c_void) -> *mut c_void {
        // SAFETY: this is what the C library does when the last thread ends.
        unsafe { libc::exit(0) }
    }
    let mut thread = std::mem::MaybeUninit::uninit();
    // SAFETY: `thread` is a valid place for the answer.
    if unsafe { libc::pthread_create(thread.as_mut_ptr(), ptr::null(), run, ptr::null_mut()) } != 0
    {
        run(ptr::null_mut());
    }
}
