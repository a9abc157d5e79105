//! What a running process has loaded.

use super::denial;
use super::safe_point::Hazards;
use super::status::{self, Status};
use crate::launch::allocators::{self, Functions, ProgramFile};
use crate::model::program::file_name;
use crate::symbols::Symbolizer;
use anyhow::{Context, Result, bail, ensure};
use heapline::__launcher::allocators::messages::{Order, Start};
use heapline::__launcher::{self as sdk, LoadedCode};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

pub(super) const LIBRARY_NAME: &str = "libheapline.so";
const PAGE: u64 = 4096;

/// One address space. Unlike a process id, it never comes to mean another.
pub(super) struct Memory(File);

impl Memory {
    pub fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = self.0.read_at(&mut bytes, address).ok()?;
        bytes.truncate(count);
        Some(bytes)
    }

    pub fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.read(address, N)?.try_into().ok()
    }

    /// Writes even to code, as long as we trace one of the process's threads.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    /// False once the process has ended or called `exec`.
    pub fn is_there(&self) -> bool {
        !matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }
}

/// An executable or library.
pub(super) struct Loaded {
    pub file: ProgramFile,
    pub functions: Functions,
    pub bias: u64,
}

impl Loaded {
    pub fn address_of(&self, function: &str) -> Option<u64> {
        Some(
            self.bias
                .wrapping_add(self.functions.get(function)?.address),
        )
    }

    pub fn is_glibc(&self) -> bool {
        self.functions.get("gnu_get_libc_version").is_some()
    }

    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        let segments = self.file.code_segments().into_iter();
        segments.map(|(range, _)| {
            self.bias.wrapping_add(range.start)..self.bias.wrapping_add(range.end)
        })
    }
}

pub(super) struct Program {
    pub process: u32,
    pub memory: Arc<Memory>,
    pub code: Vec<LoadedCode>,
    pub hazards: Hazards,
    /// From the highest address down, which for libraries is mostly the order of loading.
    files: Vec<Loaded>,
    /// The folder in `/proc` of a thread that is alive.
    folder: String,
}

