//! Synthetic runs, with little for a compressor or a cache to like.

use crate::beside;
use fastrand::Rng;
use heapline_proto::columns::to_deltas;
use heapline_proto::spread::SpreadWriter;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_proto::{FIRST_STACK, lifetime_bucket, size_bucket};
use std::collections::BTreeMap;

const DEPTH: usize = 30;
pub const ZONES: u64 = 100;
pub const FRAME_NS: u64 = 1_000_000_000 / 60;

#[derive(Clone, Copy)]
pub struct Shape {
    pub frames: u64,
    pub sites: usize,
    pub survivors_per_frame: usize,
    /// Beyond this, each survivor is matched by the free of a random block.
    pub live_blocks: usize,
}

impl Shape {
    fn functions(self) -> u64 {
        self.sites as u64 / 5
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    address: u64,
    pub size: u64,
    pub site: u32,
    born_ns: u64,
}

struct Program {
    dice: Rng,
    /// Those of the sites.
    stacks: Vec<u32>,
    live: Vec<Block>,
    free_addresses: Vec<u64>,
    totals: PoolTotals,
}

/// One site's blocks in one frame, counted by their size and by the bound of their lifetime.
#[derive(Default)]
struct Counts {
    sizes: BTreeMap<u64, u64>,
    lifetimes: BTreeMap<u64, u64>,
}

/// Goes on for as long as `push` returns true, and returns the heap's final totals.
pub fn run(shape: Shape, mut push: impl FnMut(Kind) -> bool) -> PoolTotals {
    let (live, free_addresses, totals) = Default::default();
    let mut dice = Rng::with_seed(1);
    let tables = tables(&mut dice, shape);
    let mut program = Program {
        dice,
        stacks: tables.sites.clone().unwrap_or_default().stack,
        live,
        free_addresses,
        totals,
    };
    push(Kind::Tables(tables));
    push(Kind::Symbols(symbols(shape)));
    for frame in 0..shape.frames {
        if !push(Kind::Snapshot(program.frame(frame, shape))) {
            break;
        }
        if (frame + 1) % (shape.frames / 4) == 0 {
            let (number, time_ns) = ((frame + 1) / (shape.frames / 4), (frame + 1) * FRAME_NS);
            push(Kind::Scan(beside::scan(
                &mut program.dice,
                number as u32,
                time_ns,
                &program.live,
            )));
        }
    }
    push(Kind::End(End {}));
    program.totals
}

/// Each site's stack leaves an earlier one at a random depth.
fn tables(dice: &mut Rng, shape: Shape) -> Tables {
    let (mut stacks, mut paths) = (Stacks::default(), Vec::<Vec<u32>>::new());
    for site in 0..shape.sites as u64 {
        let mut path = paths
            .get(dice.u64(..site.max(1)) as usize)
            .cloned()
            .unwrap_or_default();
        path.truncate(1 + dice.u64(..DEPTH as u64 - 1) as usize);
        while path.len() < DEPTH {
            let id = FIRST_STACK + stacks.location.len() as u32;
            stacks
                .location
                .push(1 + dice.u64(..shape.functions()) as u32);
            stacks.parent_distance.push(id - path.last().unwrap_or(&0));
            path.push(id);
        }
        paths.push(path);
    }
    Tables {
        first_name: 1,
        names: (0..ZONES).map(|name| format!("name {name}")).collect(),
        first_location: 1,
        locations: Some(Locations {
            address: (1..=shape.functions()).collect(),
            module: Vec::new(),
        }),
        first_stack: FIRST_STACK,
        stacks: Some(stacks),
        first_zone: 1,
        zones: (1..=ZONES as u32)
            .map(|name| ZoneDescriptor {
                name,
                ..Default::default()
            })
            .collect(),
        first_site: 1,
        sites: Some(Sites {
            stack: paths.iter().map(|path| path[DEPTH - 1]).collect(),
            tag: paths.iter().map(|_| dice.u64(..20) as u32).collect(),
            ..Sites::default()
        }),
        ..Tables::default()
    }
}

fn symbols(shape: Shape) -> Symbols {
    let symbol = |id: u32| {
        let function = format!(
            "crate{}::module{}::Type{}::function{id}",
            id % 40,
            id % 400,
            id % 4000
        );
        Symbol {
            location: id,
            frames: vec![SourceFrame {
                function,
                file: format!("src/m{}.rs", id % 400),
                line: id,
            }],
        }
    };
    Symbols {
        symbols: (1..=shape.functions() as u32).map(symbol).collect(),
        warnings: Vec::new(),
    }
}

impl Program {
    /// 100 sites allocate, and as many again see a free or only churn.
    fn frame(&mut self, frame: u64, shape: Shape) -> Snapshot {
        let (start_ns, end_ns) = (frame * FRAME_NS, (frame + 1) * FRAME_NS);
        let low_bytes = self.totals.live_bytes;
        // Allocations, their bytes, and the changes in live blocks and bytes.
        let mut sites = BTreeMap::<u32, [i64; 4]>::new();
        let mut change = |site, row: [i64; 4]| {
            sites
                .entry(site)
                .or_default()
                .iter_mut()
                .zip(row)
                .for_each(|(sum, value)| *sum += value);
        };

        let mut counts = BTreeMap::<u32, Counts>::new();
        let mut reclaims = Vec::new();
        while self.live.len() + shape.survivors_per_frame > shape.live_blocks {
            let block = self
                .live
                .swap_remove(self.dice.u64(..self.live.len() as u64) as usize);
            change(block.site, [0, 0, -1, -(block.size as i64)]);
            *counts
                .entry(block.site)
                .or_default()
                .lifetimes
                .entry(lifetime_bucket(end_ns - block.born_ns))
                .or_default() += 1;
            reclaims.push(block.address);
        }
        self.free_addresses.extend(&reclaims);
        let active: Vec<u32> = (0..200 - reclaims.len().min(100))
            .map(|_| 1 + self.dice.u64(..shape.sites as u64) as u32)
            .collect();
        for &site in &active {
            let (count, size) = (1 + self.dice.u64(..20), self.size(site));
            change(site, [count as i64, (count * size) as i64, 0, 0]);
            *counts
                .entry(site)
                .or_default()
                .sizes
                .entry(size)
                .or_default() += count;
            *counts
                .entry(site)
                .or_default()
                .lifetimes
                .entry(1024 << (site % 8))
                .or_default() += count;
        }
        let first_new = self.live.len();
        for index in 0..shape.survivors_per_frame {
            let site = active[index % 100];
            let (size, fresh) = (
                self.size(site),
                0x7f00_0000_0000 + 1024 * self.live.len() as u64,
            );
            self.live.push(Block {
                address: self.free_addresses.pop().unwrap_or(fresh),
                size,
                site,
                born_ns: end_ns,
            });
            change(site, [1, size as i64, 1, size as i64]);
            *counts
                .entry(site)
                .or_default()
                .sizes
                .entry(size)
                .or_default() += 1;
        }
        let mut survivors = self.live[first_new..].to_vec();
        survivors.sort_by_key(|block| block.address);
        reclaims.sort_unstable();

        let column = |index: usize| sites.values().map(move |row| row[index]);
        let totals = &mut self.totals;
        totals.allocations += column(0).sum::<i64>() as u64;
        totals.allocated_bytes += column(1).sum::<i64>() as u64;
        totals.live_blocks = self.live.len() as u64;
        totals.live_bytes = totals.live_bytes.strict_add_signed(column(3).sum());
        let new_peak = totals.live_bytes > totals.peak_bytes;
        totals.peak_bytes = totals.peak_bytes.max(totals.live_bytes);
        let heap = PoolChange {
            totals: Some(*totals),
            high_bytes: low_bytes.max(totals.live_bytes),
            low_bytes,
            reclaim_address_delta: to_deltas(reclaims),
            survivors: Some(Blocks {
                address_delta: to_deltas(survivors.iter().map(|block| block.address)),
                size: survivors.iter().map(|block| block.size).collect(),
                site: survivors.iter().map(|block| block.site).collect(),
            }),
            new_peak,
            peak_reaches: new_peak
                .then_some(PeakReach {
                    time_ns: end_ns,
                    site: active[0],
                })
                .into_iter()
                .collect(),
        };
        Snapshot {
            number: frame,
            start_ns,
            end_ns,
            frame,
            frame_start_ns: start_ns,
            ends_frame: true,
            pools: vec![heap],
            sites: Some(SiteChanges {
                site_delta: to_deltas(sites.keys().copied()),
                allocations: column(0).map(|count| count as u64).collect(),
                allocated_bytes: column(1).map(|bytes| bytes as u64).collect(),
                live_blocks_change: column(2).collect(),
                live_bytes_change: column(3).collect(),
                ..SiteChanges::default()
            }),
            spread: Some(spread(counts.into_values())),
            rss_bytes: 2 * self.totals.live_bytes,
            lanes: beside::lanes(&mut self.dice, start_ns, &self.stacks),
            resident: frame.is_multiple_of(60).then(|| {
                beside::resident(&mut self.dice, end_ns, self.totals.live_bytes, shape.sites)
            }),
            ..Snapshot::default()
        }
    }

    fn size(&mut self, site: u32) -> u64 {
        (16 << (site % 5)) * (1 + self.dice.u64(..3))
    }
}

fn spread(rows: impl Iterator<Item = Counts>) -> SiteSpread {
    let mut spread = SpreadWriter::default();
    for Counts { sizes, lifetimes } in rows {
        let extremes = sizes
            .keys()
            .min()
            .zip(sizes.keys().max())
            .map_or((0, 0), |(&least, &most)| (least, most));
        let mut buckets = BTreeMap::new();
        for (size, count) in sizes {
            *buckets.entry(size_bucket(size)).or_default() += count;
        }
        spread.sizes(extremes, &Vec::from_iter(buckets));
        spread.lifetimes(&Vec::from_iter(lifetimes));
    }
    spread.finish()
}
