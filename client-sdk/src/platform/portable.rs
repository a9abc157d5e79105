//! The platform seam where there is no tuned path: the standard library and the `backtrace` crate.

use super::backtrace::Backtracer;
use crate::stack::Stack;

pub(crate) fn cycles_are_reliable() -> bool {
    false
}

pub(crate) fn cycles() -> u64 {
    0
}

pub(crate) use cycles as ordered_cycles;

pub(crate) fn preserved_registers() -> [u64; 8] {
    [0; 8]
}

pub(crate) fn thread_pointer() -> u64 {
    0
}

pub(crate) fn prefetch<T>(_: *const T) {}

pub(crate) const CAN_SWAP_ALONE: bool = false;

pub(crate) fn swap_alone(_: &std::sync::atomic::AtomicI64, _old: i64, _new: i64) -> bool {
    false
}

pub(crate) fn malloc_is_glibcs(_malloc: Option<usize>) -> bool {
    false
}

pub(crate) fn may_be_in_signal_handler() -> bool {
    true
}

#[derive(Clone, Copy)]
pub(crate) enum Process {
    This,
    Other(#[allow(dead_code)] u32),
}

/// Only Linux has maps of compiled code.
pub(crate) mod jit {
    pub(crate) enum MapPlace {}

    impl MapPlace {
        pub fn of(_: super::Process) -> Option<Self> {
            None
        }

        pub fn open(&self) -> Result<Option<std::fs::File>, String> {
            match *self {}
        }
    }
}

pub(crate) mod race_detector {
    pub(crate) fn exempt(_: std::ops::Range<usize>) {}
}

/// Signals are not held here, and there are no spare stacks.
pub(crate) mod shelter {
    pub(crate) fn spare_stacks() -> std::ops::Range<usize> {
        0..0
    }

    pub struct HeldSignals;

    impl HeldSignals {
        pub fn new() -> Self {
            Self
        }
    }

    pub fn on_spare_stack<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub fn without_write_signals<T>(write: impl FnOnce() -> T) -> T {
        write()
    }
}

/// The reader looks at the word now and then.
pub(crate) mod doorbell {
    use std::{
        sync::atomic::{AtomicU32, Ordering::Relaxed},
        time::{Duration, Instant},
    };

    pub fn ring(_: &AtomicU32) {}

    pub fn wait(word: &AtomicU32, seen: u32, limit: Duration) {
        let since = Instant::now();
        while word.load(Relaxed) == seen
            && let Some(left) = limit.checked_sub(since.elapsed())
        {
            std::thread::sleep(left.min(Duration::from_millis(2)));
        }
    }
}

/// No ledger is shared here.
pub(crate) mod shared {
    use std::sync::atomic::AtomicU64;

    pub enum SharedMemory {}

    impl SharedMemory {
        pub fn map(&mut self, _index: usize, _words: usize) -> Option<&'static [AtomicU64]> {
            match *self {}
        }

        pub fn discard(&self, _: &[AtomicU64]) {}

        pub fn release(&mut self) {}
    }
}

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

    pub fn prepare() {}

    pub fn move_to_this_thread(&mut self) {}

    pub fn recall_known(&mut self, _: &Origin, _context: u64) -> Option<u32> {
        None
    }

    pub fn recall_sequel(&mut self, _: &Origin, _context: u64) -> Option<u32> {
        None
    }

    pub fn identify(
        &mut self,
        origin: &Origin,
        _context: u64,
        id_of: impl FnOnce(Stack<'_>) -> u32,
    ) -> Option<u32> {
        Some(id_of(self.0.capture(origin.0)))
    }
}

/// There is no address space of our own, so the SDK allocates, uncounted, from the program's allocator.
#[allow(unsafe_code)]
pub(crate) mod pages {
    use std::ops::Range;

    pub fn page_bytes() -> usize {
        4096
    }

    pub fn find_room() -> Option<Range<usize>> {
        None
    }

    pub fn commit(_: Range<usize>) -> Option<()> {
        None
    }

    pub fn prefer_huge(_: Range<usize>, _huge: bool) {}

    pub fn wipe_on_fork(_: Range<usize>) {}

    pub unsafe fn discard(_: Range<usize>) {}
}

/// Our own memory cannot be told from the program's here, so nothing is said of either.
pub(crate) mod resident {
    use super::Process;
    use crate::platform::{AnonymousMemory, process, residence::Residence};

    /// `None` where the system has no `/proc`.
    pub fn resident_and_shared_bytes(_: Process) -> Option<(u64, u64)> {
        process::read_statm("/proc/thread-self")
    }

    pub fn anonymous_bytes(_: Process) -> Option<u64> {
        None
    }

    pub fn peak_bytes(_: Process) -> Option<u64> {
        None
    }

    pub fn survey(_: Process, _is_ours: impl Fn(usize) -> bool) -> Option<AnonymousMemory> {
        None
    }

    #[derive(Default)]
    pub struct PageFinder {}

    impl PageFinder {
        pub fn find(&mut self, _: Process, _ours: std::ops::Range<u64>) -> Option<Residence> {
            None
        }
    }

    pub fn group_limit(_: Process) -> Option<(u64, u64)> {
        None
    }

    pub fn share_bytes(_: Process) -> Option<(u64, u64)> {
        None
    }

    pub fn title(_: Process) -> Option<String> {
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

    pub fn permanent_range(_id: u32) -> std::ops::Range<u64> {
        0..0
    }

    pub fn count() -> u32 {
        0
    }

    pub fn describe(_id: u32) -> Module {
        Module::default()
    }

    pub fn is_unchanged(_: &Module, _address: u64) -> bool {
        true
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
                crate::platform::own_code::adopt_thread();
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

    pub fn cpu_time(_: u32) -> Option<std::time::Duration> {
        None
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

    pub fn name_of(_: super::Process, _id: u32) -> Option<String> {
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
