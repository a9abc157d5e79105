//! Decodes snapshots as prost does, but takes their long columns in one tight loop each.
//!
//! prost grows a column one value at a time, which is most of what a busy program costs the server.

use crate::nesting::next_plain_field;
use crate::v1::{
    Batch, Blocks, Buckets, Lane, PoolChange, Record, SiteChanges, SiteHistograms, SiteSpread,
    Snapshot, Zones, record::Kind,
};
use prost::{DecodeError, Message};

type Decoded = Result<(), DecodeError>;

/// Like `Batch::merge`.
pub(crate) fn merge_batch(batch: &mut Batch, bytes: &[u8]) -> Decoded {
    merge(batch, bytes, |batch, number, content| {
        (number == 1).then(|| merge_record(batch.records.push_mut(Record::default()), content))
    })
}

fn merge_record(record: &mut Record, bytes: &[u8]) -> Decoded {
    merge(record, bytes, |record, number, content| {
        (number == 3 && record.kind.is_none()).then(|| {
            let mut snapshot = Snapshot::default();
            merge_snapshot(&mut snapshot, content)
                .map(|()| record.kind = Some(Kind::Snapshot(snapshot)))
        })
    })
}

/// Like `Snapshot::merge`.
pub(crate) fn merge_snapshot(snapshot: &mut Snapshot, bytes: &[u8]) -> Decoded {
    merge(snapshot, bytes, |snapshot, number, content| match number {
        7 => Some(merge_pool(
            snapshot.pools.push_mut(PoolChange::default()),
            content,
        )),
        8 => Some(merge_sites(snapshot.sites.get_or_insert_default(), content)),
        9 => Some(merge_histograms(
            snapshot.histograms.get_or_insert_default(),
            content,
        )),
        16 => Some(merge_spread(
            snapshot.spread.get_or_insert_default(),
            content,
        )),
        12 => Some(merge_lane(
            snapshot.lanes.push_mut(Lane::default()),
            content,
        )),
        _ => None,
    })
}

fn merge_pool(change: &mut PoolChange, bytes: &[u8]) -> Decoded {
    merge(change, bytes, |change, number, content| match number {
        4 => column(&mut change.reclaim_address_delta, content, |value| value),
        5 => Some(merge_blocks(
            change.survivors.get_or_insert_default(),
            content,
        )),
        _ => None,
    })
}

fn merge_blocks(blocks: &mut Blocks, bytes: &[u8]) -> Decoded {
    merge(blocks, bytes, |blocks, number, content| match number {
        1 => column(&mut blocks.address_delta, content, |value| value),
        2 => column(&mut blocks.size, content, |value| value),
        3 => column(&mut blocks.site, content, |value| value as u32),
        _ => None,
    })
}

fn merge_sites(sites: &mut SiteChanges, bytes: &[u8]) -> Decoded {
    merge(sites, bytes, |sites, number, content| match number {
        1 => column(&mut sites.site_delta, content, |value| value as u32),
        2 => column(&mut sites.allocations, content, |value| value),
        3 => column(&mut sites.allocated_bytes, content, |value| value),
        4 => column(&mut sites.live_blocks_change, content, signed),
        5 => column(&mut sites.live_bytes_change, content, signed),
        6 => column(&mut sites.temporaries, content, |value| value),
        7 => column(&mut sites.reallocs, content, |value| value),
        8 => column(&mut sites.peak_excess_bytes, content, signed),
        _ => None,
    })
}

fn merge_spread(spread: &mut SiteSpread, bytes: &[u8]) -> Decoded {
    merge(spread, bytes, |spread, number, content| match number {
        1 => column(&mut spread.size_range, content, |value| value),
        2 => column(&mut spread.smallest, content, |value| value),
        3 => column(&mut spread.sizes, content, |value| value),
        4 => column(&mut spread.lifetimes, content, |value| value),
        _ => None,
    })
}

