//! Turns addresses in a program's modules into functions, files and lines.
//!
//! Invariant: a file is used only if it provably belongs to the module. No name is better than a wrong one.

mod advice;
mod binary;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod file;
mod hidden;
mod mapped;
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
pub use mapped::{Identified, MappedCode};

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
    /// It waits for a download for as long as that gets on, since nobody else is waiting for us.
    is_patient: bool,
    cache: Mutex<LruCache<(Module, PathOrigin), Arc<Entry>>>,
}

#[derive(Default)]
struct Entry {
    bytes: AtomicUsize,
    /// Known without the lock, which a lookup holds for as long as it reads debug info.
    at_hand: AtomicBool,
    searched: Mutex<Searched>,
}

#[derive(Default)]
struct Searched {
    binary: Binary,
    /// When the last search began.
    time: Option<Instant>,
    /// The end of the last download whose outcome it has.
    download: Option<Instant>,
}

impl Symbolizer {
    /// `folders` are searched, with their subfolders, for files with a module's build id.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self {
            search: Search::new(folders),
            is_patient: false,
            cache: Mutex::new(LruCache::new(MAX_CACHED_MODULES)),
        }
    }

    /// Also asks the debuginfod servers at these addresses, and keeps their files in `folder`.
    pub fn with_servers(mut self, urls: &str, folder: PathBuf) -> Self {
        self.search.servers = debuginfod::Debuginfod::new(urls, folder);
        self
    }

    pub fn patient(self) -> Self {
        Self {
            is_patient: true,
            ..self
        }
    }

    pub fn has_servers(&self) -> bool {
        self.search.servers.is_some()
    }

    /// Has the module's debug file fetched, if it needs one, so that several can be on their way at once.
    pub fn prefetch(&self, module: &Module, paths: PathOrigin) {
        if self.has_servers() {
            self.searched(module, paths, None);
        }
    }

    /// Calls `follower` when the download of the module's debug file ends. False if none is under way.
    pub fn after_download(
        &self,
        module: &Module,
        follower: impl FnOnce() + Send + 'static,
    ) -> bool {
        (self.search.servers.as_ref())
            .is_some_and(|servers| servers.follow(&module.build_id, Box::new(follower)))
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
        self.name(&self.searched(module, paths, Some(process)), module, &[])
    }

    /// Names `locations`, each an id and an address as the module's file counts it. This blocks on the disk, and for a
    /// moment on a server.
    pub fn resolve(
        &self,
        module: &Module,
        locations: &[(u32, u64)],
        paths: PathOrigin,
    ) -> Resolved {
        let entry = self.searched(module, paths, None);
        let is_fetching = self.search.servers.as_ref().is_some_and(|servers| {
            servers.wait(&module.build_id, self.is_patient);
            servers.is_fetching(&module.build_id)
        });
        let mut resolved = self.name(&entry, module, locations);
        if is_fetching {
            resolved.warning = resolved.warning.map(|_| {
                format!("The debug file of {} had not come from DEBUGINFOD_URLS in time, so names or lines may be missing.", module.path)
            });
        }
        resolved
    }

    /// The file that has most to say of a module that `process` has loaded: its own, or a debug file.
    pub fn best_file(&self, module: &Module, process: u32) -> Option<PathBuf> {
        let found = self.search.find(module, PathOrigin::Local, Some(process));
        Some(found.file?.path)
    }

    /// Looks for the module's files, unless it has the best or that was tried lately. This may begin a download.
    fn searched(&self, module: &Module, paths: PathOrigin, process: Option<u32>) -> Arc<Entry> {
        let entry = self.entry(module, paths);
        let mut searched = entry.searched.lock();
        if !searched.binary.has_debug_info()
            && searched
                .time
                .is_none_or(|time| time.elapsed() > SEARCH_AGAIN_AFTER)
        {
            searched.time = Some(Instant::now());
            searched
                .binary
                .adopt(self.search.find(module, paths, process));
        }
        drop(searched);
        entry
    }

    fn name(&self, entry: &Entry, module: &Module, locations: &[(u32, u64)]) -> Resolved {
        let Searched {
            binary, download, ..
        } = &mut *entry.searched.lock();
        let ended =
            (self.search.servers.as_ref()).and_then(|servers| servers.ended(&module.build_id));
        if std::mem::replace(download, ended) < ended
            && !binary.has_debug_info()
            && let Some(found) = self.search.fetched(module)
        {
            binary.adopt(found);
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
