//! An executable or library as the loader has laid it out. Offsets count from its start.
#![allow(unsafe_code)]

use std::{ops::Range, ptr};

const DEBUG_ENTRY_BYTES: usize = 28;
const CODE_VIEW: u32 = 2;

#[derive(Clone, Copy)]
pub(super) enum Directory {
    Imports = 1,
    Functions = 3,
    Debug = 6,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Image {
    base: usize,
    size: usize,
}

impl Image {
    /// # Safety
    /// A module is loaded at `base` whenever this is read.
    pub unsafe fn at(base: usize) -> Option<Self> {
        let headers = Self { base, size: 4096 };
        let size = headers.u32(headers.optional_header()? + 56)? as usize;
        Some(Self { base, size })
    }

    pub fn range(self) -> Range<u64> {
        self.base as u64..(self.base + self.size) as u64
    }

    pub fn bytes<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        let place = ptr::with_exposed_provenance::<[u8; N]>(self.base.wrapping_add(offset));
        // SAFETY: the bytes lie within the module, which is loaded.
        (offset.checked_add(N)? <= self.size).then(|| unsafe { place.read() })
    }

    pub fn u32(self, offset: usize) -> Option<u32> {
        self.bytes(offset).map(u32::from_le_bytes)
    }

    /// The offset that is stored at `offset`.
    pub fn follow(self, offset: usize) -> Option<usize> {
        self.u32(offset).map(|target| target as usize)
    }

    /// A C string's bytes.
    pub fn text(self, offset: usize) -> impl Iterator<Item = u8> + Clone {
        (offset..).map_while(move |at| self.bytes(at).map(|[byte]| byte).filter(|&byte| byte != 0))
    }

    pub fn entry_point(self) -> Option<usize> {
        Some(self.base + self.follow(self.optional_header()? + 16)?)
    }

    /// `None` unless the module is a 64-bit one.
    fn optional_header(self) -> Option<usize> {
        let signature = self.follow(0x3c)?;
        let is_ours =
            self.bytes(signature)? == *b"PE\0\0" && self.bytes(signature + 24)? == [0x0b, 2];
        is_ours.then_some(signature + 24)
    }

    pub fn directory(self, which: Directory) -> Option<Range<usize>> {
        let header = self.optional_header()?;
        let entry = header + 112 + 8 * which as usize;
        let start = self.follow(entry)?;
        (self.u32(header + 108)? > which as u32 && start != 0)
            .then_some(start..start + self.follow(entry + 4)?)
    }

    /// As `Module.build_id` in the schema describes it.
    pub fn build_id(self) -> Option<Vec<u8>> {
        let entries = self.directory(Directory::Debug).unwrap_or_default();
        let code_view = entries.step_by(DEBUG_ENTRY_BYTES).find_map(|entry| {
            let record = self.follow(entry + 20)?;
            (self.u32(entry + 12)? == CODE_VIEW && self.bytes(record)? == *b"RSDS")
                .then(|| self.bytes::<20>(record + 4))?
        });
        if let Some(guid_and_age) = code_view {
            return Some(guid_and_age.into());
        }
        let header = self.optional_header()?;
        let [time, size, checksum] =
            [header - 16, header + 56, header + 64].map(|at| self.bytes::<4>(at));
        (time? != [0; 4]).then_some([time?, size?, checksum?].concat())
    }
}
