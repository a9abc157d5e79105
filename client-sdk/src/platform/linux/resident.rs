//! What the process's resident anonymous memory consists of, by the kernel's account.

use super::{Process, threads};
use crate::platform::{AnonymousMemory, process};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    ops::Range,
};

/// A wider hole before a mapping is an allocator's reservation, and no stack's guard.
const MAX_GUARD_BYTES: usize = 1 << 20;

impl Process {
    pub(super) fn folder(self) -> String {
        match self {
            Self::This => "/proc/self".into(),
            Self::Other(id) => format!("/proc/{id}"),
        }
    }

    /// The folder of a thread that still has the process's memory, as an ended main thread has not, and its `statm`.
    fn living_folder(self) -> Option<(String, (u64, u64))> {
        let through = |folder: String| {
            process::read_statm(&folder)
                .filter(|&(resident, _)| resident > 0)
                .map(|sizes| (folder, sizes))
        };
        through(self.folder()).or_else(|| {
            let mut found = None;
            threads::for_each(self, |thread| {
                found = found
                    .take()
                    .or_else(|| through(format!("{}/task/{thread}", self.folder())))
            })
            .ok()?;
            found
        })
    }
}

/// The resident set, and the part of it that is files or shared.
pub(crate) fn resident_and_shared_bytes(process: Process) -> Option<(u64, u64)> {
    Some(process.living_folder()?.1)
}

/// All of the resident anonymous memory, which is cheap to ask for.
pub(crate) fn anonymous_bytes(process: Process) -> Option<u64> {
    resident_and_shared_bytes(process).map(|(resident, shared)| resident.saturating_sub(shared))
}

/// The highest that the whole resident set has been since the last `exec`.
pub(crate) fn peak_bytes(process: Process) -> Option<u64> {
    let status = fs::read(process.living_folder()?.0 + "/status").ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| bytes_of(line, "VmHWM:"))
}

fn bytes_of(line: &str, field: &str) -> Option<u64> {
    let kibibytes = line.strip_prefix(field)?.strip_suffix("kB")?;
    Some(kibibytes.trim().parse::<u64>().ok()? * 1024)
}

#[derive(Default)]
struct Mapping {
    addresses: Range<usize>,
    is_accessible: bool,
    /// And private, as a file's globals are.
    is_writable: bool,
    /// A file's path, a name in brackets, or nothing.
    name: String,
    anonymous_bytes: u64,
    huge_bytes: u64,
    /// Its flags are those of a stack: it grows down, holds its own guard, or was mapped with `MAP_STACK`.
    is_marked_as_stack: bool,
}

impl Mapping {
    fn from_heading(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let address = |hex| usize::from_str_radix(hex, 16).ok();
        Some(Self {
            addresses: address(start)?..address(end)?,
            is_accessible: !access.starts_with("---"),
            is_writable: access.contains('w') && access.ends_with('p'),
            name: fields.nth(3).unwrap_or_default().trim().to_owned(),
            ..Self::default()
        })
    }

    fn read_detail(&mut self, line: &str) {
        if let Some(bytes) = bytes_of(line, "Anonymous:") {
            self.anonymous_bytes = bytes;
        } else if let Some(bytes) = bytes_of(line, "AnonHugePages:") {
            self.huge_bytes = bytes;
        } else if let Some(flags) = line.strip_prefix("VmFlags:") {
            self.is_marked_as_stack = flags
                .split(' ')
                .any(|flag| matches!(flag, "gd" | "gu" | "nh"));
        }
    }

    fn is_of_a_file(&self) -> bool {
        self.name.starts_with('/') && self.name != "/dev/zero"
    }

    fn is_guard(&self) -> bool {
        !self.is_accessible && !self.is_of_a_file() && self.addresses.len() <= MAX_GUARD_BYTES
    }
}

