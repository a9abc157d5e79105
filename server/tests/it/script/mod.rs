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

mod cuts;
mod site_figures;
mod tables;

use heapline_proto::v1::record::Kind;
use heapline_proto::v1::{End, PeakReach, Record, RunInfo};
use std::collections::{BTreeSet, HashMap};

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
}
