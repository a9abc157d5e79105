//! Each protobuf path that is written by hand, beside the same work done with prost alone:
//!
//!     cargo bench -p heapline-proto --features server

mod samples;

use fastrand::Rng;
use heapline_proto::columns::{cell, from_deltas};
use heapline_proto::parts::{self, Parts};
use heapline_proto::stored::StoredEntry;
use heapline_proto::v1::{Batch, Entry, Record, record::Kind};
use heapline_proto::{decode, varints::Varints, wire};
use prost::{Message, bytes::Bytes, encoding};
use samples::SITES;
use std::hint::black_box;
use std::time::{Duration, Instant};

const ROUNDS: usize = 200;

fn main() {
    let dice = &mut Rng::with_seed(1);
    println!("| path | work | µs | prost, µs | ratio |\n|---|---|--:|--:|--:|");
    for rows in [30, 3000] {
        stream(dice, rows);
    }
    tiny_records();
    replay(dice);
    stored_blocks(dice);
    stored_histograms(dice);
    column(dice);
}

/// Both give a figure of what they read or wrote, which must be the same. They take turns, and their best times count.
fn compare(path: &str, work: &str, mut ours: impl FnMut() -> u64, mut prost: impl FnMut() -> u64) {
    assert_eq!(ours(), prost(), "{work}");
    let mut best = [Duration::MAX; 2];
    for _ in 0..ROUNDS {
        let contenders: [&mut dyn FnMut() -> u64; 2] = [&mut ours, &mut prost];
        for (best, contender) in best.iter_mut().zip(contenders) {
            let start = Instant::now();
            black_box(contender());
            *best = start.elapsed().min(*best);
        }
    }
    let [ours, prost] = best.map(|time| time.as_secs_f64() * 1e6);
    println!(
        "| `{path}` | {work} | {ours:.1} | {prost:.1} | 1/{:.1} |",
        prost / ours
    );
}

fn allocations(record: &Record) -> u64 {
    let Some(Kind::Snapshot(snapshot)) = black_box(&record.kind) else {
        panic!("not a snapshot")
    };
    snapshot
        .sites
        .iter()
        .flat_map(|sites| &sites.allocations)
        .sum()
}

fn stream(dice: &mut Rng, rows: usize) {
    // With one snapshot again and again, the processor would learn its branches.
    let mut snapshots: Vec<_> = (0..30_000 / rows)
        .map(|_| samples::snapshot(dice, rows))
        .collect();
    let work = format!("{} snapshots of {rows} rows", snapshots.len());
    let records = snapshots
        .iter()
        .map(|snapshot| Kind::Snapshot(snapshot.clone()).into());
    let batch = Batch {
        records: records.collect(),
    };
    let (mut our_bytes, mut their_bytes) = (Vec::new(), Vec::new());
    let ours = || {
        our_bytes.clear();
        (snapshots.iter_mut()).for_each(|snapshot| wire::append_snapshot(snapshot, &mut our_bytes));
        black_box(&our_bytes).len() as u64
    };
    let prost = || {
        their_bytes.clear();
        batch.encode(&mut their_bytes).unwrap();
        black_box(&their_bytes).len() as u64
    };
    compare("encode", &work, ours, prost);

    let messages: Vec<_> = batch.records.into_iter().map(wire::encode).collect();
    let ours = || {
        let received = messages.iter().flat_map(|bytes| wire::records(bytes));
        received
            .map(|received| allocations(&received.unwrap().record))
            .sum()
    };
    let prost = || {
        let batches = messages
            .iter()
            .map(|bytes| Batch::decode(&bytes[..]).unwrap());
        batches.map(|batch| allocations(&batch.records[0])).sum()
    };
    compare("decode", &work, ours, prost);

    // Having looked over a record's layout, the server stores the bytes that it came as.
    let ours = || {
        let received = messages.iter().flat_map(|bytes| wire::records(bytes));
        received
            .map(|received| received.unwrap().encoded.unwrap().len() as u64)
            .sum()
    };
    let prost = || {
        let batches = messages
            .iter()
            .map(|bytes| Batch::decode(&bytes[..]).unwrap());
        batches
            .map(|batch| black_box(batch.encode_to_vec()).len() as u64)
            .sum()
    };
    compare("nesting", &format!("{work}, ready to store"), ours, prost);
}

