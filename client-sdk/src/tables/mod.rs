//! Gives ids to names, zones, stacks and sites. The tables only grow, and outlive a run.
//!
//! What has an id already is found by hash, without a lock. Nobody waits for a ring while holding the lock.

mod index;
mod stacks;
mod unsent;

pub(crate) use unsent::Unsent;

use crate::{
    guest::lock,
    own_code,
    platform::process,
    stack::{Code, Stack, mix},
};
use heapline_proto::{
    MAX_POOLS,
    v1::{StackRoot, ZoneDescriptor},
};
use index::Index;
use rustc_hash::FxBuildHasher;
use stacks::StackTree;
use std::{
    hash::{BuildHasher, Hash},
    sync::Mutex,
};

const MAX_THREAD_NAMES: usize = 1024;
const MAX_RUN_TIME_NAMES: usize = 16_384;
const MAX_RUN_TIME_ZONES: usize = 32_768;
/// Beyond this many sites, each pool has one more site, for all the rest.
const MAX_SITES: usize = 2_000_000;

static INDEX: Index = Index::new();
static ROWS: Mutex<Rows> = Mutex::new(Rows::new());

/// Where a name comes from, which decides how many there may be.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The program's code, which bounds their number.
    Code,
    RunTime,
    Thread,
}

/// All of a site but its stack.
#[derive(Clone, Copy, Default)]
pub(crate) struct Labels {
    pub pool: u32,
    pub type_name: u32,
    pub tag: u32,
    pub thread_name: u32,
    pub zone: u32,
}

impl Labels {
    /// The sum of the labels' ids, each times an arbitrary weight.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let terms = [
            (self.pool, 0x1319_8a2e_0370_7345),
            (self.type_name, 0x082e_fa98_ec4e_6c89),
            (self.tag, 0xbe54_66cf_34e9_0c6d),
            (self.thread_name, 0xc0ac_29b7_c97c_50dd),
            (self.zone, 0x3f84_d5b5_b547_0917),
        ];
        terms.iter().fold(0, |sum: u64, &(id, weight)| {
            sum.wrapping_add(u64::from(id).wrapping_mul(weight))
        })
    }
}

/// Where a zone is in the source, and how it is shown.
#[derive(Clone, Copy, Hash)]
pub(crate) struct ZoneStyle<'a> {
    pub file: &'a str,
    pub line: u32,
    pub colour: Option<u32>,
    pub gc_pause: bool,
}

struct Rows {
    names: Vec<Box<str>>,
    thread_names: usize,
    run_time_names: usize,
    pools: usize,
    zones: Vec<ZoneDescriptor>,
    run_time_zones: usize,
    stacks: StackTree,
    sites: Vec<(u32, Labels)>,
}

fn key_of(value: impl Hash) -> u64 {
    mix(0xa409_3822_299f_31d0, FxBuildHasher.hash_one(value))
}

#[cold]
fn change(edit: impl FnOnce(&mut Rows) -> u32) -> u32 {
    // In a forked child, the lock's holder may be gone.
    if process::is_forked_child() {
        return 0;
    }
    let _own = own_code::scope();
    edit(&mut lock(&ROWS))
}

pub(crate) fn name(text: &str, source: Source) -> u32 {
    INDEX
        .get(key_of(text))
        .unwrap_or_else(|| change(|rows| rows.name(text, source)))
}

/// A pool's id, which is that of its name.
pub(crate) fn pool(name: &str) -> u32 {
    let key = key_of(("pool", name));
    INDEX
        .get(key)
        .unwrap_or_else(|| change(|rows| rows.pool(key, name)))
}

pub(crate) fn zone(name: &str, source: Source, style: ZoneStyle<'_>) -> u32 {
    INDEX
        .get(key_of((name, style)))
        .unwrap_or_else(|| change(|rows| rows.zone(name, source, style)))
}

/// The site that a thread had last.
#[derive(Default)]
pub(crate) struct Trail(u64);

#[inline(always)]
pub(crate) fn site(stack: Stack<'_>, labels: Labels, trail: &mut Trail) -> u32 {
    let key = stack.hash().wrapping_add(labels.hash());
    let last = std::mem::replace(&mut trail.0, key);
    INDEX.get_and_prefetch_follower(key).unwrap_or_else(|| {
        change(move |rows| {
            INDEX.set_follower(last, key);
            let stack = if rows.sites.len() < MAX_SITES {
                rows.stacks.intern(stack)
            } else {
                StackRoot::TableFull as u32
            };
            rows.site(key, stack, labels)
        })
    })
}

