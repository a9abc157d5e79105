//! Test streams from text, such as `alloc a 64 main>load; cut; free a; frame; end`.
//!
//! | step | |
//! |---|---|
//! | `alloc NAME SIZE root>leaf [tag=T] [thread=T] [pool=P]` | a function from `std::` or `alloc::` is the runtime's |
//! | `realloc NAME SIZE root>leaf ...`, `free NAME` | |
//! | `cut`, `frame` | end a snapshot |
//! | `lose` | end a snapshot that is never sent |
//! | `baseline` | a baseline as of the last cut, with half of the live blocks; the rest follow the next cut |
//! | `end` | a last cut, and the end |
//!
//! Each step takes a millisecond. The stream is worked out from the whole history at each cut.

use heapline_proto::columns::to_deltas;
use heapline_proto::v1::record::Kind;
use heapline_proto::v1::*;
use heapline_proto::{FIRST_STACK, lifetime_bucket, size_bucket};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const STEP_NS: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    /// Root first.
    pub path: Vec<String>,
    pub tag: String,
    pub thread: String,
    pub pool: String,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub address: u64,
    pub size: u64,
    /// An index into `Script::sites`, plus one.
    pub site: u32,
    pub born_ns: u64,
    pub freed_ns: u64,
    pub is_realloc: bool,
    pub is_temporary: bool,
}

impl Block {
    pub fn is_live_at(&self, time_ns: u64) -> bool {
        self.born_ns <= time_ns && time_ns < self.freed_ns
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    pub start_ns: u64,
    pub end_ns: u64,
    pub ends_frame: bool,
    pub is_sent: bool,
    /// A reader can tell what each site held.
    pub is_known: bool,
    pub has_baseline: bool,
}

/// What a program did, and what it sent.
#[derive(Default)]
pub struct Script {
    pub records: Vec<Record>,
    pub sites: Vec<Site>,
    pub blocks: Vec<Block>,
    pub cuts: Vec<Cut>,
    /// The run was sent as SDK 0.1.0 would, without the extremes of each snapshot.
    pub lacks_spread: bool,
    now_ns: u64,
    by_name: HashMap<String, usize>,
    last_allocated: Option<usize>,
    names: Vec<String>,
    functions: Vec<String>,
    stacks: Vec<(u32, u32)>,
    /// The time of the baseline whose second share is due.
    owed_since: Option<u64>,
}

pub fn records(text: &str) -> Vec<Record> {
    Script::new(1, text).records
}

impl Script {
    /// The run's id is 16 times the byte `id`.
    pub fn new(id: u8, text: &str) -> Self {
        let info = RunInfo {
            id: vec![id; 16],
            app: "script".into(),
            process_id: id.into(),
            ..RunInfo::default()
        };
        let mut script = Self {
            records: vec![Kind::Run(info).into()],
            ..Self::default()
        };
        for step in text.split(';').filter(|step| !step.trim().is_empty()) {
            script.now_ns += STEP_NS;
            match step.split_whitespace().collect::<Vec<_>>()[..] {
                ["alloc", name, size, ref site @ ..] => script.allocate(name, size, site, false),
                ["realloc", name, size, ref site @ ..] => {
                    script.free(name);
                    script.allocate(name, size, site, true);
                }
                ["free", name] => script.free(name),
                [kind @ ("cut" | "frame" | "lose")] => script.cut(kind == "frame", kind != "lose"),
                ["baseline"] => script.baseline(),
                ["end"] => {
                    script.cut(false, true);
                    script.send(Kind::End(End {}));
                }
                _ => panic!("unknown step {step:?}"),
            }
        }
        script
    }

    pub fn site(&self, id: u32) -> &Site {
        &self.sites[id as usize - 1]
    }

    pub fn blocks_of(&self, pool: &str) -> impl Iterator<Item = &Block> {
        self.blocks
            .iter()
            .filter(move |block| self.site(block.site).pool == pool)
    }

    pub fn live_bytes(&self, pool: &str, time_ns: u64) -> u64 {
        self.blocks_of(pool)
            .filter(|block| block.is_live_at(time_ns))
            .map(|block| block.size)
            .sum()
    }

