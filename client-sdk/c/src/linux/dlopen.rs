//! `dlopen` and `dlmopen`, which can bind a library straight to the C library's allocator, past the hooks.

use super::{SavedErrno, next::next};
use sdk::__c_library::{self as inner, BlindSpotKind};
use std::{
    arch::naked_asm,
    ffi::{CStr, c_char, c_int, c_void},
    fmt::Display,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static HAS_ISOLATED_A_LIBRARY: AtomicBool = AtomicBool::new(false);

const CONSEQUENCE: &str = "so what it allocates and frees is not recorded";

/// The blind spot of a run that begins after an isolated library was loaded.
pub(super) fn earlier_blind_spot() -> Option<(BlindSpotKind, String)> {
    HAS_ISOLATED_A_LIBRARY.load(Relaxed).then(|| {
        let reason = format!("A library was loaded with RTLD_DEEPBIND or dlmopen, {CONSEQUENCE}.");
        (BlindSpotKind::IsolatedLibrary, reason)
    })
}

/// # Safety
/// `path` is null or a C string.
unsafe fn note_isolated(path: *const c_char, flags: c_int, means: impl Display) {
    if path.is_null() || flags & libc::RTLD_NOLOAD != 0 {
        return;
    }
    let _errno = SavedErrno::new();
    // SAFETY: the caller vouches for the string.
    let (name, exists) = unsafe {
        (
            CStr::from_ptr(path).to_bytes(),
            libc::access(path, libc::F_OK) == 0,
        )
    };
    // The loader searches for a name without a folder, and expands one with a `$`.
    if exists || !name.contains(&b'/') || name.contains(&b'$') {
        HAS_ISOLATED_A_LIBRARY.store(true, Relaxed);
        inner::note_blind_spot(
            BlindSpotKind::IsolatedLibrary,
            format_args!(
                "The library {} was loaded with {means}, {CONSEQUENCE}.",
                name.escape_ascii()
            ),
        );
    }
}

extern "C" fn load_nothing() -> *mut c_void {
    ptr::null_mut()
}

unsafe extern "C" fn before_dlopen(path: *const c_char, flags: c_int) -> *const () {
    if flags & libc::RTLD_DEEPBIND != 0 {
        // SAFETY: the caller's argument passes through.
        unsafe { note_isolated(path, flags, "RTLD_DEEPBIND") };
    }
    next().map_or(load_nothing as _, |next| next.dlopen as _)
}

unsafe extern "C" fn before_dlmopen(
    namespace: libc::Lmid_t,
    path: *const c_char,
    flags: c_int,
) -> *const () {
    if namespace != libc::LM_ID_BASE || flags & libc::RTLD_DEEPBIND != 0 {
        // SAFETY: the caller's argument passes through.
        unsafe { note_isolated(path, flags, "dlmopen") };
    }
    next().map_or(load_nothing as _, |next| next.dlmopen as _)
}

/// The loader takes the search path from the library that its return address lies in. So these hooks call a
/// function with their arguments, and then jump to the one that it returns, leaving no frame of theirs.
macro_rules! frameless_hooks {
    ($($name:ident => $before:ident),*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                "push rdi", "push rsi", "push rdx", "call {}", "pop rdx", "pop rsi", "pop rdi", "jmp rax",
                sym $before,
            )
        }
    )*};
}

frameless_hooks!(dlopen => before_dlopen, dlmopen => before_dlmopen);
