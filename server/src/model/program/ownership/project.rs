//! Tells the project's own sources, crates and modules from those of its dependencies.

use crate::model::Model;
use crate::model::program::code::Function;
use crate::model::program::roles::{Duty, file_name};
use crate::model::program::{Role, written_name};
use crate::words::{is_of_windows, without_version};
use rustc_hash::FxHashSet;

const SEPARATORS: [char; 2] = ['/', '\\'];

/// What lies below a folder of one of these names was written by someone else.
const FOREIGN_FOLDERS: [&str; 19] = [
    "vendor",
    "vendored",
    "third_party",
    "third-party",
    "thirdparty",
    "3rdparty",
    "deps",
    "_deps",
    "external",
    "extern",
    "subprojects",
    "checkouts",
    "vcpkg_installed",
    ".cargo",
    ".conan",
    ".conan2",
    "node_modules",
    "site-packages",
    "dist-packages",
];
const SYSTEM_SOURCES: [&str; 10] = [
    "/rustc/",
    "/usr/include/",
    "/usr/local/include/",
    "/usr/lib/",
    "/usr/share/",
    "/usr/local/go/",
    "/usr/x86_64-w64-mingw32/",
    r"C:\Program Files",
    "/opt/rh/",
    "/nix/store/",
];
const SYSTEM_LIBRARIES: [&str; 4] = ["/lib", "/usr/lib", "/usr/local/lib", "/nix/store/"];

pub(super) struct Project<'a> {
    model: &'a Model,
    /// The file with `main`. The folders on its path say nothing, whatever they are called.
    anchor: &'a str,
    /// Empty if none is known.
    crates: FxHashSet<u32>,
    foreign_modules: Vec<bool>,
    /// By text id, as far as they were asked about.
    foreign_files: Vec<Option<bool>>,
}

impl<'a> Project<'a> {
    pub fn of(model: &'a Model) -> Self {
        let (code, modules) = (&model.code, &model.tables.modules);
        let programs: Vec<String> = (modules.iter())
            .map(|module| file_name(&module.path))
            .filter(|name| !name.is_empty() && !is_library(name))
            .map(|name| name.trim_end_matches(".exe").replace('-', "_"))
            .collect();
        let written = || {
            (code.functions.iter()).filter(|function| {
                function.role == Role::Application && function.language.is_none()
            })
        };
        let is_main = |function: &&Function| {
            let name = written_name(&function.name).strip_suffix("main");
            let crate_name = code.crate_name(function.crate_name);
            name.is_some_and(|path| path.is_empty() || path.strip_suffix("::") == Some(crate_name))
        };
        let is_program = |function: &&Function| {
            let name = code.crate_name(function.crate_name);
            let is_named_after = |program: &String| {
                let rest = name.strip_prefix(program.as_str());
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
            };
            function.is_rust
                && !function.name.starts_with('<')
                && programs.iter().any(is_named_after)
        };
        let has_main = |function: &&Function| function.name.contains("main") && is_main(function);
        let core = || {
            written()
                .filter(has_main)
                .chain(written().filter(is_program))
        };
        let anchor = core().find(|function| function.file != 0);
        let mut project = Self {
            model,
            anchor: anchor.map_or("", |function| code.text(function.file)),
            crates: (core().filter(|function| function.is_rust))
                .map(|function| function.crate_name)
                .collect(),
            foreign_modules: (modules.iter())
                .map(|module| is_foreign_module(&module.path, &programs))
                .collect(),
            foreign_files: Vec::new(),
        };
        // An `impl` may be for another crate's type, so only plain paths say where a crate lies.
        for function in written().filter(|function| function.is_rust && function.file != 0) {
            if !function.name.starts_with('<') && !project.is_foreign_file(function.file) {
                project.crates.insert(function.crate_name);
            }
        }
        project
    }

    pub fn has(&mut self, function: &Function) -> bool {
        let in_own_crate = function.is_rust && self.crates.contains(&function.crate_name);
        match function.duty {
            Duty::Library | Duty::Derived => false,
            _ if self.foreign_modules[function.module as usize] => false,
            // A dependency's macro may put a line of the user's function in its own file.
            _ if function.file != 0 => {
                !self.is_foreign_file(function.file)
                    || in_own_crate
                        && !function.name.starts_with('<')
                        && function.name.contains("::")
            }
            _ => in_own_crate || !function.is_rust || self.crates.is_empty(),
        }
    }

