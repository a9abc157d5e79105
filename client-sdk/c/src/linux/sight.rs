//! Brings as much of the program's heap to the hooks as can be, and says what is left.

use super::{
    allocators::{
        inside,
        shared::{self, Takeover},
    },
    malloc,
    next::next,
    objects,
};
use sdk::__c_library::{self as inner, BlindSpotKind::OtherAllocator, Sight, linking};
use std::sync::OnceLock;

const NOT_ALLOWED: &str = "The system did not let the profiler redirect the calls of the program's allocator, as a \
    policy against new code does, so some or all of them are not recorded.";

static SIGHT: OnceLock<Sight> = OnceLock::new();

pub(crate) fn examine() -> Sight {
    #[allow(unused_mut)]
    let mut sight = redirect_allocators(false).clone();
    #[cfg(target_env = "gnu")]
    sight
        .blind_spots
        .extend(super::dlopen::earlier_blind_spot());
    sight
}

/// Only the first call does anything. It can patch the executable if it `is_only_thread`.
pub(super) fn redirect_allocators(is_only_thread: bool) -> &'static Sight {
    SIGHT.get_or_init(|| {
        // Naming a hook makes the linker take them from the static library.
        std::hint::black_box(malloc::free as *const ());
        let sight = Sight {
            has_python_arenas: super::python::hides_objects(),
            ..redirect(is_only_thread)
        };
        #[cfg(target_env = "gnu")]
        super::allocators::isolated::prepare();
        sight
    })
}

fn redirect(is_only_thread: bool) -> Sight {
    let (mut bias_if_suspect, mut is_inside) = (None, false);
    let (mut earlier_malloc, mut is_before_us) = (None, true);
    linking::each_object(|object| {
        is_before_us &= !shared::is_ours(object);
        if is_before_us && earlier_malloc.is_none() {
            earlier_malloc = object.symbol("malloc").map(|symbol| symbol.address);
            // The C library only comes first for a program that loads us later.
            is_inside = earlier_malloc.is_some() && (object.is_the_program() || object.is_glibc());
        }
        if object.is_the_program() && is_only_thread && inside::may_have_allocator(object) {
            bias_if_suspect = Some(object.bias() as u64);
        }
    });
    let (mut has_patched_malloc, mut reasons) = (false, Vec::new());
    if let Some(mut plan) = bias_if_suspect.and_then(|_| inner::ask_for_plan()) {
        plan.bias = bias_if_suspect.unwrap_or_default();
        // SAFETY: the plan is the executable's, and the caller has said that there is no other thread.
        if plan.patches.is_empty() || unsafe { inside::patch(&plan) }.is_some() {
            let mut addresses = plan.patches.iter().map(|patch| plan.bias + patch.address);
            has_patched_malloc = addresses.any(|address| Some(address as usize) == earlier_malloc);
            reasons.extend(plan.obstacle);
        } else {
            reasons.push(NOT_ALLOWED.into());
        }
    }
    let is_blind = is_inside && !has_patched_malloc;
    if is_blind && reasons.is_empty() {
        reasons.push(format!(
            "The malloc of {} comes before ours, so the heap is not recorded. Start the program with heapline run \
             or record.",
            objects::definer_of("malloc").unwrap_or_default()
        ));
    }
    if !is_blind && !redirect_libraries(earlier_malloc.is_some(), is_only_thread) {
        reasons.push(NOT_ALLOWED.into());
    }
    Sight {
        is_blind,
        malloc: earlier_malloc.or(next().map(|next| next.malloc as usize)),
        blind_spots: (reasons.into_iter().map(|reason| (OtherAllocator, reason))).collect(),
        ..Sight::default()
    }
}

/// With glibc's allocator alone, this changes nothing. `has_earlier_malloc` says that one comes before ours.
fn redirect_libraries(has_earlier_malloc: bool, is_only_thread: bool) -> bool {
    let (next, mut takeover) = (shared::next_functions(), Takeover::default());
    let mut has_other_malloc = has_earlier_malloc;
    linking::each_object(|object| {
        // Before glibc 2.32, the loader exports the `malloc` that it starts with.
        let is_glibcs = object.is_glibc() || object.is_the_loader();
        let is_other = !object.is_the_program() && !is_glibcs && !shared::is_ours(object);
        if is_other && (has_earlier_malloc || !shared::is_covered_by_ours(object)) {
            has_other_malloc |= object.symbol("malloc").is_some();
            takeover.add(object);
        }
    });
    if has_other_malloc {
        let stubs = takeover.add_ours(&next);
        // One that only passes calls on has found ours by now, and keeps them where no slot is.
        if has_earlier_malloc && is_only_thread {
            // SAFETY: these are our own functions, each many times as long as the jump, and there is no other thread.
            stubs
                .into_iter()
                .for_each(|(ours, stub)| unsafe { inside::replace(ours, stub) });
        }
    }
    takeover.finish()
}
