//! `dlopen` and `dlmopen`, which can bind a library straight to the C library's allocator, past the hooks.

use super::{SavedErrno, allocators::isolated, next::next, preload, sight};
use sdk::__c_library::{self as inner, BlindSpotKind};
use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static HAS_ISOLATED_A_LIBRARY: AtomicBool = AtomicBool::new(false);

const CONSEQUENCE: &str =
    "and its allocator could not be redirected, so what it allocates and frees is not recorded";

/// The blind spot of a run that begins after an isolated library was loaded.
pub(super) fn earlier_blind_spot() -> Option<(BlindSpotKind, String)> {
    HAS_ISOLATED_A_LIBRARY.load(Relaxed).then(|| {
        let reason = format!("A library was loaded with RTLD_DEEPBIND or dlmopen, {CONSEQUENCE}.");
        (BlindSpotKind::IsolatedLibrary, reason)
    })
}

/// Sees to it that the library's allocator is redirected, or else notes that it is not.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn before_isolating(path: *const c_char, flags: c_int, is_in_new_namespace: bool) {
    if path.is_null() || flags & libc::RTLD_NOLOAD != 0 || preload::stands_aside() {
        return;
    }
    let _errno = SavedErrno::new();
    let own = inner::own_code();
    sight::redirect_allocators(false);
    let (has_loaded_ones, has_new_ones) = isolated::watch();
    drop(own);
    let means = match is_in_new_namespace {
        true if !has_new_ones => "dlmopen",
        false if !has_loaded_ones => "RTLD_DEEPBIND",
        _ => return,
    };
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
        unsafe { before_isolating(path, flags, false) };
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
        unsafe { before_isolating(path, flags, namespace != libc::LM_ID_BASE) };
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
            super::cpu::jump_to_result!($before)
        }
    )*};
}

frameless_hooks!(dlopen => before_dlopen, dlmopen => before_dlmopen);
