//! The files in a run's folder: numbered segments, the oldest of which may stand in for all before it.

use std::io;
use std::path::{Path, PathBuf};

const SEGMENT: &str = ".heapline";
const THINNED: &str = "-thinned.heapline";

/// Starts the name of a thinned segment until it is whole.
pub(crate) const UNFINISHED: &str = ".heapline-thinning-";

/// The segments that count, oldest first.
pub(crate) fn segments(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut all = numbered(folder)?;
    all.drain(..first_current(&all));
    Ok(all.into_iter().map(|segment| segment.path).collect())
}

pub(crate) fn next_segment(folder: &Path) -> io::Result<PathBuf> {
    let last = numbered(folder)?.last().map_or(0, |segment| segment.number);
    Ok(folder.join(format!("0{:07}{SEGMENT}", last + 1)))
}

/// The name for what is left of this segment and all before it.
pub(crate) fn thinned(segment: &Path) -> PathBuf {
    let number = Numbered::parse(segment.into()).map_or(0, |segment| segment.number);
    segment.with_file_name(format!("0{number:07}{THINNED}"))
}

/// Finished or not.
pub(crate) fn is_segment(file: PathBuf) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(UNFINISHED) || Numbered::parse(file).is_some()
}

/// Whether this is a segment that has not been thinned.
pub(crate) fn holds_detail(file: PathBuf) -> bool {
    Numbered::parse(file).is_some_and(|segment| !segment.thinned)
}

pub(crate) fn remove_replaced(folder: &Path) -> io::Result<()> {
    let all = numbered(folder)?;
    all[..first_current(&all)]
        .iter()
        .try_for_each(|segment| std::fs::remove_file(&segment.path))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Numbered {
    number: u64,
    thinned: bool,
    path: PathBuf,
}

impl Numbered {
    fn parse(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let digits = name.strip_suffix(THINNED).or(name.strip_suffix(SEGMENT))?;
        // A user's `2.heapline` or `20261231.heapline` is not a segment.
        let number = digits
            .parse()
            .ok()
            .filter(|number| format!("0{number:07}") == digits)?;
        Some(Self {
            number,
            thinned: name.ends_with(THINNED),
            path,
        })
    }
}

fn numbered(folder: &Path) -> io::Result<Vec<Numbered>> {
    let mut all: Vec<_> = std::fs::read_dir(folder)?
        .filter_map(|file| Numbered::parse(file.ok()?.path()))
        .collect();
    all.sort();
    Ok(all)
}

fn first_current(all: &[Numbered]) -> usize {
    all.iter().rposition(|segment| segment.thinned).unwrap_or(0)
}
