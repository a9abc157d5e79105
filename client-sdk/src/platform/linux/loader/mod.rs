//! What the dynamic loader knows, asked without its locks, so that a signal handler can ask too.
#![allow(unsafe_code)]

mod changes;
mod copier;
mod list;
mod object;

pub(crate) use copier::note_sandbox;
pub(super) use object::{LinkMap, Object, build_id_among};

use object::Found;
use std::{
    ffi::{CStr, c_int, c_void},
    mem::MaybeUninit,
    slice,
    sync::OnceLock,
};

/// musl's `dlclose` does nothing.
pub(super) const UNLOADS: bool = !cfg!(target_env = "musl");

type FindObject = unsafe extern "C" fn(address: u64, found: *mut Found) -> c_int;

static THREAD_OVERHEAD_BYTES: OnceLock<usize> = OnceLock::new();
static FIND_OBJECT: OnceLock<Option<FindObject>> = OnceLock::new();

pub(super) fn init() {
    let find = || {
        // SAFETY: the symbol has this type, and null becomes `None`.
        unsafe {
            let symbol = optional_symbol(c"_dl_find_object");
            std::mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
        }
    };
    THREAD_OVERHEAD_BYTES.get_or_init(ask_thread_overhead);
    if FIND_OBJECT.get_or_init(find).is_none() {
        list::init();
    }
}

/// Null if the C library lacks it.
fn optional_symbol(name: &CStr) -> *mut c_void {
    // SAFETY: this handle is always valid.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }
}

/// `dlsym`, which leaves no error of ours for the program to find.
///
/// # Safety
/// The handle is valid.
pub unsafe fn look_up(library: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string. glibc frees an error's text when it is asked for the second time.
    unsafe {
        let symbol = libc::dlsym(library, name.as_ptr());
        if symbol.is_null() {
            libc::dlerror();
            libc::dlerror();
        }
        symbol
    }
}

/// What glibc takes out of each new thread's stack, above all for the program's thread-locals. 0 before [`init`].
pub(super) fn thread_overhead_bytes() -> usize {
    THREAD_OVERHEAD_BYTES.get().copied().unwrap_or(0)
}

fn ask_thread_overhead() -> usize {
    type MinStack = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    let defaults = MaybeUninit::zeroed();
    // SAFETY: the symbol has this type, null becomes `None`, and zeros are valid attributes to glibc.
    unsafe {
        let symbol = optional_symbol(c"__pthread_get_minstack");
        std::mem::transmute::<*mut c_void, Option<MinStack>>(symbol)
            .map_or(0, |ask| ask(defaults.as_ptr()))
    }
}

/// Visits the bias, the headers and the path of each object that can never be unloaded: with glibc, those that come
/// before the loader itself, or only the program if there is no loader. This does take the loader's lock.
pub(super) fn each_permanent(
    mut visit: impl FnMut(u64, &'static [libc::Elf64_Phdr], &'static CStr),
) {
    any_object(|info| {
        // SAFETY: the description is the loader's, of an object that stays.
        let (headers, path, loader) = unsafe {
            let path = info.dlpi_name.as_ref();
            (
                slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                path.map_or(c"", |name| CStr::from_ptr(name)),
                libc::getauxval(libc::AT_BASE),
            )
        };
        visit(info.dlpi_addr, headers, path);
        UNLOADS && (loader == 0 || loader == info.dlpi_addr)
    });
}

/// Whether `test` holds for any object of our namespace, tried in the order in which they were loaded. None can be
/// unloaded meanwhile, since this takes the loader's lock.
pub fn any_object<Test: FnMut(&libc::dl_phdr_info) -> bool>(mut test: Test) -> bool {
    extern "C" fn call<Test: FnMut(&libc::dl_phdr_info) -> bool>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        test: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and our closure.
        unsafe { (*test.cast::<Test>())(&*info) }.into()
    }
    // SAFETY: `call` gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(call::<Test>), (&raw mut test).cast()) != 0 }
}

/// An address in each of their code segments. To glibc, each segment of a program is an object of its own if the linker
/// left a hole between any two.
pub(super) fn permanent_objects() -> Vec<u64> {
    let mut addresses = Vec::new();
    each_permanent(|bias, headers, _| {
        let code = headers
            .iter()
            .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
        addresses.extend(code.map(|header| bias + header.p_vaddr));
    });
    addresses
}

/// If the SDK is in a library, keeps that loaded: its signal handler and destructors outlive a run.
pub(super) fn pin_own_library() {
    if let Some(own) =
        Object::at(pin_own_library as *const () as u64).filter(|own| !own.path().is_empty())
    {
        // SAFETY: the library is loaded already, so no code of it runs.
        unsafe {
            libc::dlopen(
                own.path().as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            )
        };
    }
}

/// Whether the `malloc` at this address, or else the program's, is glibc's own.
pub(crate) fn malloc_is_glibcs(malloc: Option<usize>) -> bool {
    let find = |name: &CStr| Object::at(optional_symbol(name).addr() as u64);
    if cfg!(not(target_env = "gnu")) {
        return false;
    }
    let Some(glibc) = find(c"gnu_get_libc_version") else {
        return false;
    };
    let is_glibc =
        |object: Option<Object>| object.is_some_and(|object| object.record() == glibc.record());
    match malloc {
        Some(address) => is_glibc(Object::at(address as u64)),
        // Our own library only passes calls on, and an allocator behind it would have to answer for sizes too.
        None if find(c"malloc")
            .is_some_and(|object| object.path().to_bytes().ends_with(b"/libheapline.so")) =>
        {
            is_glibc(find(c"malloc_usable_size"))
        }
        None => is_glibc(find(c"malloc")),
    }
}

/// Has the C library itself call `free`, on a block whose address `announce` is told first.
#[cfg(all(feature = "__c-library", target_env = "gnu"))]
pub(super) fn have_libc_free(announce: impl FnOnce(u64)) -> Option<u64> {
    // What `CPU_ALLOC` and `CPU_FREE` stand for.
    unsafe extern "C" {
        safe fn __sched_cpualloc(count: usize) -> Option<std::ptr::NonNull<c_void>>;
        fn __sched_cpufree(set: std::ptr::NonNull<c_void>);
    }
    let block = __sched_cpualloc(1)?;
    let address = block.addr().get() as u64;
    announce(address);
    // SAFETY: the block is from its counterpart, and is not used again.
    unsafe { __sched_cpufree(block) };
    Some(address)
}

/// The size and modification time of a file. A signal handler may call this.
pub(super) fn file_version(path: &CStr) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: `status` is a valid place for the answer, and zeros are a valid `stat`.
    let (result, status) = unsafe {
        (
            libc::stat(path.as_ptr(), status.as_mut_ptr()),
            status.assume_init(),
        )
    };
    let modified = (status.st_mtime as u64)
        .wrapping_mul(1_000_000_000)
        .wrapping_add(status.st_mtime_nsec as u64);
    (result == 0).then_some((status.st_size as u64, modified))
}

/// Puts an ELF note in whatever links this, which tells a preloaded copy of the SDK to stand aside.
#[inline(never)]
pub(crate) fn leave_sdk_note() {
    // SAFETY: this adds data to the file, and no instruction.
    unsafe {
        std::arch::asm!(
            ".pushsection .note.heapline, \"a\", @note",
            ".balign 4",
            ".long 9, 0, 1",
            ".asciz \"heapline\"",
            ".balign 4",
            ".popsection",
        );
    }
}
