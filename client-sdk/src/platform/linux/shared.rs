//! Memory that a program shares with the `heapline` command.
//!
//! The program keeps no descriptor, which it might close or count: it maps each further piece by way of the last page
//! of the piece before. The file is sparse, and sealed so that it cannot shrink under the reader.
#![allow(unsafe_code)]

use super::pages::{self, page_bytes};
use std::{
    ffi::c_void,
    fs::File,
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    ptr, slice,
    sync::atomic::AtomicU64,
};

const FILE_BYTES: u64 = 2 << 30;
/// With a lower limit on the size of files, the memory is not shared.
const LEAST_FILE_BYTES: u64 = 256 << 20;
const ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Dropping it unmaps its words, so its owner must outlive every reference to them, or never drop it.
pub(crate) struct SharedMemory {
    /// The reader's, and the program's until it has the first piece.
    file: Option<OwnedFd>,
    keeps_file: bool,
    file_bytes: u64,
    /// The address and length of each mapping.
    pieces: Vec<(usize, usize)>,
}

pub(super) fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

impl SharedMemory {
    /// New memory, and the descriptor to hand to its reader.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let mut limit = MaybeUninit::<libc::rlimit>::zeroed();
        // SAFETY: `limit` is a valid place for the answer, zeros are a valid one, and the descriptor is new.
        let (file_bytes, file) = unsafe {
            libc::getrlimit(libc::RLIMIT_FSIZE, limit.as_mut_ptr());
            let file = check(libc::syscall(
                libc::SYS_memfd_create,
                c"heapline".as_ptr(),
                libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
            ))? as i32;
            (
                limit.assume_init().rlim_cur.min(FILE_BYTES),
                File::from_raw_fd(file),
            )
        };
        if file_bytes < LEAST_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.set_len(file_bytes)?;
        // SAFETY: the descriptor is ours.
        check(unsafe {
            libc::fcntl(
                file.as_raw_fd(),
                libc::F_ADD_SEALS,
                libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL,
            )
        })?;
        Ok((
            Self {
                file: Some(file.try_clone()?.into()),
                keeps_file: false,
                file_bytes,
                pieces: Vec::new(),
            },
            file.into(),
        ))
    }

    /// The memory that a program has handed over.
    #[cfg(feature = "__launcher")]
    pub fn open(file: OwnedFd) -> io::Result<Self> {
        let file = File::from(file);
        // SAFETY: the descriptor is ours.
        if check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })? & libc::F_SEAL_SHRINK
            == 0
        {
            return Err(io::Error::other("the memory is not sealed"));
        }
        Ok(Self {
            file_bytes: file.metadata()?.len(),
            file: Some(file.into()),
            keeps_file: true,
            pieces: Vec::new(),
        })
    }

    /// The piece with this index, which must be the next. All are this long, a whole number of pages.
    pub fn map(&mut self, index: usize, words: usize) -> Option<&'static [AtomicU64]> {
        let (bytes, offset) = (words * 8, index * words * 8);
        if index != self.pieces.len()
            || (offset + bytes) as u64 > self.file_bytes
            || self.pieces.try_reserve(1).is_err()
        {
            return None;
        }
        let (start, length) = match (&self.file, self.pieces.last()) {
            // SAFETY: a mapping at an address of the kernel's choice disturbs nothing.
            (Some(file), _) => (
                unsafe {
                    libc::mmap(
                        ptr::null_mut(),
                        bytes,
                        ACCESS,
                        libc::MAP_SHARED,
                        file.as_raw_fd(),
                        offset as i64,
                    )
                },
                bytes,
            ),
            (None, Some(&last)) => (map_on_from(last, bytes), page_bytes() + bytes),
            (None, None) => return None,
        };
        let piece = (start != libc::MAP_FAILED).then(|| (start.expose_provenance(), length))?;
        self.pieces.push(piece);
        if !self.keeps_file && self.file.take().is_some() {
            // Not every sandbox can map on, and it is better to know now.
            let trial = Some(map_on_from(piece, page_bytes()))
                .filter(|&trial| trial != libc::MAP_FAILED)?;
            // SAFETY: the mapping is ours, and unused.
            unsafe { libc::munmap(trial, 2 * page_bytes()) };
        }
        // SAFETY: these bytes are mapped, aligned, and within a file that cannot shrink. See the type for how long.
        Some(unsafe { slice::from_raw_parts(start.byte_add(length - bytes).cast(), words) })
    }

    /// Gives back the pages of these words, which may then read as zeros in both processes.
    pub fn discard(&self, words: &[AtomicU64]) {
        let start = words.as_ptr().expose_provenance();
        // SAFETY: atomics may change behind a reference.
        unsafe { pages::advise(start..start + size_of_val(words), libc::MADV_REMOVE) };
    }

    /// Lets go of the memory. Its addresses stay mapped, and read as zeros.
    pub fn release(&mut self) {
        self.file_bytes = 0;
        for &(start, length) in &self.pieces {
            let kind =
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
            // SAFETY: the mapping is ours, is replaced in one step, and has only atomics, which may change.
            unsafe {
                libc::mmap(
                    ptr::with_exposed_provenance_mut(start),
                    length,
                    ACCESS,
                    kind,
                    -1,
                    0,
                )
            };
        }
    }
}

/// Maps the last page of a shared mapping again, with the `bytes` of the file that follow it.
fn map_on_from((start, length): (usize, usize), bytes: usize) -> *mut c_void {
    let last_page = ptr::with_exposed_provenance_mut(start + length - page_bytes());
    // SAFETY: with an old size of 0, the old mapping stays as it is.
    unsafe { libc::mremap(last_page, 0, page_bytes() + bytes, libc::MREMAP_MAYMOVE) }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        for &(start, length) in &self.pieces {
            // SAFETY: the mapping is ours, and the type's owner vouches that nothing refers to it.
            unsafe { libc::munmap(ptr::with_exposed_provenance_mut(start), length) };
        }
    }
}
