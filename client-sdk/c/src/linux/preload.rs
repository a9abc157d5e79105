//! Starts profiling before anything else in the program runs, and again in each child that is followed.

use super::{
    SavedErrno,
    environment::{self, Launch},
    exit, image,
    next::{Strings, next},
    objects, python, sight,
};
use sdk::__c_library::{self as inner, Sight, Start};
use std::{
    ffi::c_int,
    process,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

static PRELOAD: OnceLock<Preload> = OnceLock::new();
/// The process that `PRELOAD` is about, which its unfollowed children are not.
static PROCESS: AtomicU32 = AtomicU32::new(0);

struct Preload {
    launch: Launch,
    follows: bool,
    /// The program has its own copy of the SDK, and the hooks only pass calls on.
    stands_aside: bool,
    sight: Sight,
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(c_int, Strings, Strings) = on_load;

/// Before glibc 2.34, `libpthread` takes the one place that the loader has for a library that must start first. But
/// every library calls this before its constructors, if anybody defines it. A program that is built for gprof does so
/// too, and must still link the static library.
#[cfg(separate_libpthread)]
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn __gmon_start__() {
    super::cpu::jump_from_weak!("__gmon_start__", before_constructors)
}

#[cfg(separate_libpthread)]
unsafe extern "C" fn before_constructors() {
    // SAFETY: the loader is starting the libraries, and the C library has set the variable unless we are first.
    unsafe {
        if !environment::environ.is_null() {
            on_load(0, std::ptr::null(), environment::environ);
        }
    }
}

unsafe extern "C" fn on_load(_: c_int, _: Strings, variables: Strings) {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return;
    }
    let variables = if cfg!(target_env = "musl") {
        // SAFETY: musl passes a constructor nothing, and has set the variable.
        unsafe { environment::environ }
    } else {
        variables
    };
    // SAFETY: the loader passes the environment, and runs this before any other thread exists.
    unsafe { set_up(variables) };
    wipe_stack();
}

/// The frames of `main` and its callers come to lie on ours, and to a scan any address left in them holds a block.
#[inline(never)]
fn wipe_stack() {
    std::hint::black_box(&mut [0u8; 16 << 10]);
}

#[inline(never)]
unsafe fn set_up(variables: Strings) {
    let _errno = SavedErrno::new();
    next();
    let objects = objects::all();
    let Some(library) = objects.iter().find(|object| object.is_this_library()) else {
        return;
    };
    // SAFETY: the loader passes the environment.
    let list = unsafe { environment::strings(variables) };
    let Some(launch) = Launch::find(library.path, &list) else {
        return;
    };
    let follows = list
        .iter()
        .filter_map(|entry| entry.to_bytes().strip_prefix(b"HEAPLINE_FOLLOW="))
        .any(is_on);
    // SAFETY: being preloaded, we run before any other thread exists. That is before the C library's own
    // constructor, too, which sets `environ` to the same.
    unsafe {
        environment::environ = variables;
        if !follows {
            launch.hide(variables);
        }
    }
    let stands_aside = objects
        .iter()
        .any(|object| !object.is_this_library() && object.links_the_sdk());
    PROCESS.store(process::id(), Relaxed);
    PRELOAD.get_or_init(|| Preload {
        launch,
        follows,
        stands_aside,
        sight: if stands_aside {
            Sight::default()
        } else {
            sight::redirect_allocators(true).clone()
        },
    });
    if stands_aside {
        return;
    }
    if follows {
        inner::list_modules();
        // A child starts from the image, and can neither ask the loader nor do without what the hooks call.
        let is_off =
            |entry: &&std::ffi::CStr| entry.to_bytes().eq_ignore_ascii_case(b"HEAPLINE_WAITS=off");
        if !list.iter().any(is_off) {
            inner::waits::watch();
        }
        // SAFETY: there is one thread, and the SDK has not allocated for itself.
        unsafe { image::keep(library) };
    }
    // An allocator that has fork handlers has registered them by now, so it is usable again when ours runs.
    // SAFETY: the handlers are safe to call around any fork.
    unsafe { libc::pthread_atfork(Some(inner::note_fork), None, Some(in_forked_child)) };
    exit::stop_at_exit();
    drop((objects, list));
    start(true);
}

fn is_on(follow: &[u8]) -> bool {
    if !["on", "off", ""]
        .iter()
        .any(|word| follow.eq_ignore_ascii_case(word.as_bytes()))
    {
        inner::warn(format_args!(
            "ignoring HEAPLINE_FOLLOW=\"{}\": expected on or off",
            follow.escape_ascii()
        ));
    }
    follow.eq_ignore_ascii_case(b"on")
}

extern "C" fn in_forked_child() {
    let _errno = SavedErrno::new();
    inner::leave_parent();
    // SAFETY: a child has one thread, which is in `fork`.
    if unsafe { image::restore() } {
        PROCESS.store(process::id(), Relaxed);
        crate::api::GENERATION.store(process::id(), Relaxed);
        start(false);
    }
}

/// Begins a run, if this process is ours to profile.
pub(super) fn start(is_from_birth: bool) {
    let Some(preload) = current().filter(|preload| !preload.stands_aside) else {
        return;
    };
    let _own = inner::own_code();
    python::look_for_runtimes();
    // A followed child may be a daemon, whose parent waits for its standard error to close.
    let holds_stderr = !preload.follows;
    if inner::start(Start {
        app: None,
        preloaded: true,
        is_from_birth,
        sight: preload.sight.clone(),
        holds_stderr,
    }) {
        exit::watch_main_thread();
    }
}

fn current() -> Option<&'static Preload> {
    PRELOAD
        .get()
        .filter(|_| PROCESS.load(Relaxed) == process::id())
}

/// Whether the library was preloaded and has started by itself.
pub(crate) fn is_in_charge() -> bool {
    PRELOAD.get().is_some_and(|preload| !preload.stands_aside)
}

/// Whether the library was preloaded into a program that has its own copy of the SDK.
#[cfg(target_env = "gnu")]
pub(super) fn stands_aside() -> bool {
    PRELOAD.get().is_some_and(|preload| preload.stands_aside)
}

/// How this process was launched; `None` in a child that is not followed, and in one made by `vfork`.
pub(super) fn launch() -> Option<&'static Launch> {
    Some(&current()?.launch)
}
