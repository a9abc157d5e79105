//! Gives ids to names and zones, and writes them to the journal of the run that is on. The tables only grow, and
//! outlive a run, since the program keeps the ids.
//!
//! What has an id already is found by hash, without a lock. Id 0 is given only for want of memory.

use crate::{
    guest::lock,
    index::Index,
    ledger::{Entry, Ledger},
    own_code, own_heap,
    platform::process,
    stack::mix,
};
use heapline_proto::{MAX_POOLS, v1::ZoneDescriptor};
use rustc_hash::FxBuildHasher;
use std::{
    hash::{BuildHasher, Hash},
    sync::Mutex,
};

pub(crate) const MAX_THREAD_NAMES: usize = 1024;
pub(crate) const OTHER_THREAD_NAMES: &str = "(too many thread names)";
const MAX_RUN_TIME_NAMES: usize = 16_384;
const MAX_RUN_TIME_ZONES: usize = 32_768;
/// Scripts can make functions without end. Those beyond this many are one.
pub(crate) const MAX_FUNCTIONS: usize = 100_000;
pub(crate) const OTHER_FUNCTIONS: &str = "(too many functions)";

static TABLES: Tables = Tables {
    index: Index::new(),
    rows: Mutex::new(Rows::new()),
};

struct Tables {
    index: Index,
    rows: Mutex<Rows>,
}

/// Where a name comes from, which decides how many there may be.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The program's code, which bounds their number.
    Code,
    RunTime,
    Thread,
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
    /// The names and zones, in the order of their making.
    entries: Vec<Entry>,
    names: u32,
    thread_names: usize,
    run_time_names: usize,
    pools: usize,
    zones: u32,
    run_time_zones: usize,
    #[cfg(all(tuned, feature = "__c-library"))]
    functions: u32,
    /// The run's ledger, how many of the entries it has, and its process, which a child made by a raw system call is not.
    journal: Option<(&'static Ledger, usize, u32)>,
}

fn key_of(value: impl Hash) -> u64 {
    mix(0xa409_3822_299f_31d0, FxBuildHasher.hash_one(value)) | 1
}

#[inline(always)]
fn find(key: u64) -> Option<u32> {
    TABLES.index.get(key).map(|id| id as u32)
}

#[cold]
fn change(edit: impl FnOnce(&mut Rows) -> u32) -> u32 {
    // In a forked child, the lock's holder may be gone.
    if process::is_forked_child() {
        return 0;
    }
    own_code::aside(|| {
        let mut rows = lock(&TABLES.rows);
        // A zone brings two names along.
        if own_heap::is_low() || rows.entries.try_reserve(3).is_err() || !TABLES.index.reserve() {
            return 0;
        }
        let id = edit(&mut rows);
        rows.write_journal();
        id
    })
}

/// Writes all rows to this ledger, those so far and those to come; or to none.
pub(crate) fn journal_to(ledger: Option<&'static Ledger>) {
    let _own = own_code::scope();
    let mut rows = lock(&TABLES.rows);
    rows.journal = ledger.map(|ledger| (ledger, 0, std::process::id()));
    rows.write_journal();
}

pub(crate) fn name(text: &str, source: Source) -> u32 {
    find(key_of(text)).unwrap_or_else(|| change(|rows| rows.name(text, source)))
}

/// A pool's id, which is that of its name.
pub(crate) fn pool(name: &str) -> u32 {
    let key = key_of(("pool", name));
    find(key).unwrap_or_else(|| change(|rows| rows.pool(key, name)))
}

pub(crate) fn zone(name: &str, source: Source, style: ZoneStyle<'_>) -> u32 {
    find(key_of((name, style))).unwrap_or_else(|| change(|rows| rows.zone(name, source, style)))
}

/// The id of a script's function.
#[cfg(all(tuned, feature = "__c-library"))]
pub(crate) fn function(name: &str, file: &str) -> u32 {
    let key = |name, file| key_of(("function", name, file));
    // Once that one exists, no more are made.
    let known = || find(key(name, file)).or_else(|| find(key(OTHER_FUNCTIONS, "")));
    known().unwrap_or_else(|| {
        change(|rows| {
            known().unwrap_or_else(|| {
                rows.functions += 1;
                let (name, file) = match rows.functions as usize {
                    ..MAX_FUNCTIONS => (name, file),
                    _ => (OTHER_FUNCTIONS, ""),
                };
                let function = heapline_proto::v1::SourceFrame {
                    function: name.into(),
                    file: file.into(),
                    line: 0,
                };
                rows.append(key(name, file), rows.functions, Entry::Function(function))
            })
        })
    })
}

/// Tells this run and all later ones of something that has no id.
#[cfg(all(tuned, feature = "__c-library"))]
pub(crate) fn announce(entry: Entry) {
    change(|rows| {
        if !rows.entries.contains(&entry) {
            rows.entries.push(entry);
        }
        0
    });
}

impl Rows {
    const fn new() -> Self {
        Self {
            entries: Vec::new(),
            names: 0,
            thread_names: 0,
            run_time_names: 0,
            pools: 0,
            zones: 0,
            run_time_zones: 0,
            #[cfg(all(tuned, feature = "__c-library"))]
            functions: 0,
            journal: None,
        }
    }

    fn write_journal(&mut self) {
        if let Some((ledger, written, process)) = &mut self.journal
            && *process == std::process::id()
        {
            *written += self.entries[*written..]
                .iter()
                .take_while(|entry| ledger.write_journal(entry))
                .count();
        }
    }

    fn name(&mut self, text: &str, source: Source) -> u32 {
        let key = key_of(text);
        if let Some(id) = find(key) {
            return id;
        }
        match source {
            Source::Code => {}
            Source::RunTime if self.run_time_names == MAX_RUN_TIME_NAMES => {
                return self.name("(too many names)", Source::Code);
            }
            Source::RunTime => self.run_time_names += 1,
            Source::Thread if self.thread_names == MAX_THREAD_NAMES => {
                return self.name(OTHER_THREAD_NAMES, Source::Code);
            }
            Source::Thread => self.thread_names += 1,
        }
        self.names += 1;
        self.append(key, self.names, Entry::Name(text.into()))
    }

    fn pool(&mut self, key: u64, name: &str) -> u32 {
        if let Some(id) = find(key) {
            return id;
        }
        // The heap and the pool for all the rest count too.
        if self.pools + 2 >= MAX_POOLS {
            return self.name("(too many pools)", Source::Code);
        }
        self.pools += 1;
        let id = self.name(name, Source::Code);
        TABLES.index.insert(key, id.into());
        id
    }

    fn zone(&mut self, name: &str, source: Source, style: ZoneStyle<'_>) -> u32 {
        let key = key_of((name, style));
        if let Some(id) = find(key) {
            return id;
        }
        if !matches!(source, Source::Code) {
            if self.run_time_zones == MAX_RUN_TIME_ZONES
                || self.run_time_names == MAX_RUN_TIME_NAMES && find(key_of(name)).is_none()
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
        self.zones += 1;
        self.append(key, self.zones, Entry::Zone(descriptor))
    }

    fn append(&mut self, key: u64, id: u32, entry: Entry) -> u32 {
        self.entries.push(entry);
        TABLES.index.insert(key, id.into());
        id
    }
}
