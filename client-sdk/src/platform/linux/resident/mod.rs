//! What a process's resident memory consists of, by the kernel's account.

mod anonymous;
#[cfg(traces)]
pub(crate) mod contents;
mod globals;
mod group;
mod mappings;
mod page_finder;
mod page_map;
#[cfg(traces)]
pub(crate) mod written;

pub(crate) use anonymous::survey;
pub(crate) use group::group_limit;
pub(crate) use page_finder::PageFinder;

use super::Process;
use std::{
    fs::{self, File},
    io::Read,
};

const MAX_TITLE_BYTES: u64 = 4096;

/// The resident set, and the part of it that is files or shared.
pub(crate) fn resident_and_shared_bytes(process: Process) -> Option<(u64, u64)> {
    Some(process.living_folder()?.1)
}

/// All of the resident anonymous memory, which is cheap to ask for.
pub(crate) fn anonymous_bytes(process: Process) -> Option<u64> {
    resident_and_shared_bytes(process).map(|(resident, shared)| resident.saturating_sub(shared))
}

/// The highest that the whole resident set has been since the last `exec`.
pub(crate) fn peak_bytes(process: Process) -> Option<u64> {
    let status = fs::read(process.living_folder()?.0 + "/status").ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| bytes_of(line, "VmHWM:"))
}

/// The resident set, and what is left of it when each page is divided among the processes that have it.
pub(crate) fn share_bytes(process: Process) -> Option<(u64, u64)> {
    let sums = fs::read_to_string(process.living_folder()?.0 + "/smaps_rollup").ok()?;
    let sum = |field| sums.lines().find_map(|line| bytes_of(line, field));
    sum("Rss:").zip(sum("Pss:"))
}

/// The command line as `ps` shows it, if it is one text, as it is once the process has written a title over it.
pub(crate) fn title(process: Process) -> Option<String> {
    let (file, mut line) = (File::open(process.folder() + "/cmdline").ok()?, Vec::new());
    file.take(MAX_TITLE_BYTES).read_to_end(&mut line).ok()?;
    let line = String::from_utf8_lossy(&line);
    let title = line.trim_end_matches(['\0', ' ']);
    (!title.is_empty() && !title.contains('\0')).then(|| title.to_owned())
}

fn bytes_of(line: &str, field: &str) -> Option<u64> {
    let kibibytes = line.strip_prefix(field)?.strip_suffix("kB")?;
    Some(kibibytes.trim().parse::<u64>().ok()? * 1024)
}