fn merge_histograms(histograms: &mut SiteHistograms, bytes: &[u8]) -> Decoded {
    merge(
        histograms,
        bytes,
        |histograms, number, content| match number {
            1 => Some(merge_buckets(
                histograms.sizes.get_or_insert_default(),
                content,
            )),
            2 => Some(merge_buckets(
                histograms.lifetimes.get_or_insert_default(),
                content,
            )),
            _ => None,
        },
    )
}

fn merge_buckets(buckets: &mut Buckets, bytes: &[u8]) -> Decoded {
    merge(buckets, bytes, |buckets, number, content| match number {
        1 => column(&mut buckets.site_delta, content, |value| value as u32),
        2 => column(&mut buckets.up_to, content, |value| value),
        3 => column(&mut buckets.count, content, |value| value),
        _ => None,
    })
}

fn merge_lane(lane: &mut Lane, bytes: &[u8]) -> Decoded {
    merge(lane, bytes, |lane, number, content| match number {
        4 => Some(merge_zones(lane.zones.get_or_insert_default(), content)),
        _ => None,
    })
}

fn merge_zones(zones: &mut Zones, bytes: &[u8]) -> Decoded {
    merge(zones, bytes, |zones, number, content| match number {
        1 => column(&mut zones.zone, content, |value| value as u32),
        2 => column(&mut zones.start_ns_delta, content, signed),
        3 => column(&mut zones.duration_ns, content, |value| value),
        4 => column(&mut zones.depth, content, |value| value as u32),
        5 => column(&mut zones.children_ns, content, |value| value),
        6 => column(&mut zones.allocations, content, |value| value),
        7 => column(&mut zones.allocated_bytes, content, |value| value),
        _ => None,
    })
}

fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed()
}

/// Like `Entry::merge`.
#[cfg(feature = "server")]
pub fn merge_entry(entry: &mut crate::v1::Entry, bytes: &[u8]) -> Decoded {
    let merge_ledger = |ledger: &mut crate::v1::Baseline, bytes: &[u8]| {
        merge(ledger, bytes, |ledger, number, content| {
            (number == 5).then(|| merge_sites(ledger.sites.get_or_insert_default(), content))
        })
    };
    merge(entry, bytes, |entry, number, content| match number {
        4 => Some(merge(
            entry.checkpoint.get_or_insert_default(),
            content,
            |checkpoint, number, content| {
                (number == 1)
                    .then(|| merge_ledger(checkpoint.ledger.get_or_insert_default(), content))
            },
        )),
        5 => Some(merge(
            entry.blocks.get_or_insert_default(),
            content,
            |share, number, content| match number {
                2 => Some(merge_blocks(share.blocks.get_or_insert_default(), content)),
                3 => column(&mut share.birth, content, |value| value as u32),
                _ => None,
            },
        )),
        6 => Some(merge_histograms(
            entry.histograms.get_or_insert_default(),
            content,
        )),
        _ => None,
    })
}

/// Offers `own` each field that has content. What it declines, and all that is malformed, goes to prost.
fn merge<M: Message>(
    message: &mut M,
    mut bytes: &[u8],
    own: impl Fn(&mut M, u32, &[u8]) -> Option<Decoded>,
) -> Decoded {
    const LENGTH_DELIMITED: u8 = 2;
    while let Some(&key) = bytes.first() {
        let mut rest = bytes;
        let Some((number, content)) = next_plain_field(&mut rest) else {
            return message.merge(bytes);
        };
        let taken = (key & 7 == LENGTH_DELIMITED)
            .then(|| own(message, number, content))
            .flatten();
        taken.unwrap_or_else(|| message.merge(&bytes[..bytes.len() - rest.len()]))?;
        bytes = rest;
    }
    Ok(())
}

