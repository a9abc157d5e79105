//! The only place that opens a file because a run names it.
//!
//! Whoever sends a stream or shares a recording chooses those names. So a name is resolved first, links and
//! `..` included, and what it then is must be a plain source file under a root, in no hidden folder.

use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MAX_BYTES: u64 = 8 << 20;
const EXTENSIONS: [&str; 34] = [
    "rs", "c", "h", "cc", "cpp", "cxx", "c++", "hh", "hpp", "hxx", "h++", "inc", "inl", "ipp",
    "tcc", "m", "mm", "s", "asm", "cu", "d", "f90", "go", "hx", "nim", "odin", "swift", "zig",
    "py", "pyx", "js", "mjs", "cjs", "ts",
];

/// The folders whose source may be shown; none by default.
#[derive(Clone, Default)]
pub struct SourceRoots(Vec<PathBuf>);

pub(super) struct SourceFile {
    /// Empty for a file that this binary carries.
    pub path: PathBuf,
    pub text: String,
    pub modified: Option<SystemTime>,
}

impl SourceRoots {
    /// With no folders, the working directory and Cargo's sources.
    pub fn new(folders: &[PathBuf]) -> Result<Self> {
        if folders.is_empty() {
            return Ok(Self::usual());
        }
        let resolve = |folder: &PathBuf| {
            let root = folder.canonicalize().ok().filter(|root| root.is_dir());
            root.with_context(|| format!("the source root {} is not a folder", folder.display()))
        };
        folders.iter().map(resolve).collect::<Result<_>>().map(Self)
    }

    fn usual() -> Self {
        // A service starts in `/`, which nobody means to allow.
        let working = std::env::current_dir()
            .ok()
            .filter(|folder| folder.parent().is_some());
        let cargo = std::env::var_os("CARGO_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::home_dir()?.join(".cargo")));
        let cargo = cargo
            .iter()
            .flat_map(|home| [home.join("registry/src"), home.join("git/checkouts")]);
        Self(
            working
                .into_iter()
                .chain(cargo)
                .filter_map(|root| root.canonicalize().ok())
                .collect(),
        )
    }

    /// A relative name is tried under each root. The demo's files need none.
    pub(super) fn read(&self, name: &str) -> Result<SourceFile> {
        let mut candidates = self
            .0
            .iter()
            .filter_map(|root| root.join(name).canonicalize().ok());
        // One message for a missing file and a forbidden one, so that it tells nothing about the disk.
        let Some(path) = candidates.find(|path| self.allows(path)) else {
            if let Some(text) = heapline_demo::source_of(Path::new(name)) {
                return Ok(SourceFile {
                    path: PathBuf::new(),
                    text: text.into(),
                    modified: None,
                });
            }
            ensure!(
                !name.starts_with("/rustc/"),
                "This is Rust's standard library, whose source is not at hand."
            );
            bail!(
                "There is no source file {name} under the source roots. Allow its folder with --source-root."
            );
        };
        let cannot_read = || format!("Cannot read {}", path.display());
        let file = File::open(&path).with_context(cannot_read)?;
        let metadata = file.metadata().with_context(cannot_read)?;
        ensure!(
            metadata.len() <= MAX_BYTES,
            "{name} is over {} MiB, too large to show.",
            MAX_BYTES >> 20
        );
        let mut bytes = Vec::new();
        file.take(MAX_BYTES)
            .read_to_end(&mut bytes)
            .with_context(cannot_read)?;
        let text = String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .to_owned();
        Ok(SourceFile {
            text,
            modified: metadata.modified().ok(),
            path,
        })
    }

    fn allows(&self, path: &Path) -> bool {
        let is_source = path.extension().is_some_and(|own| {
            EXTENSIONS
                .iter()
                .any(|known| own.eq_ignore_ascii_case(known))
        });
        let is_plain = |inside: &Path| {
            inside
                .iter()
                .all(|part| !part.as_encoded_bytes().starts_with(b"."))
        };
        is_source
            && self
                .0
                .iter()
                .any(|root| path.strip_prefix(root).is_ok_and(is_plain))
            && path.is_file()
    }
}
