//! What the C library needs beyond the public API: guards taken apart into two calls, and the hooks' way in.
#![allow(missing_docs)]

use super::{
    names::Name,
    text::{MAX_NAME_BYTES, with_text},
};
use crate::{
    engine::{self, Engine},
    hook::{self, heap, pools},
    own_code,
    platform::Origin,
    session::{self, Choices, Descriptors},
    tables::{self, Source, ZoneStyle},
};
use std::{fmt::Display, sync::atomic::Ordering::Relaxed};

pub use super::zones::describe_gc_pause;
pub use crate::hook::heap::Supplier;
#[cfg(traces)]
pub use crate::session::attached;
#[cfg(tuned)]
pub use crate::{
    allocators,
    hook::{
        mappings::{Mappings, with_mappings, would_change_mappings},
        redirected, waits,
    },
    platform::{
        c_caller::{ErrnoPlace, SavedErrno},
        pages::page_bytes,
    },
    session::plans::ask_for_plan,
};
pub use heapline_proto::v1::BlindSpotKind;

#[cfg(tuned)]
pub mod linking {
    pub use crate::platform::linking::{
        Linked, Symbol, any_object, each_object, first_definition, listed_from, look_up, rebind,
    };
}

/// How much of the program's heap reaches the hooks.
#[derive(Clone, Default)]
pub struct Sight {
    /// None of the heap reaches them.
    pub is_blind: bool,
    /// What does not reach them, each part with its reason in whole sentences.
    pub blind_spots: Vec<(BlindSpotKind, String)>,
    /// The program is a Python that keeps its small objects in arenas.
    pub has_python_arenas: bool,
    /// The address of the `malloc` that the hooks pass calls on to.
    pub malloc: Option<usize>,
}

pub struct Start {
    pub app: Option<String>,
    /// The library was preloaded, and itself sees to [`stop`] at exit and to [`leave_parent`] after a fork.
    pub preloaded: bool,
    /// The program has not allocated yet, as a forked child has.
    pub is_from_birth: bool,
    pub sight: Sight,
    /// Whether our threads may hold standard error open, for their warnings.
    pub holds_stderr: bool,
}

/// Starts profiling. Returns whether this call began a run.
pub fn start(
    Start {
        app,
        preloaded,
        is_from_birth,
        sight,
        holds_stderr,
    }: Start,
) -> bool {
    #[cfg(all(tuned, target_env = "gnu"))]
    crate::platform::watch::start();
    let descriptors = Descriptors::Private { holds_stderr };
    session::start(&Choices {
        app,
        preloaded,
        is_from_birth,
        blind_to_heap: sight.is_blind,
        blind_spots: sight.blind_spots,
        has_python_arenas: sight.has_python_arenas,
        malloc: sight.malloc,
        descriptors,
        // Elsewhere the library has hooks of its own.
        c_heap: cfg!(tuned_windows).then_some(true),
        ..Choices::default()
    })
}

/// Ends the run. A signal handler or a child of `vfork` may call this and the next.
pub fn stop() {
    if is_running() {
        session::stop();
    }
}

/// Ends the run without a last scan, and returns whether there was one.
pub fn break_off() -> bool {
    let can_stop = is_running();
    if can_stop {
        session::break_off();
    }
    can_stop
}

/// Whether a run is on, and ours to touch: not in a child, nor in a signal handler that has interrupted our code.
pub fn is_running() -> bool {
    !own_code::is_running() && session::is_running()
}

/// Whether the run has threads of ours in the program.
pub fn has_threads() -> bool {
    session::has_threads()
}

/// Comes after the program has renamed a thread.
pub fn note_renaming() {
    Engine::current().inspect(|engine| _ = engine.renamings.fetch_add(1, Relaxed));
}

pub fn is_own_code() -> bool {
    own_code::is_running()
}

/// Whether this process was forked from a profiled one, and so has none of our threads.
pub fn is_forked_child() -> bool {
    crate::platform::process::is_forked_child()
}

pub fn leave_parent() {
    session::leave_parent();
}

/// Comes before each fork of a program that the library is preloaded into.
pub extern "C" fn note_fork() {
    crate::platform::process::note_fork();
}

/// Stores a reason why the heap is partial in the run, if there is one.
pub fn note_blind_spot(kind: BlindSpotKind, reason: impl Display) {
    if let Some(engine) = Engine::current().filter(|_| is_running()) {
        let _own = own_code::scope();
        engine.note_blind_spot(kind, &reason.to_string());
    }
}

pub fn warn(message: impl Display) {
    crate::output::warn(message);
}

