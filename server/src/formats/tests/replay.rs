//! A naive reader of streams, which panics at anything that the schema forbids. The fuzz targets use it too.

use heapline_proto::FIRST_STACK;
use heapline_proto::columns::{cell, from_deltas};
use heapline_proto::v1::{self, Record, record::Kind};
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zone {
    pub lane: String,
    pub start: u64,
    pub depth: u32,
    pub name: String,
    pub duration: u64,
    pub children: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub live_blocks: i64,
    pub live_bytes: i64,
    pub temporaries: u64,
    pub reallocs: u64,
    pub peak_bytes: i64,
}

#[derive(Default)]
pub struct Replay {
    pub run: v1::RunInfo,
    pub complete: bool,
    pub warnings: Vec<String>,
    pub blind_spots: Vec<heapline_proto::v1::BlindSpot>,
    pub duration_ns: u64,
    pub frames: u64,
    pub zones: Vec<Zone>,
    pub marks: Vec<(u64, String)>,
    pub off_cpu: Vec<(u64, u64)>,
    pub gauges: BTreeMap<String, Vec<(u64, f64)>>,
    /// Periods by stack id.
    pub samples: BTreeMap<u32, u64>,
    pub sampler_hz: u32,
    pub totals: v1::PoolTotals,
    pub peak_rss: u64,
    /// Stack id, type and figures.
    pub sites: Vec<(u32, String, Figures)>,
    /// Sizes by address.
    pub blocks: HashMap<u64, u64>,
    snapshots: u64,
    names: Vec<String>,
    locations: Vec<Vec<String>>,
    stacks: Vec<(u32, u32)>,
    zone_names: Vec<String>,
    /// When the last zone of each lane and depth ended.
    busy_until: HashMap<(u64, bool, u32), u64>,
}

impl Replay {
    pub fn add(&mut self, record: Record) {
        assert!(
            !self.complete
                && (!self.run.id.is_empty() || matches!(record.kind, Some(Kind::Run(_))))
        );
        match record.kind.unwrap() {
            Kind::Run(run) => self.run = run,
            Kind::Tables(tables) => self.tables(tables),
            Kind::Symbols(symbols) => {
                for symbol in symbols.symbols {
                    let functions = symbol.frames.into_iter().map(|frame| frame.function);
                    self.locations[symbol.location as usize - 1] = functions.collect();
                }
            }
            Kind::Snapshot(snapshot) => self.snapshot(snapshot),
            Kind::Status(status) => self.sampler_hz = status.sampler_hz,
            Kind::BlindSpot(spot) => self.blind_spots.push(spot),
            Kind::Warning(warning) => self.warnings.push(warning),
            Kind::End(_) => self.complete = true,
            other => panic!("importers do not send {other:?}"),
        }
    }

    /// Root first, joined by `;`.
    pub fn stack(&self, mut id: u32) -> String {
        let mut functions = Vec::new();
        while let Some(index) = id.checked_sub(FIRST_STACK) {
            let (parent, location) = self.stacks[index as usize];
            functions.extend(
                self.locations[location as usize - 1]
                    .iter()
                    .map(String::as_str),
            );
            id = parent;
        }
        functions.reverse();
        functions.join(";")
    }

    fn name(&self, id: u32) -> String {
        id.checked_sub(1)
            .map_or(String::new(), |index| self.names[index as usize].clone())
    }

    fn tables(&mut self, tables: v1::Tables) {
        let follows = |first: u32, rows: usize| assert!(first == 0 || first as usize == rows + 1);
        follows(tables.first_name, self.names.len());
        follows(tables.first_location, self.locations.len());
        follows(
            tables.first_stack,
            self.stacks.len() + FIRST_STACK as usize - 1,
        );
        follows(tables.first_zone, self.zone_names.len());
        follows(tables.first_site, self.sites.len());
        self.names.extend(tables.names);
        self.locations.extend(
            tables
                .locations
                .unwrap_or_default()
                .address
                .iter()
                .map(|_| Vec::new()),
        );
        let stacks = tables.stacks.unwrap_or_default();
        for (&location, &distance) in stacks.location.iter().zip(&stacks.parent_distance) {
            assert!(distance >= 1 && (1..=self.locations.len()).contains(&(location as usize)));
            self.stacks
                .push((self.stacks.len() as u32 + FIRST_STACK - distance, location));
        }
        for zone in tables.zones {
            self.zone_names.push(self.name(zone.name));
        }
        let sites = tables.sites.unwrap_or_default();
        for (row, &stack) in sites.stack.iter().enumerate() {
            self.sites.push((
                stack,
                self.name(cell(&sites.type_name, row)),
                Figures::default(),
            ));
        }
    }