    /// The highest live total by this time, and each site's first allocation that brought the pool to it.
    pub fn peak(&self, pool: &str, time_ns: u64) -> (u64, Vec<PeakReach>) {
        let born = self
            .blocks_of(pool)
            .filter(|block| block.born_ns <= time_ns);
        let levels: Vec<_> = born
            .map(|block| (self.live_bytes(pool, block.born_ns), block))
            .collect();
        let peak = levels.iter().map(|level| level.0).max().unwrap_or(0);
        let mut seen = BTreeSet::new();
        let reaches = levels
            .iter()
            .filter(|(level, block)| *level == peak && seen.insert(block.site));
        (
            peak,
            reaches
                .map(|(_, block)| PeakReach {
                    time_ns: block.born_ns,
                    site: block.site,
                })
                .collect(),
        )
    }

    fn send(&mut self, kind: Kind) {
        self.records.push(kind.into());
    }

    fn allocate(&mut self, name: &str, size: &str, words: &[&str], is_realloc: bool) {
        let option = |key: &str| {
            words
                .iter()
                .find_map(|word| word.strip_prefix(key))
                .unwrap_or("")
                .to_owned()
        };
        let path = words[0].split('>').map(String::from).collect();
        let site = self.site_id(Site {
            path,
            tag: option("tag="),
            thread: option("thread="),
            pool: option("pool="),
        });
        // The lowest free slot, from 0, so that addresses are reused.
        let pool = &self.site(site).pool;
        let is_free = |address: &u64| {
            !self
                .blocks_of(pool)
                .any(|block| block.address == *address && block.freed_ns == u64::MAX)
        };
        let address = (0..).map(|slot| slot << 32).find(is_free).unwrap();
        let (size, born_ns) = (size.parse().unwrap(), self.now_ns);
        self.last_allocated = Some(self.blocks.len());
        assert!(
            self.by_name
                .insert(name.into(), self.blocks.len())
                .is_none(),
            "{name} is already live"
        );
        self.blocks.push(Block {
            address,
            size,
            site,
            born_ns,
            freed_ns: u64::MAX,
            is_realloc,
            is_temporary: false,
        });
    }

    fn free(&mut self, name: &str) {
        let index = self
            .by_name
            .remove(name)
            .unwrap_or_else(|| panic!("{name} is not live"));
        self.blocks[index].freed_ns = self.now_ns;
        self.blocks[index].is_temporary = self.last_allocated.take() == Some(index);
    }

    fn site_id(&mut self, site: Site) -> u32 {
        if let Some(index) = self.sites.iter().position(|known| *known == site) {
            return index as u32 + 1;
        }
        let mut stack = 0;
        for function in &site.path {
            let location = intern(&mut self.functions, function.clone()) + 1;
            stack = intern(&mut self.stacks, (location, stack)) + FIRST_STACK;
        }
        let [pool, tag, thread_name] =
            [&site.pool, &site.tag, &site.thread].map(|name| vec![self.name_id(name)]);
        self.sites.push(site);
        let distance = |(id, stack): (u32, &(u32, u32))| id - stack.1;
        // All but the site are sent from their first ids, as after a reconnect.
        self.send(Kind::Tables(Tables {
            first_name: 1,
            names: self.names.clone(),
            first_location: 1,
            locations: Some(Locations {
                module: Vec::new(),
                address: (1..=self.functions.len() as u64).collect(),
            }),
            first_stack: FIRST_STACK,
            stacks: Some(Stacks {
                location: self.stacks.iter().map(|stack| stack.0).collect(),
                parent_distance: (FIRST_STACK..).zip(&self.stacks).map(distance).collect(),
            }),
            first_site: self.sites.len() as u32,
            sites: Some(Sites {
                stack: vec![stack],
                pool,
                tag,
                thread_name,
                ..Sites::default()
            }),
            ..Tables::default()
        }));
        let symbol = |(location, function): (u32, &String)| Symbol {
            location,
            frames: vec![SourceFrame {
                function: function.clone(),
                file: "script.rs".into(),
                line: location,
            }],
        };
        self.send(Kind::Symbols(Symbols {
            symbols: (1..).zip(&self.functions).map(symbol).collect(),
            warnings: vec![],
        }));
        self.sites.len() as u32
    }

