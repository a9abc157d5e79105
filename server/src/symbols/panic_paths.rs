//! The files of a Rust program that has no debug info.
//!
//! Panic messages name source files, and Cargo gives the workspace's by relative paths and all others under their
//! package's version. That is enough to tell whose crate a function is in.

use crate::words::without_version;
use std::collections::{HashMap, HashSet};

const LONGEST_PATH: usize = 200;

#[derive(Default)]
pub(super) struct PanicPaths {
    /// By each of the workspace's paths below `src/`, the packages' folders that have it. The root's is empty.
    folders: HashMap<String, Vec<String>>,
    dependencies: HashSet<String>,
}

impl PanicPaths {
    pub fn find(constants: &[u8]) -> Self {
        let starts = (0..constants.len()).filter(|&at| constants[at..].starts_with(b"src/"));
        let found = Vec::from_iter(starts.filter_map(|at| path_around(constants, at)));
        // After `cargo install`, the program's own package has a version too.
        let is_program = |(_, file): &&(String, String)| file == "main" || file.starts_with("bin/");
        let programs =
            HashSet::<&String>::from_iter(found.iter().filter(is_program).map(|path| &path.0));
        let mut paths = Self::default();
        for (folder, file) in &found {
            match without_version(folder) {
                Some(name) if !programs.contains(folder) => {
                    _ = paths.dependencies.insert(name.replace('-', "_"))
                }
                name => {
                    let folders = paths.folders.entry(file.clone()).or_default();
                    folders.push(name.unwrap_or(folder).into());
                }
            }
        }
        paths
    }

    /// The workspace's file that has the function's module, if a panic names it.
    pub fn file_of(&self, function: &str) -> Option<String> {
        let is_module = |part: &&str| {
            part.bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        let parts = Vec::from_iter(
            function
                .rsplit_once("::")?
                .0
                .split("::")
                .take_while(is_module),
        );
        let (&crate_name, modules) = parts.split_first()?;
        if self.dependencies.contains(crate_name) || ["std", "core", "alloc"].contains(&crate_name)
        {
            return None;
        }
        let is_crates = |folder: &&String| folder.replace('-', "_").ends_with(crate_name);
        let in_file = |file: String, may_be_root: bool| {
            let folders = self.folders.get(&file)?;
            let named = folders
                .iter()
                .find(is_crates)
                .map(|folder| &folder[folder.len() - crate_name.len()..]);
            let in_root = || {
                (may_be_root && folders.contains(&String::new())).then(|| format!("src/{file}.rs"))
            };
            named
                .map(|folder| format!("{folder}/src/{file}.rs"))
                .or_else(in_root)
        };
        // The last parts may be functions around a closure, or modules that have no file.
        let in_module = (1..=modules.len())
            .rev()
            .map(|depth| modules[..depth].join("/"));
        let mut files = in_module.flat_map(|path| [format!("{path}/mod"), path]);
        files
            .find_map(|file| in_file(file, true))
            .or_else(|| in_file("lib".into(), false).filter(|_| modules.is_empty()))
    }
}

/// The folder before the `src/` at this place, and the file after it without its extension.
fn path_around(constants: &[u8], at: usize) -> Option<(String, String)> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+.".contains(byte);
    let (before, after) = (&constants[..at], &constants[at + "src/".len()..]);
    let tail = after.windows(3).take(LONGEST_PATH);
    let end = tail
        .take_while(|next| is_name(&next[0]) || next[0] == b'/')
        .position(|next| next == b".rs")?;
    let folder = before.strip_suffix(b"/").unwrap_or_default();
    let length = folder.iter().rev().take_while(|byte| is_name(byte)).count();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some((text(&folder[folder.len() - length..]), text(&after[..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_workspaces_functions_get_files() {
        let paths = PanicPaths::find(
            b"oopssrc/db.rs\0/r/src/index-1f/serde_json-1.0.5/src/db.rsbadkv-store/src/lib.rskv-store/src/log/mod.rs\0/r/my-tool-0.4.1/src/bin/a.rs/r/my-tool-0.4.1/src/cmd.rs",
        );
        for (function, file) in [
            ("shop::db::Db::set::{{closure}}", Some("src/db.rs")),
            ("kv_store::open", Some("kv-store/src/lib.rs")),
            ("kv_store::log::append", Some("kv-store/src/log/mod.rs")),
            ("my_tool::cmd::run", Some("my-tool/src/cmd.rs")),
            ("serde_json::db::read", None),
            ("tower::log::call", None),
            ("main", None),
        ] {
            assert_eq!(paths.file_of(function).as_deref(), file, "{function}");
        }
    }
}
