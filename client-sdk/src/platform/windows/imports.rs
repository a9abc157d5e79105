//! Redirects calls of the system and of C runtimes, in the modules' import tables.
//!
//! One name can stand for several functions, as `malloc` does in a process with two runtimes. So a hook comes in
//! several ways, each of which passes its calls on to one of them.
#![allow(unsafe_code)]

use super::{
    image::{Directory, Image},
    loader,
};
use crate::guest::lock;
use std::{
    env, ptr,
    sync::{
        Mutex,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
};
use windows_sys::Win32::System::Memory::{
    MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READWRITE, PAGE_READWRITE, VirtualProtect, VirtualQuery,
};

pub(crate) const WAYS: usize = 4;
const DESCRIPTOR_BYTES: usize = 20;
/// How the libraries' names begin.
const RUNTIMES: [&str; 2] = ["msvcr", "ucrtbase"];
const SYSTEM: [&str; 3] = ["api-ms-win-", "kernel32.", "kernelbase."];

/// A kind of module whose calls are redirected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Importer {
    /// A C runtime's own library.
    Runtime,
    /// Any other in Windows' folder.
    System,
    /// The one with the SDK, unless a C runtime is linked into it.
    Ours,
    Program,
}

impl Importer {
    pub const ALL: &[Self] = &[Self::Runtime, Self::System, Self::Ours, Self::Program];
}

/// Only [`redirection`] makes these.
pub(crate) struct Redirection {
    pub name: &'static str,
    pub importers: &'static [Importer],
    /// 0 for a way that is not taken yet.
    pub originals: &'static [AtomicUsize; WAYS],
    pub hooks: [usize; WAYS],
}

/// A hook for a function whose parameters and result, if any, are words. It must pass the call on to `original`.
macro_rules! redirection {
    ($name:ident($($parameter:ident),*) in $importers:expr, |$original:ident| $body:expr) => {{
        use std::sync::atomic::{AtomicUsize, Ordering::Acquire};
        use $crate::platform::imports::{Redirection, WAYS};

        static ORIGINALS: [AtomicUsize; WAYS] = [const { AtomicUsize::new(0) }; WAYS];

        extern "system-unwind" fn hook<const WAY: usize>($($parameter: usize),*) -> usize {
            type Function = extern "system-unwind" fn($($parameter: usize),*) -> usize;
            // SAFETY: no slot has this hook before its original is a function of this name. It gets only the caller's
            // own arguments.
            let original = unsafe { std::mem::transmute::<usize, Function>(ORIGINALS[WAY].load(Acquire)) };
            let $original = move || original($($parameter),*);
            $body
        }

        Redirection {
            name: stringify!($name),
            importers: $importers,
            originals: &ORIGINALS,
            hooks: [hook::<0>, hook::<1>, hook::<2>, hook::<3>].map(|hook| (hook as *const ()).expose_provenance()),
        }
    }};
}
pub(crate) use redirection;

/// Redirects for good, also in modules that are loaded later. False if some calls were left out. The caller must be
/// running our code.
pub(crate) fn redirect(redirections: Vec<Redirection>) -> bool {
    let windows = env::var("SystemRoot").unwrap_or_else(|_| r"C:\Windows".into());
    let rebinder = &*Box::leak(Box::new(Rebinder {
        redirections,
        system_folder: windows.to_ascii_lowercase() + r"\",
        is_whole: true.into(),
    }));
    loader::follow(rebinder) && rebinder.is_whole.load(Relaxed)
}

struct Rebinder {
    redirections: Vec<Redirection>,
    system_folder: String,
    is_whole: AtomicBool,
}

impl Rebinder {
    fn kind_of(&self, image: Image, path: &str) -> Importer {
        let path = path.to_ascii_lowercase();
        let name = path.rsplit('\\').next().unwrap_or_default();
        let imports_runtime = || bound_slots(image).any(|(name, _)| image.text(name).eq(*b"free"));
        if name.ends_with(".dll") && RUNTIMES.iter().any(|start| name.starts_with(start)) {
            Importer::Runtime
        } else if image.range().contains(&(loader::own_address() as u64)) && imports_runtime() {
            Importer::Ours
        } else if path.starts_with(&self.system_folder) && loader::program() != Some(image) {
            Importer::System
        } else {
            Importer::Program
        }
    }
}