/// Adds packed varints. Declines, having added none, if one is cut short or has ten bytes.
fn column<T: Copy + Default>(
    column: &mut Vec<T>,
    bytes: &[u8],
    convert: impl Fn(u64) -> T,
) -> Option<Decoded> {
    let ends = |part: &[u8]| usize::from(part.iter().fold(0u8, |count, byte| count + (!byte >> 7)));
    let (before, count) = (column.len(), bytes.chunks(128).map(ends).sum::<usize>());
    if count == bytes.len() {
        column.extend(bytes.iter().map(|&byte| convert(byte.into())));
        return Some(Ok(()));
    }
    // Lengths are too mixed to predict, so each byte writes its row, and only a last one moves on.
    column.resize(before + count + 1, T::default());
    let (rows, mut row, mut value, mut shift, mut shifts) =
        (&mut column[before..], 0, 0u64, 0u32, 0);
    for &byte in bytes {
        value |= u64::from(byte & 0x7f).wrapping_shl(shift);
        rows[row] = convert(value);
        let goes_on = i64::from(byte.cast_signed()) >> 63;
        row = (row + 1).wrapping_add_signed(goes_on as isize);
        value &= goes_on.cast_unsigned();
        shift = (shift + 7) & goes_on as u32;
        shifts |= shift + 1;
    }
    let is_whole = shift == 0 && shifts < u64::BITS;
    column.truncate(if is_whole { before + count } else { before });
    is_whole.then_some(Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_prost_on_whole_and_damaged_batches() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut random = move || dice.u64(..);
        for round in 0..3000 {
            let narrowest = random() % 64;
            let mut wide = || -> Vec<u64> {
                (0..random() % 6)
                    .map(|_| random() >> (random() % 64).max(narrowest))
                    .collect()
            };
            let narrow = |column: Vec<u64>| column.into_iter().map(|value| value as u32).collect();
            let signed = |column: Vec<u64>| {
                column
                    .into_iter()
                    .map(|value| 9 - (value / 2) as i64)
                    .collect()
            };
            let survivors = Some(Blocks {
                address_delta: wide(),
                size: wide(),
                site: narrow(wide()),
            });
            let pool = PoolChange {
                high_bytes: 5,
                reclaim_address_delta: wide(),
                survivors,
                ..Default::default()
            };
            let sites = Some(SiteChanges {
                site_delta: narrow(wide()),
                allocations: wide(),
                allocated_bytes: wide(),
                live_blocks_change: signed(wide()),
                live_bytes_change: signed(wide()),
                temporaries: wide(),
                reallocs: wide(),
                peak_excess_bytes: signed(wide()),
            });
            let mut buckets = || {
                Some(Buckets {
                    site_delta: narrow(wide()),
                    up_to: wide(),
                    count: wide(),
                })
            };
            let histograms = Some(SiteHistograms {
                sizes: buckets(),
                lifetimes: buckets(),
                ..Default::default()
            });
            let zones = Some(Zones {
                zone: narrow(wide()),
                start_ns_delta: signed(wide()),
                duration_ns: wide(),
                depth: narrow(wide()),
                children_ns: wide(),
                allocations: wide(),
                allocated_bytes: wide(),
            });
            let lanes = vec![Lane {
                id: 2,
                zones,
                ..Lane::default()
            }];
            let snapshot = Snapshot {
                number: 3,
                pools: vec![pool; 2],
                sites,
                histograms,
                spread: Some(SiteSpread {
                    size_range: wide(),
                    smallest: wide(),
                    sizes: wide(),
                    lifetimes: wide(),
                }),
                lanes,
                ..Snapshot::default()
            };
            let mut bytes = crate::wire::encode(Kind::Snapshot(snapshot));
            if round % 2 == 1 {
                let place = random() as usize % bytes.len();
                bytes[place] = random() as u8;
            }
            let mut batch = Batch::default();
            let ours = merge_batch(&mut batch, &bytes).ok().map(|()| batch);
            assert_eq!(ours, Batch::decode(bytes.as_slice()).ok(), "{bytes:?}");
        }
    }
}
