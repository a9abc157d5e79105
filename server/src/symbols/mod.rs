//! Turns addresses in a program's modules into functions, files and lines.
//!
//! Invariant: a file is used only if it provably belongs to the module. No name is better than a wrong one.

mod advice;
mod binary;
mod demangle;
mod dwarf;
mod elf;
mod file;
mod hidden;
mod panic_paths;
mod pdb;
mod pe;
mod scopes;
mod search;
mod section;
mod split;
mod table;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub use demangle::demangle;

use binary::Binary;
use heapline_proto::v1::{Module, Symbol};
use lru::LruCache;
use parking_lot::Mutex;
use search::Search;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A module keeps up to two files open, and many systems allow only 1,024.
const MAX_CACHED_MODULES: NonZeroUsize = NonZeroUsize::new(192).unwrap();
const MAX_CACHED_BYTES: usize = 2 << 30;

/// How long a fruitless search stands, so that debug files added later are found without a restart.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// Whether a module's path means anything on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PathOrigin {
    Local,
    /// The path is never opened. Files are found by build id alone.
    Remote,
}

/// The answer for one module.
#[derive(Debug, Default)]
pub struct Resolved {
    /// One for each location asked about, or none if the module is not at hand.
    pub symbols: Vec<Symbol>,
    pub at_hand: bool,
    /// What is missing and how to supply it, in words for the user.
    pub warning: Option<String>,
}

/// Reads symbols, and keeps the most recently used modules for later runs.
pub struct Symbolizer {
    search: Search,
    cache: Mutex<LruCache<(Module, PathOrigin), Arc<Entry>>>,
}

#[derive(Default)]
struct Entry {
    bytes: AtomicUsize,
    /// Known without the lock, which a lookup holds for as long as it reads debug info.
    at_hand: AtomicBool,
    binary: Mutex<(Binary, Option<Instant>)>,
}

impl Symbolizer {
    /// `folders` are searched, with their subfolders, for files with a module's build id.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self {
            search: Search::new(folders),
            cache: Mutex::new(LruCache::new(MAX_CACHED_MODULES)),
        }
    }

    /// Opens the module's files, which keeps them readable through a rebuild. If they are open, this waits for nobody.
    /// `process` is the one that has it loaded.
    pub fn open(&self, module: &Module, paths: PathOrigin, process: u32) -> Resolved {
        if self.entry(module, paths).at_hand.load(Relaxed) {
            return Resolved {
                at_hand: true,
                ..Resolved::default()
            };
        }
        self.resolve_in(module, &[], paths, Some(process))
    }

    /// Names `locations`, each an id and an address as the module's file counts it. This blocks on the disk.
    pub fn resolve(
        &self,
        module: &Module,
        locations: &[(u32, u64)],
        paths: PathOrigin,
    ) -> Resolved {
        self.resolve_in(module, locations, paths, None)
    }

    /// The file that has most to say of a module that `process` has loaded: its own, or a debug file.
    pub fn best_file(&self, module: &Module, process: u32) -> Option<PathBuf> {
        let found = self.search.find(module, PathOrigin::Local, Some(process));
        Some(found.file?.path)
    }

    fn resolve_in(
        &self,
        module: &Module,
        locations: &[(u32, u64)],
        paths: PathOrigin,
        process: Option<u32>,
    ) -> Resolved {
        let entry = self.entry(module, paths);
        let (binary, searched) = &mut *entry.binary.lock();
        if !binary.has_debug_info()
            && searched.is_none_or(|time| time.elapsed() > SEARCH_AGAIN_AFTER)
        {
            binary.adopt(self.search.find(module, paths, process));
            *searched = Some(Instant::now());
        }
        let name = |&(location, address)| Symbol {
            location,
            frames: binary.frames(address, &self.search),
        };
        let mut symbols: Vec<Symbol> = locations.iter().map(name).collect();
        // A lookup may find that the file was overwritten.
        let at_hand = binary.at_hand();
        entry.at_hand.store(at_hand, Relaxed);
        if !at_hand {
            symbols.clear();
        }
        entry.bytes.store(binary.bytes(), Relaxed);
        Resolved {
            symbols,
            at_hand,
            warning: binary.warning(&module.path),
        }
    }

    fn entry(&self, module: &Module, paths: PathOrigin) -> Arc<Entry> {
        let module = Module {
            load_bias: 0,
            ..module.clone()
        };
        let mut cache = self.cache.lock();
        let entry = Arc::clone(cache.get_or_insert((module, paths), Arc::default));
        let mut held: usize = cache
            .iter()
            .map(|(_, entry)| entry.bytes.load(Relaxed))
            .sum();
        while held > MAX_CACHED_BYTES && cache.len() > 1 {
            held = held.saturating_sub(
                cache
                    .pop_lru()
                    .map_or(0, |(_, oldest)| oldest.bytes.load(Relaxed)),
            );
        }
        entry
    }
}
