//! Libraries that are loaded with `RTLD_DEEPBIND` or `dlmopen`, and so find another `malloc` before ours.
//!
//! Such a library may bring its allocator along, as a new namespace does a C library of its own. That must be redirected
//! after it is mapped and before anything is bound to it. The loader tells nobody of that moment, but it calls `calloc`
//! then, for the versions of each new object's symbols.

use super::shared::{Takeover, is_ours};
use crate::linux::SavedErrno;
use sdk::__c_library::{self as inner, BlindSpotKind, linking};
use std::{
    ffi::c_int,
    iter, mem, ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// These are set before a followed child's variables are saved.
static CALLOC: AtomicUsize = AtomicUsize::new(0);
static NAMESPACES: AtomicUsize = AtomicUsize::new(0);

/// glibc's `struct r_debug_extended`.
#[repr(C)]
struct Namespace {
    version: c_int,
    first: u64,
    breakpoint: usize,
    state: c_int,
    loader_bias: usize,
    /// Only from version 2 on.
    next: *const Namespace,
}

const IS_ADDING: c_int = 1;

/// Looks up what [`watch`] needs, once `calloc` is redirected as far as it will be.
pub(in crate::linux) fn prepare() {
    CALLOC.store(linking::first_definition("calloc").unwrap_or(0), Relaxed);
    // Before glibc 2.35, which brought this function too, the loader lists only the first namespace.
    if linking::first_definition("_dl_find_object").is_some() {
        linking::each_object(|object| {
            if let Some(list) = object.symbol("_r_debug").filter(|_| object.is_the_loader()) {
                NAMESPACES.store(list.address, Relaxed);
            }
        });
    }
}

/// Redirects the allocators that are loaded, and watches for more. Returns whether the first succeeded, and the second.
pub(in crate::linux) fn watch() -> (bool, bool) {
    let (mut takeover, mut is_watching) = (Takeover::default(), false);
    let change = (
        CALLOC.load(Relaxed),
        (calloc_for_loader as *const ()).addr(),
    );
    linking::each_object(|object| {
        if object.is_the_loader() && change.0 != 0 && NAMESPACES.load(Relaxed) != 0 {
            // SAFETY: the hook passes its call on, and the loader bound itself at the start.
            unsafe { object.rebind(&[change], |_| true) };
            is_watching = object.is_bound_to(change.1);
        } else if !object.is_the_program() && !is_ours(object) {
            takeover.add(object);
        }
    });
    (takeover.finish(), is_watching)
}

unsafe extern "C" fn calloc_for_loader(count: usize, size: usize) -> usize {
    // SAFETY: the loader's list of namespaces only grows.
    if unsafe { namespaces() }.any(|namespace| namespace.state == IS_ADDING)
        && !inner::is_own_code()
    {
        redirect_new_allocators();
    }
    type Calloc = unsafe extern "C" fn(usize, usize) -> usize;
    // SAFETY: this is the function that the loader meant to call.
    unsafe { mem::transmute::<usize, Calloc>(CALLOC.load(Relaxed))(count, size) }
}

#[cold]
fn redirect_new_allocators() {
    let (_errno, mut takeover) = (SavedErrno::new(), Takeover::default());
    let own = inner::own_code();
    // This is only for the loader's lock, which holds the lists of all namespaces still.
    linking::each_object(|program| {
        if !program.is_the_program() {
            return;
        }
        // SAFETY: under that lock, each listed object is mapped and stays.
        unsafe {
            for object in namespaces().flat_map(|it| linking::listed_from(it.first)) {
                if !object.is_the_program() && !is_ours(&object) {
                    takeover.add(&object);
                }
            }
        }
    });
    let has_failed = takeover.has_failed();
    drop((takeover, own));
    if has_failed {
        inner::note_blind_spot(
            BlindSpotKind::IsolatedLibrary,
            "A library has brought an allocator of its own along, which the system did not let us redirect.",
        );
    }
}

/// # Safety
/// [`prepare`] has found the list.
unsafe fn namespaces<'a>() -> impl Iterator<Item = &'a Namespace> {
    // SAFETY: the loader never frees these, and `next` is read only where it is there.
    unsafe {
        let first = ptr::with_exposed_provenance::<Namespace>(NAMESPACES.load(Relaxed)).as_ref();
        iter::successors(first, |it| match it.version {
            2.. => it.next.as_ref(),
            _ => None,
        })
    }
}
