//! The program's threads, and our own.
#![allow(unsafe_code)]

use super::Process;
use crate::{
    guest::{lock, wait},
    own_code,
    platform::process,
};
use std::{
    ffi::{CStr, CString, c_void},
    fs,
    io::{self, Seek},
    mem::{MaybeUninit, offset_of},
    os::fd::AsRawFd,
    ptr,
    sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock},
    time::{Duration, Instant},
};

/// The kernel cuts thread names to this length.
pub(crate) const KERNEL_NAME_BYTES: usize = 15;
const STACK_BYTES: usize = 2 << 20;
/// For this long after its work, the kernel may still list a thread. Much later, another may have its id.
const ENDING: Duration = Duration::from_millis(250);

static OURS: Mutex<Ours> = Mutex::new(Ours {
    ids: Vec::new(),
    starting: 0,
});
static STARTED: Condvar = Condvar::new();

struct Ours {
    /// Our threads' ids, each with the time at which its work ended.
    ids: Vec<(u32, Option<Instant>)>,
    /// How many threads have yet to add their ids.
    starting: usize,
}

fn count_started(id: Option<u32>) {
    let mut ours = lock(&OURS);
    ours.ids.extend(id.map(|id| (id, None)));
    ours.starting -= 1;
    STARTED.notify_all();
}

type Work = Box<dyn FnOnce() + Send>;

/// Starts a thread of our own. `work` must not unwind.
///
/// Unlike one from `std::thread`, it takes none of the program's signals, and starts without the program's
/// allocator or the loader's lock.
pub(crate) fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // Never dropped: the thread's destructors allocate as ours too.
        own_code::adopt_thread();
        let _unwatched = super::race_detector::Unwatched::new();
        count_started(Some(id()));
        // SAFETY: `spawn` leaked this box for us.
        unsafe { Box::from_raw(work.cast::<Work>())() };
        for (_, ended) in lock(&OURS)
            .ids
            .iter_mut()
            .filter(|&&mut (thread, _)| thread == id())
        {
            *ended = Some(Instant::now());
        }
        ptr::null_mut()
    }

    let name = CString::new(name)?;
    let work: *mut Work = Box::into_raw(Box::new(Box::new(move || {
        // SAFETY: the name is a C string.
        unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
        work();
    })));
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    lock(&OURS).starting += 1;
    // SAFETY: each value is initialised by the first call that gets it. The thread inherits the full mask.
    let error = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(
            attributes.as_mut_ptr(),
            STACK_BYTES + super::loader::thread_overhead_bytes(),
        );
        let error =
            libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), run, work.cast());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        error
    };
    if error != 0 {
        count_started(None);
        // SAFETY: no thread took the box.
        drop(unsafe { Box::from_raw(work) });
        return Err(io::Error::from_raw_os_error(error));
    }
    Ok(())
}

/// Runs `work` on a thread with a table of descriptors of its own, which the threads that it starts share.
/// The program can then neither see nor close what they open. Before Linux 5.9, the table stays the program's.
pub(crate) fn with_private_descriptors<T: Send + 'static>(
    holds_stderr: bool,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let outcome = Arc::new((Mutex::new(None), Condvar::new()));
    let reply = outcome.clone();
    spawn("heapline-start", move || {
        leave_descriptors(holds_stderr);
        let result = work();
        *lock(&reply.0) = Some(result);
        reply.1.notify_one();
    })?;
    let mut result = lock(&outcome.0);
    loop {
        match result.take() {
            Some(result) => return result,
            None => result = wait(&outcome.1, result, Duration::MAX),
        }
    }
}

fn leave_descriptors(holds_stderr: bool) {
    // SAFETY: only copies are closed, which nobody owns.
    unsafe {
        if libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_UNSHARE,
        ) != 0
        {
            return;
        }
        for standard in 0..3 - i32::from(holds_stderr) {
            libc::close(standard);
        }
        // The standard numbers stay taken, or a warning could be written to our socket.
        while (0..2).contains(&libc::open(c"/dev/null".as_ptr(), libc::O_RDWR)) {}
    }
}

pub(crate) fn id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The kernel's number for the clock of a thread's processor time.
pub(super) fn cpu_clock(thread: u32) -> libc::clockid_t {
    !thread.cast_signed() << 3 | 6
}

/// The processor time that one of this process's threads has used.
pub(crate) fn cpu_time(thread: u32) -> Option<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is a valid place for the answer.
    (unsafe { libc::clock_gettime(cpu_clock(thread), &raw mut time) } == 0)
        .then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

