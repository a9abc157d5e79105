//! What the dynamic loader knows, asked without its locks, so that a signal handler can ask too.
#![allow(unsafe_code)]

use super::link_map;
use std::{
    ffi::{CStr, c_char, c_int, c_void},
    mem::MaybeUninit,
    ops::Range,
    ptr, slice,
    sync::OnceLock,
};

const FIRST_PAGE: usize = 4096;

/// musl's `dlclose` does nothing.
pub(super) const UNLOADS: bool = !cfg!(target_env = "musl");

/// glibc's `struct dl_find_object`, and one more field.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Found {
    flags: u64,
    start: *const u8,
    end: *const u8,
    link_map: *const LinkMap,
    eh_frame_hdr: *const u8,
    reserved: MaybeUninit<[u64; 7]>,
    /// Where we find an object ourselves, only its code counts. The kernel leaves holes between the segments of a program
    /// and of its loader, which other libraries then fill.
    code_start: u64,
}

impl Found {
    pub fn describing(
        link_map: *const LinkMap,
        bias: u64,
        headers: &[libc::Elf64_Phdr],
    ) -> Option<Self> {
        let of_kind = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let pointer =
            |address: u64| ptr::with_exposed_provenance(bias.wrapping_add(address) as usize);
        let code = || of_kind(libc::PT_LOAD).filter(|header| header.p_flags & libc::PF_X != 0);
        let (first, last) = (of_kind(libc::PT_LOAD).next()?, code().next_back()?);
        Some(Self {
            flags: 0,
            start: pointer(first.p_vaddr & !(FIRST_PAGE as u64 - 1)),
            end: pointer(last.p_vaddr.wrapping_add(last.p_memsz)),
            link_map,
            eh_frame_hdr: (of_kind(libc::PT_GNU_EH_FRAME).next())
                .map_or(ptr::null(), |it| pointer(it.p_vaddr)),
            reserved: MaybeUninit::uninit(),
            code_start: bias.wrapping_add(code().next()?.p_vaddr),
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.code_start.max(self.start.addr() as u64)..self.end.addr() as u64
    }
}

/// The public head of the loader's `struct link_map`.
#[repr(C)]
pub(super) struct LinkMap {
    pub bias: u64,
    pub path: *const c_char,
    pub dynamic: u64,
    pub next: u64,
    pub previous: u64,
}

type FindObject = unsafe extern "C" fn(address: u64, found: *mut Found) -> c_int;

static THREAD_OVERHEAD_BYTES: OnceLock<usize> = OnceLock::new();
static FIND_OBJECT: OnceLock<Option<FindObject>> = OnceLock::new();

pub(super) fn init() {
    let look_up = || {
        // SAFETY: the symbol has this type, and null becomes `None`.
        unsafe {
            let symbol = optional_symbol(c"_dl_find_object");
            std::mem::transmute::<*mut c_void, Option<FindObject>>(symbol)
        }
    };
    THREAD_OVERHEAD_BYTES.get_or_init(ask_thread_overhead);
    if FIND_OBJECT.get_or_init(look_up).is_none() {
        link_map::init();
    }
}

/// Null if the C library lacks it. The program must not find an error of ours.
fn optional_symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string. glibc frees an error's text when it is asked for the second time.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if symbol.is_null() {
            libc::dlerror();
            libc::dlerror();
        }
        symbol
    }
}

/// What glibc takes out of each new thread's stack, above all for the program's thread-locals. 0 before [`init`].
pub(super) fn thread_overhead_bytes() -> usize {
    THREAD_OVERHEAD_BYTES.get().copied().unwrap_or(0)
}

fn ask_thread_overhead() -> usize {
    type MinStack = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    let defaults = MaybeUninit::zeroed();
    // SAFETY: the symbol has this type, null becomes `None`, and zeros are valid attributes to glibc.
    unsafe {
        let symbol = optional_symbol(c"__pthread_get_minstack");
        std::mem::transmute::<*mut c_void, Option<MinStack>>(symbol)
            .map_or(0, |ask| ask(defaults.as_ptr()))
    }
}

