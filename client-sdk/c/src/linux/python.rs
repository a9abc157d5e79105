//! Finds a CPython in the program, and stands in front of the allocator of its objects.
//!
//! Python keeps its own allocator and its arenas. Whatever that takes from `malloc` and `mmap` goes unrecorded, so each
//! block is counted once, at the size that Python asked for.

use super::{SavedErrno, next::next, objects};
use sdk::{
    __c_library as inner,
    __c_scripts::{self as scripts, FoundPython},
    __private::is_recording,
};
use std::{
    cell::Cell,
    ffi::{CStr, c_int, c_void},
    mem::{MaybeUninit, transmute},
    ptr,
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Acquire, Release},
    },
};

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is `malloc` itself.
const DOMAINS: [c_int; 2] = [1, 2];
/// Where a type has the function that frees its objects.
const DEALLOCATOR: usize = 48;
/// The size of an arena, up to Python 3.9 and afterwards.
const ARENA_BYTES: [usize; 2] = [256 << 10, 1 << 20];

/// `PyMemAllocatorEx`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Allocator {
    context: *mut c_void,
    malloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut u8,
    calloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(*mut c_void, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(*mut c_void, *mut u8),
}

impl Allocator {
    fn is(&self, other: &Self) -> bool {
        ptr::fn_addr_eq(self.malloc, other.malloc)
    }
}

/// All that Python's pointers into this library depend on. It must outlive the fresh start of a forked child.
///
/// The wrappers read some fields while others are changed, so there is never a `&mut` to the whole.
struct State {
    found: Cell<Option<FoundPython>>,
    /// What each of [`WRAPPERS`] stands in front of. It never changes, since others may hold on to a wrapper.
    wrapped: [Cell<Option<Allocator>>; WRAPPERS.len()],
    free_code: Cell<usize>,
    /// `PyMem_GetAllocator` and `PyMem_SetAllocator`.
    accessors: Cell<Option<[Accessor; 2]>>,
    /// `Py_IsFinalizing`, if Python is the program, so that its end is the run's. It is set before any wrapper is handed out.
    is_ending: Cell<Option<unsafe extern "C" fn() -> c_int>>,
}

type Accessor = unsafe extern "C" fn(c_int, *mut Allocator);

// SAFETY: a field is written only by the holder of `IS_CHANGING`, and a wrapper's before that wrapper is handed out.
unsafe impl Sync for State {}

static STATE: State = State {
    found: Cell::new(None),
    wrapped: [const { Cell::new(None) }; _],
    free_code: Cell::new(0),
    accessors: Cell::new(None),
    is_ending: Cell::new(None),
};
static IS_CHANGING: AtomicBool = AtomicBool::new(false);
static IS_ANNOUNCED: AtomicBool = AtomicBool::new(false);

/// Each keeps the context of what it wraps, so a thread that sees half of the change comes to no harm.
const WRAPPERS: [Allocator; 6] = [
    wrapper::<0>(),
    wrapper::<1>(),
    wrapper::<2>(),
    wrapper::<3>(),
    wrapper::<4>(),
    wrapper::<5>(),
];

const fn wrapper<const SLOT: usize>() -> Allocator {
    #[inline(always)]
    fn wrapped(slot: usize) -> &'static Allocator {
        // SAFETY: the slot was filled before its wrapper was handed out, and is not written again.
        unsafe { (*STATE.wrapped[slot].as_ptr()).as_ref().unwrap_unchecked() }
    }
    unsafe extern "C" fn malloc<const SLOT: usize>(context: *mut c_void, size: usize) -> *mut u8 {
        // SAFETY: the caller's arguments pass through.
        allocate(size, || unsafe { (wrapped(SLOT).malloc)(context, size) })
    }
    unsafe extern "C" fn calloc<const SLOT: usize>(
        context: *mut c_void,
        count: usize,
        size: usize,
    ) -> *mut u8 {
        // SAFETY: the caller's arguments pass through.
        allocate(count.wrapping_mul(size), || unsafe {
            (wrapped(SLOT).calloc)(context, count, size)
        })
    }
    unsafe extern "C" fn realloc<const SLOT: usize>(
        context: *mut c_void,
        block: *mut u8,
        size: usize,
    ) -> *mut u8 {
        // SAFETY: the caller's arguments pass through.
        let resize = || unsafe { (wrapped(SLOT).realloc)(context, block, size) };
        if block.is_null() {
            return allocate(size, resize);
        }
        if !is_recording() || inner::passes_over_realloc(block, size) {
            return scripts::unrecorded(resize);
        }
        let mut errno = SavedErrno::new();
        scripts::reallocate(block, size, || errno.except(|| scripts::unrecorded(resize)))
    }
    unsafe extern "C" fn free<const SLOT: usize>(context: *mut c_void, block: *mut u8) {
        if !block.is_null() && scripts::notices_free(block) {
            let _errno = next().map(|next| next.errno.save());
            stop_if_python_ends();
            scripts::freeing(block);
        }
        // SAFETY: the caller's arguments pass through.
        scripts::unrecorded(|| unsafe { (wrapped(SLOT).free)(context, block) })
    }
    Allocator {
        context: ptr::null_mut(),
        malloc: malloc::<SLOT>,
        calloc: calloc::<SLOT>,
        realloc: realloc::<SLOT>,
        free: free::<SLOT>,
    }
}

