//! One loaded executable or library: where it lies, and what its headers say.

use super::{FIND_OBJECT, list};
use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    ops::Range,
    ptr, slice,
};

const FIRST_PAGE: usize = 4096;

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

    #[cfg(test)]
    pub fn bias(self) -> u64 {
        Object(self).bias()
    }

    pub fn range(&self) -> Range<u64> {
        self.code_start.max(self.start.addr() as u64)..self.end.addr() as u64
    }
}

/// The public head of the loader's `struct link_map`.
#[repr(C)]
pub(in crate::platform::linux) struct LinkMap {
    pub bias: u64,
    pub path: *const c_char,
    pub dynamic: u64,
    pub next: u64,
    pub previous: u64,
}

impl LinkMap {
    pub(super) fn unlisted(bias: u64, path: &'static CStr) -> Self {
        Self {
            bias,
            path: path.as_ptr(),
            dynamic: 0,
            next: 0,
            previous: 0,
        }
    }

    /// A library's file begins at its bias, with the headers. `None` for one that is laid out otherwise.
    ///
    /// # Safety
    /// A page starts at the bias, which stays readable and unchanged for `'a`.
    pub unsafe fn headers<'a>(&self) -> Option<&'a [libc::Elf64_Phdr]> {
        // SAFETY: the caller vouches for the page.
        let headers =
            unsafe { headers_in_first_page(ptr::with_exposed_provenance(self.bias as usize)) }?;
        let is_its_own = |header: &libc::Elf64_Phdr| {
            header.p_type == libc::PT_DYNAMIC
                && self.bias.wrapping_add(header.p_vaddr) == self.dynamic
        };
        headers.iter().any(is_its_own).then_some(headers)
    }
}

/// A loaded executable or library.
pub(in crate::platform::linux) struct Object(Found);

impl Object {
    /// The object that holds `address`. Only ask about code on the calling thread's stack, or in a
    /// permanent object: nothing else keeps it loaded while the answer is used.
    pub fn at(address: u64) -> Option<Self> {
        let Some(find) = FIND_OBJECT.get()? else {
            return list::find(address).map(Self);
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
unsafe fn headers_in_first_page<'a>(start: *const u8) -> Option<&'a [libc::Elf64_Phdr]> {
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
pub(in crate::platform::linux) fn build_id_among(mut notes: &[u8]) -> Option<&[u8]> {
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
