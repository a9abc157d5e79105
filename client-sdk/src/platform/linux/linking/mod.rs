//! Sends a loaded object's calls elsewhere, without touching its code.
//!
//! The loader binds a call by looking in the symbol tables that lie in memory, and stores the answer in a slot. So
//! [`Linked::redefine`] settles all that is bound from now on, in whichever scope, and [`rebind`] what is bound already.
#![allow(unsafe_code, missing_docs)]

mod object;

pub use super::loader::headers_in_first_page;
pub use object::{Linked, Symbol};

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    slice,
};

/// Visits the objects of our namespace, in the order in which they were loaded. None can be unloaded meanwhile, and no
/// other thread can be in this function.
pub fn each_object<Visit: FnMut(&Linked<'_>)>(mut visit: Visit) {
    extern "C" fn call<Visit: FnMut(&Linked<'_>)>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes our closure, and describes an object that stays while this runs.
        unsafe {
            let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            if let Some(object) = Linked::new((*info).dlpi_addr as usize, headers) {
                (*visit.cast::<Visit>())(&object);
            }
        }
        0
    }
    // SAFETY: `call` gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(call::<Visit>), (&raw mut visit).cast()) };
}

/// Where the first object that defines `name` says that it is.
pub fn first_definition(name: &str) -> Option<usize> {
    let mut found = None;
    each_object(|object| found = found.or_else(|| Some(object.symbol(name)?.address)));
    found
}

/// Makes each slot that holds the first address of a pair hold the second, if it `is_wanted`, given its object and its
/// own address. False if any could not be written.
///
/// # Safety
/// Each second address is that of a function which can stand in for the first, for ever.
pub unsafe fn rebind(
    changes: &[(usize, usize)],
    is_wanted: impl Fn(&Linked<'_>, usize) -> bool,
) -> bool {
    // An object is listed before the loader has bound and protected it. Taking the loader's lock lets those be
    // finished, and later ones find the symbols as they are now.
    let mut earlier = Vec::new();
    each_object(|object| earlier.push(object.bias()));
    // SAFETY: the call takes any address, and has a valid place for its answer.
    unsafe { libc::dladdr(std::ptr::null(), MaybeUninit::uninit().as_mut_ptr()) };
    let mut is_done = true;
    each_object(|object| {
        if earlier.contains(&object.bias()) {
            // SAFETY: the caller vouches for the functions, and the loader has finished with the object.
            is_done &= unsafe { object.rebind(changes, |slot| is_wanted(object, slot)) };
        }
    });
    is_done
}