#[inline(always)]
fn allocate(size: usize, obtain: impl FnOnce() -> *mut u8) -> *mut u8 {
    let block = scripts::unrecorded(obtain);
    if is_recording() && !block.is_null() && !inner::passes_over(size) {
        let _errno = next().map(|next| next.errno.save());
        scripts::allocated(block, size);
    }
    block
}

/// Python frees all objects at its end, the leaked ones too. So the run ends before that.
#[inline(always)]
fn stop_if_python_ends() {
    // SAFETY: the field is no longer written, and the function may be called at any time.
    if unsafe {
        STATE
            .is_ending
            .get()
            .is_some_and(|is_ending| is_ending() != 0)
    } {
        std::hint::cold_path();
        inner::stop();
    }
}

unsafe extern "C" fn free_code(code: *mut c_void) {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    // By now Python has chosen its allocator, which may have taken the place of our wrappers.
    if !HAS_RUN.load(Acquire) && !HAS_RUN.swap(true, Acquire) {
        change(wrap_allocators);
    }
    scripts::note_code_freed(code.addr() as u64);
    // SAFETY: this is the function that the type had before ours.
    unsafe { transmute::<usize, unsafe extern "C" fn(*mut c_void)>(STATE.free_code.get())(code) };
    scripts::note_code_freed(code.addr() as u64);
}

/// Comes before each run: looks for the runtimes that the program has, and tells the SDK of them.
pub(crate) fn look_for_runtimes() {
    let _own = inner::own_code();
    change(|state| match state.found.get() {
        // A forked child must not ask the loader.
        Some(found) if scripts::is_loaded(found.code().start) => announce(&found),
        _ => {
            if state.accessors.get().is_none() && is_the_program() {
                let names = [c"Py_IsFinalizing", c"_Py_IsFinalizing"];
                let address = names
                    .into_iter()
                    .find_map(|name| export(libc::RTLD_DEFAULT, name));
                // SAFETY: the function has this type.
                state.is_ending.set(address.map(|address| unsafe {
                    transmute::<usize, unsafe extern "C" fn() -> c_int>(address)
                }));
            }
            adopt(state, libc::RTLD_DEFAULT);
        }
    });
    if export(libc::RTLD_DEFAULT, c"_ZN2v87Isolate10GetCurrentEv").is_some() {
        scripts::announce_v8();
    }
}

/// Whether Python's allocator has a hook, which puts back what it found when it is removed, and so drops any later wrapper.
#[cfg(all(traces, feature = "__preload"))]
pub(super) fn has_hook() -> bool {
    let context = change(|state| {
        let ([get, _], mut current) = (state.accessors.get()?, MaybeUninit::<Allocator>::uninit());
        // SAFETY: `get` may be called at any time, and fills in the allocator.
        Some(unsafe {
            get(DOMAINS[1], current.as_mut_ptr());
            current.assume_init().context
        })
    });
    context.flatten().is_some_and(|context| !context.is_null())
}

/// Another program may go on after its Python has ended.
fn is_the_program() -> bool {
    let path = std::env::current_exe().unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let version = name.trim_start_matches("platform-").strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

/// Whether the program has a Python that is too old to let us stand in front of its arenas.
pub(super) fn hides_objects() -> bool {
    let has = |name| export(libc::RTLD_DEFAULT, name).is_some();
    has(c"Py_Initialize") && !has(c"PyMem_SetAllocator")
}

/// Is told of each anonymous mapping, and answers whether it is an arena of Python's, whose objects are now recorded.
///
/// An arena that is asked for past our wrappers shows a Python that was loaded late, or has chosen another allocator.
#[inline(always)]
pub(super) fn claims_mapping(length: usize) -> bool {
    let may_be_arena =
        ARENA_BYTES.contains(&length) || length > ARENA_BYTES[1] && IS_ANNOUNCED.load(Acquire);
    may_be_arena && is_recording() && !inner::is_own_code() && adopt_caller()
}

#[cold]
fn adopt_caller() -> bool {
    let _own = inner::own_code();
    let Some((caller, path)) = scripts::caller() else {
        return false;
    };
    let name = path
        .to_bytes()
        .rsplit(|&byte| byte == b'/')
        .next()
        .unwrap_or_default();
    change(|state| {
        // Any other caller may hold a lock that the loader would wait for.
        let is_known = state
            .found
            .get()
            .is_some_and(|found| found.code().contains(&caller));
        if !name.starts_with(b"libpython") {
            return is_known && adopt(state, libc::RTLD_DEFAULT);
        }
        // SAFETY: the library is loaded, so none of its code runs, and its caller keeps it so.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            !library.is_null() && (adopt(state, library), libc::dlclose(library)).0
        }
    })
    .unwrap_or(false)
}