    fn name_id(&mut self, name: &str) -> u32 {
        if name.is_empty() {
            0
        } else {
            intern(&mut self.names, name.to_owned()) + 1
        }
    }

    fn pools(&mut self) -> Vec<(String, u32)> {
        let pools: BTreeSet<String> = self.sites.iter().map(|site| site.pool.clone()).collect();
        pools
            .into_iter()
            .map(|pool| (pool.clone(), self.name_id(&pool)))
            .collect()
    }

    fn cut(&mut self, ends_frame: bool, is_sent: bool) {
        let previous = self.cuts.last().copied().unwrap_or(Cut {
            is_known: true,
            ..Cut::default()
        });
        let (start_ns, end_ns) = (previous.end_ns, self.now_ns);
        let frames = self.cuts.iter().filter(|cut| cut.ends_frame);
        let (frame, frame_start_ns) = (
            frames.clone().count() as u64,
            frames.map(|cut| cut.end_ns).next_back().unwrap_or(0),
        );
        let pools = self
            .pools()
            .into_iter()
            .filter_map(|(pool, id)| self.pool_change(&pool, id, start_ns, end_ns));
        let snapshot = Snapshot {
            number: self.cuts.len() as u64,
            start_ns,
            end_ns,
            frame,
            frame_start_ns,
            ends_frame,
            pools: pools.collect(),
            sites: Some(self.site_changes(start_ns, end_ns)),
            spread: Some(self.spread(start_ns, end_ns)),
            rss_bytes: 1 << 20,
            ..Snapshot::default()
        };
        let is_known = previous.is_known && is_sent;
        self.cuts.push(Cut {
            start_ns,
            end_ns,
            ends_frame,
            is_sent,
            is_known,
            has_baseline: false,
        });
        if is_sent {
            self.send(Kind::Snapshot(snapshot));
        }
        if let Some(since_ns) = self.owed_since.take().filter(|_| is_sent) {
            self.share(since_ns, 1);
        }
    }

    fn baseline(&mut self) {
        let cut = self.cuts.last_mut().expect("a baseline needs a cut");
        (cut.is_known, cut.has_baseline) = (true, true);
        let time_ns = cut.end_ns;
        let pool = |(pool, id): (String, u32)| PoolBaseline {
            totals: Some(self.totals(&pool, id, time_ns)),
            peak_reaches: self.peak(&pool, time_ns).1,
        };
        let pools: BTreeSet<_> = self.sites.iter().map(|site| site.pool.clone()).collect();
        let id = |pool: &String| {
            self.names
                .iter()
                .position(|name| name == pool)
                .map_or(0, |index| index as u32 + 1)
        };
        self.send(Kind::Baseline(Baseline {
            snapshot: self.cuts.len() as u64 - 1,
            time_ns,
            frames: self.cuts.iter().filter(|cut| cut.ends_frame).count() as u64,
            pools: pools
                .iter()
                .map(|name| (name.clone(), id(name)))
                .map(pool)
                .collect(),
            sites: Some(self.site_changes(0, time_ns)),
            histograms: Some(self.histograms(0, time_ns)),
            ..Baseline::default()
        }));
        self.share(time_ns, 0);
        self.owed_since = Some(time_ns);
    }

    fn share(&mut self, baseline_ns: u64, half: u64) {
        let (snapshot, cut_ns) = (
            self.cuts.len() as u64 - 1,
            self.cuts[self.cuts.len() - 1].end_ns,
        );
        for (name, pool) in self.pools() {
            let is_due = |block: &&Block| {
                block.born_ns <= baseline_ns
                    && block.is_live_at(cut_ns)
                    && block.address >> 32 & 1 == half
            };
            let due = by_address(self.blocks_of(&name).filter(is_due));
            let born_us = due.iter().map(|block| block.born_ns / 1000).collect();
            self.send(Kind::LiveBlocks(LiveBlocks {
                snapshot,
                pool,
                blocks: Some(columns(&due)),
                born_us,
                last: false,
            }));
        }
        self.send(Kind::LiveBlocks(LiveBlocks {
            snapshot,
            last: half == 1,
            ..LiveBlocks::default()
        }));
    }

