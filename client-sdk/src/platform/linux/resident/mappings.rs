//! A process's list of mappings.

use super::bytes_of;
use crate::platform::linux::inspect::MapsLine;
use std::{
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    os::unix::fs::FileExt,
};

/// A wider hole before a mapping is an allocator's reservation, and no stack's guard.
const MAX_GUARD_BYTES: u64 = 1 << 20;
/// The usual limit of a system that has raised it.
const MAX_MAPPINGS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Mapping {
    pub addresses: Range<u64>,
    pub is_accessible: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    /// A file's path, a name in brackets, or nothing.
    pub name: String,
    pub sizes: Option<Sizes>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    pub resident_bytes: u64,
    pub anonymous_bytes: u64,
    pub huge_bytes: u64,
    pub swapped_bytes: u64,
    /// Its flags are those of a stack: it grows down, holds its own guard, or was mapped with `MAP_STACK`.
    pub is_marked_as_stack: bool,
}

/// Takes the folder of a process or thread.
pub(super) fn without_sizes(folder: &str) -> Option<Vec<Mapping>> {
    read(&format!("{folder}/maps"))
}

/// While the kernel counts a mapping's pages, the process can map and unmap nothing.
pub(super) fn with_sizes(folder: &str) -> Option<Vec<Mapping>> {
    read(&format!("{folder}/smaps"))
}

fn read(path: &str) -> Option<Vec<Mapping>> {
    let (mut file, mut line) = (BufReader::new(File::open(path).ok()?), Vec::new());
    let mut all = Vec::<Mapping>::new();
    while file.read_until(b'\n', &mut line).ok()? > 0 {
        let text = String::from_utf8_lossy(line.trim_ascii_end());
        if text.starts_with(|first: char| first.is_ascii_uppercase()) {
            all.last_mut()?.sizes.get_or_insert_default().read(&text);
        } else {
            let next = Mapping::from_heading(&text).filter(|_| all.len() < MAX_MAPPINGS)?;
            // A mapping that grows while the list is read may come again, and the later word counts.
            while all
                .pop_if(|last| last.addresses.end > next.addresses.start)
                .is_some()
            {}
            // The kernel's own page lies beyond the process's addresses.
            all.extend(Some(next).filter(|next| next.name != "[vsyscall]"));
        }
        line.clear();
    }
    // The list just stops when the process dies.
    (file.get_ref().read_at(&mut [0], 0).ok()? > 0).then_some(all)
}

impl Mapping {
    fn from_heading(line: &str) -> Option<Self> {
        let MapsLine {
            range,
            access,
            name,
            ..
        } = MapsLine::parse(line.as_bytes())?;
        Some(Self {
            addresses: range,
            is_accessible: !access.starts_with("---"),
            is_writable: access.contains('w'),
            is_executable: access.contains('x'),
            is_shared: access.ends_with('s'),
            name: String::from_utf8_lossy(name).into_owned(),
            sizes: None,
        })
    }

    pub fn length(&self) -> u64 {
        self.addresses.end.saturating_sub(self.addresses.start)
    }

    pub fn is_of_a_file(&self) -> bool {
        self.name.starts_with('/') && self.name != "/dev/zero"
    }

    pub fn may_hold_globals(&self) -> bool {
        self.is_of_a_file() && self.is_writable && !self.is_shared
    }

    pub fn is_guard(&self) -> bool {
        !self.is_accessible && !self.is_of_a_file() && self.length() <= MAX_GUARD_BYTES
    }
}

/// The file whose zeroed globals the last mapping may hold, and how far into them it begins. They follow the file's
/// last pages, in a few pieces if some have been given advice, and the kernel may have merged them with a neighbour.
pub(super) fn owner_of_globals(mappings: &[Mapping]) -> Option<(&Mapping, u64)> {
    const MAX_PIECES: usize = 8;
    let pairs = mappings.array_windows().rev().take(MAX_PIECES);
    let [file, _] = pairs
        .take_while(|[before, piece]| {
            piece.name.is_empty() && before.addresses.end == piece.addresses.start
        })
        .find(|[before, _]| before.may_hold_globals())?;
    Some((
        file,
        mappings
            .last()?
            .addresses
            .start
            .saturating_sub(file.addresses.end),
    ))
}

impl Sizes {
    fn read(&mut self, line: &str) {
        if let Some(bytes) = bytes_of(line, "Rss:") {
            self.resident_bytes = bytes;
        } else if let Some(bytes) = bytes_of(line, "Anonymous:") {
            self.anonymous_bytes = bytes;
        } else if let Some(bytes) = bytes_of(line, "AnonHugePages:") {
            self.huge_bytes = bytes;
        } else if let Some(bytes) = bytes_of(line, "Swap:") {
            self.swapped_bytes = bytes;
        } else if let Some(flags) = line.strip_prefix("VmFlags:") {
            self.is_marked_as_stack = flags
                .split(' ')
                .any(|flag| matches!(flag, "gd" | "gu" | "nh"));
        }
    }
}
