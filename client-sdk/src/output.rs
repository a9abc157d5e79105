//! Warnings and files. A thread of the program's may be the one that writes, and a failure must not end it.

use crate::platform::{process, shelter::without_write_signals};
use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

/// Prints one line to standard error, which may be closed.
pub(crate) fn warn(message: impl Display) {
    let line = format!("heapline: {message}\n");
    let _ = without_write_signals(|| io::stderr().write_all(line.as_bytes()));
}

/// Has `write` fill a file. `path` never holds half of it, and only its owner can read it.
pub(crate) fn write_whole_file(
    path: &Path,
    write: impl FnOnce(File) -> io::Result<()>,
) -> io::Result<()> {
    let write = |file| without_write_signals(|| write(file));
    // A device, a pipe or a link such as `/dev/stdout` must not be replaced by a file.
    let names_descriptor =
        fs::read_link(path).is_ok_and(|target| target.starts_with("/proc/self/fd"));
    if names_descriptor || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return write(File::options().write(true).truncate(true).open(path)?);
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    // One that an earlier process with our id left behind would keep its permissions.
    let _ = fs::remove_file(&partial);
    let written =
        write(process::create_private_file(&partial)?).and_then(|()| fs::rename(&partial, path));
    if written.is_err() {
        let _ = fs::remove_file(&partial);
    }
    written
}
