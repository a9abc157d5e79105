//! Finds the object at an address where the C library will not: before glibc 2.35, on musl, and in a static program.
//!
//! `dl_iterate_phdr` holds a lock while it calls back, and a callback may wait for the thread that is allocating, as
//! Python's do. So the objects that stay are listed once, and the loader's own list is searched for the others, unlocked.
//! Any record but the one that is sought may be freed meanwhile, so the search reads only copies. Its answer is kept
//! until the list changes.

use super::{
    changes::{Changes, Stamp},
    copier::Copier,
    object::{Found, LinkMap},
};
use crate::{platform::linux::cpu, stack::mix};
use std::{
    iter,
    mem::offset_of,
    ops::Range,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// A list that is being changed can seem to go round in a circle.
const MAX_RECORDS: usize = 1 << 16;
const MAX_ATTEMPTS: usize = 16;

static START: OnceLock<Start> = OnceLock::new();
/// Each has an [`Answer`]'s three words and its seal. The seal also exposes one that two threads have written at once.
static ANSWERS: [[AtomicU64; 4]; 256] = [const { [const { AtomicU64::new(0) }; _] }; _];

struct Start {
    permanent: Vec<Found>,
    /// `None` if there is no loader, or a sandbox does not let us copy.
    list: Option<List>,
}

// SAFETY: its pointers are to what stays loaded, and is only read.
unsafe impl Send for Start {}
// SAFETY: likewise.
unsafe impl Sync for Start {}

pub(super) fn init() {
    START.get_or_init(|| {
        let (mut permanent, mut count, mut for_debuggers) = (Vec::new(), 0, None);
        super::each_permanent(|bias, headers, path| {
            let path = match path.is_empty() {
                _ if permanent.is_empty() => {
                    for_debuggers = told_to_debuggers(bias, headers);
                    c""
                }
                true => c"linux-vdso.so.1",
                false => path,
            };
            let record = Box::leak(Box::new(LinkMap::unlisted(bias, path)));
            count += 1;
            permanent.extend(Found::describing(record, bias, headers));
        });
        let list = for_debuggers.filter(|_| Copier::is_allowed());
        // SAFETY: the address is from the loader, and the objects stay.
        let list = list.and_then(|address| unsafe { List::new(address, count) });
        Start { permanent, list }
    });
}

pub(super) fn find(address: u64) -> Option<Found> {
    let Start { permanent, list } = START.get()?;
    if let Some(found) = permanent.iter().find(|it| it.range().contains(&address)) {
        return Some(*found);
    }
    let list = list.as_ref()?;
    let answer = Answer::recall(address, list.changes.stamp()).or_else(|| list.search(address))?;
    // SAFETY: the record is that of the library at the address, which the caller keeps loaded.
    unsafe { describe(answer.record?) }
}

/// The loader's `struct r_debug`, which the program's dynamic section leads to.
fn told_to_debuggers(bias: u64, headers: &[libc::Elf64_Phdr]) -> Option<u64> {
    const FOR_DEBUGGERS: u64 = 21;
    let section = headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
    // SAFETY: the section is loaded.
    let word = |address| unsafe { cpu::load(address) };
    let entry = (bias + section.p_vaddr..)
        .step_by(16)
        .take(section.p_memsz as usize / 16)
        .find(|&entry| word(entry) == FOR_DEBUGGERS)?;
    Some(word(entry + 8)).filter(|&address| address != 0)
}

/// # Safety
/// The record is that of a library which stays loaded, and whose bias is readable.
unsafe fn describe(record: u64) -> Option<Found> {
    // SAFETY: the caller vouches for both.
    unsafe {
        let record = &*ptr::with_exposed_provenance::<LinkMap>(record as usize);
        Found::describing(record, record.bias, record.headers()?)
    }
}

struct List {
    /// The record of the last permanent object, which the others follow.
    anchor: u64,
    changes: Changes,
}

impl List {
    /// # Safety
    /// The loader's `struct r_debug` is at this address. The first `permanent` objects stay.
    unsafe fn new(for_debuggers: u64, permanent: usize) -> Option<Self> {
        // SAFETY: no more records are read than there are objects that stay.
        unsafe {
            let first = Some(cpu::load(for_debuggers + 8)).filter(|&first| first != 0);
            let next = |record: &u64| {
                Some(cpu::load(record + offset_of!(LinkMap, next) as u64)).filter(|&it| it != 0)
            };
            Some(Self {
                anchor: iter::successors(first, next).take(permanent).last()?,
                changes: Changes::new(for_debuggers),
            })
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, address: u64) -> Option<Answer> {
        let copier = Copier::new()?;
        for _ in 0..MAX_ATTEMPTS {
            let stamp = self.changes.stamp();
            let Some(answer) = self.walk(address, &copier) else {
                continue;
            };
            let is_unchanged = self.changes.stamp() == stamp;
            if is_unchanged && stamp.is_settled {
                answer.keep(stamp);
            }
            // Records that were freed and used again can lead past a library.
            if is_unchanged || answer.record.is_some() {
                return Some(answer);
            }
        }
        None
    }

    /// `None` if the walk breaks off, at a library that is unloaded meanwhile.
    fn walk(&self, address: u64, copier: &Copier) -> Option<Answer> {
        let (mut last, mut gap) = (Record::copy(self.anchor, copier)?, 0..u64::MAX);
        for _ in 0..MAX_RECORDS {
            if last.next == 0 {
                return Some(Answer {
                    range: gap,
                    record: None,
                });
            }
            let record = last.following(copier)?;
            // Linkers put the code between the headers and the dynamic section.
            if record.dynamic <= address {
                gap.start = gap.start.max(record.dynamic);
            } else if address < record.bias {
                gap.end = gap.end.min(record.bias);
            } else {
                let has_headers = record.bias.is_multiple_of(4096)
                    && copier.words(record.bias).is_some_and(is_elf);
                // What had been freed when it was copied is not in the list now, or not with the same contents.
                let again = Record::copy(last.address, copier)?.following(copier)?;
                (again.identity() == record.identity()).then_some(())?;
                // SAFETY: the library is mapped around the address, and so is the one that the caller keeps loaded.
                let found = has_headers.then(|| unsafe { describe(record.address) });
                match found.flatten().map(|found| found.range()) {
                    Some(range) if range.contains(&address) => {
                        let record = Some(record.address);
                        return Some(Answer { range, record });
                    }
                    _ => {
                        gap = gap.start.max(address & !4095)
                            ..gap.end.min((address | 4095).saturating_add(1))
                    }
                }
            }
            last = record;
        }
        None
    }
}

fn is_elf([word]: [u64; 1]) -> bool {
    word.to_le_bytes().starts_with(b"\x7fELF")
}

/// A copy of one of the loader's records, or of what has taken the place of one that it has just freed.
struct Record {
    address: u64,
    bias: u64,
    dynamic: u64,
    next: u64,
    previous: u64,
}

impl Record {
    fn copy(address: u64, copier: &Copier) -> Option<Self> {
        let words = copier.words::<{ size_of::<LinkMap>() / 8 }>(address)?;
        Some(Self {
            address,
            bias: words[offset_of!(LinkMap, bias) / 8],
            dynamic: words[offset_of!(LinkMap, dynamic) / 8],
            next: words[offset_of!(LinkMap, next) / 8],
            previous: words[offset_of!(LinkMap, previous) / 8],
        })
    }

    fn following(&self, copier: &Copier) -> Option<Self> {
        Self::copy(self.next, copier).filter(|next| next.previous == self.address)
    }

    fn identity(&self) -> [u64; 3] {
        [self.address, self.bias, self.dynamic]
    }
}

/// A library's code with its record, or a stretch in which there is no library. Code that is compiled at run time would
/// otherwise cost a search for each frame.
struct Answer {
    range: Range<u64>,
    record: Option<u64>,
}

impl Answer {
    fn recall(address: u64, stamp: Stamp) -> Option<Self> {
        let mut answers = ANSWERS.iter().map_while(|slot| Self::in_slot(slot, stamp));
        answers.find(|answer| answer.range.contains(&address))
    }

    /// Those of the present stamp come first.
    fn keep(&self, stamp: Stamp) {
        let outdated = (ANSWERS.iter()).find(|slot| Self::in_slot(slot, stamp).is_none());
        let slot = outdated.unwrap_or(&ANSWERS[cpu::cycles() as usize / 64 % ANSWERS.len()]);
        let [start, end, record] = [self.range.start, self.range.end, self.record.unwrap_or(0)];
        let words = [start, end, record, seal([start, end, record], stamp)];
        iter::zip(slot, words).for_each(|(place, word)| place.store(word, Relaxed));
    }

    fn in_slot(slot: &[AtomicU64; 4], stamp: Stamp) -> Option<Self> {
        let [start, end, record, its_seal] = slot.each_ref().map(|word| word.load(Relaxed));
        (its_seal == seal([start, end, record], stamp)).then_some(Self {
            range: start..end,
            record: (record != 0).then_some(record),
        })
    }
}

fn seal(words: [u64; 3], stamp: Stamp) -> u64 {
    words.into_iter().fold(stamp.hash, mix)
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;
    use std::{
        ffi::{CStr, c_void},
        sync::atomic::AtomicBool,
        thread,
    };

    /// Visits a function of the library while that is loaded, and the loader's own account of where the library starts.
    fn with_library(name: &CStr, function: &CStr, visit: impl FnOnce(u64, u64)) {
        // SAFETY: these libraries are glibc's own, and the calls have valid places for their answers.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
            let address: *mut c_void = libc::dlsym(library, function.as_ptr());
            let mut info = std::mem::zeroed();
            assert!(libc::dladdr(address, &raw mut info) != 0);
            visit(address.addr() as u64, info.dli_fbase.addr() as u64);
            libc::dlclose(library);
        }
    }

    #[test]
    fn libraries_are_found_while_others_come_and_go_and_answers_last_until_then() {
        init();
        let list = START.get().unwrap().list.as_ref().unwrap();
        let (is_done, outside) = (AtomicBool::new(false), Box::new(0u8));
        let outside = ptr::from_ref(&*outside).addr() as u64;
        let check = |address, start| {
            let found = find(address).expect("a library");
            assert!(found.range().contains(&address) && found.bias() == start);
            assert!(find(outside).is_none());
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    with_library(c"libBrokenLocale.so.1", c"__ctype_get_mb_cur_max", check);
                }
            });
            let work = scope.spawn(|| {
                for _ in 0..300 {
                    with_library(c"libresolv.so.2", c"ns_initparse", check);
                }
            });
            let outcome = work.join();
            is_done.store(true, Relaxed);
            outcome.unwrap();
        });
        let mut recalled = None;
        // Another test may load a library meanwhile.
        for _ in 0..20 {
            with_library(c"libresolv.so.2", c"ns_initparse", |address, _| {
                find(address);
                let answer = Answer::recall(address, list.changes.stamp());
                recalled = recalled.or(answer.map(|_| address));
            });
        }
        let answer = Answer::recall(recalled.expect("a kept answer"), list.changes.stamp());
        assert!(answer.is_none());
    }
}