impl Program {
    pub fn open(process: u32, symbolizer: &Symbolizer) -> Result<Self> {
        let status = Status::of(process).context("there is no such process")?;
        let leader = status.number("Tgid");
        ensure!(leader == process, "it is a thread of process {leader}");
        ensure!(process != std::process::id(), "that is heapline itself");
        ensure!(
            status.number("Kthread") == 0,
            "it is a thread of the kernel"
        );
        let mut threads = status::threads(process).into_iter();
        let thread = threads
            .find(|&thread| status::is_alive(thread))
            .context("it has ended")?;
        let folder = format!("/proc/{thread}");
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("{folder}/mem"));
        let memory = Arc::new(Memory(memory.map_err(|_| denial::explain(thread))?));
        ensure!(
            !status.field("x86_Thread_features").contains("shstk"),
            "it has a shadow stack, which forbids us to borrow a thread. Start it with heapline run or record"
        );
        let code = LoadedCode::of(process).context("it has ended")?;
        let executable = fs::metadata(format!("{folder}/exe")).context("it has no executable")?;
        let mut files: Vec<Loaded> = Vec::new();
        for code in code.iter().rev().filter(|code| code.inode != 0) {
            let (module, is_program) = (code.module(), code.inode == executable.ino());
            if files
                .last()
                .is_some_and(|last| last.bias == module.load_bias)
            {
                continue;
            }
            let file = open_file(&folder, code);
            match file.and_then(|file| ProgramFile::new(file, module.path.clone(), is_program)) {
                Some(file) => files.push(Loaded {
                    functions: file.functions(symbolizer, thread),
                    bias: module.load_bias,
                    file,
                }),
                None if ["/libc.so", "/libc-", "alloc"]
                    .iter()
                    .any(|name| module.path.contains(name)) =>
                {
                    bail!(
                        "{} has been replaced since it was loaded, and only root can read the old one. Run heapline \
                     with sudo",
                        module.path
                    )
                }
                None => {}
            }
        }
        Ok(Self {
            process,
            memory,
            hazards: Hazards::of(&code, &files),
            code,
            files,
            folder,
        })
    }

    /// Takes note of what has been loaded and unloaded since it was opened, without reading symbols again.
    pub fn refresh(&mut self) -> Result<()> {
        self.code = LoadedCode::of(self.process).context("it has ended")?;
        let is_loaded = |loaded: &Loaded| {
            self.code
                .iter()
                .any(|code| code.module().load_bias == loaded.bias)
        };
        self.files.retain(is_loaded);
        self.hazards = Hazards::of(&self.code, &self.files);
        Ok(())
    }

    /// Whether an earlier attachment or a launch has left the library there.
    pub fn has_library(&self) -> bool {
        let is_ours = |code: &LoadedCode| file_name(&code.module().path).starts_with(LIBRARY_NAME);
        self.code.iter().any(is_ours)
    }

    /// The address of one of glibc's functions. Before glibc 2.34 those of the loader are in a library of their own.
    pub fn c_function(&self, name: &str) -> Result<u64> {
        let is_of_glibc =
            |loaded: &&Loaded| loaded.is_glibc() || loaded.file.name().starts_with("libdl");
        (self
            .files
            .iter()
            .filter(is_of_glibc)
            .find_map(|loaded| loaded.address_of(name)))
        .with_context(|| format!("its C library has no {name}"))
    }

    /// The start of this many bytes that can be run and that nothing uses: the rest of a last page of code. The loader
    /// takes the namespace from its caller's address, so the files that came with the program are tried first.
    pub fn spare_code(&self, length: usize) -> Option<u64> {
        let ends = self
            .files
            .iter()
            .flat_map(Loaded::code)
            .map(|code| code.end);
        ends.map(|end| (end.next_multiple_of(16), end.next_multiple_of(PAGE)))
            .find_map(|(start, end)| (start + length as u64 <= end).then_some(start))
    }

    pub fn order_to_begin(&self) -> Result<Order> {
        let is_dynamic_glibc = |loaded: &&Loaded| loaded.is_glibc() && !loaded.file.is_program;
        let Some(glibc) = self.files.iter().find(is_dynamic_glibc) else {
            bail!(
                "only a program for x86-64 that is dynamically linked with glibc can load the profiler"
            );
        };
        let has_own = |loaded: &Loaded| {
            loaded.file.links_the_sdk()
                && loaded
                    .functions
                    .get(sdk::allocators::messages::ATTACH_FUNCTION)
                    .is_none()
        };
        ensure!(
            !self.files.iter().any(has_own),
            "it links Heapline, and so profiles itself. Run heapline serve to see it"
        );
        let mut start = Start {
            malloc: glibc.address_of("malloc").unwrap_or(0),
            ..Start::default()
        };
        for loaded in self
            .files
            .iter()
            .filter(|loaded| !loaded.file.links_the_sdk())
        {
            let mut plan = allocators::plan(&loaded.file, &loaded.functions);
            match plan.obstacle.take() {
                Some(reason) if loaded.is_glibc() => bail!(reason),
                reason => start.unseen_allocators.extend(reason),
            }
            plan.bias = loaded.bias;
            start
                .plans
                .extend(Some(plan).filter(|plan| !plan.patches.is_empty()));
        }
        let line = fs::read(format!("{}/cmdline", self.folder)).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let command = line.trim_end_matches('\0').split('\0').map(str::to_owned);
        Ok(sdk::order_to_begin(
            self.process,
            self.name(),
            command.collect(),
            start,
        ))
    }

    /// The executable's name, or that of the link that it was started by, which the kernel keeps the start of.
    fn name(&self) -> String {
        let executable = self.files.iter().find(|loaded| loaded.file.is_program);
        let executable = executable.map_or("unnamed", |loaded| loaded.file.name());
        let status = Status::of(self.process);
        let started_as = status.as_ref().map_or("", |status| status.field("Name"));
        let path = fs::read_link(format!("{}/exe", self.folder)).unwrap_or_default();
        let is_link =
            fs::canonicalize(path.with_file_name(started_as)).is_ok_and(|target| target == path);
        let name = Path::new(if is_link { started_as } else { executable });
        name.file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }
}

fn open_file(folder: &str, code: &LoadedCode) -> Option<File> {
    let (path, Range { start, end }) = (&code.module().path, &code.range);
    // Only root may open this one, which works even if the file has been deleted.
    let mapped = format!("{folder}/map_files/{start:x}-{end:x}");
    let others = [
        format!("{folder}/root{path}"),
        path.clone(),
        format!("{folder}/exe"),
    ];
    let is_it = |path: &String| {
        fs::metadata(path).is_ok_and(|file| file.is_file() && file.ino() == code.inode)
    };
    let mut paths = [mapped].into_iter().chain(others.into_iter().filter(is_it));
    paths.find_map(|path| File::open(path).ok())
}
