//! Finds the object at an address where the C library will not: before glibc 2.35, on musl, and in a static program.
//!
//! `dl_iterate_phdr` holds a lock while it calls back, and a callback may wait for the thread that is allocating, as
//! Python's do. So the objects that stay are listed once, and the loader's own list is read for the others, unlocked.
#![allow(unsafe_code)]

use super::{
    cpu,
    loader::{self, Found, LinkMap},
    unwind::is_readable,
};
use crate::stack::mix;
use std::{
    ffi::CStr,
    iter,
    mem::offset_of,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// A list that is being changed can seem to go round in a circle.
const MAX_RECORDS: usize = 1 << 16;
const MAX_ATTEMPTS: usize = 8;
const HINT_SHIFT: u32 = 18;

static START: OnceLock<Start> = OnceLock::new();
/// The record that was last found for each stretch of code.
static HINTS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

/// The record that was last seen to end the list, and a hash of that with each page that no library had then. Code that
/// is compiled at run time would otherwise cost a walk for each frame.
static END: AtomicU64 = AtomicU64::new(0);
static MISSES: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

struct Start {
    permanent: Vec<Found>,
    /// The loader's record of the last of those; 0 if there is no loader.
    last_record: u64,
}

// SAFETY: its pointers are to what stays loaded, and is only read.
unsafe impl Send for Start {}
// SAFETY: likewise.
unsafe impl Sync for Start {}

pub(super) fn init() {
    START.get_or_init(|| {
        let (mut permanent, mut biases, mut first_record) = (Vec::new(), Vec::new(), 0);
        loader::each_permanent(|bias, headers, path| {
            let path = match path.is_empty() {
                _ if permanent.is_empty() => {
                    first_record = first_record_of(bias, headers).unwrap_or(0);
                    c""
                }
                true => c"linux-vdso.so.1",
                false => path,
            };
            let record = Box::leak(Box::new(LinkMap::new(bias, path)));
            biases.push(bias);
            permanent.extend(Found::describing(record, bias, headers));
        });
        let is_permanent = |record: &Record| biases.contains(&record.bias);
        let records = iter::successors(Record::read(first_record), Record::following);
        let last = records
            .take(permanent.len())
            .take_while(is_permanent)
            .last();
        Start {
            last_record: last.map_or(0, |record| record.address),
            permanent,
        }
    });
}

/// The loader tells debuggers of its list through the program's dynamic section.
fn first_record_of(bias: u64, headers: &[libc::Elf64_Phdr]) -> Option<u64> {
    const FOR_DEBUGGERS: u64 = 21;
    let section = headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
    // SAFETY: the section is loaded, and that entry is null or leads to a version and the list.
    unsafe {
        let entry = (bias + section.p_vaddr..)
            .step_by(16)
            .take(section.p_memsz as usize / 16)
            .find(|&entry| cpu::load(entry) == FOR_DEBUGGERS)?;
        let for_debuggers = cpu::load(entry + 8);
        (for_debuggers != 0).then(|| cpu::load(for_debuggers + 8))
    }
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
    fn read(address: u64) -> Option<Self> {
        let last = address.checked_add(size_of::<LinkMap>() as u64 - 8)?;
        let is_there = address != 0
            && address.is_multiple_of(8)
            && is_readable(address)
            && (last >> 12 == address >> 12 || is_readable(last));
        // SAFETY: the kernel has just read its pages.
        let word = |offset: usize| unsafe { cpu::load(address + offset as u64) };
        is_there.then(|| Self {
            address,
            bias: word(offset_of!(LinkMap, bias)),
            dynamic: word(offset_of!(LinkMap, dynamic)),
            next: word(offset_of!(LinkMap, next)),
            previous: word(offset_of!(LinkMap, previous)),
        })
    }

    fn following(&self) -> Option<Self> {
        Self::read(self.next).filter(|next| next.previous == self.address)
    }

    fn is_listed(&self) -> bool {
        Self::read(self.previous).is_some_and(|previous| previous.next == self.address)
    }

    /// Linkers put the code between the headers and the dynamic section. So no page is read of any library but the one
    /// that has the address, which the caller keeps loaded.
    fn describe_if_holding(&self, address: u64) -> Option<Found> {
        let holds = (self.bias..self.dynamic).contains(&address) && self.bias.is_multiple_of(4096);
        (holds && is_readable(self.bias)).then_some(())?;
        // SAFETY: the page is readable, and is of a library that stays.
        let headers = unsafe {
            loader::headers_in_first_page(ptr::with_exposed_provenance(self.bias as usize))
        }?;
        let is_its_own = |header: &libc::Elf64_Phdr| {
            header.p_type == libc::PT_DYNAMIC
                && self.bias.wrapping_add(header.p_vaddr) == self.dynamic
        };
        headers.iter().any(is_its_own).then_some(())?;
        Found::describing(
            ptr::with_exposed_provenance(self.address as usize),
            self.bias,
            headers,
        )
        .filter(|found| found.range().contains(&address))
    }
}

pub(super) fn find(address: u64) -> Option<Found> {
    let start = START.get()?;
    if let Some(found) = start
        .permanent
        .iter()
        .find(|it| it.range().contains(&address))
    {
        return Some(*found);
    }
    let hint = &HINTS[(address >> HINT_SHIFT) as usize % HINTS.len()];
    let hinted = Record::read(hint.load(Relaxed)).filter(Record::is_listed);
    if let Some(found) = hinted.and_then(|record| record.describe_if_holding(address)) {
        return Some(found);
    }
    let miss = &MISSES[(address >> 12) as usize % MISSES.len()];
    let miss_before = |end: &Record| mix(mix(mix(1, address >> 12), end.address), end.dynamic);
    // A library that is loaded later is listed later.
    let is_still_missed =
        |end: Record| end.next == 0 && miss.load(Relaxed) == miss_before(&end) && end.is_listed();
    if Record::read(END.load(Relaxed)).is_some_and(is_still_missed) {
        return None;
    }
    // The walk breaks off at a library that is unloaded meanwhile, and then begins again.
    for _ in 0..MAX_ATTEMPTS {
        let records = iter::successors(Some(Record::read(start.last_record)?), Record::following);
        for record in records.take(MAX_RECORDS) {
            if let Some(found) = record.describe_if_holding(address) {
                hint.store(record.address, Relaxed);
                return Some(found);
            } else if record.next == 0
                && (record.address == start.last_record || record.is_listed())
            {
                END.store(record.address, Relaxed);
                miss.store(miss_before(&record), Relaxed);
                return None;
            }
        }
    }
    None
}

impl LinkMap {
    fn new(bias: u64, path: &'static CStr) -> Self {
        Self {
            bias,
            path: path.as_ptr(),
            dynamic: 0,
            next: 0,
            previous: 0,
        }
    }
}