    fn totals(&self, name: &str, pool: u32, time_ns: u64) -> PoolTotals {
        let born = || {
            self.blocks_of(name)
                .filter(|block| block.born_ns <= time_ns)
        };
        PoolTotals {
            pool,
            allocations: born().count() as u64,
            allocated_bytes: born().map(|block| block.size).sum(),
            live_blocks: born().filter(|block| block.is_live_at(time_ns)).count() as u64,
            live_bytes: self.live_bytes(name, time_ns),
            peak_bytes: self.peak(name, time_ns).0,
        }
    }

    fn pool_change(&self, name: &str, id: u32, start_ns: u64, end_ns: u64) -> Option<PoolChange> {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        self.blocks_of(name)
            .find(|block| during(block.born_ns) || during(block.freed_ns))?;
        let levels: Vec<u64> = (start_ns..=end_ns)
            .step_by(STEP_NS as usize)
            .map(|time| self.live_bytes(name, time))
            .collect();
        let reclaims = self
            .blocks_of(name)
            .filter(|block| block.is_live_at(start_ns) && during(block.freed_ns));
        let survivors = self
            .blocks_of(name)
            .filter(|block| during(block.born_ns) && block.is_live_at(end_ns));
        let (peak, mut peak_reaches) = self.peak(name, end_ns);
        peak_reaches.retain(|reach| during(reach.time_ns));
        Some(PoolChange {
            totals: Some(self.totals(name, id, end_ns)),
            high_bytes: *levels.iter().max()?,
            low_bytes: *levels.iter().min()?,
            reclaim_address_delta: to_deltas(
                by_address(reclaims).iter().map(|block| block.address),
            ),
            survivors: Some(columns(&by_address(survivors))),
            new_peak: peak > self.peak(name, start_ns).0,
            peak_reaches,
        })
    }

    fn site_changes(&self, start_ns: u64, end_ns: u64) -> SiteChanges {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        let active = self
            .blocks
            .iter()
            .filter(|block| during(block.born_ns) || during(block.freed_ns));
        let sites: BTreeSet<u32> = active.map(|block| block.site).collect();
        let column = |value: &dyn Fn(&Block) -> i64| -> Vec<i64> {
            sites
                .iter()
                .map(|&site| {
                    self.blocks
                        .iter()
                        .filter(|block| block.site == site)
                        .map(value)
                        .sum()
                })
                .collect()
        };
        let unsigned = |value: &dyn Fn(&Block) -> i64| {
            column(value).into_iter().map(|sum| sum as u64).collect()
        };
        let born = |block: &Block| i64::from(during(block.born_ns));
        let live = |block: &Block, time_ns| i64::from(block.is_live_at(time_ns));
        let peaks: HashMap<&str, u64> = (self
            .sites
            .iter()
            .map(|site| site.pool.as_str())
            .collect::<BTreeSet<_>>()
            .into_iter())
        .map(|pool| {
            (
                pool,
                self.peak(pool, end_ns)
                    .1
                    .first()
                    .map_or(0, |reach| reach.time_ns),
            )
        })
        .collect();
        let excess = |block: &Block| {
            let peak_ns = peaks[self.site(block.site).pool.as_str()];
            i64::from(during(peak_ns))
                * (live(block, peak_ns) - live(block, end_ns))
                * block.size as i64
        };
        SiteChanges {
            site_delta: to_deltas(sites.iter().copied()),
            allocations: unsigned(&born),
            allocated_bytes: unsigned(&|block| born(block) * block.size as i64),
            live_blocks_change: column(&|block| live(block, end_ns) - live(block, start_ns)),
            live_bytes_change: column(&|block| {
                (live(block, end_ns) - live(block, start_ns)) * block.size as i64
            }),
            temporaries: unsigned(&|block| i64::from(block.is_temporary && during(block.freed_ns))),
            reallocs: unsigned(&|block| born(block) * i64::from(block.is_realloc)),
            peak_excess_bytes: column(&excess),
        }
    }

