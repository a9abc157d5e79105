//! Puts the hooks in the place of the C library's functions.
//!
//! Only the current version of a function is replaced, so a program that was built for an earlier one keeps that. Whoever
//! has a function of the same name in front of the C library stays in front of us.
#![allow(unsafe_code)]

use super::{
    calls::{self, Hook},
    restraint,
};
use crate::platform::linking::{self, Linked};
use std::{
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

/// These keep their own books of every lock, which ours would run in the middle of.
const SANITIZERS: [&str; 3] = ["__tsan_init", "__asan_init", "__msan_init"];

static HAS_ORIGINALS: AtomicBool = AtomicBool::new(false);
static STATE: AtomicU8 = AtomicU8::new(UNTOUCHED);
const UNTOUCHED: u8 = 0;
const WATCHED: u8 = 1;
const REFUSED: u8 = 2;

/// Before glibc 2.34, threads have a library of their own, which comes first.
fn is_c_library(object: &Linked<'_>) -> bool {
    let has = |name| object.symbol(name).is_some();
    !object.is_the_program() && (has("__libc_start_main") || has("__pthread_get_minstack"))
}

/// Its own calls are never the program's waits.
fn is_our_c_library(object: &Linked<'_>) -> bool {
    object.own_name() == Some(c"libheapline.so")
}

/// The addresses of the hooks, and of nothing else.
pub(crate) fn code_of_hooks() -> Range<usize> {
    unsafe extern "C" {
        safe static __start_heapline_waits: u8;
        safe static __stop_heapline_waits: u8;
    }
    // SAFETY: these only keep the linker from exporting the two, which another copy of the SDK has as well.
    unsafe {
        std::arch::asm!(
            ".hidden __start_heapline_waits",
            ".hidden __stop_heapline_waits"
        )
    };
    (&raw const __start_heapline_waits).addr()..(&raw const __stop_heapline_waits).addr()
}

/// Finds the functions that the hooks call, once for all. False if the program cannot have hooks.
pub fn find_originals() -> bool {
    if HAS_ORIGINALS.load(Relaxed) {
        return true;
    }
    let (hooks, mut is_sanitized) = (calls::all(), false);
    linking::each_object(|object| {
        is_sanitized |= SANITIZERS.iter().any(|name| object.symbol(name).is_some());
        if is_c_library(object) {
            for hook in hooks.iter().filter(|hook| hook.original.load(Relaxed) == 0) {
                let current = object.current_symbols(hook.name).next();
                let address = current.map_or(0, |symbol| symbol.address);
                hook.original.store(address, Relaxed);
            }
        }
    });
    let mut helpers = hooks.iter().filter(|hook| hook.address.is_none());
    let is_possible = !is_sanitized && helpers.all(|hook| hook.original.load(Relaxed) != 0);
    HAS_ORIGINALS.store(is_possible, Relaxed);
    is_possible
}

/// False if the calls, or some of them, cannot be redirected or timed. Only the first call takes the loader's lock.
pub fn watch() -> bool {
    if STATE.load(Relaxed) == UNTOUCHED {
        let is_done = find_originals() && redirect(|original, hook| (original, hook));
        STATE.store(if is_done { WATCHED } else { REFUSED }, Relaxed);
    }
    STATE.load(Relaxed) == WATCHED && !restraint::has_withdrawn()
}

/// Sends new calls to the C library again.
#[cfg(feature = "__c-library")]
pub fn unwatch() {
    if STATE.swap(UNTOUCHED, Relaxed) != UNTOUCHED && HAS_ORIGINALS.load(Relaxed) {
        redirect(|original, hook| (hook, original));
    }
}

/// `direction` is given an original and its hook, and says which is replaced by which.
fn redirect(direction: fn(usize, usize) -> (usize, usize)) -> bool {
    let hooks = calls::all();
    // Names for one function keep one address.
    let change_of = |hook: &Hook| {
        let original = Some(hook.original.load(Relaxed)).filter(|&address| address != 0)?;
        let is_alias = |other: &&Hook| other.original.load(Relaxed) == original;
        let address = hook.address.and(hooks.iter().find(is_alias)?.address)?;
        Some((hook.name, direction(original, address)))
    };
    let named = Vec::from_iter(hooks.iter().filter_map(change_of));
    let (mut is_done, mut c_libraries) = (true, Vec::new());
    linking::each_object(|object| {
        if is_c_library(object) || object.is_the_loader() {
            c_libraries.push(object.bias());
            let symbols = named.iter().flat_map(|&(name, (old, new))| {
                let symbols = object.current_symbols(name);
                symbols.filter_map(move |symbol| (symbol.address == old).then_some((symbol, new)))
            });
            // SAFETY: each hook passes its call on to the function that it replaces, and the SDK's code is never unloaded.
            is_done &= unsafe { object.redefine(symbols) };
        }
    });
    let changes = Vec::from_iter(named.iter().map(|&(_, change)| change));
    // The loader locks while it makes thread-locals, which the hooks need.
    let is_wanted =
        |object: &Linked<'_>, _| !c_libraries.contains(&object.bias()) && !is_our_c_library(object);
    // SAFETY: as for the symbols.
    (unsafe { linking::rebind(&changes, is_wanted) }) && is_done
}