impl loader::Follower for Rebinder {
    fn loaded(&self, image: Image, path: &str) {
        let kind = self.kind_of(image, path);
        for (name, slot) in bound_slots(image) {
            let is_it = |it: &&Redirection| {
                it.importers.contains(&kind) && image.text(name).eq(it.name.bytes())
            };
            if let Some(redirection) = self.redirections.iter().find(is_it)
                // SAFETY: this is the slot for that name, in a module that stays loaded.
                && unsafe { rebind(slot, redirection) }.is_none()
            {
                self.is_whole.store(false, Relaxed);
            }
        }
    }
}

/// The offset of the name, and the address of the slot, of each function that comes from the system or a runtime.
fn bound_slots(image: Image) -> impl Iterator<Item = (usize, usize)> {
    let first = image.directory(Directory::Imports).map(|all| all.start);
    let descriptors = first
        .into_iter()
        .flat_map(|first| (first..).step_by(DESCRIPTOR_BYTES));
    let libraries = descriptors.map_while(move |at| {
        let [names, library, slots] = [at, at + 12, at + 16].map(|at| image.follow(at));
        (library? != 0).then_some((names?, library?, slots?))
    });
    let is_known = move |library| {
        let name = image.text(library).map(|byte| byte.to_ascii_lowercase());
        (RUNTIMES.iter().chain(&SYSTEM))
            .any(|start| name.clone().take(start.len()).eq(start.bytes()))
    };
    let word = move |at| image.bytes(at).map(usize::from_le_bytes);
    libraries
        .filter(move |&(names, library, slots)| names != 0 && slots % 8 == 0 && is_known(library))
        .flat_map(move |(names, _, slots)| {
            let entries = (0..).step_by(8).map_while(move |at| {
                Some((word(names + at).filter(|&name| name != 0)?, slots + at))
            });
            // The top bit marks an import by number. Until a slot is bound, it is a copy of its entry.
            entries
                .filter(move |&(name, slot)| {
                    name >> 63 == 0 && word(slot).is_some_and(|it| it != name)
                })
                .map(move |(name, slot)| (name + 2, image.range().start as usize + slot))
        })
}

/// # Safety
/// `slot` is the aligned address of a slot that is bound to a function of the redirection's name.
unsafe fn rebind(slot: usize, redirection: &Redirection) -> Option<()> {
    /// Or one thread could protect a page that another is about to write to.
    static WRITING: Mutex<()> = Mutex::new(());
    const EXECUTABLE: u32 = 0xf0;
    let _turn = lock(&WRITING);
    let place = ptr::with_exposed_provenance_mut::<usize>(slot);
    // SAFETY: the caller vouches for the slot, which others only read.
    let slot = unsafe { AtomicUsize::from_ptr(place) };
    let original = slot.load(Relaxed);
    if redirection.hooks.contains(&original) {
        return Some(());
    }
    let claims = |way: &AtomicUsize| {
        way.compare_exchange(0, original, AcqRel, Acquire)
            .unwrap_or_else(|taken| taken)
            == 0
            || way.load(Relaxed) == original
    };
    let hook = redirection.hooks[redirection.originals.iter().position(claims)?];
    let (mut region, mut before) = (MEMORY_BASIC_INFORMATION::default(), 0);
    // SAFETY: the length is that of the answer. The page only gains a right, and loses it again.
    unsafe {
        VirtualQuery(place.cast(), &raw mut region, size_of_val(&region));
        let writable = match region.Protect & EXECUTABLE {
            0 => PAGE_READWRITE,
            _ => PAGE_EXECUTE_READWRITE,
        };
        (VirtualProtect(place.cast(), 8, writable, &raw mut before) != 0).then_some(())?;
        slot.store(hook, Release);
        VirtualProtect(place.cast(), 8, before, &raw mut before);
    }
    Some(())
}
