//! Whether a program was built from the sources as they are now.
//!
//! `cargo test` rebuilds neither another package's programs nor another profile's, and an old one would pass for new.

use std::path::{Path, PathBuf};
use std::{fs, time::SystemTime};

/// The error says what is wrong with the program.
pub fn check(program: &Path) -> Result<(), String> {
    let list = fs::read_to_string(program.with_extension("d"));
    let (Some(built), Ok(list)) = (modified(program), list) else {
        return Err("is not built".into());
    };
    match sources(&list)
        .iter()
        .find(|source| has_changed(source, built))
    {
        Some(source) => Err(format!("is older than {}", source.display())),
        None => Ok(()),
    }
}

/// `cargo build` lists a program's sources beside it, as a rule for Make.
fn sources(rule: &str) -> Vec<PathBuf> {
    let escaped = rule.replace("\\ ", "\0");
    let paths = escaped.split_whitespace().skip(1);
    paths.map(|path| path.replace('\0', " ").into()).collect()
}

fn has_changed(source: &Path, since: SystemTime) -> bool {
    let mut inside = fs::read_dir(source).into_iter().flatten().flatten();
    modified(source).is_none_or(|time| time > since)
        || inside.any(|entry| has_changed(&entry.path(), since))
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}
