//! The large entries of `recording.proto`, with their columns left packed where they lie in the chunk.
//!
//! The field numbers are the schema's, which never change.

use crate::columns::{cell, from_deltas};
use crate::v1::PoolHistograms;
use crate::varints::{BATCH, Varints};
use prost::Message;
use prost::bytes::Bytes;
use std::ops::RangeInclusive;

#[derive(Message)]
pub struct StoredEntry {
    #[prost(message, tag = 4)]
    pub checkpoint: Option<Checkpoint>,
    #[prost(message, tag = 5)]
    pub blocks: Option<Share>,
    #[prost(message, tag = 6)]
    pub histograms: Option<Histograms>,
    #[prost(bytes = "bytes", tag = 7)]
    pub time_page: Bytes,
    #[prost(message, tag = 8)]
    pub reclaimed: Option<Share>,
    #[prost(message, tag = 9)]
    pub interim_histograms: Option<Histograms>,
}

#[derive(Message)]
pub struct Checkpoint {
    #[prost(message, tag = 2)]
    pub position: Option<crate::v1::Position>,
    #[prost(message, repeated, tag = 5)]
    pub histograms: Vec<PoolHistograms>,
}

#[derive(Message)]
pub struct Share {
    #[prost(uint32, tag = 1)]
    pub pool: u32,
    #[prost(message, tag = 2)]
    blocks: Option<Blocks>,
    #[prost(bytes = "bytes", tag = 3)]
    birth: Bytes,
    #[prost(uint64, repeated, tag = 4)]
    birth_ns_delta: Vec<u64>,
}

#[derive(Message)]
struct Blocks {
    #[prost(bytes = "bytes", tag = 1)]
    address_delta: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    size: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    site: Bytes,
}

/// A row of a [`Share`].
pub struct BlockRow {
    pub address: u64,
    pub size: u64,
    pub born_ns: u64,
    pub site: u32,
}

impl Share {
    /// Visits, in no order, the blocks that were born within these times. Stops at one whose site is not among the
    /// first `sites`.
    pub fn for_each(
        &self,
        sites: usize,
        born: RangeInclusive<u64>,
        mut visit: impl FnMut(BlockRow),
    ) -> Result<(), &'static str> {
        let Some(blocks) = &self.blocks else {
            return Ok(());
        };
        let mut times: Vec<u64> = from_deltas(&self.birth_ns_delta).collect();
        // The births are left out if all are 0.
        times.resize(times.len().max(1), 0);
        let first = times.partition_point(|time| time < born.start()) as u64;
        let wanted =
            (times.partition_point(|time| time <= born.end()) as u64).saturating_sub(first);
        if wanted == 0 {
            return Ok(());
        }
        let others = [&blocks.address_delta, &blocks.size, &self.birth];
        let (mut site_column, mut columns) = (Varints(&blocks.site), others.map(|it| Varints(it)));
        let (mut site_rows, mut rows, mut address) = ([0; BATCH], [[0; BATCH]; 3], 0u64);
        loop {
            let count = site_column.fill(&mut site_rows);
            for ((column, rows), whole) in columns.iter_mut().zip(&mut rows).zip(others) {
                if whole.is_empty() {
                    rows.fill(0);
                } else if column.fill(rows) != count {
                    return Err("the columns of blocks differ in length");
                }
            }
            let [addresses, sizes, births] = &mut rows;
            for (start, group) in (0..).step_by(64).zip(births[..count].chunks(64)) {
                // Blocks lie by address, so a branch on their births could not be predicted.
                let mut chosen = 0u64;
                for (birth, delta) in group.iter().zip(&mut addresses[start..]) {
                    address = address.wrapping_add(*delta);
                    *delta = address;
                    chosen = chosen << 1 | u64::from(birth.wrapping_sub(first) < wanted);
                }
                while chosen != 0 {
                    let row = (start + group.len() - 1 - chosen.trailing_zeros() as usize) % BATCH;
                    chosen &= chosen - 1;
                    if site_rows[row] >= sites as u64 {
                        return Err("a block's site is not defined");
                    }
                    visit(BlockRow {
                        address: addresses[row],
                        size: sizes[row],
                        born_ns: cell(&times, births[row] as usize),
                        site: site_rows[row] as u32,
                    });
                }
            }
            if count < BATCH {
                return Ok(());
            }
        }
    }
}

#[derive(Message)]
pub struct Histograms {
    #[prost(message, tag = 1)]
    pub sizes: Option<Buckets>,
    #[prost(message, tag = 2)]
    pub lifetimes: Option<Buckets>,
    #[prost(bytes = "bytes", tag = 3)]
    site_delta: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    smallest: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    largest: Bytes,
}

#[derive(Message)]
pub struct Buckets {
    #[prost(bytes = "bytes", tag = 1)]
    site_delta: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    up_to: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    count: Bytes,
}

impl Histograms {
    /// Visits the smallest and largest size of each included site.
    pub fn extremes(&self, included: &[bool], visit: impl FnMut(u64, u64)) {
        rows(
            [&self.site_delta, &self.smallest, &self.largest],
            included,
            visit,
        );
    }
}

impl Buckets {
    /// Visits the bound and count of each bucket of the included sites.
    pub fn counts(&self, included: &[bool], visit: impl FnMut(u64, u64)) {
        rows(
            [&self.site_delta, &self.up_to, &self.count],
            included,
            visit,
        );
    }
}

fn rows(columns: [&Bytes; 3], included: &[bool], mut visit: impl FnMut(u64, u64)) {
    let [deltas, mut first, mut second] = columns.map(|column| Varints(column));
    let (mut site, mut passed) = (0usize, 0);
    let last = included
        .iter()
        .rposition(|&is_included| is_included)
        .unwrap_or(0);
    for delta in deltas {
        site = site.saturating_add(delta as usize);
        if site > last {
            return;
        } else if included[site] {
            if passed > 0 {
                first.pass(passed);
                second.pass(std::mem::take(&mut passed));
            }
            visit(first.cell(), second.cell());
        } else {
            passed += 1;
        }
    }
}