    fn is_foreign_file(&mut self, file: u32) -> bool {
        let known = self.foreign_files.len().max(file as usize + 1);
        self.foreign_files.resize(known, None);
        *self.foreign_files[file as usize]
            .get_or_insert_with(|| is_foreign_file(self.model.code.text(file), self.anchor))
    }
}

fn is_library(name: &str) -> bool {
    name.contains(".so") || name.to_ascii_lowercase().ends_with(".dll") || name.ends_with(".dylib")
}

/// A system's library is the program's own only if it is the program, as `libpython3.so` is `python3`.
fn is_foreign_module(path: &str, programs: &[String]) -> bool {
    let name = file_name(path);
    let stem = name.trim_start_matches("lib").split(".so").next();
    let is_installed = SYSTEM_LIBRARIES.iter().any(|start| path.starts_with(start))
        || path.contains("-packages/")
        || is_of_windows(path);
    is_library(name)
        && is_installed
        && !programs
            .iter()
            .any(|program| Some(program) == stem.map(|stem| stem.replace('-', "_")).as_ref())
}

fn is_foreign_file(path: &str, anchor: &str) -> bool {
    let folders = |path| Vec::from_iter(folders_of(path));
    let (own, anchors) = (folders(path), folders(anchor));
    let shared = own.iter().zip(&anchors).take_while(|(a, b)| a == b).count();
    let is_system = |start: &&str| path.starts_with(start) && !anchor.starts_with(start);
    let is_generated = path.ends_with(".rs") && own.contains(&"build") && own.contains(&"out");
    SYSTEM_SOURCES.iter().any(is_system)
        || is_generated
        || own[shared..].iter().any(|folder| {
            FOREIGN_FOLDERS.contains(folder)
                || !anchor.is_empty() && without_version(folder).is_some()
        })
        || anchor.is_empty() && path.contains("/registry/src/")
}

fn folders_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    let folder = path.rfind(SEPARATORS).map_or("", |end| &path[..end]);
    folder.split(SEPARATORS)
}

/// The library that a file would belong to if it were a dependency's: `boost` for `/usr/include/boost/any.hpp`.
pub fn library_in(path: &str) -> Option<&str> {
    let mut inner = None;
    for folder in folders_of(path).rev() {
        if let Some(name) = without_version(folder) {
            return Some(name);
        }
        if FOREIGN_FOLDERS.contains(&folder) || folder == "include" && path.starts_with("/usr/") {
            return inner.or(file_name(path).split('.').next());
        }
        inner = Some(folder);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_foreign_by_the_folders_that_it_does_not_share_with_main() {
        const REGISTRY: &str = "/home/a/.cargo/registry/src/index-6f17";
        let installed = format!("{REGISTRY}/shop-0.3.1/src/main.rs");
        for (path, anchor, library) in [
            ("/w/app/src/cart.rs", "/w/app/src/main.rs", None),
            ("/w/store/src/lib.rs", "/w/app/src/main.rs", None),
            ("/external/w/store/a.c", "/external/w/app/main.c", None),
            ("/b/redis-7.0.1/src/a.c", "/b/redis-7.0.1/src/b.c", None),
            (&format!("{REGISTRY}/shop-0.3.1/src/a.rs"), &installed, None),
            (
                &format!("{REGISTRY}/h2-0.4.1/src/a.rs"),
                &installed,
                Some("h2"),
            ),
            (
                &format!("{REGISTRY}/tower-http-0.6.0/a.rs"),
                "",
                Some("tower-http"),
            ),
            ("/w/deps/lua/src/lmem.c", "/w/src/main.c", Some("lua")),
            ("/w/vendor/stb_image.h", "/w/main.c", Some("stb_image")),
            (
                "/usr/include/boost/asio/a.hpp",
                "/usr/src/a.cpp",
                Some("boost"),
            ),
            (
                r"C:\u\.cargo\registry\src\i\h2-0.4.1\a.rs",
                r"C:\u\w\main.rs",
                Some("h2"),
            ),
        ] {
            let found = is_foreign_file(path, anchor).then(|| library_in(path).unwrap());
            assert_eq!(found, library, "{path}");
        }
    }
}
