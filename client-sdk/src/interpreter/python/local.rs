//! The interpreter in this process, and the calling thread's frames in it.
//!
//! Only its own thread changes a thread's frames, and they keep their code alive. So they can be read whether or not
//! the thread holds the interpreter's lock.
#![allow(unsafe_code)]

use super::{
    GENERATIONS, Host, Names,
    frames::{self, Top},
    layout::Layout,
    names::{self, Subject},
    spread,
};
use crate::{
    interpreter::{Placed, PythonPlaces},
    stack::Code,
    tables,
};
use std::{
    ffi::c_int,
    ptr, slice,
    sync::atomic::{
        AtomicPtr, AtomicU32,
        Ordering::{Acquire, Relaxed, Release},
    },
};

static CURRENT: AtomicPtr<Python> = AtomicPtr::new(ptr::null_mut());
pub(super) static FREED: [AtomicU32; GENERATIONS] = [const { AtomicU32::new(0) }; _];

pub(crate) struct Python {
    pub(super) layout: &'static Layout,
    pub(super) places: PythonPlaces,
    /// The id of its library, if that can be unloaded.
    pub(super) module: u16,
    pub(super) thread_state: unsafe extern "C" fn() -> u64,
    pub(super) is_finalizing: unsafe extern "C" fn() -> c_int,
}

/// Must be called before a code object is freed and after, so that no reader takes one object for the other.
#[inline]
pub fn note_code_freed(code: u64) {
    FREED[spread(code).1].fetch_add(1, Relaxed);
}

/// Shows that the interpreter's code is on the calling thread's stack, so that it cannot be unloaded.
#[derive(Clone, Copy)]
pub(crate) struct Running(&'static Python);

impl Python {
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: this is null, or what `make_current` has leaked.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    pub(super) fn make_current(self) {
        CURRENT.store(Box::leak(Box::new(self)), Release);
    }

    /// Whether a native frame is the interpreter's.
    pub fn has(&self, code: Code) -> bool {
        self.places.code.contains(&code.address()) && code.unloadable_module() == self.module
    }

    /// Tells this interpreter from one that was loaded before it.
    pub fn identity(&'static self) -> u64 {
        ptr::from_ref(self).addr() as u64
    }

    /// # Safety
    /// A frame that it [has](Self::has) is on the calling thread's stack for as long as the answer is used.
    pub unsafe fn assume_running(&'static self) -> Running {
        Running(self)
    }
}

impl Running {
    /// Is the same only for the same frames, but may also differ for those.
    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        self.top().map_or(0, |top| {
            names::fingerprint(&mut ThisProcess, self.0.layout, top)
        })
    }

    /// A hash of what [`Self::list`] would give.
    #[inline(always)]
    pub fn hash(self, names: &mut Names) -> u64 {
        self.top()
            .map_or(0, |top| names.hash(&mut ThisProcess, self.subject(), top))
    }

    /// The thread's frames, innermost first.
    pub fn list(self, names: &mut Names, list: &mut Vec<Placed<Code>>) {
        list.clear();
        if let Some(top) = self.top() {
            names.list(&mut ThisProcess, self.subject(), top, list);
        }
    }

    #[inline(always)]
    fn subject(self) -> Subject<'static> {
        Subject {
            layout: self.0.layout,
            code_type: self.0.places.code_type,
        }
    }

    /// While Python ends, it frees the states of the threads that are still running, though not their frames.
    #[inline(always)]
    fn top(self) -> Option<Top> {
        // SAFETY: the library is loaded, and both calls may be made at any time, on any thread.
        let (thread, is_ending) =
            unsafe { ((self.0.thread_state)(), || (self.0.is_finalizing)() != 0) };
        if thread == 0 || is_ending() {
            return None;
        }
        frames::top(&mut ThisProcess, self.0.layout, thread).filter(|_| !is_ending())
    }
}

/// Is only asked for what the calling thread's state leads to.
struct ThisProcess;

impl Host for ThisProcess {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the address is a field of a live object, by the layout of this version.
        Some(unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() })
    }

    fn bytes(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        // SAFETY: these are the content of a live object that never changes, and no more than it says it has.
        Some(unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), length)
        })
    }

    #[inline(always)]
    fn generation(&mut self, index: usize) -> Option<u32> {
        Some(FREED[index].load(Relaxed))
    }

    fn function(&mut self, name: &str, file: &str) -> u32 {
        tables::function(name, file)
    }
}
