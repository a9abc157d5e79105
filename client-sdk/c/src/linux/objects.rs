//! The program and its libraries, as the loader lists them.

use sdk::__c_library::linking;
use std::{ffi::CStr, mem::MaybeUninit, ops::Range, ptr, slice};

/// The ELF note that the SDK puts in whatever links it: name length, no contents, type 1, name.
const SDK_NOTE: &[u8] = b"\x09\0\0\0\0\0\0\0\x01\0\0\0heapline\0";

/// An executable or library. What it gives lasts only while it stays loaded, as those do that came with the program.
pub(super) struct Object {
    pub path: &'static CStr,
    bias: usize,
    headers: &'static [libc::Elf64_Phdr],
    /// The loader's number for its thread-locals.
    thread_locals: usize,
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
pub(super) fn any(mut test: impl FnMut(Object) -> bool) -> bool {
    linking::any_object(|info| {
        // SAFETY: the description is the loader's.
        test(unsafe {
            Object {
                path: CStr::from_ptr(info.dlpi_name),
                bias: info.dlpi_addr as usize,
                headers: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                thread_locals: info.dlpi_tls_modid,
            }
        })
    })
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

    /// The calling thread's copy of this library's thread-locals.
    pub fn own_thread_locals(&self) -> *mut u8 {
        unsafe extern "C" {
            #[cfg_attr(traces, link_name = "__wrap___tls_get_addr")]
            fn __tls_get_addr(module_and_offset: &[usize; 2]) -> *mut u8;
        }
        // SAFETY: the number is the loader's, and the library has thread-locals.
        unsafe { __tls_get_addr(&[self.thread_locals, 0]) }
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

/// The path of the first object that defines the function.
pub(super) fn definer_of(name: &str) -> Option<String> {
    let address = ptr::without_provenance(linking::first_definition(name)?);
    let mut info = MaybeUninit::uninit();
    // SAFETY: on success the call fills `info`, which then has a C string.
    unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| {
            CStr::from_ptr(info.assume_init().dli_fname)
                .to_string_lossy()
                .into_owned()
        })
    }
}
