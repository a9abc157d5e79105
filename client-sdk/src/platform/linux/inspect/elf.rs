//! The parts of an ELF object that name and unwind it. They are read, never mapped: a file can shrink.

use crate::platform::pages::page_bytes;
use std::{fs::File, ops::Range, os::unix::fs::FileExt};

const LOAD: u32 = 1;
const NOTE: u32 = 4;
const THREAD_LOCALS: u32 = 7;
const UNWIND_INDEX: u32 = 0x6474_e550;
const EXECUTABLE: u32 = 1;
const WRITABLE: u32 = 2;
const HEADER_BYTES: usize = 56;
const MAX_SEGMENTS: u16 = 128;
/// No one read is longer, whatever the object claims.
const MAX_BYTES: u64 = 64 << 20;

/// The `N` bytes at `at`.
pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

pub(super) fn read(file: &File, at: u64, len: u64) -> Option<Vec<u8>> {
    let len = (len <= MAX_BYTES).then_some(len as usize)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).ok()?;
    bytes.resize(len, 0);
    file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
}

#[derive(Clone, Copy)]
pub(in crate::platform::linux) struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    pub address: u64,
    pub len: u64,
    /// With the zeros that follow what the file has.
    loaded_len: u64,
    alignment: u64,
}

pub(in crate::platform::linux) struct Segments(Vec<Segment>);

impl Segments {
    /// Of the object whose header is at `start` in `file`.
    pub fn read(file: &File, start: u64) -> Option<Self> {
        let header =
            read(file, start, 64).filter(|header| header.starts_with(b"\x7fELF\x02\x01"))?;
        let at = start.checked_add(u64::from_le_bytes(field(&header, 32)?))?;
        let count = u16::from_le_bytes(field(&header, 56)?).min(MAX_SEGMENTS);
        let table = read(file, at, u64::from(count) * HEADER_BYTES as u64)?;
        let segments = table.chunks(HEADER_BYTES).map(|header| {
            Some(Segment {
                kind: u32::from_le_bytes(field(header, 0)?),
                flags: u32::from_le_bytes(field(header, 4)?),
                offset: u64::from_le_bytes(field(header, 8)?),
                address: u64::from_le_bytes(field(header, 16)?),
                len: u64::from_le_bytes(field(header, 32)?),
                loaded_len: u64::from_le_bytes(field(header, 40)?),
                alignment: u64::from_le_bytes(field(header, 48)?),
            })
        });
        segments.collect::<Option<_>>().map(Self)
    }

    fn of_kind(&self, kind: u32) -> impl Iterator<Item = Segment> {
        self.0
            .iter()
            .copied()
            .filter(move |segment| segment.kind == kind)
    }

    /// The load bias, given that the code at `offset` in the file is mapped at `start`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let code = self.of_kind(LOAD).find(|segment| {
            let first = segment.offset & !(page_bytes() as u64 - 1);
            let pages = first..segment.offset.saturating_add(segment.len);
            segment.flags & EXECUTABLE != 0 && pages.contains(&offset)
        })?;
        Some((start.wrapping_sub(offset)).wrapping_add(code.offset.wrapping_sub(code.address)))
    }

    pub fn holding(&self, address: u64) -> Option<Segment> {
        self.of_kind(LOAD)
            .find(|segment| address.wrapping_sub(segment.address) < segment.len)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let segment = self.holding(address)?;
        segment
            .offset
            .checked_add(address.wrapping_sub(segment.address))
    }

    /// Where the variables are.
    pub fn writable(&self) -> impl Iterator<Item = Range<u64>> {
        let writable = self
            .of_kind(LOAD)
            .filter(|segment| segment.flags & WRITABLE != 0);
        writable.map(|segment| segment.address..segment.address.saturating_add(segment.loaded_len))
    }

    /// How far the variables reach beyond the file.
    pub fn zeroed_bytes(&self) -> u64 {
        let last = self.of_kind(LOAD).last();
        last.map_or(0, |it| it.loaded_len.saturating_sub(it.len))
    }

    /// What each thread's copy of the thread-locals takes.
    pub fn thread_local_bytes(&self) -> u64 {
        let padded = |it: Segment| it.loaded_len.checked_next_multiple_of(it.alignment);
        self.of_kind(THREAD_LOCALS)
            .find_map(padded)
            .unwrap_or(0)
            .min(u32::MAX.into())
    }

    /// `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<Segment> {
        self.of_kind(UNWIND_INDEX).next()
    }

    /// `read` takes an address and a length.
    pub fn build_id(&self, read: impl Fn(u64, u64) -> Option<Vec<u8>>) -> Vec<u8> {
        let find = |segment: Segment| {
            let notes = read(segment.address, segment.len.min(4096))?;
            Some(
                crate::platform::linux::loader::build_id_among(&notes)?
                    .iter()
                    .copied()
                    .take(64)
                    .collect(),
            )
        };
        self.of_kind(NOTE).find_map(find).unwrap_or_default()
    }
}
