//! Reads much of another process's memory.
#![allow(unsafe_code)]

use crate::platform::linux::trial::{Call, is_survivable};
use std::{fs::File, io, os::unix::fs::FileExt, ptr};

pub(crate) struct Contents {
    file: File,
    /// The process, if it may be read by the call that is several times as quick as its file.
    direct: Option<u32>,
}

impl Contents {
    /// `folder` is the process's in `/proc`.
    pub(super) fn open(process: u32, folder: &str) -> io::Result<Self> {
        // SAFETY: the call is given nothing to read.
        let is_allowed = unsafe { is_survivable(Call(libc::SYS_process_vm_readv, [0; 5])) };
        Ok(Self {
            file: File::open(format!("{folder}/mem"))?,
            direct: is_allowed.then_some(process),
        })
    }

    /// Returns how much could be read.
    pub fn read(&self, buffer: &mut [u8], address: u64) -> usize {
        let is_read = self.direct.is_some_and(|process| {
            let [own, other] = [
                buffer.as_mut_ptr(),
                ptr::without_provenance_mut(address as usize),
            ]
            .map(|start| libc::iovec {
                iov_base: start.cast(),
                iov_len: buffer.len(),
            });
            // SAFETY: the call writes only to the buffer, and the other address is the kernel's to check.
            let length = unsafe {
                libc::syscall(
                    libc::SYS_process_vm_readv,
                    i64::from(process),
                    &own,
                    1usize,
                    &other,
                    1usize,
                    0usize,
                )
            };
            length == buffer.len() as i64
        });
        match is_read {
            true => buffer.len(),
            // Only the file has the pages that the process has protected.
            false => self.file.read_at(buffer, address).unwrap_or(0),
        }
    }

    /// False once the process has gone, after which its id may be another's.
    pub fn is_still_there(&self) -> bool {
        // Memory that is gone reads as empty at any address. Memory that is there fails at a bad one.
        !matches!(self.file.read_at(&mut [0], 0), Ok(0))
    }
}