/// Sorts the memory by its mappings, leaving out those that start at an address that `is_ours`. The kernel walks
/// the page tables for it, which takes milliseconds a GiB.
pub(crate) fn survey(process: Process, is_ours: impl Fn(usize) -> bool) -> Option<AnonymousMemory> {
    let (mut stack_pointers, mut found) = (Vec::new(), AnonymousMemory::default());
    threads::for_each(process, |thread| {
        found.threads += 1;
        stack_pointers.extend(stack_pointer_of(process, thread));
    })
    .ok()?;
    let (mut before, mut current) = (Mapping::default(), Mapping::default());
    let mut thread_local_bytes = 0;

    let mut lines =
        BufReader::new(File::open(process.living_folder()?.0 + "/smaps").ok()?).split(b'\n');
    loop {
        let line = lines.next().transpose().ok()?;
        let line = line.as_deref().map(String::from_utf8_lossy);
        let next = line.as_deref().and_then(Mapping::from_heading);
        if let (Some(line), None) = (&line, &next) {
            current.read_detail(line);
            continue;
        }
        let is_adjacent = before.addresses.end == current.addresses.start;
        let is_stack = current.is_marked_as_stack
            || is_adjacent && before.is_guard()
            || stack_pointers
                .iter()
                .any(|at| current.addresses.contains(at));
        // A program's zeroed globals follow its file's last pages. The kernel may have merged them with a neighbour.
        let zeroed = (before.is_of_a_file() && before.is_writable && before.name != current.name)
            .then(|| Globals::of(&before.name));
        thread_local_bytes += zeroed.map_or(0, |globals| globals.thread_local_bytes);
        let innocent = match zeroed {
            _ if is_stack || current.is_of_a_file() => current.anonymous_bytes,
            Some(globals) if is_adjacent => current.anonymous_bytes.min(globals.zeroed_bytes),
            _ => 0,
        };
        if !is_ours(current.addresses.start) {
            let other = current.anonymous_bytes - innocent;
            found.stack_and_global_bytes += innocent;
            found.other_bytes += other;
            found.huge_bytes += current.huge_bytes.min(other);
        }
        let Some(next) = next else { break };
        before = std::mem::replace(&mut current, next);
    }
    // The main thread's thread-locals lie in a mapping like any other.
    let thread_locals = thread_local_bytes.min(found.other_bytes);
    found.other_bytes -= thread_locals;
    found.stack_and_global_bytes += thread_locals;
    Some(found)
}

/// The thread's stack pointer; `None` while the thread is running.
fn stack_pointer_of(process: Process, thread: u32) -> Option<usize> {
    let call = fs::read_to_string(format!("{}/task/{thread}/syscall", process.folder())).ok()?;
    usize::from_str_radix(call.rsplit(' ').nth(1)?.strip_prefix("0x")?, 16).ok()
}

/// The memory that an executable or library asks for beyond what its file holds.
#[derive(Clone, Copy, Default)]
struct Globals {
    zeroed_bytes: u64,
    thread_local_bytes: u64,
}

impl Globals {
    fn of(path: &str) -> Self {
        let mut head = Vec::new();
        // Opening a device could have effects.
        let read = fs::metadata(path).and_then(|file| match file.is_file() {
            true => File::open(path)?.take(4096).read_to_end(&mut head),
            false => Ok(0),
        });
        match read {
            Ok(_) => Self::from_elf(&head).unwrap_or_default(),
            // A file that has been deleted gets the benefit of the doubt.
            Err(_) => Self {
                zeroed_bytes: u64::MAX,
                thread_local_bytes: 0,
            },
        }
    }

    fn from_elf(head: &[u8]) -> Option<Self> {
        use libc::{Elf64_Ehdr, Elf64_Phdr};
        use std::mem::offset_of;
        let word =
            |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        head.starts_with(b"\x7fELF").then_some(())?;
        let count = word(head, offset_of!(Elf64_Ehdr, e_phnum))? as u16;
        let headers = head.get(word(head, offset_of!(Elf64_Ehdr, e_phoff))? as usize..)?;
        let mut globals = Self::default();
        for header in headers.chunks(size_of::<Elf64_Phdr>()).take(count.into()) {
            let in_memory = word(header, offset_of!(Elf64_Phdr, p_memsz))?;
            let in_file = word(header, offset_of!(Elf64_Phdr, p_filesz))?;
            match word(header, offset_of!(Elf64_Phdr, p_type))? as u32 {
                libc::PT_LOAD => globals.zeroed_bytes = in_memory.saturating_sub(in_file),
                libc::PT_TLS => globals.thread_local_bytes = in_memory.min(u32::MAX.into()),
                _ => {}
            }
        }
        Some(globals)
    }
}
