//! The large entries of `recording.proto`, with their columns left packed where they lie in the chunk.
//!
//! The field numbers are the schema's, which never change.

use crate::model::heap::Block;
use crate::model::program::{SiteId, Table, Tables};
use crate::store::Chunk;
use crate::varints::Varints;
use heapline_proto::columns::{cell, from_deltas};
use heapline_proto::v1::PoolHistograms;
use prost::Message;
use prost::bytes::Bytes;
use std::io;

#[derive(Message)]
pub(crate) struct StoredEntry {
    #[prost(message, tag = 4)]
    pub checkpoint: Option<Checkpoint>,
    #[prost(message, tag = 5)]
    pub blocks: Option<Share>,
    #[prost(message, tag = 6)]
    pub histograms: Option<Histograms>,
    #[prost(bytes = "bytes", tag = 7)]
    pub time_page: Bytes,
}

impl StoredEntry {
    pub fn read(chunk: &Chunk) -> io::Result<Self> {
        let bytes = match chunk.is(heapline_proto::v1::Content::Checkpoint) {
            true => super::unpacked::bytes(chunk)?,
            false => chunk.bytes()?,
        };
        Self::decode(bytes).map_err(|error| chunk.damage(error))
    }
}

#[derive(Message)]
pub(crate) struct Checkpoint {
    #[prost(message, tag = 2)]
    pub position: Option<heapline_proto::v1::Position>,
    #[prost(message, repeated, tag = 5)]
    pub histograms: Vec<PoolHistograms>,
}

#[derive(Message)]
pub(crate) struct Share {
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

impl Share {
    /// Stops at a block whose site is not defined.
    pub fn for_each(
        &self,
        tables: &Tables,
        mut visit: impl FnMut(&Block),
    ) -> Result<(), &'static str> {
        let Some(blocks) = &self.blocks else {
            return Ok(());
        };
        let times: Vec<u64> = from_deltas(&self.birth_ns_delta).collect();
        let [mut deltas, mut sizes, mut births] =
            [&blocks.address_delta, &blocks.size, &self.birth].map(|column| Varints(column));
        let rows = Varints(&blocks.site).rows();
        if [&deltas, &sizes, &births]
            .iter()
            .any(|column| !column.0.is_empty() && column.rows() != rows)
        {
            return Err("the columns of blocks differ in length");
        }
        let mut address = 0u64;
        for site in Varints(&blocks.site) {
            if site >= tables.sites.len() as u64 {
                return Err("a block's site is not defined");
            }
            address = address.wrapping_add(deltas.cell());
            let born_ns = cell(&times, births.cell() as usize);
            visit(&Block {
                address,
                size: sizes.cell(),
                born_ns,
                site: SiteId(site as u32),
            });
        }
        Ok(())
    }
}

#[derive(Message)]
pub(crate) struct Histograms {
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
pub(crate) struct Buckets {
    #[prost(bytes = "bytes", tag = 1)]
    site_delta: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    up_to: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    count: Bytes,
}

impl Histograms {
    /// Visits the smallest and largest size of each included site.
    pub fn extremes(&self, included: &Table<SiteId, bool>, visit: impl FnMut(u64, u64)) {
        rows(
            [&self.site_delta, &self.smallest, &self.largest],
            included,
            visit,
        );
    }
}

impl Buckets {
    /// Visits the bound and count of each bucket of the included sites.
    pub fn counts(&self, included: &Table<SiteId, bool>, visit: impl FnMut(u64, u64)) {
        rows(
            [&self.site_delta, &self.up_to, &self.count],
            included,
            visit,
        );
    }
}

fn rows(columns: [&Bytes; 3], included: &Table<SiteId, bool>, mut visit: impl FnMut(u64, u64)) {
    let [deltas, mut first, mut second] = columns.map(|column| Varints(column));
    let included = included.rows();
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
