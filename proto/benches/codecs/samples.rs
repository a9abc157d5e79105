//! Messages shaped like a busy program's.

use fastrand::Rng;
use heapline_proto::v1::{
    Blocks, Buckets, Lane, PoolChange, SiteChanges, SiteHistograms, Snapshot, StoredBlocks, Zones,
};

pub const SITES: u32 = 100_000;

/// Small and large values are about equally likely.
pub fn column(dice: &mut Rng, rows: usize, bits: u32) -> Vec<u64> {
    let value = |_| {
        let bound = 1 << dice.u32(1..=bits);
        dice.u64(..bound)
    };
    (0..rows).map(value).collect()
}

fn ids(dice: &mut Rng, rows: usize, below: u32) -> Vec<u32> {
    (0..rows).map(|_| dice.u32(..below)).collect()
}

fn signed(dice: &mut Rng, rows: usize, bits: u32) -> Vec<i64> {
    let sizes = column(dice, rows, bits).into_iter();
    sizes.map(|size| size as i64 * dice.i64(-1..=1)).collect()
}

fn blocks(dice: &mut Rng, rows: usize) -> Blocks {
    Blocks {
        address_delta: column(dice, rows, 20),
        size: column(dice, rows, 12),
        site: ids(dice, rows, SITES),
    }
}

/// A frame in which this many sites change, and as many blocks survive, are reclaimed and zones end.
pub fn snapshot(dice: &mut Rng, rows: usize) -> Snapshot {
    let heap = PoolChange {
        high_bytes: 1 << 30,
        reclaim_address_delta: column(dice, rows, 20),
        survivors: Some(blocks(dice, rows)),
        ..PoolChange::default()
    };
    let sites = SiteChanges {
        site_delta: ids(dice, rows, 2 * SITES / rows as u32),
        allocations: column(dice, rows, 8),
        allocated_bytes: column(dice, rows, 16),
        live_blocks_change: signed(dice, rows, 4),
        live_bytes_change: signed(dice, rows, 12),
        ..SiteChanges::default()
    };
    let zones = Zones {
        zone: ids(dice, rows, 100),
        start_ns_delta: signed(dice, rows, 18),
        duration_ns: column(dice, rows, 18),
        depth: ids(dice, rows, 6),
        ..Zones::default()
    };
    let lane = Lane {
        zones: Some(zones),
        ..Lane::default()
    };
    Snapshot {
        number: 1000,
        end_ns: 1 << 34,
        pools: vec![heap],
        sites: Some(sites),
        lanes: vec![lane],
        ..Snapshot::default()
    }
}

pub fn stored_blocks(dice: &mut Rng, rows: usize) -> StoredBlocks {
    StoredBlocks {
        blocks: Some(blocks(dice, rows)),
        birth: ids(dice, rows, 1000),
        birth_ns_delta: column(dice, 1000, 25),
        ..StoredBlocks::default()
    }
}

/// Sizes, with about two buckets for each site.
pub fn histograms(dice: &mut Rng) -> SiteHistograms {
    let rows = 2 * SITES as usize;
    let sizes = Buckets {
        site_delta: ids(dice, rows, 2),
        up_to: (0..rows).map(|_| 16 << dice.u32(..10)).collect(),
        count: column(dice, rows, 16),
    };
    SiteHistograms {
        sizes: Some(sizes),
        ..SiteHistograms::default()
    }
}
