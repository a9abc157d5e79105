//! The program's threads, and our own.
#![allow(unsafe_code)]

pub(crate) use crate::platform::portable::threads::{name_of, with_private_descriptors};

use super::loader;
use crate::{own_code, platform::lasting_thread_local};
use std::{
    cell::Cell,
    ffi::c_void,
    io,
    os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle},
    ptr,
    sync::mpsc,
    thread,
    time::Duration,
};
use windows_sys::Win32::{
    Foundation::{FILETIME, HANDLE, UNICODE_STRING},
    System::Threading::{
        CreateThread, GetCurrentThread, GetCurrentThreadId, GetThreadTimes, OpenThread,
        STACK_SIZE_PARAM_IS_A_RESERVATION, THREAD_QUERY_LIMITED_INFORMATION,
    },
};

const STACK_BYTES: usize = 2 << 20;
/// A thread cannot start while its creator has the loader's lock, as in a library's constructor.
const START_PATIENCE: Duration = Duration::from_millis(250);
/// A program often exits just as our threads finish, and Wine can crash if it has to kill a thread that is already ending.
const LINGER: Duration = Duration::from_secs(1);
const START_ADDRESS: u32 = 9;
const NAME: u32 = 38;
const THREAD_DETACH: u32 = 3;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtQueryInformationThread(
        _: HANDLE,
        class: u32,
        _: *mut c_void,
        bytes: u32,
        _: *mut u32,
    ) -> i32;
    fn NtSetInformationThread(_: HANDLE, class: u32, _: *const c_void, bytes: u32) -> i32;
}

type Work = Box<dyn FnOnce() + Send>;

/// Owns the handle that a call has just returned, or gives that call's error.
///
/// # Safety
/// `handle` is null, or open and nobody else's.
pub(super) unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: the caller vouches for it.
    let handle = unsafe { HandleOrNull::from_raw_handle(handle) };
    handle.try_into().map_err(|_| io::Error::last_os_error())
}

/// Starts a thread of our own, which unlike one from `std::thread` never uses the program's allocator. `work` must not
/// unwind.
pub(crate) fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    unsafe extern "system" fn run(work: *mut c_void) -> u32 {
        own_code::adopt_thread();
        // SAFETY: `spawn` leaked this box for us.
        unsafe { Box::from_raw(work.cast::<Work>())() };
        thread::sleep(LINGER);
        0
    }

    let (started, wait) = mpsc::channel();
    let work: *mut Work = Box::into_raw(Box::new(Box::new(move || {
        set_name(name);
        let _ = started.send(());
        work();
    })));
    let flags = STACK_SIZE_PARAM_IS_A_RESERVATION;
    // SAFETY: the new thread takes the box, unless there is no thread.
    unsafe {
        own(CreateThread(
            ptr::null(),
            STACK_BYTES,
            Some(run),
            work.cast(),
            flags,
            ptr::null_mut(),
        ))
        .inspect_err(|_| drop(Box::from_raw(work)))?;
    }
    // What libraries allocate for a new thread must be over before recording begins.
    let _ = wait.recv_timeout(START_PATIENCE);
    Ok(())
}

fn set_name(name: &str) {
    let mut units = Vec::from_iter(name.encode_utf16());
    let bytes = size_of_val(&*units) as u16;
    let name = UNICODE_STRING {
        Length: bytes,
        MaximumLength: bytes,
        Buffer: units.as_mut_ptr(),
    };
    // SAFETY: the lengths are those of the values.
    unsafe {
        NtSetInformationThread(
            GetCurrentThread(),
            NAME,
            (&raw const name).cast(),
            size_of_val(&name) as u32,
        )
    };
}

pub(crate) fn id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { GetCurrentThreadId() }
}

/// The processor time that one of this process's threads has used.
pub(crate) fn cpu_time(thread: u32) -> Option<Duration> {
    let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is new, and each time is a valid place for an answer.
    let is_known = unsafe {
        let thread = own(OpenThread(THREAD_QUERY_LIMITED_INFORMATION, 0, thread)).ok()?;
        GetThreadTimes(
            thread.as_raw_handle(),
            &raw mut began,
            &raw mut ended,
            &raw mut kernel,
            &raw mut user,
        ) != 0
    };
    is_known.then(|| Duration::from_nanos(100 * (ticks(kernel) + ticks(user))))
}

/// In units of 100 ns.
pub(super) fn ticks(time: FILETIME) -> u64 {
    u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)
}

/// Unlike `GetThreadDescription`, this allocates nothing, and is in every version of Windows.
fn ask<const N: usize>(class: u32) -> Option<[usize; N]> {
    let mut answer = [0usize; N];
    let (place, bytes) = (answer.as_mut_ptr().cast(), size_of_val(&answer) as u32);
    // SAFETY: the length is that of the buffer.
    (unsafe { NtQueryInformationThread(GetCurrentThread(), class, place, bytes, ptr::null_mut()) }
        >= 0)
        .then_some(answer)
}

/// The calling thread's description, which Rust sets to its name.
pub(crate) fn name(_is_ending: bool) -> Option<String> {
    if ask(START_ADDRESS) == Some([loader::program()?.entry_point()?]) {
        return Some("main".into());
    }
    // A `UNICODE_STRING`, and then its text.
    let [length, _, text @ ..] = ask::<66>(NAME)?;
    let units = text
        .iter()
        .flat_map(|word| [0, 16, 32, 48].map(|shift| (word >> shift) as u16));
    let units = Vec::from_iter(units.take(usize::from(length as u16) / 2));
    (!units.is_empty()).then(|| String::from_utf16_lossy(&units))
}

lasting_thread_local! {
    static AT_EXIT: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// The loader calls the functions in these sections in the order of their names. Rust's destructors come earlier.
#[used]
#[unsafe(link_section = ".CRT$XLY")]
static ON_THREAD_EVENT: extern "system" fn(usize, u32, usize) = {
    extern "system" fn on_thread_event(_module: usize, reason: u32, _: usize) {
        if reason == THREAD_DETACH {
            AT_EXIT.replace(None).inspect(|callback| callback());
        }
    }
    on_thread_event
};

/// Calls `callback` when this thread ends, whichever fiber it is running then.
pub(crate) fn at_exit(callback: fn()) {
    // Makes a linker take the static along from an archive.
    std::hint::black_box(&ON_THREAD_EVENT);
    AT_EXIT.set(Some(callback));
}
