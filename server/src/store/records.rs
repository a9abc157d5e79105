//! MCAP's opcodes, and the two records that we read. The `mcap` crate reads our files only in tests.

use prost::bytes::Buf;

pub(super) mod op {
    pub const HEADER: u8 = 0x01;
    pub const FOOTER: u8 = 0x02;
    pub const SCHEMA: u8 = 0x03;
    pub const CHANNEL: u8 = 0x04;
    pub const MESSAGE: u8 = 0x05;
    pub const CHUNK: u8 = 0x06;
    pub const MESSAGE_INDEX: u8 = 0x07;
    pub const CHUNK_INDEX: u8 = 0x08;
    pub const STATISTICS: u8 = 0x0b;
    pub const DATA_END: u8 = 0x0f;
}

pub(super) const COMPRESSION: &str = "zstd";

/// The profile in the body of a header.
pub(super) fn profile(mut body: &[u8]) -> Option<&str> {
    text(&mut body)
}

pub(super) struct ChunkBody<'a> {
    /// These two are of the content.
    pub size: u64,
    pub checksum: u32,
    pub compressed: &'a [u8],
}

/// `None` if the body is cut short, or not compressed as ours are. More may follow it.
pub(super) fn zstd_chunk(body: &[u8]) -> Option<ChunkBody<'_>> {
    const TWO_TIMES: usize = 16;
    let mut rest = body.get(TWO_TIMES..)?;
    let (size, checksum) = (rest.try_get_u64_le().ok()?, rest.try_get_u32_le().ok()?);
    text(&mut rest).filter(|&compression| compression == COMPRESSION)?;
    let length = rest.try_get_u64_le().ok()?;
    Some(ChunkBody {
        size,
        checksum,
        compressed: rest.get(..length.try_into().ok()?)?,
    })
}

fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u32_le().ok()?;
    str::from_utf8(bytes.split_off(..length as usize)?).ok()
}
