//! Finds the files that belong to a module.

use super::debuginfod::Debuginfod;
use super::file::{Format, Stamp, SymbolFile};
use super::{PathOrigin, SEARCH_AGAIN_AFTER};
use heapline_proto::v1::Module;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Nearly every stack passes through these, and unpacking their debug info costs more than a short run does.
const C_LIBRARY: [&str; 4] = ["libc.so.", "libm.so.", "libpthread.so.", "ld-linux"];

#[derive(Default)]
pub(super) struct Found {
    /// The most informative file that belongs to the module.
    pub file: Option<SymbolFile>,
    /// The executable or library, if the file is its PDB. Only this says where each function ends.
    pub image: Option<SymbolFile>,
    /// Only the file's symbol table is to be read.
    pub names_only: bool,
    /// Another build now lies at the module's path.
    pub replaced: bool,
    /// A file with the name in the debug link that belongs to another build.
    pub wrong_debug_file: Option<PathBuf>,
}

impl Found {
    /// Keeps the better file, and says whether the search can stop.
    fn offer(&mut self, file: SymbolFile) -> bool {
        // Beside a PDB, a program's own DWARF is only that of the libraries in it.
        let worth = |file: &SymbolFile| {
            let is_pdb = file.has_debug_info && file.format == Format::Pdb;
            (is_pdb, file.has_debug_info, file.has_symbol_table)
        };
        let other = match &self.file {
            Some(best) if worth(&file) <= worth(best) => Some(file),
            _ => self.file.replace(file),
        };
        self.image = self
            .image
            .take()
            .or(other.filter(|file| file.format == Format::Pe));
        self.file.as_ref().is_some_and(|best| match best.format {
            Format::Elf => best.has_debug_info,
            Format::Pe => best.has_debug_info && best.debug_link.is_none(),
            Format::Pdb => best.has_debug_info && self.image.is_some(),
        })
    }
}

pub(super) struct Search {
    folders: Vec<PathBuf>,
    index: Mutex<DebugIndex>,
    pub servers: Option<Arc<Debuginfod>>,
}

/// The build id of each file in the folders; empty for other files.
#[derive(Default)]
struct DebugIndex {
    files: HashMap<PathBuf, (Stamp, Vec<u8>)>,
    scanned: Option<Instant>,
}

