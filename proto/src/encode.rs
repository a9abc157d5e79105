//! Encodes the columns that make up most of a busy program's stream, in one pass.
//!
//! prost measures a column once for each message around it, and then writes it a byte at a time.

use crate::v1::{Blocks, PoolChange, SiteChanges, SiteSpread, Snapshot};
use prost::{Message, encoding};

/// Appends a batch that holds only this snapshot, which is left as it was.
pub fn append_snapshot(snapshot: &mut Snapshot, out: &mut Vec<u8>) {
    let (pools, sites) = (std::mem::take(&mut snapshot.pools), snapshot.sites.take());
    let spread = snapshot.spread.take();
    field(1, out, |batch| {
        field(3, batch, |out| {
            snapshot.encode_raw(out);
            pools
                .iter()
                .for_each(|pool| field(7, out, |out| pool_change(pool, out)));
            sites
                .iter()
                .for_each(|sites| field(8, out, |out| site_changes(sites, out)));
            spread
                .iter()
                .for_each(|spread| field(16, out, |out| site_spread(spread, out)));
        })
    });
    (snapshot.pools, snapshot.sites, snapshot.spread) = (pools, sites, spread);
}

fn pool_change(change: &PoolChange, out: &mut Vec<u8>) {
    let PoolChange {
        reclaim_address_delta,
        survivors,
        peak_reaches,
        ..
    } = change;
    let (reclaims, peak_reaches) = (reclaim_address_delta, peak_reaches.clone());
    PoolChange {
        reclaim_address_delta: Vec::new(),
        survivors: None,
        peak_reaches,
        ..*change
    }
    .encode_raw(out);
    column(4, reclaims, |delta| delta, out);
    if let Some(Blocks {
        address_delta,
        size,
        site,
    }) = survivors
    {
        field(5, out, |out| {
            column(1, address_delta, |delta| delta, out);
            column(2, size, |size| size, out);
            column(3, site, u64::from, out);
        });
    }
}

fn site_changes(changes: &SiteChanges, out: &mut Vec<u8>) {
    let SiteChanges {
        site_delta,
        allocations,
        allocated_bytes,
        live_blocks_change,
        live_bytes_change,
        temporaries,
        reallocs,
        peak_excess_bytes,
    } = changes;
    column(1, site_delta, u64::from, out);
    for (number, values) in [
        (2, allocations),
        (3, allocated_bytes),
        (6, temporaries),
        (7, reallocs),
    ] {
        column(number, values, |value| value, out);
    }
    for (number, values) in [
        (4, live_blocks_change),
        (5, live_bytes_change),
        (8, peak_excess_bytes),
    ] {
        column(
            number,
            values,
            |value| (value << 1 ^ value >> 63) as u64,
            out,
        );
    }
}

fn site_spread(spread: &SiteSpread, out: &mut Vec<u8>) {
    let SiteSpread {
        size_range,
        smallest,
        sizes,
        lifetimes,
    } = spread;
    for (number, values) in (1..).zip([size_range, smallest, sizes, lifetimes]) {
        column(number, values, |value| value, out);
    }
}

/// A field whose length is known only once it has been written.
fn field(number: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    encoding::encode_key(number, encoding::WireType::LengthDelimited, out);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    encoding::encode_varint(length as u64, out);
    let length_bytes = out.len() - start - length;
    out[start..].rotate_right(length_bytes);
}

fn column<T: Copy>(number: u32, values: &[T], to_varint: impl Fn(T) -> u64, out: &mut Vec<u8>) {
    const STRETCH: usize = 48;
    if values.is_empty() {
        return;
    }
    field(number, out, |out| {
        let mut buffer = [0; STRETCH * 10];
        for stretch in values.chunks(STRETCH) {
            let used = stretch.iter().fold(0, |used, &value| {
                used + varint(to_varint(value), &mut buffer[used..])
            });
            out.extend_from_slice(&buffer[..used]);
        }
    });
}

/// Returns the length. Up to three bytes take no branch, since their number cannot be predicted.
#[inline(always)]
fn varint(value: u64, mut out: &mut [u8]) -> usize {
    if value >= 1 << 21 {
        encoding::encode_varint(value, &mut out);
        return encoding::encoded_len_varint(value);
    }
    let value = value as u32;
    let (second, third) = (u32::from(value >= 1 << 7), u32::from(value >= 1 << 14));
    let bytes =
        value & 0x7f | second << 7 | (value & 0x3f80) << 1 | third << 15 | (value >> 14) << 16;
    out[..4].copy_from_slice(&bytes.to_le_bytes());
    (1 + second + third) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Batch, PeakReach, PoolTotals, record::Kind};

    #[test]
    fn prost_reads_back_what_was_written() {
        let edges = || (0..64).flat_map(|bits| [(1u64 << bits) - 1, 1 << bits, !(1 << bits)]);
        let unsigned = |skipped| edges().skip(skipped).collect();
        let signed = |skipped| edges().skip(skipped).map(|value| value as i64).collect();
        let ids = |skipped| edges().skip(skipped).map(|value| value as u32).collect();
        let pool = PoolChange {
            totals: Some(PoolTotals {
                pool: 3,
                ..PoolTotals::default()
            }),
            high_bytes: 5,
            low_bytes: 4,
            reclaim_address_delta: vec![u64::MAX; 5000],
            survivors: Some(Blocks {
                address_delta: unsigned(0),
                size: unsigned(1),
                site: ids(2),
            }),
            new_peak: true,
            peak_reaches: vec![PeakReach {
                time_ns: 1,
                site: 2,
            }],
        };
        let sites = SiteChanges {
            site_delta: ids(0),
            allocations: unsigned(1),
            allocated_bytes: unsigned(2),
            live_blocks_change: signed(3),
            live_bytes_change: signed(4),
            temporaries: unsigned(5),
            reallocs: unsigned(6),
            peak_excess_bytes: signed(7),
        };
        let spread = Some(SiteSpread {
            size_range: unsigned(8),
            smallest: unsigned(9),
            sizes: unsigned(10),
            lifetimes: unsigned(11),
        });
        let pools = vec![pool, PoolChange::default()];
        let mut snapshot = Snapshot {
            number: 7,
            pools,
            sites: Some(sites),
            spread,
            rss_bytes: 9,
            ..Snapshot::default()
        };
        let mut bytes = Vec::new();
        append_snapshot(&mut snapshot, &mut bytes);
        assert_eq!(
            Batch::decode(&bytes[..]).unwrap().records,
            [Kind::Snapshot(snapshot).into()]
        );
    }
}
