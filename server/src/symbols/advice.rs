//! How to get a module's missing names, in plain words that fit where it came from.

use super::file::{Format, SymbolFile};
use crate::words::is_of_windows;
use std::path::Path;

pub(super) const SUPPLY: &str =
    "pass --symbols a folder with its unstripped binary or its debug file";
pub(super) const CARGO: &str = r#"set debug = "limited" and strip = "none" in its Cargo profile"#;

const SYSTEM_LIBRARIES: [&str; 2] = ["/lib", "/usr/lib"];
const SYSTEM_PROGRAMS: [&str; 6] = [
    "/bin/",
    "/sbin/",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/libexec/",
    "/usr/games/",
];

/// For a file without debug info. Nobody expects any for the system's or a package's libraries, or for ours.
pub(super) fn without_debug_info(path: &str, file: &SymbolFile) -> Option<String> {
    let is_under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let remedy = if is_under(&SYSTEM_PROGRAMS) {
        "install your distribution's debug package for it (-dbgsym or -debuginfo) and run it again"
            .into()
    } else if is_under(&SYSTEM_LIBRARIES)
        || is_packaged(path)
        || path.ends_with("/libheapline.so")
        || needs_no_names(path)
    {
        return None;
    } else if file.format != Format::Elf {
        format!("build it with debug info and keep any PDB file beside it, or {SUPPLY}")
    } else if file.is_rust() {
        format!("{CARGO}, or {SUPPLY}")
    } else {
        format!("build it with -g and do not strip it, or {SUPPLY}")
    };
    Some(match file.has_symbol_table || file.has_packed_symbols {
        true => format!("{path} has no debug info. To see lines and inlined functions, {remedy}."),
        false => format!("{path} is stripped. To see function names, {remedy}."),
    })
}

/// Whether it is one of Windows' own libraries, or ours for it.
pub(super) fn needs_no_names(path: &str) -> bool {
    is_of_windows(path) || path.ends_with("\\heapline.dll")
}

/// Whether it is a library that came with Python, or with a package of pip, npm or conda.
fn is_packaged(path: &str) -> bool {
    let folders = [
        "/site-packages/",
        "/dist-packages/",
        "/lib-dynload/",
        "/node_modules/",
    ];
    let in_conda = |(prefix, _): (&str, &str)| Path::new(prefix).join("conda-meta").is_dir();
    folders.iter().any(|folder| path.contains(folder))
        || path.rsplit_once("/lib/").is_some_and(in_conda)
}
