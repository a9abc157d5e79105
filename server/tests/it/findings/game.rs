//! A made-up game, which writes a run frame by frame.

use heapline_proto::FIRST_STACK;
use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_server::query;
use heapline_server::run::{RunWriter, Target};

pub const MS: u64 = 1_000_000;
pub const FRAME_NS: u64 = 100 * MS;
pub const THREAD: u32 = 7;
pub const UPDATE: u32 = 1;
pub const AUTOSAVE: u32 = 2;
/// In a scan, several roots reach it.
pub const SHARED_SITE: u32 = 6;

/// What one frame does.
#[derive(Default)]
pub struct Frame {
    /// Ascending sites, each with its allocations, change in live bytes and reallocs.
    pub sites: Vec<(u32, u64, i64, u64)>,
    /// Time beyond the usual, and the zone that takes it.
    pub delay: Option<(u32, u64)>,
    pub preempted: bool,
    pub rss_bytes: u64,
    pub sdk_bytes: u64,
}

pub struct Game {
    pub writer: RunWriter,
    pub file: tempfile::NamedTempFile,
    pub frames: u64,
    pub now_ns: u64,
    pub live_bytes: u64,
    /// So many blocks of 64 bytes are born at the first site in the next frame, and listed.
    pub survivors: usize,
}

