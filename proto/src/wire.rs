//! How batches are framed on a websocket and in the SDK's dump files.

pub use crate::encode::append_snapshot;
use crate::nesting;

use crate::v1::{Batch, Record, record::Kind};
use prost::Message;

/// The route on the server that programs connect to.
pub const INGEST_PATH: &str = "/ingest";

/// The most that a batch may hold once decompressed.
pub const MAX_BATCH_BYTES: usize = 128 << 20;

/// The first bytes of a dump file. Websocket messages follow, each behind its length as a little-endian u32.
pub const DUMP_MAGIC: &[u8; 16] = b"\x89heapline-dump1\n";

/// The most that the structs of a decoded batch may take, apart from their texts and columns.
const MAX_DECODED_BYTES: usize = 4 * MAX_BATCH_BYTES;

/// No LZ4 block grows by more than this factor.
const MAX_EXPANSION: usize = 255;

/// Encodes a batch of one record. Joining such batches end to end gives a batch of all their records.
pub fn encode(record: impl Into<Record>) -> Vec<u8> {
    match record.into() {
        Record {
            kind: Some(Kind::Snapshot(mut snapshot)),
        } => {
            let mut bytes = Vec::new();
            append_snapshot(&mut snapshot, &mut bytes);
            bytes
        }
        record => Batch {
            records: vec![record],
        }
        .encode_to_vec(),
    }
}

/// Turns an encoded batch into a websocket message.
pub fn pack(batch: &[u8]) -> Vec<u8> {
    lz4_flex::compress_prepend_size(batch)
}

/// Reads a websocket message.
pub fn unpack(message: &[u8]) -> Result<Batch, BadMessage> {
    decode(&decompress(message)?)
}

fn decode(bytes: &[u8]) -> Result<Batch, BadMessage> {
    let mut batch = Batch::default();
    crate::decode::merge_batch(&mut batch, bytes)
        .map(|()| batch)
        .map_err(BadMessage::Protobuf)
}

/// A record from a peer.
pub struct Received<'a> {
    /// Decoded.
    pub record: Record,
    /// What it came as, a batch of this one record, if that will do in place of what [`encode`] gives.
    pub encoded: Option<&'a [u8]>,
}

impl From<Record> for Received<'_> {
    fn from(record: Record) -> Self {
        Self {
            record,
            encoded: None,
        }
    }
}

/// Decodes what [`decompress`] gave, one record at a time. Nothing follows an error.
pub fn records(mut batch: &[u8]) -> impl Iterator<Item = Result<Received<'_>, BadMessage>> {
    let fields = std::iter::from_fn(move || {
        let all = Some(batch).filter(|all| !all.is_empty())?;
        let field = read_field(all);
        batch = field.as_ref().map_or(&[], |(length, _)| &all[*length..]);
        Some(field.map(|(_, received)| received))
    });
    fields.filter_map(Result::transpose)
}

/// The length of a batch's first field, and its record unless the field is from a newer schema.
fn read_field(batch: &[u8]) -> Result<(usize, Option<Received<'_>>), BadMessage> {
    let mut rest = batch;
    let (_, content) = nesting::next_plain_field(&mut rest).ok_or(BadMessage::NotRecords)?;
    let field = &batch[..batch.len() - rest.len()];
    let record = decode(field)?.records.pop();
    let encoded = Some(field).filter(|_| nesting::is_plain(content));
    Ok((
        field.len(),
        record.map(|record| Received { record, encoded }),
    ))
}

/// The encoded batch in a websocket message, if it is within the limits.
pub fn decompress(message: &[u8]) -> Result<Vec<u8>, BadMessage> {
    let (claimed, block) =
        lz4_flex::block::uncompressed_size(message).map_err(|_| BadMessage::Compression)?;
    if claimed > MAX_BATCH_BYTES {
        return Err(BadMessage::TooLarge(claimed));
    }
    if claimed > block.len().saturating_mul(MAX_EXPANSION) {
        return Err(BadMessage::Compression);
    }
    let batch = lz4_flex::decompress(block, claimed).map_err(|_| BadMessage::Compression)?;
    if nesting::fits(&batch, MAX_DECODED_BYTES) {
        Ok(batch)
    } else {
        Err(BadMessage::TooManyParts)
    }
}

/// Why a websocket message could not be read.
#[derive(Debug, thiserror::Error)]
pub enum BadMessage {
    /// It would decompress to this many bytes.
    #[error("message of {0} bytes is over the limit of {MAX_BATCH_BYTES}")]
    TooLarge(usize),
    /// It has so many small parts that decoding it would exhaust memory.
    #[error("message has too many parts; send them in smaller batches")]
    TooManyParts,
    /// It is not a length and an LZ4 block.
    #[error("message is not a length followed by an LZ4 block")]
    Compression,
    /// Its batch does not divide into records.
    #[error("message is not a heapline.v1.Batch")]
    NotRecords,
    /// It does not hold a batch.
    #[error("message is not a heapline.v1.Batch: {0}")]
    Protobuf(prost::DecodeError),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{End, Snapshot};

    #[test]
    fn joined_batches_are_one_batch() {
        let kinds = [
            Kind::Snapshot(Snapshot {
                number: 7,
                ..Snapshot::default()
            }),
            Kind::End(End {}),
        ];
        let joined = kinds.clone().map(encode).concat();
        assert_eq!(
            unpack(&pack(&joined)).unwrap().records,
            kinds.map(Record::from)
        );
    }

    #[test]
    fn records_keep_their_bytes_unless_they_are_laid_out_oddly() {
        let snapshot = |number, rss_bytes| {
            Kind::Snapshot(Snapshot {
                number,
                rss_bytes,
                ..Snapshot::default()
            })
        };
        let plain = encode(snapshot(7, 9));
        let number_last = [0x0a, 6, 0x1a, 4, 0x50, 9, 0x08, 7];
        let in_two_parts = [0x0a, 8, 0x1a, 2, 0x08, 7, 0x1a, 2, 0x50, 9];
        let (unknown_field, cut_short) = ([0x78, 1], [0x0a, 5, 0]);
        let batch = [
            &plain[..],
            &unknown_field,
            &number_last,
            &in_two_parts,
            &cut_short,
        ]
        .concat();
        let mut read = records(&batch);
        for encoded in [Some(&plain[..]), None, None] {
            let received = read.next().unwrap().unwrap();
            assert_eq!(
                (received.record, received.encoded),
                (snapshot(7, 9).into(), encoded)
            );
        }
        assert!(read.next().unwrap().is_err() && read.next().is_none());
    }

    #[test]
    fn a_small_message_cannot_decode_to_gigabytes() {
        let empty_records = [0x0a, 0].repeat(2 << 20);
        assert!(matches!(
            unpack(&pack(&empty_records)),
            Err(BadMessage::TooManyParts)
        ));
    }

    #[test]
    fn a_claimed_length_is_checked_before_it_is_allocated() {
        assert!(matches!(
            unpack(&[0xff, 0xff, 0xff, 0xff, 0]),
            Err(BadMessage::TooLarge(_))
        ));
        assert!(matches!(
            unpack(&[0, 0, 0, 1, 0]),
            Err(BadMessage::Compression)
        ));
    }
}