/// Visits the bias, the headers and the path of each object that can never be unloaded: with glibc, those that come
/// before the loader itself, or only the program if there is no loader. This does take the loader's lock.
pub(super) fn each_permanent(
    mut visit: impl FnMut(u64, &'static [libc::Elf64_Phdr], &'static CStr),
) {
    type Visit<'a> = &'a mut dyn FnMut(u64, &'static [libc::Elf64_Phdr], &'static CStr);
    extern "C" fn call(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes our closure, and a valid description of an object that stays.
        unsafe {
            let info = &*info;
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let path = info
                .dlpi_name
                .as_ref()
                .map_or(c"", |name| CStr::from_ptr(name));
            (*visit.cast::<Visit<'_>>())(info.dlpi_addr, headers, path);
            let loader = libc::getauxval(libc::AT_BASE);
            c_int::from(UNLOADS && (loader == 0 || loader == info.dlpi_addr))
        }
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: `call` gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// An address in each of their code segments. To glibc, each segment of a program is an object of its own if the linker
/// left a hole between any two.
pub(super) fn permanent_objects() -> Vec<u64> {
    let mut addresses = Vec::new();
    each_permanent(|bias, headers, _| {
        let code = headers
            .iter()
            .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
        addresses.extend(code.map(|header| bias + header.p_vaddr));
    });
    addresses
}

/// If the SDK is in a library, keeps that loaded: its signal handler and destructors outlive a run.
pub(super) fn pin_own_library() {
    if let Some(own) =
        Object::at(pin_own_library as *const () as u64).filter(|own| !own.path().is_empty())
    {
        // SAFETY: the library is loaded already, so no code of it runs.
        unsafe {
            libc::dlopen(
                own.path().as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE,
            )
        };
    }
}

/// Whether the `malloc` at this address, or else the program's, is glibc's own.
pub(crate) fn malloc_is_glibcs(malloc: Option<usize>) -> bool {
    let find = |name: &CStr| Object::at(optional_symbol(name).addr() as u64);
    if cfg!(not(target_env = "gnu")) {
        return false;
    }
    let Some(glibc) = find(c"gnu_get_libc_version") else {
        return false;
    };
    let is_glibc =
        |object: Option<Object>| object.is_some_and(|object| object.record() == glibc.record());
    match malloc {
        Some(address) => is_glibc(Object::at(address as u64)),
        // Our own library only passes calls on, and an allocator behind it would have to answer for sizes too.
        None if find(c"malloc")
            .is_some_and(|object| object.path().to_bytes().ends_with(b"/libheapline.so")) =>
        {
            is_glibc(find(c"malloc_usable_size"))
        }
        None => is_glibc(find(c"malloc")),
    }
}

/// Has the C library itself call `free`, on a block whose address `announce` is told first.
#[cfg(all(feature = "__c-library", target_env = "gnu"))]
pub(super) fn have_libc_free(announce: impl FnOnce(u64)) -> Option<u64> {
    // What `CPU_ALLOC` and `CPU_FREE` stand for.
    unsafe extern "C" {
        safe fn __sched_cpualloc(count: usize) -> Option<ptr::NonNull<c_void>>;
        fn __sched_cpufree(set: ptr::NonNull<c_void>);
    }
    let block = __sched_cpualloc(1)?;
    let address = block.addr().get() as u64;
    announce(address);
    // SAFETY: the block is from its counterpart, and is not used again.
    unsafe { __sched_cpufree(block) };
    Some(address)
}

/// A loaded executable or library.
pub(super) struct Object(Found);

impl Object {
    /// The object that holds `address`. Only ask about code on the calling thread's stack, or in a
    /// permanent object: nothing else keeps it loaded while the answer is used.
    pub fn at(address: u64) -> Option<Self> {
        let Some(find) = FIND_OBJECT.get()? else {
            return link_map::find(address).map(Self);
        };
        let mut found = MaybeUninit::<Found>::zeroed();
        // SAFETY: the function takes any address, and fills `found` when it returns 0.
        unsafe { (find(address, found.as_mut_ptr()) == 0).then(|| Self(found.assume_init())) }
    }

    pub fn range(&self) -> Range<u64> {
        self.0.range()
    }

    pub fn bias(&self) -> u64 {
        self.link_map().bias
    }

    /// The object's file; empty for the program itself.
    pub fn path(&self) -> &CStr {
        // SAFETY: a loaded object's path is a C string that lives as long as it does.
        unsafe { CStr::from_ptr(self.link_map().path) }
    }

    /// The address of the loader's record of the object.
    pub fn record(&self) -> u64 {
        self.0.link_map.addr() as u64
    }

    fn link_map(&self) -> &LinkMap {
        // SAFETY: the link map lives as long as the object.
        unsafe { &*self.0.link_map }
    }

    pub fn eh_frame_hdr(&self) -> u64 {
        self.0.eh_frame_hdr.addr() as u64
    }

    /// The object's first page, which has the ELF header, and usually the notes.
    pub fn first_page(&self) -> &[u8] {
        // SAFETY: the loader maps the start of the file there, readable.
        unsafe {
            slice::from_raw_parts(self.0.start, FIRST_PAGE - self.0.start.addr() % FIRST_PAGE)
        }
    }

    /// The bytes from `address` to the end of the readable segment that holds it.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let offset = address.wrapping_sub(self.bias());
        let end = self.program_headers()?.iter().find_map(|header| {
            let span = header.p_vaddr..header.p_vaddr.saturating_add(header.p_memsz);
            let readable = header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0;
            (readable && span.contains(&offset)).then_some(span.end)
        })?;
        // SAFETY: the loader mapped this segment, and unwind tables and notes do not change.
        Some(unsafe {
            slice::from_raw_parts(
                ptr::with_exposed_provenance(address as usize),
                (end - offset) as usize,
            )
        })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        let mut segments = self
            .program_headers()?
            .iter()
            .filter(|header| header.p_type == libc::PT_NOTE);
        segments.find_map(|segment| {
            let notes = self
                .bytes_from(self.bias().wrapping_add(segment.p_vaddr))?
                .get(..segment.p_memsz as usize)?;
            build_id_among(notes)
        })
    }

    fn program_headers(&self) -> Option<&[libc::Elf64_Phdr]> {
        // SAFETY: the program's headers are where the kernel says, and a library's first page is mapped.
        unsafe {
            if self.path().is_empty() && FIND_OBJECT.get()?.is_some() {
                let headers = ptr::with_exposed_provenance(libc::getauxval(libc::AT_PHDR) as usize);
                return Some(slice::from_raw_parts(
                    headers,
                    libc::getauxval(libc::AT_PHNUM) as usize,
                ));
            }
            headers_in_first_page(self.0.start)
        }
    }
}

/// `None` unless the page has an object's headers.
///
/// # Safety
/// A page starts here, which stays readable and unchanged for `'a`.
pub unsafe fn headers_in_first_page<'a>(start: *const u8) -> Option<&'a [libc::Elf64_Phdr]> {
    // SAFETY: the headers are only taken if they are aligned and fit in the page.
    unsafe {
        let elf = &*start.cast::<libc::Elf64_Ehdr>();
        let (offset, count) = (elf.e_phoff as usize, usize::from(elf.e_phnum));
        let fits = offset.is_multiple_of(8)
            && offset.saturating_add(count * size_of::<libc::Elf64_Phdr>()) <= FIRST_PAGE;
        (elf.e_ident.starts_with(b"\x7fELF") && fits)
            .then(|| slice::from_raw_parts(start.add(offset).cast(), count))
    }
}

/// The build id in a segment of ELF notes.
pub(super) fn build_id_among(mut notes: &[u8]) -> Option<&[u8]> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let word = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let start = 12 + word(0)?.next_multiple_of(4);
        let end = start + word(4)?;
        if word(8)? == GNU_BUILD_ID && notes.get(12..16)? == b"GNU\0" {
            return notes.get(start..end);
        }
        notes = notes.get(end.next_multiple_of(4)..)?;
    }
}

/// The size and modification time of a file. A signal handler may call this.
pub(super) fn file_version(path: &CStr) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: `status` is a valid place for the answer, and zeros are a valid `stat`.
    let (result, status) = unsafe {
        (
            libc::stat(path.as_ptr(), status.as_mut_ptr()),
            status.assume_init(),
        )
    };
    let modified = (status.st_mtime as u64)
        .wrapping_mul(1_000_000_000)
        .wrapping_add(status.st_mtime_nsec as u64);
    (result == 0).then_some((status.st_size as u64, modified))
}

/// Puts an ELF note in whatever links this, which tells a preloaded copy of the SDK to stand aside.
#[inline(never)]
pub(crate) fn leave_sdk_note() {
    // SAFETY: this adds data to the file, and no instruction.
    unsafe {
        std::arch::asm!(
            ".pushsection .note.heapline, \"a\", @note",
            ".balign 4",
            ".long 9, 0, 1",
            ".asciz \"heapline\"",
            ".balign 4",
            ".popsection",
        );
    }
}
