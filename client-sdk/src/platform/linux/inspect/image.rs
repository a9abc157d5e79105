//! An executable or library as a process has mapped it: what names it, and how to step out of its functions.
#![allow(unsafe_code)]

use super::{
    Mapping, Process,
    elf::{self, Segments, field},
};
use crate::platform::linux::{
    cpu::Registers,
    perf::now_ns,
    unwind::{
        rule_from_code,
        walk::{CopiedEntry, Rule},
    },
};
use heapline_proto::v1::Module;
use rustc_hash::FxHashMap;
use std::{
    cell::OnceCell,
    fs::{self, File, Metadata},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

const MAX_CACHED_RULES: usize = 1 << 16;
const MAX_ENTRY_BYTES: u32 = 1 << 18;

enum Tables {
    InFile(File),
    /// The segment that holds them, and its address.
    Copied(Vec<u8>, u64),
}

pub(crate) struct Image {
    pub module: Module,
    pub(super) segments: Segments,
    tables: Tables,
    /// `.eh_frame_hdr`, which lists the functions by address.
    index: OnceCell<Vec<u8>>,
    rules: FxHashMap<u64, Option<Rule>>,
}

impl Image {
    /// From the mapped file, if that can be found and has not changed since `seen_ns`.
    pub fn from_file(process: Process, mapping: &Mapping, seen_ns: u64) -> Option<Self> {
        if mapping.is_vdso() {
            // Ours is the same, and outlives the process.
            // SAFETY: the call has no preconditions.
            let ours = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
            let mut image = Self::copy(Path::new("/proc/thread-self"), ours, mapping)?;
            image.module.path = "linux-vdso.so.1".into();
            return Some(image);
        }
        let age = Duration::from_nanos(now_ns().saturating_sub(seen_ns));
        let seen = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .ok()?
            .saturating_sub(age);
        let (path, status) = find_file(process, mapping).filter(|(_, status)| {
            (status.ctime(), status.ctime_nsec())
                <= (seen.as_secs() as i64, seen.subsec_nanos().into())
        })?;
        // The path may lead elsewhere by now, and opening a pipe would wait.
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        let file = options.open(path).ok()?;
        file.metadata()
            .ok()
            .filter(|opened| opened.ino() == status.ino())?;
        let segments = Segments::read(&file, 0)?;
        let build_id =
            segments.build_id(|address, len| elf::read(&file, segments.file_offset(address)?, len));
        let mut image = Self::new(mapping, segments, build_id, Tables::InFile(file))?;
        image.note_version(&status);
        Some(image)
    }

    /// From the process's memory, if that still has the mapping.
    pub fn from_memory(process: Process, mapping: &Mapping) -> Option<Self> {
        let (folder, mappings) = process.memory()?;
        let mut below = (mappings.iter().rev().map(|(other, _)| other))
            .skip_while(|other| other.range.start > mapping.range.start)
            .peekable();
        below.peek().filter(|there| {
            there.path == mapping.path && there.range.contains(&mapping.range.start)
        })?;
        // A small object may have its first page in several segments.
        let mut headers = below
            .take(8)
            .filter(|other| other.offset == 0 && other.path == mapping.path);
        let mut image = headers.find_map(|header| {
            Self::copy(&folder, header.range.start, mapping).filter(|image| {
                let header_address = header.range.start.wrapping_sub(image.module.load_bias);
                image.segments.file_offset(header_address) == Some(0)
            })
        })?;
        if let Some((_, status)) = find_file(process, mapping) {
            image.note_version(&status);
        }
        Some(image)
    }

    /// Copies the tables at once, since the object may be unloaded before they are needed.
    fn copy(folder: &Path, header: u64, mapping: &Mapping) -> Option<Self> {
        let memory = File::open(folder.join("mem")).ok()?;
        let segments = Segments::read(&memory, header)?;
        let bias = match mapping.is_vdso() {
            true => segments.bias(header, 0),
            false => segments.bias(mapping.range.start, mapping.offset),
        }?;
        let read = |address: u64, len| elf::read(&memory, address.wrapping_add(bias), len);
        let (bytes, address) = (segments.unwind_index())
            .and_then(|index| segments.holding(index.address))
            .and_then(|segment| Some((read(segment.address, segment.len)?, segment.address)))
            .unwrap_or_default();
        let build_id = segments.build_id(read);
        Self::new(mapping, segments, build_id, Tables::Copied(bytes, address))
    }

    fn new(
        mapping: &Mapping,
        segments: Segments,
        build_id: Vec<u8>,
        tables: Tables,
    ) -> Option<Self> {
        Some(Self {
            module: Module {
                path: mapping.path.to_string_lossy().into_owned(),
                build_id,
                load_bias: segments.bias(mapping.range.start, mapping.offset)?,
                ..Module::default()
            },
            segments,
            tables,
            index: OnceCell::new(),
            rules: FxHashMap::default(),
        })
    }

    fn note_version(&mut self, status: &Metadata) {
        self.module.file_size = status.size();
        self.module.file_modified_unix_ns = (status.mtime() as u64)
            .wrapping_mul(1_000_000_000)
            .wrapping_add(status.mtime_nsec() as u64);
    }

    pub(super) fn file(&self) -> Option<&File> {
        match &self.tables {
            Tables::InFile(file) => Some(file),
            Tables::Copied(..) => None,
        }
    }

    fn read(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        match &self.tables {
            Tables::InFile(file) => elf::read(file, self.segments.file_offset(address)?, len),
            Tables::Copied(bytes, start) => {
                let rest = bytes.get(address.checked_sub(*start)? as usize..)?;
                rest.get(..len as usize).map(<[u8]>::to_vec)
            }
        }
    }

    /// A function's entry in `.eh_frame`, or the one that it shares with others, with its length in front.
    fn read_entry(&self, address: u64) -> Option<Vec<u8>> {
        let len = u32::from_le_bytes(field(&self.read(address, 4)?, 0)?);
        (len <= MAX_ENTRY_BYTES).then(|| self.read(address, u64::from(len) + 4))?
    }

    fn entry_before(&self, return_address: u64) -> Option<CopiedEntry> {
        /// The version and the encodings that every linker writes.
        const USUAL_FORM: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let segment = self.segments.unwind_index()?;
        let index = (self.index)
            .get_or_init(|| self.read(segment.address, segment.len).unwrap_or_default());
        let count = u32::from_le_bytes(field(index, 8)?) as usize;
        let functions = index
            .strip_prefix(&USUAL_FORM)?
            .get(8..)?
            .as_chunks::<8>()
            .0
            .get(..count)?;
        let address_in = |function: &[u8; 8], shift: u32| {
            let distance = (u64::from_le_bytes(*function) >> shift) as i32;
            segment.address.wrapping_add_signed(distance.into())
        };
        let bias = self.module.load_bias;
        let after = functions.partition_point(|function| {
            address_in(function, 0) < return_address.wrapping_sub(bias)
        });
        let address = address_in(functions.get(after.checked_sub(1)?)?, 32);
        let own = self.read_entry(address)?;
        let back = u32::from_le_bytes(field(&own, 4)?);
        let common = self.read_entry(address.wrapping_add(4).wrapping_sub(back.into()))?;
        CopiedEntry::new(common, &own, address.wrapping_add(bias))
    }

    /// `None` if no table describes the address.
    pub fn rule_at(&mut self, return_address: u64) -> Option<Rule> {
        if let Some(&rule) = self.rules.get(&return_address) {
            return rule;
        }
        if self.rules.len() == MAX_CACHED_RULES {
            self.rules.clear();
        }
        let entry = self.entry_before(return_address);
        let word = &mut |address: u64| {
            let bytes = self.read(address.wrapping_sub(self.module.load_bias), 8)?;
            field(&bytes, 0).map(u64::from_le_bytes)
        };
        let rule = (entry.and_then(|entry| entry.rule_at(return_address)))
            .or_else(|| rule_from_code(return_address, word));
        *self.rules.entry(return_address).or_insert(rule)
    }

    /// Steps out of a frame that has no regular rule.
    pub fn step(
        &self,
        frame: Registers,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        self.entry_before(frame.pc)?.step(frame, read)
    }
}

/// Looks in the process's own root, then in ours, which outlives it, then at the program, which may have no path left.
fn find_file(process: Process, mapping: &Mapping) -> Option<(PathBuf, Metadata)> {
    let folder = process.folder_of(process.id());
    let in_root = folder
        .join("root")
        .join(mapping.path.strip_prefix("/").ok()?);
    let mut paths = [in_root, mapping.path.clone(), folder.join("exe")].into_iter();
    paths.find_map(|path| {
        let status = fs::metadata(&path).ok()?;
        (status.is_file() && status.ino() == mapping.inode).then_some((path, status))
    })
}