impl Game {
    /// Site N is in the Nth function. Its callers may go before it, each with a semicolon.
    pub fn new(functions: &[&str]) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let info = RunInfo {
            id: vec![1; 16],
            process_id: THREAD,
            ..RunInfo::default()
        };
        let mut writer = RunWriter::create(info, Target::File(file.path().into()));
        let (ids, stacks) = (
            1..=functions.len() as u32,
            FIRST_STACK..FIRST_STACK + functions.len() as u32,
        );
        let tables = Tables {
            first_name: 1,
            names: vec!["update".into(), "autosave".into()],
            first_zone: 1,
            zones: [UPDATE, AUTOSAVE]
                .map(|name| ZoneDescriptor {
                    name,
                    ..ZoneDescriptor::default()
                })
                .into(),
            first_location: 1,
            locations: Some(Locations {
                module: Vec::new(),
                address: ids.clone().map(u64::from).collect(),
            }),
            first_stack: FIRST_STACK,
            stacks: Some(Stacks {
                location: ids.collect(),
                parent_distance: stacks.clone().collect(),
            }),
            first_site: 1,
            sites: Some(Sites {
                stack: stacks.collect(),
                ..Sites::default()
            }),
            ..Tables::default()
        };
        let symbol = |(location, function): (u32, &&str)| Symbol {
            location,
            frames: Vec::from_iter(function.rsplit(';').map(|function| {
                SourceFrame {
                    function: function.to_string(),
                    file: if function.starts_with("game") {
                        "game.rs"
                    } else {
                        "/vendor/lib.rs"
                    }
                    .into(),
                    line: location,
                }
            })),
        };
        let symbols = Symbols {
            symbols: (1..).zip(functions).map(symbol).collect(),
            warnings: Vec::new(),
        };
        writer.push(Kind::Tables(tables).into()).unwrap();
        writer.push(Kind::Symbols(symbols).into()).unwrap();
        Self {
            writer,
            file,
            frames: 0,
            now_ns: 0,
            live_bytes: 0,
            survivors: 0,
        }
    }

    pub fn play(&mut self, frames: u64, mut frame: impl FnMut(u64) -> Frame) -> &mut Self {
        for _ in 0..frames {
            let Frame {
                sites,
                delay,
                preempted,
                rss_bytes,
                sdk_bytes,
            } = frame(self.frames);
            let (start_ns, (zone, delay_ns)) = (self.now_ns, delay.unwrap_or((UPDATE, 0)));
            self.now_ns += FRAME_NS + delay_ns;
            self.live_bytes = self
                .live_bytes
                .strict_add_signed(sites.iter().map(|site| site.2).sum());
            let starts = vec![start_ns as i64];
            let lane = Lane {
                id: THREAD.into(),
                zones: Some(Zones {
                    zone: vec![zone],
                    start_ns_delta: starts.clone(),
                    duration_ns: vec![10 * MS + delay_ns],
                    ..Zones::default()
                }),
                off_cpu: preempted.then(|| OffCpu {
                    start_ns_delta: starts,
                    duration_ns: vec![delay_ns],
                    preempted: vec![true],
                }),
                ..Lane::default()
            };
            let totals = PoolTotals {
                live_bytes: self.live_bytes,
                ..PoolTotals::default()
            };
            let born = std::mem::take(&mut self.survivors);
            let snapshot = Snapshot {
                number: self.frames,
                start_ns,
                end_ns: self.now_ns,
                frame: self.frames,
                frame_start_ns: start_ns,
                ends_frame: true,
                pools: vec![PoolChange {
                    totals: Some(totals),
                    survivors: (born > 0).then(|| Blocks {
                        address_delta: vec![64; born],
                        size: vec![64; born],
                        site: vec![1; born],
                    }),
                    ..PoolChange::default()
                }],
                sites: Some(SiteChanges {
                    site_delta: to_deltas(sites.iter().map(|site| site.0)),
                    allocations: sites.iter().map(|site| site.1).collect(),
                    allocated_bytes: sites.iter().map(|site| 64 * site.1).collect(),
                    live_bytes_change: sites.iter().map(|site| site.2).collect(),
                    live_blocks_change: Vec::from_iter((born > 0).then_some(born as i64)),
                    reallocs: sites.iter().map(|site| site.3).collect(),
                    ..SiteChanges::default()
                }),
                lanes: vec![lane],
                rss_bytes,
                overhead: Some(Overhead {
                    memory_bytes: sdk_bytes,
                    ..Overhead::default()
                }),
                ..Snapshot::default()
            };
            self.writer.push(Kind::Snapshot(snapshot).into()).unwrap();
            self.frames += 1;
        }
        self
    }

    /// Each row has its root, how many rows back its holder is, and its site, blocks and bytes.
    pub fn scan(&mut self, rows: &[(RootKind, u32, u32, u64, u64)]) {
        let kinds = [RootKind::Global, RootKind::Lost, RootKind::LostCycle];
        let root = |kind| kinds.iter().position(|&other| other == kind).unwrap() as u32;
        let scan = Scan {
            number: self.frames as u32,
            time_ns: self.now_ns,
            roots: Vec::from(kinds.map(|kind| ScanRoot {
                kind: kind.into(),
                symbol: "WORLD".into(),
                ..ScanRoot::default()
            })),
            holdings: Some(Holdings {
                root: rows.iter().map(|row| root(row.0)).collect(),
                parent_distance: rows.iter().map(|row| row.1).collect(),
                site: rows.iter().map(|row| row.2).collect(),
                blocks: rows.iter().map(|row| row.3).collect(),
                bytes: rows.iter().map(|row| row.4).collect(),
                shared: rows.iter().map(|row| row.2 == SHARED_SITE).collect(),
            }),
            ..Scan::default()
        };
        self.writer.push(Kind::Scan(scan).into()).unwrap();
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings_in(&Scope::default())
    }

    pub fn findings_in(&self, scope: &Scope) -> Vec<Finding> {
        query::findings::findings(
            &self.writer.run().read(),
            scope,
            &FindingsQuery { limit: 100 },
        )
        .unwrap()
        .findings
    }

    pub fn summaries(&self) -> Vec<String> {
        self.findings()
            .into_iter()
            .map(|finding| finding.summary)
            .collect()
    }
}

pub fn holding(sites: impl IntoIterator<Item = (u32, i64)>) -> Frame {
    Frame {
        sites: sites
            .into_iter()
            .map(|(site, change)| (site, 0, change, 0))
            .collect(),
        ..Frame::default()
    }
}
