//! What a synthetic run has beside its heap's changes: zones, CPU samples, waits, its resident set and scans.

use crate::generate::{Block, FRAME_NS, ZONES};
use fastrand::Rng;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::*;
use std::collections::BTreeMap;

const WORKERS: u64 = 2;
const EVENTS_OF_A_WORKER: u64 = 4;
const MAX_ROWS_OF_A_SITE: u64 = 5;

/// One frame of the main thread, and of workers that run and wait on a hundredth of the sites' stacks.
pub fn lanes(dice: &mut Rng, start_ns: u64, stacks: &[u32]) -> Vec<Lane> {
    let main = Lane {
        id: 1,
        name: 1,
        zones: Some(zones(dice, start_ns)),
        ..Lane::default()
    };
    let stacks = &stacks[..stacks.len() / 100];
    let workers = (2..2 + WORKERS).map(|id| worker(dice, id, start_ns, stacks));
    [main].into_iter().chain(workers).collect()
}

fn zones(dice: &mut Rng, start_ns: u64) -> Zones {
    let slot_ns = FRAME_NS / ZONES;
    let start = |zone| (start_ns + zone * slot_ns + dice.u64(..slot_ns / 4)) as i64;
    Zones {
        zone: (1..=ZONES as u32).collect(),
        start_ns_delta: to_deltas((0..ZONES).map(start)),
        duration_ns: (0..ZONES).map(|_| 1000 + dice.u64(..slot_ns / 2)).collect(),
        ..Zones::default()
    }
}

/// Each stack waits for a lock of its own, which is released from any of four others.
fn worker(dice: &mut Rng, id: u64, start_ns: u64, stacks: &[u32]) -> Lane {
    let (mut waits, mut samples) = (Waits::default(), Samples::default());
    let slot_ns = FRAME_NS / EVENTS_OF_A_WORKER;
    let slots = || (0..EVENTS_OF_A_WORKER).map(|slot| (start_ns + slot * slot_ns) as i64);
    for _ in slots() {
        let at = dice.usize(..stacks.len());
        waits.kind.push(WaitKind::Lock.into());
        waits.call.push(1);
        waits.stack.push(stacks[at]);
        waits.duration_ns.push(1000 + dice.u64(..slot_ns / 2));
        waits.object.push(0x5500_0000 + 64 * at as u64);
        waits.ender_thread.push(1);
        (waits.ender_stack).push(stacks[(at + dice.usize(1..=4)) % stacks.len()]);
        samples.stack.push(stacks[dice.usize(..stacks.len())]);
    }
    waits.start_ns_delta = to_deltas(slots());
    samples.time_ns_delta = to_deltas(slots().map(|start_ns| start_ns + slot_ns as i64 - 1));
    Lane {
        id,
        name: id as u32,
        waits: Some(waits),
        samples: Some(samples),
        ..Lane::default()
    }
}

/// Twice the live heap, with 20 mappings and as many sites that pin pages.
pub fn resident(dice: &mut Rng, time_ns: u64, live_bytes: u64, sites: usize) -> ResidentReading {
    let mut reading = ResidentReading {
        time_ns,
        bytes: vec![live_bytes],
        kind: vec![ResidentKind::LiveHeap.into()],
        site: vec![0],
        ..ResidentReading::default()
    };
    for site in 1..=20 {
        reading.bytes.push(live_bytes / 20);
        reading.kind.push(ResidentKind::AnonymousMappings.into());
        reading.site.push(site);
        reading.pin_site.push(dice.u32(1..=sites as u32));
        reading.pin_page_bytes.push(4096 * dice.u64(1..100));
    }
    reading
}

/// Trees of a hundred rows, each under a variable; every tenth is lost. A site has a row for each million live blocks.
pub fn scan(dice: &mut Rng, number: u32, time_ns: u64, live: &[Block]) -> Scan {
    let rows_of_a_site = (live.len() as u64 / 1_000_000).clamp(1, MAX_ROWS_OF_A_SITE);
    let mut rows = BTreeMap::<_, [u64; 2]>::new();
    for block in live {
        let [blocks, bytes] = rows
            .entry((dice.u64(..rows_of_a_site), block.site))
            .or_default();
        (*blocks, *bytes) = (*blocks + 1, *bytes + block.size);
    }
    let mut holdings = Holdings::default();
    for (row, ((_, site), [blocks, bytes])) in (0..).zip(rows) {
        holdings.parent_distance.push(dice.u32(..=row % 100));
        holdings.root.push(row / 100);
        holdings.site.push(site);
        holdings.blocks.push(blocks);
        holdings.bytes.push(bytes);
    }
    let root = |root| match root % 10 {
        0 => ScanRoot {
            kind: RootKind::Lost.into(),
            ..ScanRoot::default()
        },
        _ => ScanRoot {
            kind: RootKind::Global.into(),
            symbol: format!("cache{root}"),
            ..ScanRoot::default()
        },
    };
    Scan {
        number,
        time_ns,
        roots: (0..holdings.site.len().div_ceil(100)).map(root).collect(),
        holdings: Some(holdings),
        ..Scan::default()
    }
}