/// The site that is like `site` but for its type.
pub(crate) fn site_with_type(site: u32, type_name: u32) -> u32 {
    if type_name == 0 {
        return site;
    }
    let key = key_of((site, type_name));
    INDEX.get(key).unwrap_or_else(|| {
        change(|rows| {
            let (stack, labels) = rows.sites[site as usize - 1];
            rows.site(
                key,
                stack,
                Labels {
                    type_name,
                    ..labels
                },
            )
        })
    })
}

pub(crate) fn type_of(site: u32) -> u32 {
    change(|rows| rows.sites[site as usize - 1].1.type_name)
}

pub(crate) fn stack(stack: Stack<'_>) -> u32 {
    change(|rows| rows.stacks.intern(stack))
}

pub(crate) fn code_of(location: u32) -> Option<Code> {
    lock(&ROWS)
        .stacks
        .locations
        .get(location.checked_sub(1)? as usize)
        .copied()
}

impl Rows {
    const fn new() -> Self {
        Self {
            names: Vec::new(),
            thread_names: 0,
            run_time_names: 0,
            pools: 0,
            zones: Vec::new(),
            run_time_zones: 0,
            stacks: StackTree::new(),
            sites: Vec::new(),
        }
    }

    fn name(&mut self, text: &str, source: Source) -> u32 {
        let key = key_of(text);
        if let Some(id) = INDEX.get(key) {
            return id;
        }
        match source {
            Source::Code => {}
            Source::RunTime if self.run_time_names == MAX_RUN_TIME_NAMES => {
                return self.name("(too many names)", Source::Code);
            }
            Source::RunTime => self.run_time_names += 1,
            Source::Thread if self.thread_names == MAX_THREAD_NAMES => {
                return self.name("(too many thread names)", Source::Code);
            }
            Source::Thread => self.thread_names += 1,
        }
        append(&mut self.names, key, text.into())
    }

    fn pool(&mut self, key: u64, name: &str) -> u32 {
        if let Some(id) = INDEX.get(key) {
            return id;
        }
        // The heap and the pool for all the rest count too.
        if self.pools + 2 >= MAX_POOLS {
            return self.name("(too many pools)", Source::Code);
        }
        self.pools += 1;
        let id = self.name(name, Source::Code);
        INDEX.insert(key, id);
        id
    }

    fn zone(&mut self, name: &str, source: Source, style: ZoneStyle<'_>) -> u32 {
        let key = key_of((name, style));
        if let Some(id) = INDEX.get(key) {
            return id;
        }
        if !matches!(source, Source::Code) {
            if self.run_time_zones == MAX_RUN_TIME_ZONES
                || self.run_time_names == MAX_RUN_TIME_NAMES && INDEX.get(key_of(name)).is_none()
            {
                return self.zone("(too many names)", Source::Code, style);
            }
            self.run_time_zones += 1;
        }
        let ZoneStyle {
            file,
            line,
            colour,
            gc_pause,
        } = style;
        let file = if file.is_empty() {
            0
        } else {
            self.name(file, Source::Code)
        };
        let descriptor = ZoneDescriptor {
            name: self.name(name, source),
            file,
            line,
            colour,
            gc_pause,
        };
        append(&mut self.zones, key, descriptor)
    }

    fn site(&mut self, key: u64, stack: u32, labels: Labels) -> u32 {
        let (key, row) = match self.sites.len() {
            ..MAX_SITES => (key, (stack, labels)),
            _ => (
                key_of(labels.pool),
                (
                    StackRoot::TableFull as u32,
                    Labels {
                        pool: labels.pool,
                        ..Labels::default()
                    },
                ),
            ),
        };
        INDEX
            .get(key)
            .unwrap_or_else(|| append(&mut self.sites, key, row))
    }
}

fn append<T>(table: &mut Vec<T>, key: u64, row: T) -> u32 {
    table.push(row);
    let id = table.len() as u32;
    INDEX.insert(key, id);
    id
}