/// Until the returned guard is dropped, what the thread allocates is the profiler's own.
pub fn own_code() -> impl Sized {
    own_code::scope()
}

/// Does the part of starting that takes the loader's lock, which a forked child may find held for ever.
#[cfg(tuned)]
pub fn list_modules() {
    crate::platform::Unwinder::init(false);
}

#[cfg(tuned)]
pub fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    crate::platform::threads::spawn(name, work)
}

#[cfg(tuned)]
pub fn program_threads() -> std::io::Result<Vec<u32>> {
    crate::platform::threads::of_program()
}

/// Whether sampling leaves out the program's next block. If so, [`allocated`] is not to be told of it.
#[inline(always)]
pub fn passes_over(size: usize) -> bool {
    heap::passes_over(size as u64)
}

/// Whether the free of `block` must reach [`freeing`]. Every free asks, also while nothing is recorded.
#[cfg(tuned)]
#[inline(always)]
pub fn notices_free(block: *mut u8) -> bool {
    crate::platform::watch::notice_free(block.addr() as u64);
    heap::may_be_recorded(block.addr() as u64)
}

/// Whether a realloc is of no interest. If so, [`reallocate`] is not to be told of it.
#[inline(always)]
pub fn passes_over_realloc(block: *mut u8, size: usize) -> bool {
    heap::passes_over_realloc(block.addr() as u64, size as u64)
}

#[inline(always)]
pub fn allocated(block: *mut u8, size: usize) {
    heap::allocated(block.addr() as u64, size as u64, Supplier::Malloc);
}

#[inline(always)]
pub fn freeing(block: *mut u8) {
    heap::freeing(block.addr() as u64, None, Supplier::Malloc);
}

#[inline(always)]
pub fn reallocate(block: *mut u8, size: usize, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    heap::reallocate(
        block.addr() as u64,
        None,
        size as u64,
        Supplier::Malloc,
        resize,
    )
}

/// `place` is a file and line, for a zone whose name is written there.
pub fn describe_zone(name: &dyn Display, place: Option<(&str, u32)>, colour: Option<u32>) -> u32 {
    let source = if place.is_some() {
        Source::Code
    } else {
        Source::RunTime
    };
    let (file, line) = place.unwrap_or_default();
    let style = ZoneStyle {
        file,
        line,
        colour,
        gc_pause: false,
    };
    with_text::<MAX_NAME_BYTES, _>(name, |name| tables::zone(name, source, style))
}

#[inline]
pub fn begin_zone(descriptor: u32) -> u64 {
    hook::time::begin_zone(descriptor, None)
}

#[inline]
pub fn end_zone(token: u64) {
    hook::time::end_zone(token);
}

pub fn replace_tag(tag: u32) -> u32 {
    hook::thread::replace_tag(tag)
}

pub fn change_ignoring(change: i32) {
    hook::thread::change_ignoring(change);
}

fn pool_id(name: &dyn Display) -> u32 {
    with_text::<MAX_NAME_BYTES, _>(name, tables::pool)
}

/// What a new block of a pool has besides its address and size.
pub enum PoolBlock<'a> {
    Plain,
    Typed(&'a dyn Display),
    Replaces(u64),
}

#[inline(always)]
pub fn pool_allocated(pool: &dyn Display, address: u64, size: u64, block: PoolBlock<'_>) {
    if hook::is_recording() {
        let kind = match block {
            PoolBlock::Plain => engine::PoolBlock::Plain,
            PoolBlock::Typed(name) => engine::PoolBlock::Typed(Name::id_of(name)),
            PoolBlock::Replaces(address) => engine::PoolBlock::Replaces(address),
        };
        pools::allocated(pool_id(pool), address, size, kind, Origin::here());
        // A tail call would take away the frame that the unwinder starts from.
        std::hint::black_box(());
    }
}

pub enum PoolChange<'a> {
    SetType(u64, &'a dyn Display),
    Free(u64),
    Reset,
    BeginMarking,
    Mark(u64),
    Sweep,
}

pub fn change_pool(pool: &dyn Display, change: PoolChange<'_>) {
    if hook::is_recording() {
        let change = match change {
            PoolChange::SetType(address, name) => engine::PoolChange::SetType {
                address,
                type_name: Name::id_of(name),
            },
            PoolChange::Free(address) => engine::PoolChange::Free(address),
            PoolChange::Reset => engine::PoolChange::Reset,
            PoolChange::BeginMarking => engine::PoolChange::BeginMarking,
            PoolChange::Mark(address) => engine::PoolChange::Mark(address),
            PoolChange::Sweep => engine::PoolChange::Sweep,
        };
        pools::change(pool_id(pool), change);
    }
}
