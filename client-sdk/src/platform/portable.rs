//! The platform seam where there is no tuned path: the standard library and the `backtrace` crate.

use super::{Observation, ProbeNotes, backtrace::Backtracer};
use crate::stack::Stack;

pub(crate) fn cycles_are_reliable() -> bool {
    false
}

pub(crate) fn cycles() -> u64 {
    0
}

pub(crate) use cycles as ordered_cycles;

pub(crate) fn prefetch<T>(_: *const T) {}

pub(crate) use prefetch as prefetch_to_write;

/// Nothing is preloaded on these platforms, so no note is needed.
pub(crate) fn leave_sdk_note() {}

/// Where a stack begins: an address in the frame of its innermost function.
#[derive(Clone, Copy)]
pub(crate) struct Origin(usize);

impl Origin {
    #[inline(always)]
    pub fn here() -> Self {
        let local = 0u8;
        Self(std::ptr::from_ref(std::hint::black_box(&local)).addr())
    }
}

#[derive(Default)]
pub(crate) struct Unwinder(Backtracer);

impl Unwinder {
    pub fn init(_portable: bool) {}

    pub fn move_to_this_thread(&mut self) {}

    pub fn recall(&mut self, _: &Origin, _context: u64) -> Option<u32> {
        None
    }

    pub fn identify(
        &mut self,
        origin: &Origin,
        _context: u64,
        id_of: impl FnOnce(Stack<'_>) -> u32,
    ) -> u32 {
        id_of(self.0.capture(origin.0))
    }
}

/// There is no address space of our own, so the SDK allocates, uncounted, from the program's allocator.
#[allow(unsafe_code)]
pub(crate) mod pages {
    use std::ops::Range;

    pub fn find_room() -> Option<Range<usize>> {
        None
    }

    pub fn commit(_: Range<usize>) -> Option<()> {
        None
    }

    pub fn prefer_huge(_: Range<usize>, _huge: bool) {}

    pub unsafe fn discard(_: Range<usize>) {}
}

/// Our own memory cannot be told from the program's here, so nothing is said of either.
pub(crate) mod resident {
    use crate::platform::AnonymousMemory;

    pub fn anonymous_bytes() -> Option<u64> {
        None
    }

    pub fn peak_bytes() -> Option<u64> {
        None
    }

    pub fn survey(_is_ours: impl Fn(usize) -> bool) -> Option<AnonymousMemory> {
        None
    }
}

pub(crate) mod children {
    pub fn largest_peak_bytes() -> u64 {
        0
    }

    pub fn may_have_running_fork() -> bool {
        false
    }
}

/// No modules are reported, so the server asks the SDK for every name.
pub(crate) mod modules {
    use crate::stack::Code;
    use heapline_proto::v1::Module;

    pub fn code_at(address: u64) -> Code {
        Code(address)
    }

    pub fn locate(code: Code) -> (u32, u64) {
        (0, code.0)
    }

    pub fn count() -> u32 {
        0
    }

    pub fn describe(_id: u32) -> Module {
        Module::default()
    }

    pub fn bias_if_unchanged(_id: u32) -> Option<u64> {
        Some(0)
    }
}

pub(crate) mod threads {
    use std::{
        cell::Cell,
        io,
        sync::atomic::{AtomicU32, Ordering::Relaxed},
    };

    pub fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let (started, wait) = std::sync::mpsc::channel();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                let _own = crate::own_code::scope();
                let _ = started.send(());
                work();
            })?;
        // What the runtime allocates for the thread must be over before recording begins.
        wait.recv().map_err(io::Error::other)
    }

    pub fn with_private_descriptors<T>(
        _holds_stderr: bool,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        work()
    }

    pub fn id() -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        thread_local! {
            static ID: u32 = NEXT.fetch_add(1, Relaxed);
        }
        ID.with(|id| *id)
    }

    pub fn name(is_ending: bool) -> Option<String> {
        (!is_ending).then(crate::platform::process::rust_thread_name)?
    }

    pub fn name_of(_id: u32) -> Option<String> {
        None
    }

    pub fn at_exit(callback: fn()) {
        struct OnExit(Cell<fn()>);
        impl Drop for OnExit {
            fn drop(&mut self) {
                self.0.get()();
            }
        }
        thread_local! {
            static ON_EXIT: OnExit = const { OnExit(Cell::new(|| {})) };
        }
        let _ = ON_EXIT.try_with(|on_exit| on_exit.0.set(callback));
    }
}

#[derive(Default)]
pub(crate) struct ThreadProbes(());

impl ThreadProbes {
    pub fn count(&self) -> usize {
        0
    }

    pub fn follow_threads(&mut self, _hz: u32) -> Result<ProbeNotes, String> {
        Err("CPU sampling needs Linux on x86-64 with glibc".into())
    }
}

pub(crate) fn harvest_observations(_visit: impl FnMut(Observation<'_>)) {}