impl Search {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self {
            folders,
            index: Mutex::default(),
            servers: None,
        }
    }

    /// `process` is one of this machine that has the module loaded.
    pub fn find(&self, module: &Module, paths: PathOrigin, process: Option<u32>) -> Found {
        let found = self.settle(module, self.best_file(module, paths, process));
        let is_enough =
            found.names_only || found.file.as_ref().is_some_and(|file| file.has_debug_info);
        if let Some(servers) = &self.servers
            && !is_enough
            && !name_of(module).starts_with("libheapline")
        {
            servers.request(&module.build_id);
        }
        found
    }

    /// The file that a server has sent for the module, which spares another search.
    pub fn fetched(&self, module: &Module) -> Option<Found> {
        let file = SymbolFile::open(&self.servers.as_ref()?.path(&module.build_id));
        let found = Found {
            file: Some(file.filter(|file| file.build_id == module.build_id)?),
            ..Found::default()
        };
        Some(self.settle(module, found))
    }

    /// Decides whether only names are to be read.
    fn settle(&self, module: &Module, found: Found) -> Found {
        let is_c_library = C_LIBRARY
            .iter()
            .any(|start| name_of(module).starts_with(start));
        let has_names = (found.file.as_ref()).is_some_and(|file| file.has_symbol_table);
        let was_supplied =
            || !module.build_id.is_empty() && !self.indexed(&module.build_id).is_empty();
        Found {
            names_only: is_c_library && has_names && !was_supplied(),
            ..found
        }
    }

    fn best_file(&self, module: &Module, paths: PathOrigin, process: Option<u32>) -> Found {
        let mut found = Found::default();
        let path = Path::new(&module.path);
        let own = (paths == PathOrigin::Local && path.is_absolute())
            .then(|| SymbolFile::open(path))
            .flatten();
        let own = match (own, process.filter(|_| paths == PathOrigin::Local)) {
            (own, Some(process)) if !own.as_ref().is_some_and(|own| is_module(own, module)) => {
                as_loaded(process, module).or(own)
            }
            (own, _) => own,
        };
        if let Some(own) = own {
            let link = own.debug_link.clone();
            found.replaced = !is_module(&own, module);
            if !found.replaced
                && (found.offer(own)
                    || link.is_some_and(|link| self.follow(module, &link, &mut found)))
            {
                return found;
            }
        }
        self.by_build_id(&module.build_id)
            .any(|file| found.offer(file));
        found
    }

    /// The file that `dwz` moved part of `file`'s debug info to.
    pub fn shared_debug_info(&self, file: &SymbolFile) -> Option<SymbolFile> {
        let (path, id) = file.shared_link.as_ref()?;
        let named = SymbolFile::open(Path::new(path)).filter(|shared| shared.build_id == *id);
        named.or_else(|| self.by_build_id(id).next())
    }

    /// Looks where debuggers look for the file in a debug link, and in our folders.
    fn follow(&self, module: &Module, (name, crc): &(String, u32), found: &mut Found) -> bool {
        // A PDB's link may say where it was written.
        let written_in = Path::new(name)
            .parent()
            .filter(|folder| folder.is_absolute());
        let (Some(beside), Some(name)) = (
            Path::new(&module.path).parent(),
            Path::new(name).file_name(),
        ) else {
            return false;
        };
        let system =
            Path::new(SYSTEM_DEBUG_FOLDER).join(beside.strip_prefix("/").unwrap_or(beside));
        for folder in [beside.to_owned(), beside.join(".debug"), system]
            .iter()
            .chain(&self.folders)
            .map(PathBuf::as_path)
            .chain(written_in)
        {
            let path = folder.join(name);
            let Some(file) = SymbolFile::open(&path).filter(|file| file.has_debug_info) else {
                continue;
            };
            let belongs = if module.build_id.is_empty() {
                file.crc() == Some(*crc)
            } else {
                is_module(&file, module)
            };
            if belongs {
                return found.offer(file);
            }
            found.wrong_debug_file = Some(path);
        }
        false
    }

    fn by_build_id(&self, id: &[u8]) -> impl Iterator<Item = SymbolFile> {
        let mut paths = Vec::new();
        if let [first, rest @ ..] = id {
            paths = self.indexed(id);
            let rest = crate::words::hex(rest);
            paths.push(format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
            paths.extend(self.servers.iter().map(|servers| servers.path(id)));
        }
        paths
            .into_iter()
            .filter_map(|path| SymbolFile::open(&path))
            .filter(move |file| file.build_id == id)
    }

    /// The files of this name in our folders.
    pub fn named(&self, name: &OsStr) -> Vec<PathBuf> {
        self.listed(|path, _| path.file_name() == Some(name))
    }

    fn indexed(&self, id: &[u8]) -> Vec<PathBuf> {
        self.listed(|_, known| known == id)
    }

    fn listed(&self, is_wanted: impl Fn(&Path, &[u8]) -> bool) -> Vec<PathBuf> {
        let mut index = self.index.lock();
        if index
            .scanned
            .is_none_or(|time| time.elapsed() > SEARCH_AGAIN_AFTER)
        {
            index.scan(self.folders.clone());
        }
        index
            .files
            .iter()
            .filter(|(path, (_, id))| is_wanted(path, id))
            .map(|(path, _)| path.clone())
            .collect()
    }
}

impl DebugIndex {
    /// Opens only the files that are new or changed. Links to folders are not followed, as they can loop.
    fn scan(&mut self, mut folders: Vec<PathBuf>) {
        let mut known = std::mem::take(&mut self.files);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else if let Ok(metadata) = fs::metadata(&path) {
                    let stamp = Stamp::from(&metadata);
                    let read = || {
                        (
                            stamp,
                            SymbolFile::open(&path)
                                .map(|file| file.build_id)
                                .unwrap_or_default(),
                        )
                    };
                    let file = known
                        .remove(&path)
                        .filter(|(old, _)| *old == stamp)
                        .unwrap_or_else(read);
                    self.files.insert(path, file);
                }
            }
        }
        self.scanned = Some(Instant::now());
    }
}

fn name_of(module: &Module) -> &str {
    module.path.rsplit('/').next().unwrap_or_default()
}

/// The kernel still has an executable that was deleted or replaced, and the files of a process in a container.
fn as_loaded(process: u32, module: &Module) -> Option<SymbolFile> {
    let paths = [
        format!("/proc/{process}/exe"),
        format!("/proc/{process}/root{}", module.path),
    ];
    let mut files = paths
        .iter()
        .filter_map(|path| SymbolFile::open(Path::new(path)));
    files.find(|file| is_module(file, module))
}

fn is_module(file: &SymbolFile, module: &Module) -> bool {
    let stamp = Stamp {
        size: module.file_size,
        modified_unix_ns: module.file_modified_unix_ns,
    };
    file.build_id == module.build_id && (!module.build_id.is_empty() || file.stamp == stamp)
}
