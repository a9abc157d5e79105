//! Writes the dump of a long, busy game for the timeline benchmark: `many-zones FILE [FRAMES]`.
//!
//! At 60 frames a second, each frame has 100 zones on 5 threads, 25 CPU samples, 10 stretches off the CPU,
//! 3 counters, 200 active allocation sites and 100 surviving blocks.

use fastrand::Rng;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{
    Blocks, CounterValue, End, Lane, Locations, OffCpu, PoolChange, PoolTotals, RunInfo, Samples,
    SiteChanges, Sites, Snapshot, SourceFrame, Stacks, Symbol, Symbols, Tables, ZoneDescriptor,
    Zones,
};
use heapline_proto::{FIRST_STACK, wire};
use std::fs::File;
use std::io::{BufWriter, Write};

const HOUR_FRAMES: u64 = 216_000;
const FRAME_NS: u64 = 16_666_667;
const THREADS: u32 = 5;
const DESCRIPTORS: u32 = 100;
const FUNCTIONS: u32 = 2_000;
/// They branch from the ends of a few chains, and are about 30 deep.
const STACKS: u32 = 20_000;
const SITES: u32 = 10_000;
const BLOCK_BYTES: u64 = 64;

/// A zone's children, by its depth: 20 zones in all.
const CHILDREN: [u64; 4] = [1, 2, 2, 3];

/// Name ids: the zones, then the threads, then the counters.
const FIRST_THREAD_NAME: u32 = 1 + DESCRIPTORS;
const FIRST_COUNTER_NAME: u32 = FIRST_THREAD_NAME + THREADS;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: many-zones FILE [FRAMES]")?;
    let frames = arguments
        .next()
        .map_or(Ok(HOUR_FRAMES), |text| text.parse())?;
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(wire::DUMP_MAGIC)?;
    let mut write = |record: Kind| {
        let message = wire::pack(&wire::encode(record));
        file.write_all(&(message.len() as u32).to_le_bytes())
            .and_then(|()| file.write_all(&message))
    };
    let mut random = Rng::with_seed(1);
    write(Kind::Run(RunInfo {
        id: vec![7; 16],
        app: "many-zones".into(),
        ..Default::default()
    }))?;
    write(Kind::Tables(tables(&mut random)))?;
    write(Kind::Symbols(symbols()))?;
    let mut start_ns = 0;
    for number in 0..frames {
        let snapshot = frame(&mut random, number, start_ns);
        start_ns = snapshot.end_ns;
        write(Kind::Snapshot(snapshot))?;
    }
    write(Kind::End(End {}))?;
    Ok(file.flush()?)
}