    fn spread(&self, start_ns: u64, end_ns: u64) -> SiteSpread {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        let mut spread = SiteSpread::default();
        for site in 1..=self.sites.len() as u32 {
            let blocks = || self.blocks.iter().filter(move |block| block.site == site);
            let sizes = || {
                blocks()
                    .filter(|block| during(block.born_ns))
                    .map(|block| block.size)
            };
            let freed = || blocks().filter(|block| during(block.freed_ns));
            if sizes().count() + freed().count() == 0 {
                continue;
            }
            let [smallest, largest] = [sizes().min(), sizes().max()].map(Option::unwrap_or_default);
            spread.size_range.push(largest - smallest);
            if largest > smallest {
                spread.smallest.push(smallest);
                spread.sizes.extend(bucket_list(sizes().map(size_bucket)));
            }
            let lifetimes = freed().map(|block| lifetime_bucket(block.freed_ns - block.born_ns));
            spread.lifetimes.extend(bucket_list(lifetimes));
        }
        spread
    }

    fn histograms(&self, start_ns: u64, end_ns: u64) -> SiteHistograms {
        let during = |time_ns: u64| start_ns < time_ns && time_ns <= end_ns;
        let born = || self.blocks.iter().filter(|block| during(block.born_ns));
        let freed = self.blocks.iter().filter(|block| during(block.freed_ns));
        let sites: BTreeSet<u32> = born().map(|block| block.site).collect();
        let sizes = |&site: &u32| {
            self.blocks
                .iter()
                .filter(move |block| block.site == site && block.born_ns <= end_ns)
                .map(|block| block.size)
        };
        SiteHistograms {
            sizes: Some(buckets(
                born().map(|block| (block.site, size_bucket(block.size))),
            )),
            lifetimes: Some(buckets(freed.map(|block| {
                (block.site, lifetime_bucket(block.freed_ns - block.born_ns))
            }))),
            site_delta: to_deltas(sites.iter().copied()),
            smallest: sites.iter().filter_map(|site| sizes(site).min()).collect(),
            largest: sites.iter().filter_map(|site| sizes(site).max()).collect(),
        }
    }
}

fn intern<T: PartialEq>(table: &mut Vec<T>, row: T) -> u32 {
    table
        .iter()
        .position(|known| *known == row)
        .unwrap_or_else(|| {
            table.push(row);
            table.len() - 1
        }) as u32
}

fn by_address<'a>(blocks: impl Iterator<Item = &'a Block>) -> Vec<&'a Block> {
    let mut blocks: Vec<_> = blocks.collect();
    blocks.sort_by_key(|block| block.address);
    blocks
}

fn columns(blocks: &[&Block]) -> Blocks {
    Blocks {
        address_delta: to_deltas(blocks.iter().map(|block| block.address)),
        size: blocks.iter().map(|block| block.size).collect(),
        site: blocks.iter().map(|block| block.site).collect(),
    }
}

fn buckets(rows: impl Iterator<Item = (u32, u64)>) -> Buckets {
    let mut counts = BTreeMap::<_, u64>::new();
    rows.for_each(|row| *counts.entry(row).or_default() += 1);
    Buckets {
        site_delta: to_deltas(counts.keys().map(|key| key.0)),
        up_to: counts.keys().map(|key| key.1).collect(),
        count: counts.into_values().collect(),
    }
}

/// A histogram as `SiteSpread` writes it, from each value's bound.
fn bucket_list(bounds: impl Iterator<Item = u64>) -> Vec<u64> {
    let counts = buckets(bounds.map(|bound| (0, bound)));
    let number = |bound: u64| match [10 << 20, 100 << 20, 10 << 30, 100 << 30, 10 << 40]
        .binary_search(&bound)
    {
        Ok(at) => 65 + at as u64,
        Err(_) => bound.ilog2().into(),
    };
    let rows = counts.up_to.into_iter().zip(counts.count);
    let mut list: Vec<u64> = rows
        .flat_map(|(bound, count)| [2 * number(bound) + 1, count])
        .collect();
    list.pop();
    if let Some(last) = list.last_mut() {
        *last -= 1;
    }
    list
}
