//! The library's variables as they were before its first run, for a forked child to start from.
//!
//! A child has the SDK's locks, tables and rings in whatever state the parent's other threads had them, and
//! none of those threads. Nothing outside the library refers to any of it, so the child need not repair it:
//! it puts back the whole writable segment and its own thread-locals, as if the library had just been loaded.

use super::{objects::Object, python};
use sdk::__c_library::page_bytes;
use std::{ops::Range, ptr, slice, sync::OnceLock};

/// The smallest there is.
const PAGE: usize = 4096;

static IMAGE: OnceLock<&Image> = OnceLock::new();

/// # Safety
/// `library` is this one, no other thread has used it, and the SDK's own heap has not been used.
pub(super) unsafe fn keep(library: &Object) {
    // SAFETY: the caller vouches for the library.
    if let Some(image) = unsafe { Image::take(library) } {
        IMAGE.get_or_init(|| Box::leak(Box::new(image)));
    }
}

/// Starts the library afresh. Returns false if nothing was changed, for lack of an image or of memory.
///
/// # Safety
/// This is the process's only thread, it is not inside the SDK, and recording is off.
pub(super) unsafe fn restore() -> bool {
    IMAGE.get().copied().is_some_and(|image| {
        // SAFETY: the caller vouches for the thread.
        let is_restored = unsafe { python::kept_through(|| image.restore()) };
        // The image is older than our knowing of it.
        IMAGE.get_or_init(|| image);
        is_restored
    })
}

struct Image {
    /// Whole pages.
    variables: Range<usize>,
    /// Their two ends, outside the segment. musl's loader gives those to `malloc`, so they are the program's.
    margins: [Range<usize>; 2],
    /// The pages that are not all zeros, by their offsets.
    pages: Vec<(usize, Box<[u8]>)>,
    /// Where every thread has our thread-locals, counted from its descriptor.
    thread_locals: Range<usize>,
    initial_thread_locals: &'static [u8],
}

fn this_thread() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

impl Image {
    /// # Safety
    /// That of [`keep`].
    unsafe fn take(library: &Object) -> Option<Self> {
        let writable = library
            .segments(libc::PT_LOAD)
            .filter(|segment| segment.p_flags & libc::PF_W != 0)
            .last()?;
        let fixed_until = library
            .range(library.segments(libc::PT_GNU_RELRO).next()?)
            .end;
        let Range { start, end } = library.range(writable);
        let variables = start.max(fixed_until) / page_bytes() * page_bytes()
            ..end.next_multiple_of(page_bytes());
        let margins = [
            variables.start..start.max(variables.start),
            end..variables.end,
        ];
        let mut pages = Vec::new();
        for address in variables.clone().step_by(PAGE) {
            // SAFETY: the page is ours, and nothing changes it while it is read.
            let page =
                unsafe { slice::from_raw_parts(ptr::with_exposed_provenance::<u8>(address), PAGE) };
            if page != [0; PAGE] {
                pages.push((address - variables.start, page.into()));
            }
        }
        let template = library.segments(libc::PT_TLS).next()?;
        let offset = library
            .own_thread_locals()
            .expose_provenance()
            .wrapping_sub(this_thread());
        let thread_locals = offset..offset.wrapping_add(template.p_memsz as usize);
        Some(Self {
            variables,
            margins,
            pages,
            thread_locals,
            initial_thread_locals: library.contents(template),
        })
    }

    /// # Safety
    /// That of [`restore`].
    unsafe fn restore(&self) -> bool {
        let length = self.variables.len();
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        let replace = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
        // SAFETY: the copy is new and as long as the variables, which hold the margins and which it replaces in one
        // step. The caller vouches that nobody is using them or the thread-locals.
        unsafe {
            let copy = libc::mmap(ptr::null_mut(), length, access, kind, -1, 0);
            if copy == libc::MAP_FAILED {
                return false;
            }
            for (offset, page) in &self.pages {
                copy.cast::<u8>()
                    .add(*offset)
                    .copy_from_nonoverlapping(page.as_ptr(), PAGE);
            }
            for margin in &self.margins {
                copy.cast::<u8>()
                    .add(margin.start - self.variables.start)
                    .copy_from_nonoverlapping(
                        ptr::with_exposed_provenance(margin.start),
                        margin.len(),
                    );
            }
            if libc::syscall(
                libc::SYS_mremap,
                copy,
                length,
                length,
                replace,
                self.variables.start,
            ) == -1
            {
                return false;
            }
            let ours = ptr::with_exposed_provenance_mut::<u8>(
                this_thread().wrapping_add(self.thread_locals.start),
            );
            ours.write_bytes(
                0,
                self.thread_locals
                    .end
                    .wrapping_sub(self.thread_locals.start),
            );
            ours.copy_from_nonoverlapping(
                self.initial_thread_locals.as_ptr(),
                self.initial_thread_locals.len(),
            );
        }
        true
    }
}