    fn snapshot(&mut self, snapshot: v1::Snapshot) {
        assert_eq!(
            (snapshot.number, snapshot.start_ns, snapshot.frame),
            (self.snapshots, self.duration_ns, self.frames)
        );
        assert!(snapshot.end_ns >= snapshot.start_ns);
        (self.snapshots, self.duration_ns) = (self.snapshots + 1, snapshot.end_ns);
        self.frames += u64::from(snapshot.ends_frame);
        self.peak_rss = self.peak_rss.max(snapshot.rss_bytes);
        for counter in &snapshot.counters {
            assert!(counter.value.is_finite());
            self.gauges
                .entry(self.name(counter.name))
                .or_default()
                .push((snapshot.start_ns, counter.value));
        }
        for pool in snapshot.pools {
            self.heap(pool, snapshot.sites.as_ref().unwrap());
        }
        for lane in snapshot.lanes {
            self.lane(lane, snapshot.start_ns..=snapshot.end_ns);
        }
    }

    fn heap(&mut self, pool: v1::PoolChange, changes: &v1::SiteChanges) {
        self.totals = pool.totals.unwrap();
        for address in from_deltas(&pool.reclaim_address_delta) {
            self.blocks.remove(&address).unwrap();
        }
        let survivors = pool.survivors.unwrap_or_default();
        for (address, &size) in from_deltas(&survivors.address_delta).zip(&survivors.size) {
            assert!(self.blocks.insert(address, size).is_none());
        }
        if pool.new_peak {
            self.sites
                .iter_mut()
                .for_each(|(_, _, figures)| figures.peak_bytes = figures.live_bytes);
        }
        for (row, site) in from_deltas(&changes.site_delta).enumerate() {
            let figures = &mut self.sites[site as usize - 1].2;
            figures.allocations += cell(&changes.allocations, row);
            figures.allocated_bytes += cell(&changes.allocated_bytes, row);
            figures.live_blocks += cell(&changes.live_blocks_change, row);
            figures.live_bytes += cell(&changes.live_bytes_change, row);
            figures.temporaries += cell(&changes.temporaries, row);
            figures.reallocs += cell(&changes.reallocs, row);
            if pool.new_peak {
                figures.peak_bytes = figures.live_bytes + cell(&changes.peak_excess_bytes, row);
            }
        }
    }

    fn lane(&mut self, lane: v1::Lane, times: std::ops::RangeInclusive<u64>) {
        let zones = lane.zones.unwrap_or_default();
        for (row, start) in from_deltas(&zones.start_ns_delta).enumerate() {
            let zone = Zone {
                lane: self.name(lane.name),
                start: start.try_into().unwrap(),
                depth: cell(&zones.depth, row),
                name: self.zone_names[zones.zone[row] as usize - 1].clone(),
                duration: cell(&zones.duration_ns, row),
                children: cell(&zones.children_ns, row),
            };
            let end = zone.start + zone.duration;
            let before = self
                .busy_until
                .insert((lane.id, lane.track, zone.depth), end)
                .unwrap_or(0);
            assert!(
                times.contains(&end) && zone.children <= zone.duration && before <= zone.start,
                "{zone:?}"
            );
            self.zones.push(zone);
        }
        self.marks
            .extend(lane.marks.into_iter().map(|mark| (mark.time_ns, mark.text)));
        let samples = lane.samples.unwrap_or_default();
        for (row, &stack) in samples.stack.iter().enumerate() {
            assert!((stack as usize) < self.stacks.len() + FIRST_STACK as usize);
            *self.samples.entry(stack).or_default() += 1 + cell(&samples.extra_periods, row);
        }
        let off_cpu = lane.off_cpu.unwrap_or_default();
        self.off_cpu.extend(
            from_deltas(&off_cpu.start_ns_delta)
                .map(|start| start as u64)
                .zip(off_cpu.duration_ns),
        );
    }
}
