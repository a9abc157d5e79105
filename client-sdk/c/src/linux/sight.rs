//! Finds the ways by which the program's allocations get past the hooks.

use super::{dlopen, malloc, next::next, objects};
use sdk::__c_library::{BlindSpotKind::OtherAllocator, Sight};
use std::{env, ffi::CStr, os::unix::ffi::OsStrExt, path::Path};

/// `operator new` and `operator new[]`: plain, without exceptions, and aligned.
const NEW: [&CStr; 6] = [
    c"_Znwm",
    c"_Znam",
    c"_ZnwmRKSt9nothrow_t",
    c"_ZnamRKSt9nothrow_t",
    c"_ZnwmSt11align_val_t",
    c"_ZnamSt11align_val_t",
];

/// The calls of jemalloc, tcmalloc and mimalloc that obtain or release a block under a name of their own.
const OWN_CALLS: [&CStr; 16] = [
    c"mallocx",
    c"rallocx",
    c"xallocx",
    c"dallocx",
    c"sdallocx",
    c"tc_malloc",
    c"tc_calloc",
    c"tc_realloc",
    c"tc_free",
    c"tc_new",
    c"mi_malloc",
    c"mi_malloc_aligned",
    c"mi_zalloc",
    c"mi_calloc",
    c"mi_realloc",
    c"mi_free",
];

/// An allocator's library brings one of these along, and they call `new` only for others.
const CPP_RUNTIMES: [&str; 2] = ["libstdc++", "libc++"];

pub(crate) fn examine() -> Sight {
    // Naming a hook makes the linker take them from the static library.
    std::hint::black_box(malloc::free as *const ());
    if let Some(path) = objects::other_definition_of(c"malloc") {
        let reason = format!(
            "The malloc of {path} comes before ours, so the heap is not recorded. Build it with the C \
             library's allocator, or with a shared one."
        );
        return Sight {
            is_blind: true,
            blind_spots: vec![(OtherAllocator, reason)],
            ..Sight::default()
        };
    }
    let reasons = [new_is_served_elsewhere(), allocator_is_called_directly()];
    let reasons = reasons.into_iter().flatten();
    Sight {
        is_blind: false,
        malloc: next().map(|next| next.malloc as usize),
        blind_spots: (reasons.map(|reason| (OtherAllocator, reason)))
            .chain(dlopen::earlier_blind_spot())
            .collect(),
        has_python_arenas: super::python::hides_objects()
            && !env::var_os("PYTHONMALLOC")
                .is_some_and(|name| name.as_bytes().starts_with(b"malloc")),
    }
}

fn new_is_served_elsewhere() -> Option<String> {
    let allocator = objects::path_at(next()?.malloc as *const _)?;
    (objects::other_definition_of(NEW[0])? == allocator && is_used(&NEW, &allocator)).then(|| {
        format!(
            "C++ new is not recorded, because {allocator} serves it without calling malloc. To record it, put \
             libstdc++.so.6 before that library in LD_PRELOAD."
        )
    })
}

fn allocator_is_called_directly() -> Option<String> {
    OWN_CALLS.into_iter().find_map(|call| {
        let allocator = objects::other_definition_of(call)?;
        is_used(&[call], &allocator).then(|| {
            format!(
                "The program calls {} of {allocator}, and what it allocates or frees with that library's own \
                 calls is not recorded.",
                call.to_string_lossy()
            )
        })
    })
}

/// Whether the program or a library other than `allocator` links to any of these functions.
fn is_used(functions: &[&CStr], allocator: &str) -> bool {
    objects::any(|object| {
        let path = object.path.to_string_lossy();
        let file = Path::new(&*path).file_name().unwrap_or_default().as_bytes();
        let is_runtime = CPP_RUNTIMES
            .iter()
            .any(|name| file.starts_with(name.as_bytes()));
        path != allocator
            && !is_runtime
            && object
                .dynamic_names()
                .any(|name| functions.iter().any(|function| function.to_bytes() == name))
    })
}