fn tables(random: &mut Rng) -> Tables {
    let zones = (1..=DESCRIPTORS).map(|id| format!("system {id}"));
    let threads = (0..THREADS).map(|id| format!("worker {id}"));
    let counters = ["draw calls", "triangles", "entities"].map(String::from);
    let parent_distance = |row: u32| {
        if row < 25 {
            if row == 0 { FIRST_STACK } else { 1 }
        } else {
            row - 20 - (row - 21) / 5
        }
    };
    Tables {
        first_name: 1,
        names: zones.chain(threads).chain(counters).collect(),
        first_location: 1,
        locations: Some(Locations {
            module: Vec::new(),
            address: (1..=FUNCTIONS.into()).collect(),
        }),
        first_stack: FIRST_STACK,
        stacks: Some(Stacks {
            location: (0..STACKS).map(|_| 1 + random.u32(..FUNCTIONS)).collect(),
            parent_distance: (0..STACKS).map(parent_distance).collect(),
        }),
        first_zone: 1,
        zones: (1..=DESCRIPTORS)
            .map(|name| ZoneDescriptor {
                name,
                ..Default::default()
            })
            .collect(),
        first_site: 1,
        sites: Some(Sites {
            stack: (0..SITES)
                .map(|site| FIRST_STACK + STACKS - 1 - site)
                .collect(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn symbols() -> Symbols {
    let frame = |id| SourceFrame {
        function: format!("game::part{}::function{id}", id % 20),
        ..Default::default()
    };
    let symbols = (1..=FUNCTIONS).map(|location| Symbol {
        location,
        frames: vec![frame(location)],
    });
    Symbols {
        symbols: symbols.collect(),
        warnings: Vec::new(),
    }
}

fn frame(random: &mut Rng, number: u64, start_ns: u64) -> Snapshot {
    let length_ns = FRAME_NS - 200_000
        + random.u64(..400_000)
        + if random.u64(..900) == 0 {
            random.u64(..30_000_000)
        } else {
            0
        };
    let counter = |index| CounterValue {
        name: FIRST_COUNTER_NAME + index,
        gauge: index == 2,
        frame: number,
        value: (1000 + random.u64(..200)) as f64,
        given: None,
    };
    let counters = (0..3).map(counter).collect();
    let (pool, sites) = heap(random, number);
    Snapshot {
        number,
        start_ns,
        end_ns: start_ns + length_ns,
        frame: number,
        frame_start_ns: start_ns,
        ends_frame: true,
        pools: vec![pool],
        sites: Some(sites),
        counters,
        lanes: (0..THREADS)
            .map(|thread| lane(random, thread, start_ns, length_ns))
            .collect(),
        ..Default::default()
    }
}

/// The first 100 sites replace their one block; another 100 allocate and free.
fn heap(random: &mut Rng, number: u64) -> (PoolChange, SiteChanges) {
    let addresses =
        |number: u64| to_deltas((0..100).map(move |block| (number * 100 + block) * BLOCK_BYTES));
    let (allocations, live_bytes, first) = (200 * (number + 1), 100 * BLOCK_BYTES, number == 0);
    let allocated_bytes = allocations * BLOCK_BYTES;
    let pool = PoolChange {
        totals: Some(PoolTotals {
            pool: 0,
            allocations,
            allocated_bytes,
            live_blocks: 100,
            live_bytes,
            peak_bytes: live_bytes,
        }),
        high_bytes: live_bytes,
        low_bytes: if first { 0 } else { live_bytes - BLOCK_BYTES },
        reclaim_address_delta: if first {
            Vec::new()
        } else {
            addresses(number - 1)
        },
        survivors: Some(Blocks {
            address_delta: addresses(number),
            size: vec![BLOCK_BYTES; 100],
            site: (1..=100).collect(),
        }),
        new_peak: first,
        peak_reaches: Vec::new(),
    };
    let kept = |amount: i64| {
        (0..200)
            .map(|row| if first && row < 100 { amount } else { 0 })
            .collect()
    };
    let sites = SiteChanges {
        site_delta: (0..200)
            .map(|row| if row < 100 { 1 } else { 1 + random.u32(..90) })
            .collect(),
        allocations: vec![1; 200],
        allocated_bytes: vec![BLOCK_BYTES; 200],
        live_blocks_change: kept(1),
        live_bytes_change: kept(BLOCK_BYTES as i64),
        ..Default::default()
    };
    (pool, sites)
}

fn lane(random: &mut Rng, thread: u32, start_ns: u64, length_ns: u64) -> Lane {
    let busy_ns = length_ns * (60 + random.u64(..30)) / 100;
    let mut zones = Zones::default();
    let mut next_descriptor = 1 + thread * 20;
    add_zone(
        random,
        &mut zones,
        &mut next_descriptor,
        0,
        start_ns + 1000,
        busy_ns,
    );
    zones.start_ns_delta = to_deltas(zones.start_ns_delta);
    let samples = Samples {
        stack: (0..5).map(|_| FIRST_STACK + random.u32(..STACKS)).collect(),
        time_ns_delta: to_deltas((0..5).map(|index| (start_ns + busy_ns * index / 5) as i64)),
        processor: (0..5).map(|_| 1 + random.u32(..8)).collect(),
        extra_periods: Vec::new(),
    };
    let off_cpu = OffCpu {
        start_ns_delta: to_deltas(
            [
                start_ns + random.u64(..busy_ns / 2),
                start_ns + busy_ns + 2000,
            ]
            .map(|time| time as i64),
        ),
        duration_ns: vec![random.u64(..200_000), length_ns - busy_ns - 3000],
        preempted: vec![true, false],
    };
    let (id, name) = (1000 + u64::from(thread), FIRST_THREAD_NAME + thread);
    Lane {
        id,
        name,
        zones: Some(zones),
        samples: Some(samples),
        off_cpu: Some(off_cpu),
        ..Default::default()
    }
}

/// Adds a zone after its children. Starts are absolute until the lane is done.
fn add_zone(
    random: &mut Rng,
    zones: &mut Zones,
    next_descriptor: &mut u32,
    depth: usize,
    start_ns: u64,
    length_ns: u64,
) {
    let descriptor = *next_descriptor;
    *next_descriptor += 1;
    let mut children_ns = 0;
    let children = CHILDREN.get(depth).copied().unwrap_or(0);
    for child in 0..children {
        let share_ns = length_ns / children;
        let child_ns = share_ns * (70 + random.u64(..28)) / 100;
        add_zone(
            random,
            zones,
            next_descriptor,
            depth + 1,
            start_ns + child * share_ns + 10,
            child_ns,
        );
        children_ns += child_ns;
    }
    let allocations = u64::from(*next_descriptor - descriptor) * 2;
    zones.zone.push(descriptor);
    zones.start_ns_delta.push(start_ns as i64);
    zones.duration_ns.push(length_ns);
    zones.depth.push(depth as u32);
    zones.children_ns.push(children_ns);
    zones.allocations.push(allocations);
    zones.allocated_bytes.push(allocations * BLOCK_BYTES);
}
