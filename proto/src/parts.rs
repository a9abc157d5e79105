//! Decodes only the wanted parts of stored records. Most of a replay's time would go on the rest.

use crate::decode::merge_snapshot;
use crate::nesting::next_plain_field;
use crate::v1::record::Kind;
use crate::v1::{PoolChange, Record, Snapshot};
use prost::Message;
use std::io;

// Field numbers, which never change.
const RECORD_SNAPSHOT: u32 = 3;
const RECORD_LIVE_BLOCKS: u32 = 5;
const SNAPSHOT_POOLS: u32 = 7;
const SNAPSHOT_SITES: u32 = 8;
const SNAPSHOT_HISTOGRAMS: u32 = 9;
const SNAPSHOT_LANES: u32 = 12;
const SNAPSHOT_COUNTERS: u32 = 13;
const SNAPSHOT_SPREAD: u32 = 16;
const POOL_RECLAIMS: u32 = 4;
const POOL_SURVIVORS: u32 = 5;

/// What to decode beside a snapshot's times and its pools' totals.
#[derive(Clone, Copy)]
pub struct Parts {
    pub sites: bool,
    /// Reclaims, survivors and `LiveBlocks`.
    pub blocks: bool,
    /// With the sites, on which they depend.
    pub histograms: bool,
    /// Lanes and counters.
    pub time: bool,
}

impl Parts {
    pub const NONE: Self = Self {
        sites: false,
        blocks: false,
        histograms: false,
        time: false,
    };
    pub const ALL: Self = Self {
        sites: true,
        blocks: true,
        histograms: true,
        time: true,
    };
}

/// The records of an encoded `Entry`. A snapshot that `wanted` refuses gets its times and numbers only.
pub fn records<'a>(
    entry: &'a [u8],
    parts: Parts,
    wanted: &'a dyn Fn(&Snapshot) -> bool,
) -> impl Iterator<Item = io::Result<Record>> {
    fields(entry).map(move |record| {
        let record = record?.content;
        match fields(record).next().transpose()? {
            Some(field) if field.number == RECORD_SNAPSHOT => {
                Ok(Kind::Snapshot(snapshot(field.content, parts, wanted)?).into())
            }
            Some(field) if field.number == RECORD_LIVE_BLOCKS && !parts.blocks => {
                Ok(Record::default())
            }
            _ => Ok(Record::decode(record)?),
        }
    })
}

fn snapshot(
    bytes: &[u8],
    parts: Parts,
    wanted: &dyn Fn(&Snapshot) -> bool,
) -> io::Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for field in fields(bytes) {
        let field = field?;
        // Our encoder writes fields in the order of their numbers.
        if field.number >= SNAPSHOT_POOLS && !wanted(&snapshot) {
            break;
        }
        match field.number {
            SNAPSHOT_POOLS if !parts.blocks => {
                snapshot.pools.push(pool_without_blocks(field.content)?)
            }
            SNAPSHOT_SITES if !parts.sites && !parts.histograms => {}
            SNAPSHOT_HISTOGRAMS | SNAPSHOT_SPREAD if !parts.histograms => {}
            SNAPSHOT_LANES | SNAPSHOT_COUNTERS if !parts.time => {}
            _ => merge_snapshot(&mut snapshot, field.whole)?,
        }
    }
    Ok(snapshot)
}

fn pool_without_blocks(bytes: &[u8]) -> io::Result<PoolChange> {
    let mut change = PoolChange::default();
    for field in fields(bytes) {
        let field = field?;
        if !matches!(field.number, POOL_RECLAIMS | POOL_SURVIVORS) {
            change.merge(field.whole)?;
        }
    }
    Ok(change)
}

struct Field<'a> {
    number: u32,
    /// The field's bytes, with its key and length.
    whole: &'a [u8],
    content: &'a [u8],
}

fn fields(mut bytes: &[u8]) -> impl Iterator<Item = io::Result<Field<'_>>> {
    std::iter::from_fn(move || {
        let field = (!bytes.is_empty()).then(|| first_field(bytes))?;
        bytes = field
            .as_ref()
            .map_or(&[], |field| &bytes[field.whole.len()..]);
        Some(field)
    })
}

fn first_field(bytes: &[u8]) -> io::Result<Field<'_>> {
    let mut rest = bytes;
    let malformed = || {
        io::Error::new(
            io::ErrorKind::InvalidData,
            "a field is malformed or cut short",
        )
    };
    let (number, content) = next_plain_field(&mut rest).ok_or_else(malformed)?;
    Ok(Field {
        number,
        whole: &bytes[..bytes.len() - rest.len()],
        content,
    })
}
