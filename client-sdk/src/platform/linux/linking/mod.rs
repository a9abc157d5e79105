//! Sends a loaded object's calls elsewhere, without touching its code.
//!
//! The loader binds a call by looking in the symbol tables that lie in memory, and stores the answer in a slot. So
//! [`Linked::redefine`] settles all that is bound from now on, in whichever scope, and [`rebind`] what is bound already.
#![allow(unsafe_code, missing_docs)]

mod object;

pub use super::loader::{any_object, look_up};
pub use object::{Linked, Symbol};

use super::{loader::LinkMap, unwind::is_readable};
use std::{iter, mem::MaybeUninit, ptr, slice};

/// Visits the objects of our namespace, in the order in which they were loaded. None can be unloaded meanwhile, and no
/// other thread can be in this function.
pub fn each_object(mut visit: impl FnMut(&Linked<'_>)) {
    any_object(|info| {
        // SAFETY: the loader describes an object that stays while this runs.
        let object = unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            Linked::new(info.dlpi_addr as usize, headers)
        };
        object.inspect(&mut visit);
        false
    });
}

/// The objects of any namespace whose files begin at their biases, as libraries' do, given the loader's record of its first.
///
/// # Safety
/// The address is 0 or that of such a record, and the loader's lock is held for `'a`.
pub unsafe fn listed_from<'a>(first: u64) -> impl Iterator<Item = Linked<'a>> {
    // SAFETY: under the lock, each listed object is mapped and stays.
    unsafe {
        let record = |address| ptr::with_exposed_provenance::<LinkMap>(address as usize).as_ref();
        iter::successors(record(first), move |it| record(it.next))
            .filter(|it| is_readable(it.bias))
            .filter_map(|it| Linked::new(it.bias as usize, it.headers()?))
    }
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
    unsafe { libc::dladdr(ptr::null(), MaybeUninit::uninit().as_mut_ptr()) };
    let mut is_done = true;
    each_object(|object| {
        if earlier.contains(&object.bias()) {
            // SAFETY: the caller vouches for the functions, and the loader has finished with the object.
            is_done &= unsafe { object.rebind(changes, |slot| is_wanted(object, slot)) };
        }
    });
    is_done
}
