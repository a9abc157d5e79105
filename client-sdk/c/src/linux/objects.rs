//! The program and its libraries, as the loader lists them.

use std::{
    ffi::{CStr, c_int, c_void},
    mem::MaybeUninit,
    ops::Range,
    ptr, slice,
};

pub(super) const PAGE: usize = 4096;
/// The ELF note that the SDK puts in whatever links it: name length, no contents, type 1, name.
const SDK_NOTE: &[u8] = b"\x09\0\0\0\0\0\0\0\x01\0\0\0heapline\0";

/// An executable or library. What it gives lasts only while it stays loaded, as those do that came with the program.
pub(super) struct Object {
    pub path: &'static CStr,
    bias: usize,
    headers: &'static [libc::Elf64_Phdr],
    /// The calling thread's copy of its thread-locals.
    pub thread_locals: *mut u8,
}

/// Lists the objects. Call it only while the program is being loaded, when all of them are there to stay.
pub(super) fn all() -> Vec<Object> {
    let mut objects = Vec::new();
    any(|object| {
        objects.push(object);
        false
    });
    objects
}

/// Whether `test` holds for any object. None can be unloaded while it runs.
pub(super) fn any<Test: FnMut(Object) -> bool>(mut test: Test) -> bool {
    extern "C" fn visit<Test: FnMut(Object) -> bool>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        test: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and our closure.
        unsafe {
            let info = &*info;
            c_int::from((*test.cast::<Test>())(Object {
                path: CStr::from_ptr(info.dlpi_name),
                bias: info.dlpi_addr as usize,
                headers: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                thread_locals: info.dlpi_tls_data.cast(),
            }))
        }
    }
    // SAFETY: `visit` gets the closure that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit::<Test>), (&raw mut test).cast()) != 0 }
}

impl Object {
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &'static libc::Elf64_Phdr> {
        self.headers
            .iter()
            .filter(move |header| header.p_type == kind)
    }

    pub fn range(&self, segment: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias + segment.p_vaddr as usize;
        start..start + segment.p_memsz as usize
    }

    /// The bytes that the file has for a segment which nothing changes; none unless they are loaded.
    pub fn contents(&self, segment: &libc::Elf64_Phdr) -> &'static [u8] {
        self.bytes(self.range(segment).start, segment.p_filesz as usize)
    }

    fn bytes(&self, start: usize, length: usize) -> &'static [u8] {
        if length == 0 || !self.holds(start) || !self.holds(start + length - 1) {
            return &[];
        }
        // SAFETY: the loader has mapped these bytes, and they no longer change.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(start), length) }
    }

    fn holds(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD)
            .any(|segment| self.range(segment).contains(&address))
    }

    pub fn is_this_library(&self) -> bool {
        self.holds((all as *const ()).addr())
    }

    pub fn links_the_sdk(&self) -> bool {
        self.segments(libc::PT_NOTE).any(|notes| {
            self.contents(notes)
                .windows(SDK_NOTE.len())
                .any(|bytes| bytes == SDK_NOTE)
        })
    }
}

/// The path of the object whose function `name` the program gets, unless that is ours.
pub(super) fn other_definition_of(name: &CStr) -> Option<String> {
    // SAFETY: the name is a C string. The program must not find an error of ours.
    let address = unsafe {
        (
            libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()),
            libc::dlerror(),
            libc::dlerror(),
        )
            .0
    };
    let (first, is_defined) = describe(address)?;
    let (ours, _) = describe(all as *const c_void)?;
    // A program that takes the function's address has a stub that stands for it.
    path_at(address).filter(|_| is_defined && first.dli_fbase != ours.dli_fbase)
}

fn path_at(address: *const c_void) -> Option<String> {
    // SAFETY: the loader gives a C string.
    Some(
        unsafe { CStr::from_ptr(describe(address)?.0.dli_fname) }
            .to_string_lossy()
            .into_owned(),
    )
}

/// The object that holds `address`, and whether it defines the symbol there.
fn describe(address: *const c_void) -> Option<(libc::Dl_info, bool)> {
    const WITH_SYMBOL: c_int = 1;
    let (mut info, mut symbol) = (MaybeUninit::uninit(), ptr::null_mut::<c_void>());
    // SAFETY: on success the call fills `info`, and `symbol` is null or an entry of a symbol table.
    unsafe {
        (libc::dladdr1(address, info.as_mut_ptr(), &raw mut symbol, WITH_SYMBOL) != 0).then(|| {
            (
                info.assume_init(),
                symbol
                    .cast::<libc::Elf64_Sym>()
                    .as_ref()
                    .is_none_or(|symbol| symbol.st_shndx != 0),
            )
        })
    }
}
