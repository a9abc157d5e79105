//! Reads from a program's file how far its variables reach beyond it.

use std::{
    fs::{self, File},
    io::Read,
};

/// The memory that an executable or library asks for beyond what its file holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Globals {
    pub zeroed_bytes: u64,
    pub thread_local_bytes: u64,
}

impl Globals {
    /// `None` if the file cannot be read, as when it has been deleted.
    pub fn of(path: &str) -> Option<Self> {
        let mut head = Vec::new();
        // Opening a device could have effects.
        if fs::metadata(path).ok()?.is_file() {
            File::open(path)
                .ok()?
                .take(4096)
                .read_to_end(&mut head)
                .ok()?;
        }
        Some(Self::from_elf(&head).unwrap_or_default())
    }

    fn from_elf(head: &[u8]) -> Option<Self> {
        use libc::{Elf64_Ehdr, Elf64_Phdr};
        use std::mem::offset_of;
        let word =
            |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        head.starts_with(b"\x7fELF").then_some(())?;
        let count = word(head, offset_of!(Elf64_Ehdr, e_phnum))? as u16;
        let headers = head.get(word(head, offset_of!(Elf64_Ehdr, e_phoff))? as usize..)?;
        let mut globals = Self::default();
        for header in headers.chunks(size_of::<Elf64_Phdr>()).take(count.into()) {
            let in_memory = word(header, offset_of!(Elf64_Phdr, p_memsz))?;
            let in_file = word(header, offset_of!(Elf64_Phdr, p_filesz))?;
            match word(header, offset_of!(Elf64_Phdr, p_type))? as u32 {
                libc::PT_LOAD => globals.zeroed_bytes = in_memory.saturating_sub(in_file),
                libc::PT_TLS => globals.thread_local_bytes = in_memory.min(u32::MAX.into()),
                _ => {}
            }
        }
        Some(globals)
    }
}
