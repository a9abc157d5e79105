//! The executables and libraries that stacks have passed through.
//!
//! Nobody tells us when a library is unloaded, so code outside the program's permanent objects is checked
//! each time it is on a stack: against the [`watch`], or else the loader. Finding a module neither allocates nor
//! waits for a lock, which lets the sampler's signal handler do it.

use super::{
    Process,
    inspect::Mapping,
    loader::{self, Object},
    watch,
};
use crate::{
    own_code,
    stack::{Code, mix},
};
use heapline_proto::v1::Module;
use std::{
    ffi::{CStr, CString, OsStr},
    hash::BuildHasher,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{
        Mutex, Once, OnceLock,
        atomic::{
            AtomicBool, AtomicU16, AtomicU32, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

/// Code in later modules goes unnamed and ends its stack.
const MAX_MODULES: usize = 4096;
const MAX_PATH: usize = 512;
/// The program's file. Unlike `/proc/self/exe`, this path outlasts the main thread.
const PROGRAM: &CStr = c"/proc/thread-self/exe";

/// A module's id is its index plus one. Unlike an empty `OnceLock`, these are all zeros and take no room in the file.
static MODULES: [spin::Once<Entry>; MAX_MODULES] = [const { spin::Once::new() }; MAX_MODULES];
static COUNT: AtomicU32 = AtomicU32::new(0);
/// The permanent modules have the lowest ids.
static PERMANENT: AtomicU32 = AtomicU32::new(0);
/// The id of the module last seen to start at each address, by its hash.
static HINTS: [AtomicU16; 1024] = [const { AtomicU16::new(0) }; 1024];
/// The id of the module last seen in each stretch of code.
static NEARBY: [AtomicU16; 1024] = [const { AtomicU16::new(0) }; 1024];
const STRETCH_BYTES: u64 = 16 << 10;
static GENERATION: AtomicU64 = AtomicU64::new(0);
static REGISTERING: Mutex<()> = Mutex::new(());

struct Entry {
    range: Range<u64>,
    bias: u64,
    fingerprint: u64,
    path: Inline<MAX_PATH>,
    build_id: Inline<64>,
    /// Where the module's first page has the build id, if it does.
    build_id_at: Option<usize>,
    file_version: Option<(u64, u64)>,
    /// No other module has been seen at this one's addresses since this one was.
    current: AtomicBool,
    /// The loader's record of the module, when it was last seen.
    record: AtomicU64,
}

impl Entry {
    fn is(&self, object: &Object) -> bool {
        // Reading the build id where it was spares looking for it.
        let is_alike = match self.build_id_at {
            Some(at) => object
                .first_page()
                .get(at..)
                .is_some_and(|rest| rest.starts_with(self.build_id.get())),
            None => self.fingerprint == fingerprint(object),
        };
        is_alike && self.range == object.range()
    }
}

struct Inline<const N: usize>([u8; N], usize);

impl<const N: usize> Inline<N> {
    fn new(bytes: &[u8]) -> Self {
        let mut inline = Self([0; N], bytes.len().min(N));
        inline.0[..inline.1].copy_from_slice(&bytes[..inline.1]);
        inline
    }

    fn get(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

/// Registers the permanent modules.
pub(super) fn init() {
    static ONCE: Once = Once::new();
    loader::init();
    ONCE.call_once(|| {
        for object in loader::permanent_objects()
            .into_iter()
            .filter_map(Object::at)
        {
            register(&object);
        }
        let own = init as *const () as u64;
        if !(1..=count()).any(|id| entry(id).is_some_and(|module| module.range.contains(&own))) {
            loader::pin_own_library();
            Object::at(own).inspect(|object| _ = register(object));
        }
        PERMANENT.store(count(), Release);
    });
}

pub(crate) fn count() -> u32 {
    COUNT.load(Acquire)
}

fn entry(id: u32) -> Option<&'static Entry> {
    MODULES.get(id.checked_sub(1)? as usize)?.get()
}

/// A number that changes when a module takes the place of another, which outdates all that is known about addresses.
pub(super) fn generation() -> u64 {
    GENERATION.load(Acquire)
}

/// The permanent module that holds `address`.
pub(super) fn permanent_at(address: u64) -> Option<u32> {
    (1..=PERMANENT.load(Acquire))
        .find(|&id| entry(id).is_some_and(|module| module.range.contains(&address)))
}

/// The module's addresses if it is permanent, and else none.
pub(crate) fn permanent_range(id: u32) -> Range<u64> {
    entry(id)
        .filter(|_| id <= PERMANENT.load(Acquire))
        .map_or(0..0, |module| module.range.clone())
}

/// Whether the module is known to be still loaded; false if only the loader can tell.
#[inline(always)]
pub(super) fn is_surely_loaded(id: u16) -> bool {
    entry(id.into())
        .is_some_and(|module| !loader::UNLOADS || watch::is_loaded(module.record.load(Relaxed), id))
}

/// Whether each frame's library is still the one at its address. Past one that has been replaced, the words that look
/// like a known stack may not be frames at all.
#[inline(never)]
pub(super) fn are_loaded(frames: &[Code]) -> bool {
    frames.iter().all(|code| {
        is_surely_loaded(code.unloadable_module())
            || Identifier::default().unloadable_at(code.address()) == Some(code.unloadable_module())
    })
}

/// Identifies the libraries along one stack, asking the loader once for each run of frames.
#[derive(Default)]
pub(super) struct Identifier {
    last: Option<(u16, Range<u64>)>,
    /// Never wait for a registration, which a signal handler may itself have interrupted.
    pub impatient: bool,
}

impl Identifier {
    /// The library that holds the call before `return_address`, which is on this thread's stack.
    pub fn unloadable_at(&mut self, return_address: u64) -> Option<u16> {
        let address = return_address.wrapping_sub(1);
        if let Some((id, _)) = self
            .last
            .as_ref()
            .filter(|(_, range)| range.contains(&address))
        {
            return Some(*id);
        }
        let nearby = &NEARBY[(address / STRETCH_BYTES) as usize % NEARBY.len()];
        let likely = nearby.load(Relaxed);
        let is_there = entry(likely.into()).is_some_and(|module| module.range.contains(&address));
        let id = if is_there && is_surely_loaded(likely) {
            likely
        } else {
            self.ask_loader(address)?
        };
        if id != likely {
            nearby.store(id, Relaxed);
        }
        self.last = Some((id, entry(id.into())?.range.clone()));
        Some(id)
    }

    fn ask_loader(&self, address: u64) -> Option<u16> {
        let object = Object::at(address)?;
        let hint = &HINTS[mix(0, object.range().start) as usize % HINTS.len()];
        let mut id = hint.load(Relaxed);
        if !entry(id.into())
            .is_some_and(|module| module.is(&object) && module.current.load(Acquire))
        {
            id = own_code::aside(|| {
                let _turn = if self.impatient {
                    REGISTERING.try_lock().ok()?
                } else {
                    crate::guest::lock(&REGISTERING)
                };
                register(&object)
            })?;
            hint.store(id, Relaxed);
        }
        let record = &entry(id.into())?.record;
        if record.load(Relaxed) != object.record() {
            record.store(object.record(), Relaxed);
        }
        watch::begin(object.record(), id);
        Some(id)
    }
}

fn fingerprint(object: &Object) -> u64 {
    let identity = object
        .build_id()
        .unwrap_or_else(|| object.path().to_bytes());
    let place = mix(
        mix(object.range().start, object.eh_frame_hdr().rotate_left(32)),
        object.range().end,
    );
    mix(place, rustc_hash::FxBuildHasher.hash_one(identity))
}

fn register(object: &Object) -> Option<u16> {
    let (range, fingerprint) = (object.range(), fingerprint(object));
    let (mut known, mut displaced) = (None, false);
    for (id, module) in (1..=count()).filter_map(|id| Some((id, entry(id)?))) {
        if module.fingerprint == fingerprint {
            known = Some(id);
        } else if module.range.start < range.end && range.start < module.range.end {
            displaced |= module.current.swap(false, Relaxed);
        }
    }
    if displaced {
        GENERATION.fetch_add(1, Release);
    }
    let id = known.unwrap_or(count() + 1);
    let module = MODULES.get(id as usize - 1)?.call_once(|| Entry {
        range,
        bias: object.bias(),
        fingerprint,
        path: Inline::new(object.path().to_bytes()),
        build_id: Inline::new(object.build_id().unwrap_or_default()),
        build_id_at: object
            .build_id()
            .and_then(|id| object.first_page().element_offset(id.first()?)),
        file_version: loader::file_version(if object.path().is_empty() {
            PROGRAM
        } else {
            object.path()
        }),
        current: AtomicBool::new(false),
        record: AtomicU64::new(0),
    });
    COUNT.fetch_max(id, Release);
    module.current.store(true, Release);
    Some(id as u16)
}

/// Labels a return address on this thread's stack.
pub(crate) fn code_at(return_address: u64) -> Code {
    let unloadable = permanent_at(return_address)
        .is_none()
        .then(|| Identifier::default().unloadable_at(return_address));
    Code::in_unloadable(return_address, unloadable.flatten().unwrap_or(0))
}

/// The module's id, or 0, and the address as its file counts it.
pub(crate) fn locate(code: Code) -> (u32, u64) {
    let id = match code.unloadable_module() {
        0 => permanent_at(code.address()).unwrap_or(0),
        id => id.into(),
    };
    (
        id,
        code.address()
            .wrapping_sub(entry(id).map_or(0, |module| module.bias)),
    )
}

pub(crate) fn describe(id: u32) -> Module {
    let Some(module) = entry(id) else {
        return Module::default();
    };
    let path = Path::new(OsStr::from_bytes(module.path.get()));
    let path = match module.path.get() {
        // An emulator answers for the program only under the usual path.
        [] => std::env::current_exe()
            .or_else(|_| std::fs::read_link(OsStr::from_bytes(PROGRAM.to_bytes())))
            .unwrap_or_default(),
        name if is_kernels(name) => path.to_owned(),
        _ if path.is_absolute() => path.to_owned(),
        // The program may have changed its folder since.
        _ => mapped_within(&Process::This.code().unwrap_or_default(), &module.range)
            .map_or_else(|| path.to_owned(), Path::to_owned),
    };
    let version = module
        .file_version
        .or_else(|| loader::file_version(&CString::new(path.as_os_str().as_bytes()).ok()?));
    let (file_size, file_modified_unix_ns) = version.unwrap_or_default();
    Module {
        path: path
            .to_string_lossy()
            .trim_end_matches(" (deleted)")
            .to_owned(),
        build_id: module.build_id.get().to_vec(),
        load_bias: module.bias,
        file_size,
        file_modified_unix_ns,
    }
}

/// Such as `linux-vdso.so.1`. Other libraries have no folder either, if an empty part of `LD_LIBRARY_PATH` found them.
fn is_kernels(name: &[u8]) -> bool {
    name.starts_with(b"linux-") && !name.contains(&b'/')
}

/// The file of the code at any of these addresses.
fn mapped_within<'a>(code: &'a [Mapping], addresses: &Range<u64>) -> Option<&'a Path> {
    let mapping = code.iter().find(|mapping| {
        mapping.range.start < addresses.end && addresses.start < mapping.range.end
    })?;
    Some(&mapping.path)
}

/// Whether looking up this address of the module in this process would find the module, and not another library or
/// another file.
pub(crate) fn is_unchanged(module: &Module, address: u64) -> bool {
    // The `backtrace` crate lists the libraries once, at its first lookup.
    static FIRST_CODE: OnceLock<Vec<Mapping>> = OnceLock::new();
    let first_code = FIRST_CODE.get_or_init(|| Process::This.code().unwrap_or_default());
    let path = Path::new(&module.path);
    let is_same_file = || {
        let version = CString::new(&*module.path)
            .ok()
            .and_then(|path| loader::file_version(&path));
        let code = Process::This.code().unwrap_or_default();
        version == Some((module.file_size, module.file_modified_unix_ns))
            && [&code, first_code].iter().all(|code| {
                path.canonicalize().ok().as_deref() == mapped_within(code, &(address - 1..address))
            })
    };
    let is_program_or_kernels = permanent_at(address)
        .and_then(entry)
        .is_some_and(|module| module.path.get().is_empty() || is_kernels(module.path.get()));
    is_program_or_kernels || address > 0 && is_same_file()
}
