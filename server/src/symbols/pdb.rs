//! Functions, inlined frames, files and lines from a PDB file.

use super::demangle::demangle;
use super::file::{Stamp, SymbolFile};
use heapline_proto::v1::SourceFrame;
use pdb_addr2line::pdb::{PDB, Source, SourceSlice, SourceView};
use pdb_addr2line::{Context, ContextPdbData, TypeFormatterFlags};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAGIC: &[u8; 24] = b"Microsoft C/C++ MSF 7.00";

/// Reads a part of the file when it is first needed, unless the file has changed.
#[derive(Debug)]
struct Parts {
    path: PathBuf,
    stamp: Stamp,
    bytes_read: Arc<AtomicUsize>,
}

impl Source<'static> for Parts {
    fn view(
        &mut self,
        slices: &[SourceSlice],
    ) -> io::Result<Box<dyn SourceView<'static> + Send + Sync>> {
        let bytes = slices
            .iter()
            .fold(0usize, |sum, slice| sum.saturating_add(slice.size));
        if bytes as u64 > self.stamp.size {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.bytes_read.fetch_add(bytes, Relaxed);
        self.stamp.reopen(&self.path)?.view(slices)
    }
}

impl Parts {
    fn new(path: PathBuf, stamp: Stamp) -> Self {
        Self {
            path,
            stamp,
            bytes_read: Arc::default(),
        }
    }
}

type Lookup<'a> = Context<'a, 'static>;

self_cell::self_cell!(
    struct Loaded {
        owner: ContextPdbData<'static, 'static, Parts>,
        #[not_covariant]
        dependent: Lookup,
    }
);

pub(super) struct Pdb {
    loaded: Loaded,
    bytes_read: Arc<AtomicUsize>,
}

pub(super) struct Damaged;

/// The reader panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok()?
}

/// The build id of its module, and whether it has more than public symbols.
pub(super) fn identify(mut file: &File, path: PathBuf, stamp: Stamp) -> Option<(Vec<u8>, bool)> {
    let mut magic = [0; MAGIC.len()];
    file.rewind()
        .and_then(|()| file.read_exact(&mut magic))
        .ok()?;
    (magic == *MAGIC).then_some(())?;
    guarded(|| {
        let mut pdb = PDB::open(Parts::new(path, stamp)).ok()?;
        let information = pdb.pdb_information().ok()?;
        // Tools that add to the file raise its own age, but not this one.
        let age = pdb
            .debug_information()
            .ok()?
            .age()
            .unwrap_or(information.age);
        let has_functions = pdb.id_information().is_ok_and(|ids| !ids.is_empty());
        Some((
            [&information.guid.to_bytes_le()[..], &age.to_le_bytes()].concat(),
            has_functions,
        ))
    })
}

impl Pdb {
    pub fn load(file: &SymbolFile) -> Option<Self> {
        let parts = Parts::new(file.path.clone(), file.stamp);
        let bytes_read = Arc::clone(&parts.bytes_read);
        // A C or Rust function would get its parameters too.
        let flags = TypeFormatterFlags::default() | TypeFormatterFlags::NO_ARGUMENTS;
        let loaded = guarded(|| {
            let data = ContextPdbData::try_from_pdb(PDB::open(parts).ok()?).ok()?;
            Loaded::try_new(data, |data| data.make_context_with_formatter_flags(flags)).ok()
        })?;
        Some(Self { loaded, bytes_read })
    }

    /// Innermost first. `start` is that of the function with the address, if the module's own file tells.
    pub fn frames(&self, address: u64, start: Option<u64>) -> Result<Vec<SourceFrame>, Damaged> {
        let Ok(address) = u32::try_from(address) else {
            return Ok(Vec::new());
        };
        let look_up = |lookup: &Lookup| {
            let found = lookup.find_frames(address).ok()?;
            // Without a line, it is only the nearest public symbol, which may be another function's.
            let found = found.filter(|found| {
                found
                    .frames
                    .last()
                    .is_some_and(|outer| outer.line.is_some())
                    || Some(found.start_rva.into()) == start
            });
            let frames = found
                .into_iter()
                .flat_map(|found| found.frames)
                .map(|frame| {
                    let (function, file) = (
                        frame.function.unwrap_or_default(),
                        frame.file.unwrap_or_default(),
                    );
                    SourceFrame {
                        function: if file.ends_with(".rs") {
                            as_in_rust(&function)
                        } else {
                            demangle(&function)
                        },
                        file: file.into(),
                        line: frame.line.unwrap_or(0),
                    }
                });
            Some(frames.collect())
        };
        guarded(|| self.loaded.with_dependent(|_, lookup| look_up(lookup))).ok_or(Damaged)
    }

    pub fn bytes(&self) -> usize {
        self.bytes_read.load(Relaxed)
    }
}

/// Rust spells its names for Microsoft's debuggers, with `closure$0` for `{closure#0}`.
fn as_in_rust(name: &str) -> String {
    if let Some((_, shim)) = name.split_once("::_::__rust_") {
        return format!("__rustc::__rust_{shim}");
    }
    let is_in_word = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '$');
    let respell = |piece: &str| {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        match word.split_once('$') {
            Some((kind, number)) if number.parse::<u32>().is_ok() => {
                format!("{{{kind}#{number}}}{}", &piece[word.len()..])
            }
            _ => piece.to_owned(),
        }
    };
    name.split_inclusive(|letter| !is_in_word(letter))
        .map(respell)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn rusts_names_are_spelled_as_on_other_systems() {
        for (name, expected) in [
            (
                "game::impl$12::tick::closure$0",
                "game::{impl#12}::tick::{closure#0}",
            ),
            (
                "core::ptr::drop<game::é::closure_env$1,ref$<u8> >",
                "core::ptr::drop<game::é::{closure_env#1},ref$<u8> >",
            ),
            ("game::_::__rust_alloc", "__rustc::__rust_alloc"),
        ] {
            assert_eq!(super::as_in_rust(name), expected);
        }
    }
}
