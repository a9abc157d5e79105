//! Reads the large entries, whose columns stay packed.

use crate::store::Chunk;
use heapline_proto::stored::StoredEntry;
use heapline_proto::v1::Content;
use prost::Message;
use std::io;

pub(crate) fn read(chunk: &Chunk) -> io::Result<StoredEntry> {
    let bytes = match chunk.is(Content::Checkpoint) {
        true => super::unpacked::bytes(chunk)?,
        false => chunk.bytes()?,
    };
    StoredEntry::decode(bytes).map_err(|error| chunk.damage(error))
}
