//! The functions that our hooks stand in front of: the C library's, or those of an allocator that the program
//! brings along.

use sdk::__c_library::ErrnoPlace;
use std::{
    cell::Cell,
    ffi::{c_char, c_int, c_void},
    sync::OnceLock,
};

pub(super) type Strings = *const *const c_char;

macro_rules! functions {
    ($($(#[$condition:meta])? $name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Next {
            pub errno: ErrnoPlace,
            $($(#[$condition])? pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        fn look_up() -> Next {
            Next { errno: ErrnoPlace::find(), $($(#[$condition])? $name: {
                let name = concat!(stringify!($name), "\0");
                // SAFETY: every C library that this is built for has the function, with this type.
                unsafe {
                    std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($parameter),*) $(-> $result)?>(
                        libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()),
                    )
                }
            },)* }
        }
    };
}

functions! {
    malloc(usize) -> *mut u8;
    calloc(usize, usize) -> *mut u8;
    realloc(*mut u8, usize) -> *mut u8;
    free(*mut u8);
    posix_memalign(*mut *mut u8, usize, usize) -> c_int;
    aligned_alloc(usize, usize) -> *mut u8;
    memalign(usize, usize) -> *mut u8;
    valloc(usize) -> *mut u8;
    #[cfg(target_env = "gnu")]
    pvalloc(usize) -> *mut u8;
    mmap(*mut c_void, usize, c_int, c_int, c_int, libc::off_t) -> *mut c_void;
    mprotect(*mut c_void, usize, c_int) -> c_int;
    munmap(*mut c_void, usize) -> c_int;
    mremap(*mut c_void, usize, usize, c_int, *mut c_void) -> *mut c_void;
    execve(*const c_char, Strings, Strings) -> c_int;
    execvpe(*const c_char, Strings, Strings) -> c_int;
    fexecve(c_int, Strings, Strings) -> c_int;
    daemon(c_int, c_int) -> c_int;
    pthread_setname_np(libc::pthread_t, *const c_char) -> c_int;
    prctl(c_int, usize, usize, usize, usize) -> c_int;
    #[cfg(target_env = "gnu")]
    dlopen(*const c_char, c_int) -> *mut c_void;
    #[cfg(target_env = "gnu")]
    dlmopen(libc::Lmid_t, *const c_char, c_int) -> *mut c_void;
}

static NEXT: OnceLock<Next> = OnceLock::new();

/// The next functions; `None` for a call that the look-up itself makes. Where `dlsym` allocates, it copes with
/// getting nothing.
#[inline(always)]
pub(super) fn next() -> Option<&'static Next> {
    match NEXT.get() {
        None => look_up_once(),
        found => found,
    }
}

#[cold]
fn look_up_once() -> Option<&'static Next> {
    thread_local! {
        static IS_LOOKING: Cell<bool> = const { Cell::new(false) };
    }
    (!IS_LOOKING.replace(true)).then(|| NEXT.get_or_init(look_up))
}