fn change<T>(edit: impl FnOnce(&State) -> T) -> Option<T> {
    (!IS_CHANGING.swap(true, Acquire)).then(|| {
        let result = edit(&STATE);
        IS_CHANGING.store(false, Release);
        result
    })
}

fn export(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is valid.
    let address = unsafe { inner::linking::look_up(library, name) };
    (!address.is_null()).then(|| address.expose_provenance())
}

/// Returns whether a wrapper had to be put in place.
fn adopt(state: &State, library: *mut c_void) -> bool {
    let export = |name: &CStr| export(library, name);
    let Some(code) = export(c"PyMem_SetAllocator")
        .or_else(|| export(c"Py_GetVersion"))
        .and_then(segment_of)
    else {
        return false;
    };
    // SAFETY: these are the symbols of the library that has that code.
    if let Some(found) = unsafe { FoundPython::examine(&export, code) } {
        let is_new = state.found.replace(Some(found)) != Some(found);
        if watch_code_objects(state, &found) || is_new {
            announce(&found);
        }
    }
    let accessor = |name| {
        // SAFETY: both functions have this type in every version.
        export(name).map(|address| unsafe { transmute::<usize, Accessor>(address) })
    };
    let accessors = accessor(c"PyMem_GetAllocator").zip(accessor(c"PyMem_SetAllocator"));
    state.accessors.set(accessors.map(Into::into));
    wrap_allocators(state)
}

fn wrap_allocators(state: &State) -> bool {
    let Some([get, set]) = state.accessors.get() else {
        return false;
    };
    // SAFETY: both may be called at any time, and `get` fills in the allocator.
    unsafe {
        let wrap = |domain| {
            let mut current = MaybeUninit::uninit();
            get(domain, current.as_mut_ptr());
            wrapper_for(state, current.assume_init())
                .map(|mut wrapper| set(domain, &raw mut wrapper))
        };
        DOMAINS.map(wrap).iter().any(Option::is_some)
    }
}

fn announce(found: &FoundPython) {
    IS_ANNOUNCED.store(true, Release);
    // SAFETY: it is loaded, and `watch_code_objects` has seen to the rest.
    unsafe { found.announce() };
}

/// `None` if it is a wrapper already, or none is left.
fn wrapper_for(state: &State, allocator: Allocator) -> Option<Allocator> {
    if WRAPPERS.iter().any(|wrapper| wrapper.is(&allocator)) {
        return None;
    }
    let slot = (state.wrapped.iter())
        .position(|wrapped| wrapped.get().is_none_or(|wrapped| wrapped.is(&allocator)))?;
    if state.wrapped[slot].get().is_none() {
        state.wrapped[slot].set(Some(allocator));
    }
    Some(Allocator {
        context: allocator.context,
        ..WRAPPERS[slot]
    })
}

/// Returns whether they were not watched before.
fn watch_code_objects(state: &State, found: &FoundPython) -> bool {
    let Some(code_type) = found.code_type() else {
        return false;
    };
    // SAFETY: the type is a variable of the interpreter's, which reads this word in one step.
    let place =
        unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(code_type + DEALLOCATOR)) };
    let present = place.load(Acquire);
    // Any other function is ours, or another tool's that goes on to ours.
    let is_unwatched = state.free_code.get() == 0 || found.code().contains(&(present as u64));
    if is_unwatched {
        state.free_code.set(present);
        place.store((free_code as *const ()).expose_provenance(), Release);
    }
    is_unwatched
}

/// All the code of the object that has this function.
fn segment_of(function: usize) -> Option<std::ops::Range<u64>> {
    let mut code = None;
    objects::any(|object| {
        let segments = || {
            let loaded = object.segments(libc::PT_LOAD);
            loaded
                .filter(|segment| segment.p_flags & libc::PF_X != 0)
                .map(|segment| object.range(segment))
        };
        if segments().any(|range| range.contains(&function)) {
            code =
                segments().reduce(|all, range| all.start.min(range.start)..all.end.max(range.end));
        }
        code.is_some()
    });
    code.map(|code| code.start as u64..code.end as u64)
}

/// Runs what puts this library's variables back as they were at the start, and keeps ours.
///
/// # Safety
/// This is the process's only thread.
pub(super) unsafe fn kept_through<T>(restore: impl FnOnce() -> T) -> T {
    // SAFETY: nobody else can use the state, all of which is in cells.
    unsafe {
        let place = (&raw const STATE).cast_mut();
        let state = place.read_volatile();
        let result = restore();
        place.write_volatile(state);
        result
    }
}
