//! The process's executables and libraries. One gets its id when a stack first passes through it.
//!
//! The loader tells us of each change, so finding a module never asks it, and never waits for its lock.

use super::{image::Image, loader};
use crate::{guest::lock, own_code, stack::Code};
use heapline_proto::v1::Module;
use std::sync::{
    Mutex, OnceLock,
    atomic::{
        AtomicBool, AtomicU16, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release},
    },
};

pub(crate) use crate::platform::portable::modules::permanent_range;

/// Code in later modules goes unnamed.
const MAX_MODULES: usize = 1 << 14;
/// No two modules share a stretch of this length.
const STRETCH_BYTES: u64 = 64 << 10;

/// Unlike an empty `OnceLock`, these are all zeros and take no room in the file.
static SEEN: [spin::Once<&Entry>; MAX_MODULES] = [const { spin::Once::new() }; MAX_MODULES];
/// The index of the module last found in each stretch.
static NEARBY: [AtomicU16; 1024] = [const { AtomicU16::new(0) }; 1024];
/// The modules that have ids, from 1. Its lock is held for adding to [`SEEN`] too.
static NUMBERED: Mutex<Vec<&Entry>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);
static UNLOADINGS: AtomicU64 = AtomicU64::new(0);

struct Entry {
    image: Image,
    module: Module,
    is_loaded: AtomicBool,
    id: AtomicU16,
}

struct Register;

impl loader::Follower for Register {
    fn loaded(&self, image: Image, path: &str) {
        let module = Module {
            path: path.into(),
            build_id: image.build_id().unwrap_or_default(),
            load_bias: image.range().start,
            ..Module::default()
        };
        let _turn = lock(&NUMBERED);
        // Without a build id, the same path may be another file by now.
        let is_it = |entry: &&Entry| {
            (entry.image, &entry.module) == (image, &module)
                && (!module.build_id.is_empty() || entry.is_loaded.load(Relaxed))
        };
        if let Some(entry) = seen().find(is_it) {
            entry.is_loaded.store(true, Release);
        } else if let Some(place) = SEEN.get(seen().count()) {
            let (is_loaded, id) = (true.into(), 0.into());
            place.call_once(|| {
                Box::leak(Box::new(Entry {
                    image,
                    module,
                    is_loaded,
                    id,
                }))
            });
        }
    }

    fn unloading(&self, base: u64) {
        for entry in seen().filter(|entry| entry.module.load_bias == base) {
            entry.is_loaded.store(false, Release);
            if entry.id.load(Acquire) != 0 {
                UNLOADINGS.fetch_add(1, Release);
            }
        }
    }
}

fn seen() -> impl Iterator<Item = &'static Entry> {
    SEEN.iter().map_while(|entry| entry.get().copied())
}

/// False if modules may come and go unseen.
pub(super) fn init() -> bool {
    static IS_FOLLOWING: OnceLock<bool> = OnceLock::new();
    let _own = own_code::scope();
    *IS_FOLLOWING.get_or_init(|| loader::follow(&Register))
}

/// A number that changes when a module with an id goes, which outdates all that is known about addresses.
#[inline(always)]
pub(super) fn generation() -> u64 {
    UNLOADINGS.load(Acquire)
}

fn entry_at(address: u64) -> Option<&'static Entry> {
    let is_it =
        |entry: &Entry| entry.image.range().contains(&address) && entry.is_loaded.load(Acquire);
    let nearby = &NEARBY[(address / STRETCH_BYTES) as usize % NEARBY.len()];
    let likely = SEEN.get(usize::from(nearby.load(Relaxed)))?.get().copied();
    likely.filter(|entry| is_it(entry)).or_else(|| {
        let (index, entry) = seen().enumerate().find(|(_, entry)| is_it(entry))?;
        nearby.store(index as u16, Relaxed);
        Some(entry)
    })
}

/// The module of a return address on this thread's stack, which therefore stays loaded, and its id.
pub(super) fn on_stack_at(return_address: u64) -> Option<(Image, u16)> {
    let entry = entry_at(return_address)?;
    if entry.id.load(Acquire) == 0 {
        let _own = own_code::scope();
        let mut numbered = lock(&NUMBERED);
        if entry.id.load(Relaxed) == 0 {
            numbered.push(entry);
            COUNT.store(numbered.len(), Release);
            entry.id.store(numbered.len() as u16, Release);
        }
    }
    Some((entry.image, entry.id.load(Acquire)))
}

/// Labels a return address on this thread's stack.
pub(crate) fn code_at(return_address: u64) -> Code {
    Code::in_unloadable(
        return_address,
        on_stack_at(return_address).map_or(0, |(_, id)| id),
    )
}

pub(crate) fn count() -> u32 {
    COUNT.load(Acquire) as u32
}

/// The caller must be running our code.
pub(crate) fn describe(id: u32) -> Module {
    let entry = lock(&NUMBERED).get((id as usize).wrapping_sub(1)).copied();
    entry.map(|entry| entry.module.clone()).unwrap_or_default()
}

/// Whether looking up this address in this process would find the module. Nobody can write to a loaded one's file.
pub(crate) fn is_unchanged(module: &Module, address: u64) -> bool {
    entry_at(address).is_some_and(|entry| entry.module == *module)
}
