//! Why the loader would not preload into a program, or need not.

use object::elf::{self, FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, ReadCache, StringTable};
use rustix::fs::{Access, Mode, StatVfsMountFlags, access, getxattr, statvfs};
use rustix::process::{getgid, getuid};
use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::path::{Path, PathBuf};

const STATIC: &str = "it is statically linked, so it has no loader to preload the profiler. Link it \
    dynamically, or build it with the SDK";
const PRIVILEGED: &str = "it is setuid or setgid, or has file capabilities, and the loader refuses to preload \
    into such programs. Run it as its owner, or run a copy of it";
const FOREIGN: &str =
    "it is for another processor than this heapline is. Use a build of heapline for that one";
const OTHER_C_LIBRARY: &str = match cfg!(target_env = "musl") {
    true => "it does not use musl, as this heapline does. Use a build of heapline for glibc",
    false => "it uses musl, and this heapline uses glibc. Use a build of heapline for musl",
};

pub(super) struct Obstacle {
    pub reason: &'static str,
    /// A program that links the SDK needs no preloading.
    pub links_the_sdk: bool,
    /// The program ignores the request to preload, rather than failing on it.
    pub is_harmless: bool,
}

/// The file that the kernel will load.
fn executable(command: &OsStr) -> Option<PathBuf> {
    let program = if command.as_bytes().contains(&b'/') {
        PathBuf::from(command)
    } else {
        let paths: Vec<_> = env::split_paths(&env::var_os("PATH")?)
            .map(|folder| folder.join(command))
            .collect();
        paths
            .into_iter()
            .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())?
    };
    let program = Some(program).filter(|program| program.is_file())?;
    Some(interpreter_of(&program).unwrap_or(program))
}

pub(super) struct Program {
    pub path: PathBuf,
    linking: Linking,
}

impl Program {
    /// `None` if it cannot be found, which starting it will show.
    pub fn of(command: &OsStr) -> Option<Self> {
        let path = executable(command)?;
        let linking = linking_of(&path).unwrap_or_default();
        Some(Self { path, linking })
    }

    /// Whether the library would only pass calls on: the program profiles itself, and puts no other in its place.
    pub fn needs_no_library(&self) -> bool {
        self.linking.has_sdk && !self.linking.may_exec
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        let reason = (self.linking.obstacle)
            .or_else(|| gains_privileges(&self.path).then_some(PRIVILEGED))?;
        Some(Obstacle {
            reason,
            links_the_sdk: self.linking.has_sdk,
            is_harmless: ![FOREIGN, OTHER_C_LIBRARY].contains(&reason),
        })
    }
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut head)
        .ok()?;
    let path = head
        .strip_prefix(b"#!")?
        .trim_ascii_start()
        .split(u8::is_ascii_whitespace)
        .next()?;
    Some(PathBuf::from(OsStr::from_bytes(path))).filter(|path| path.is_file())
}

#[derive(Default)]
struct Linking {
    obstacle: Option<&'static str>,
    has_sdk: bool,
    /// Looked for only with the SDK.
    may_exec: bool,
}

fn linking_of(program: &Path) -> Option<Linking> {
    let file = &ReadCache::new(File::open(program).ok()?);
    if FileKind::parse(file).ok()? == FileKind::Elf32 {
        return Some(Linking {
            obstacle: Some(FOREIGN),
            ..Linking::default()
        });
    }
    // Parsing the whole file would read its symbol table, and the program is waiting to start.
    let header = FileHeader64::<Endianness>::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, file).ok()?;
    // Asking for each name would read the file once for each.
    let strings = |index| {
        let bytes = sections.section(index).ok()?.data(endian, file).ok()?;
        Some(StringTable::new(bytes, 0, bytes.len() as u64))
    };
    let has_symbol = |is_wanted: fn(&[u8]) -> bool| {
        let table = sections
            .symbols(endian, file, SHT_DYNSYM)
            .unwrap_or_default();
        strings(table.string_section()).is_some_and(|strings| {
            let mut names = table.iter().map(|symbol| symbol.name(endian, strings));
            names.any(|name| name.is_ok_and(is_wanted))
        })
    };
    let mut segments = header.program_headers(endian, file).ok()?.iter();
    let loader = segments.find_map(|segment| segment.interpreter(endian, file).ok()?);
    let machine = if cfg!(target_arch = "x86_64") {
        elf::EM_X86_64
    } else {
        elf::EM_AARCH64
    };
    let obstacle = match loader.map(String::from_utf8_lossy) {
        _ if header.e_machine(endian) != machine => Some(FOREIGN),
        // The loader can itself be run as a program.
        None if has_symbol(|name| name == b"_rtld_global" || name == b"_dlstart") => None,
        None => Some(STATIC),
        Some(loader) => {
            (loader.contains("ld-musl") != cfg!(target_env = "musl")).then_some(OTHER_C_LIBRARY)
        }
    };
    let has_sdk = (header
        .section_strings_index(endian, file)
        .ok()
        .and_then(strings))
    .is_some_and(|strings| {
        let mut names = sections.iter().map(|section| section.name(endian, strings));
        names.any(|name| name == Ok(b".note.heapline"))
    });
    let is_exec = |name: &[u8]| {
        ["execl", "execv", "fexecve"]
            .iter()
            .any(|start| name.starts_with(start.as_bytes()))
    };
    Some(Linking {
        obstacle,
        has_sdk,
        may_exec: has_sdk && has_symbol(is_exec),
    })
}

fn gains_privileges(program: &Path) -> bool {
    let Ok(file) = program.metadata() else {
        return false;
    };
    let mode = Mode::from_raw_mode(file.mode());
    let asks = mode.contains(Mode::SUID) && file.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID | Mode::XGRP) && file.gid() != getgid().as_raw()
        || !getuid().is_root() && getxattr(program, "security.capability", &mut [0u8; 64]).is_ok();
    asks && statvfs(program).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOSUID))
}