pub(super) fn is_main() -> bool {
    id() == std::process::id()
}

/// The folder that lists a process's threads.
pub(super) fn folder(process: Process) -> io::Result<fs::File> {
    fs::File::open(format!("{}/task", process.folder()))
}

/// Visits the id of every thread, ours included.
pub(super) fn for_each(process: Process, visit: impl FnMut(u32)) -> io::Result<()> {
    each_number(&folder(process)?, visit)
}

/// Visits the names in a folder that are numbers. Unlike `read_dir`, this calls no allocator.
pub(super) fn each_number(mut folder: &fs::File, mut visit: impl FnMut(u32)) -> io::Result<()> {
    const LENGTH_AT: usize = offset_of!(libc::dirent64, d_reclen);
    const NAME_AT: usize = offset_of!(libc::dirent64, d_name);
    let mut buffer = [0u8; 4096];
    folder.rewind()?;
    loop {
        // SAFETY: the length is that of the buffer.
        let filled = unsafe {
            libc::syscall(
                libc::SYS_getdents64,
                folder.as_raw_fd(),
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        };
        let filled = usize::try_from(filled).map_err(|_| io::Error::last_os_error())?;
        if filled == 0 {
            return Ok(());
        }
        let mut entries = &buffer[..filled];
        while let Some(&[low, high]) = entries.get(LENGTH_AT..LENGTH_AT + 2)
            && let Some(entry) = entries.split_off(..usize::from(u16::from_ne_bytes([low, high])))
            && let Some(name) = entry.get(NAME_AT..)
        {
            let name = CStr::from_bytes_until_nul(name).unwrap_or_default();
            if let Some(thread) = name.to_str().ok().and_then(|name| name.parse().ok()) {
                visit(thread);
            }
        }
    }
}

/// The ids of the program's own threads.
pub(crate) fn of_program() -> io::Result<Vec<u32>> {
    let mut threads = Vec::new();
    for_each(Process::This, |thread| threads.push(thread))?;
    let ours = our_threads();
    threads.retain(|&thread| ours.ids.iter().all(|&(id, _)| id != thread));
    Ok(threads)
}

pub(super) fn of_sdk() -> Vec<u32> {
    our_threads().ids.iter().map(|&(id, _)| id).collect()
}

pub(super) fn is_ours(thread: u32) -> bool {
    our_threads().ids.iter().any(|&(id, _)| id == thread)
}

fn our_threads() -> MutexGuard<'static, Ours> {
    let mut ours = lock(&OURS);
    while ours.starting > 0 {
        ours = wait(&STARTED, ours, Duration::MAX);
    }
    ours.ids
        .retain(|(_, ended)| ended.is_none_or(|ended| ended.elapsed() < ENDING));
    ours
}

/// The calling thread's name. While it `is_ending`, only the kernel can be asked.
pub(crate) fn name(is_ending: bool) -> Option<String> {
    if is_main() {
        return Some("main".into());
    }
    let mut buffer = [0u8; KERNEL_NAME_BYTES + 1];
    // SAFETY: the buffer has the length that the kernel fills.
    unsafe { libc::prctl(libc::PR_GET_NAME, buffer.as_mut_ptr()) };
    let short = CStr::from_bytes_until_nul(&buffer).ok()?;
    let whole = (short.count_bytes() == KERNEL_NAME_BYTES && !is_ending)
        .then(process::rust_thread_name)
        .flatten();
    whole.or_else(|| Some(short.to_string_lossy().into_owned()))
}

/// Another thread's name, as far as the kernel knows it.
pub(crate) fn name_of(process: Process, thread: u32) -> Option<String> {
    if thread == process.id() {
        return Some("main".into());
    }
    let name = fs::read(format!("{}/task/{thread}/comm", process.folder())).ok()?;
    Some(
        String::from_utf8_lossy(&name)
            .trim_end_matches('\n')
            .to_owned(),
    )
}

/// Calls `callback` when this thread ends, after the destructors of its thread-locals.
pub(crate) fn at_exit(callback: fn()) {
    extern "C" fn destructor(callback: *mut c_void) {
        // SAFETY: the key only ever holds a `fn()`.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(callback)() };
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is a valid place for the answer.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
        // SAFETY: the key is never deleted.
        unsafe { libc::pthread_setspecific(key, callback as *const c_void) };
    }
}
