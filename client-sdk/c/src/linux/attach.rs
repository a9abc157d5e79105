//! What a thread of a running program does for `heapline attach`, once it has loaded this library.
//!
//! The command traces the thread, and talks to it at [`meeting`]s. It may die at any moment, and the thread then
//! finishes alone.

use super::{
    allocators::{inside, shared},
    exit, image, objects, preload, python,
};
use sdk::__c_library::{
    self as inner,
    allocators::messages::{Answer, Message, Order, Plan, Start, meeting},
    attached, linking,
};
use std::{
    os::fd::AsRawFd,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

const MAX_ORDER_BYTES: usize = 256 << 10;
/// These are rebound and not patched, so that the C library's own mappings stay out, as they do when we are preloaded.
const MAPPING_CALLS: [&str; 6] = [
    "munmap",
    "mremap",
    "mprotect",
    "pkey_mprotect",
    "mmap",
    "mmap64",
];

static HAS_MOVED_IN: AtomicBool = AtomicBool::new(false);
static PKEY_MPROTECT: OnceLock<usize> = OnceLock::new();
/// Stubs are never unmapped, since a thread may be in one, so each plan's are made once.
static STUBS: Mutex<Vec<(Plan, Vec<usize>)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
pub extern "C" fn heapline_attach() {
    if !preload::is_in_charge() && !HAS_MOVED_IN.swap(true, Relaxed) {
        move_in();
    }
    let _own = inner::own_code();
    let mut bytes = vec![0u8; MAX_ORDER_BYTES];
    meet(meeting::ORDER, bytes.as_mut_ptr(), bytes.len());
    let order = bytes.split_first_chunk().and_then(|(length, rest)| {
        let length = Some(usize::from_ne_bytes(*length)).filter(|&length| length > 0)?;
        Order::decode(rest.get(..length)?).ok()
    });
    match &order {
        Some(
            order @ Order {
                start: Some(start), ..
            },
        ) => begin(order, start),
        Some(order) => attached::end(order, |answer| {
            if !answer.is_taken {
                watch_mappings(false);
                inner::waits::unwatch();
            }
            tell(&answer);
        }),
        None => {}
    }
}

/// Nothing of this library is running yet, on any thread.
fn move_in() {
    extern "C" fn in_forked_child() {
        let _errno = super::SavedErrno::new();
        inner::leave_parent();
        // The child can then be attached to in its turn.
        // SAFETY: a child has one thread, which is in `fork`.
        unsafe { image::restore() };
    }
    inner::list_modules();
    // A child starts from the image, with the hooks still in place.
    inner::waits::find_originals();
    let mut objects = objects::all().into_iter();
    if let Some(library) = objects.find(|object| object.is_this_library()) {
        // SAFETY: no other thread knows of this library, and the SDK has not allocated for itself.
        unsafe { image::keep(&library) };
    }
    // SAFETY: the handler is safe to call after any fork.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    exit::stop_at_exit();
}

fn begin(order: &Order, start: &Start) {
    let Some(targets) = stubs_for(&start.plans) else {
        return tell(&Answer {
            refusal: Some("the system allows no new code in it".into()),
            ..Answer::default()
        });
    };
    if !preload::is_in_charge() {
        python::look_for_runtimes();
    }
    match attached::begin(order, start) {
        Ok(ledger) => {
            watch_mappings(true);
            if python::has_hook() {
                attached::note_blind_spot(
                    inner::BlindSpotKind::OtherAllocator,
                    "Python's allocator had a hook, such as tracemalloc's. If that was stopped during the run, objects \
                     went unseen, and freed ones look like leaks. Start Python with heapline run or record.",
                );
            }
            tell(&Answer {
                ledger: ledger.as_raw_fd(),
                targets,
                ..Answer::default()
            });
        }
        Err(answer) => tell(&answer),
    }
}

fn stubs_for(plans: &[Plan]) -> Option<Vec<u64>> {
    let (mut made, mut targets) = (STUBS.lock().ok()?, Vec::new());
    for plan in plans {
        if made.iter().all(|(earlier, _)| earlier != plan) {
            made.push((plan.clone(), inside::prepare(plan)?));
        }
        let (_, stubs) = made.iter().find(|(earlier, _)| earlier == plan)?;
        targets.extend(stubs.iter().map(|&stub| stub as u64));
    }
    Some(targets)
}

/// The C library's, or ours if that is too old to have it.
fn find_pkey_mprotect() -> usize {
    let mut found = (super::mmap::pkey_mprotect as *const ()).addr();
    linking::each_object(|object| {
        if let Some(symbol) = object.symbol("pkey_mprotect").filter(|_| object.is_glibc()) {
            found = symbol.address;
        }
    });
    found
}

/// Sends the program's calls that map memory to our hooks, or back to the C library.
fn watch_mappings(is_wanted: bool) {
    let Some(next) = super::next::next() else {
        return;
    };
    let originals = [
        next.munmap as usize,
        next.mremap as usize,
        next.mprotect as usize,
        *PKEY_MPROTECT.get_or_init(find_pkey_mprotect),
        next.mmap as usize,
        next.mmap as usize,
    ];
    let mut hooks = originals;
    linking::each_object(|object| {
        for (name, hook) in MAPPING_CALLS
            .iter()
            .zip(&mut hooks)
            .filter(|_| shared::is_ours(object))
        {
            *hook = object.symbol(name).map_or(*hook, |symbol| symbol.address);
        }
    });
    let change = |(original, hook)| {
        if is_wanted {
            (original, hook)
        } else {
            (hook, original)
        }
    };
    let changes = Vec::from_iter(originals.into_iter().zip(hooks).map(change));
    linking::each_object(|object| {
        if object.is_glibc() {
            let symbols = MAPPING_CALLS
                .iter()
                .zip(&changes)
                .filter_map(|(name, &(old, new))| {
                    Some((
                        object.symbol(name).filter(|symbol| symbol.address == old)?,
                        new,
                    ))
                });
            // SAFETY: each hook passes its call on to the function that it replaces, and this library stays loaded.
            unsafe { object.redefine(symbols) };
        }
    });
    // SAFETY: as for the symbols.
    unsafe {
        linking::rebind(&changes, |object, _| {
            !shared::is_ours(object) && !object.is_the_loader()
        })
    };
}

fn tell(answer: &Answer) {
    let mut bytes = answer.encode_to_vec();
    meet(meeting::ANSWER, bytes.as_mut_ptr(), bytes.len());
}

fn meet(purpose: u64, bytes: *mut u8, length: usize) {
    // SAFETY: the kernel ignores the arguments, and the command touches only these bytes.
    unsafe { libc::syscall(libc::SYS_getpid, purpose, bytes, length) };
}