/// The weighing that keeps a small message from decoding to gigabytes, on one that is let through.
fn tiny_records() {
    let message = wire::pack(&[0x0a, 0].repeat(20_000));
    let ours = || wire::decompress(&message).unwrap().len() as u64 / 2;
    let prost = || {
        let bytes = lz4_flex::decompress_size_prepended(&message).unwrap();
        Batch::decode(&bytes[..]).unwrap().records.len() as u64
    };
    compare("nesting", "weighing 20,000 empty records", ours, prost);
}

fn replay(dice: &mut Rng) {
    let record = |_| Kind::Snapshot(samples::snapshot(dice, 200)).into();
    let entry = Entry {
        records: (0..60).map(record).collect(),
        ..Entry::default()
    };
    let bytes = entry.encode_to_vec();
    let only_sites = Parts {
        sites: true,
        ..Parts::NONE
    };
    let ours = || {
        let records = parts::records(&bytes, only_sites, &|_| true);
        records.map(|record| allocations(&record.unwrap())).sum()
    };
    let prost = || {
        Entry::decode(&bytes[..])
            .unwrap()
            .records
            .iter()
            .map(allocations)
            .sum()
    };
    compare(
        "parts",
        "the sites of 60 snapshots of 200 rows",
        ours,
        prost,
    );
}

fn stored_blocks(dice: &mut Rng) {
    let entry = Entry {
        blocks: Some(samples::stored_blocks(dice, 65_536)),
        ..Entry::default()
    };
    let bytes = Bytes::from(entry.encode_to_vec());
    let sum_up = |entry: Entry| {
        let share = entry.blocks.unwrap();
        let (blocks, times) = (
            share.blocks.unwrap(),
            Vec::from_iter(from_deltas(&share.birth_ns_delta)),
        );
        let rows = from_deltas(&blocks.address_delta).enumerate();
        rows.map(|(row, address)| {
            let born_ns = cell(&times, share.birth[row] as usize);
            address ^ blocks.size[row] ^ born_ns ^ u64::from(blocks.site[row])
        })
        .sum()
    };
    let prost = || sum_up(Entry::decode(&bytes[..]).unwrap());
    let into_columns = || {
        let mut entry = Entry::default();
        decode::merge_entry(&mut entry, &bytes).unwrap();
        sum_up(entry)
    };
    compare("decode", "65,536 stored blocks", into_columns, prost);
    let in_place = || {
        let (share, mut sum) = (
            StoredEntry::decode(bytes.clone()).unwrap().blocks.unwrap(),
            0,
        );
        let visited = share.for_each(SITES as usize, 0..=u64::MAX, |block| {
            sum += block.address ^ block.size ^ block.born_ns ^ u64::from(block.site)
        });
        visited.map(|()| sum).unwrap()
    };
    compare("stored", "65,536 stored blocks", in_place, prost);
}

fn stored_histograms(dice: &mut Rng) {
    let entry = Entry {
        histograms: Some(samples::histograms(dice)),
        ..Entry::default()
    };
    let bytes = Bytes::from(entry.encode_to_vec());
    let included: Vec<bool> = (0..SITES).map(|site| site % 100 == 99).collect();
    let ours = || {
        let (entry, mut sum) = (StoredEntry::decode(bytes.clone()).unwrap(), 0);
        let sizes = entry.histograms.unwrap().sizes.unwrap();
        sizes.counts(&included, |up_to, count| sum += up_to * count);
        sum
    };
    let prost = || {
        let sizes = Entry::decode(&bytes[..])
            .unwrap()
            .histograms
            .unwrap()
            .sizes
            .unwrap();
        let rows = from_deltas(&sizes.site_delta).enumerate();
        rows.filter(|&(_, site)| cell(&included, site as usize))
            .map(|(row, _)| sizes.up_to[row] * sizes.count[row])
            .sum()
    };
    compare(
        "stored",
        "the histograms of 1,000 sites in 100,000",
        ours,
        prost,
    );
}

fn column(dice: &mut Rng) {
    let mut bytes = Vec::new();
    for value in samples::column(dice, 100_000, 20) {
        encoding::encode_varint(value, &mut bytes);
    }
    let prost = || {
        let mut rest = black_box(&bytes[..]);
        std::iter::from_fn(|| encoding::decode_varint(&mut rest).ok()).sum()
    };
    compare(
        "varints",
        "a column of 100,000 rows",
        || Varints(black_box(&bytes)).sum(),
        prost,
    );
}
