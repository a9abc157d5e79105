//! What a test does when this machine lacks something that it needs: it says so and returns, or fails if `CI` is set.
//!
//! `tests/browser/prerequisites.ts` does the same for the browser tests, and `.ci/install` gets all that is needed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fmt::Display, thread};

/// The caller then returns.
#[track_caller]
pub fn skip(reason: impl Display) {
    let is_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!is_ci, "no test may be skipped in CI, but {reason}");
    let thread = thread::current();
    let line = format!("skipped {}: {reason}\n", thread.name().unwrap_or("a test"));
    // The test harness would hide what `eprintln!` prints.
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Finds an outside program by its name or its whole path, or skips.
#[track_caller]
pub fn program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.map(|at| at.join(&name)).find(|file| file.is_file());
    if found.is_none() {
        skip(format_args!("{} is not installed", name.as_ref().display()));
    }
    found
}

/// The path of a file in the folder of other profilers' files, or skips.
#[track_caller]
pub fn sample(name: &str) -> Option<PathBuf> {
    let folder = env::var_os("HEAPLINE_SAMPLES");
    if folder.is_none() {
        skip(format_args!(
            "HEAPLINE_SAMPLES does not name the folder of {name}"
        ));
    }
    Some(Path::new(&folder?).join(name))
}
