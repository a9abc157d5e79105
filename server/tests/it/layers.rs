//! The source keeps to the order of the tables in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// The text of a file, or of all those in a folder, without tests.
fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|name| name == "tests") => String::new(),
        Ok(entries) => entries
            .map(|entry| source(&entry.unwrap().path()))
            .collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The name and source of each top-level module of a package.
fn modules(package: &str) -> Vec<(String, String)> {
    let paths = fs::read_dir(in_repository(package).join("src"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| {
            (
                path.file_stem().unwrap().to_str().unwrap().to_owned(),
                source(&path),
            )
        })
        .filter(|(module, _)| !matches!(&**module, "lib" | "main"))
        .collect()
}

/// The first name of each path from `crate::`, outside comments and exported macros.
fn imports(source: &str) -> Vec<String> {
    let lines = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join(" ").replace("$crate::", "");
    let first_name = |path: &str| {
        let letters = path.trim_start().chars();
        letters
            .take_while(|&letter| letter.is_alphanumeric() || letter == '_')
            .collect::<String>()
    };
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        names.push(first_name(path));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

fn assert_imports_run_downwards(package: &str, heading: &str) {
    let page = fs::read_to_string(in_repository("docs/architecture.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap();
    let rows: Vec<&str> = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('|').next())
        .collect();
    let row_of = |module: &str| {
        rows.iter()
            .position(|row| row.split(['`', '/']).any(|name| name == module))
    };
    for (module, source) in modules(package) {
        let own = row_of(&module).unwrap_or_else(|| panic!("the table lacks {module}"));
        for used in imports(&source) {
            assert!(
                used == module || row_of(&used) > Some(own),
                "{module} imports {used}"
            );
        }
    }
}

#[test]
fn the_servers_rooms_import_only_those_below_them() {
    assert_imports_run_downwards("server", "The server");
}

#[test]
fn the_sdks_modules_import_only_those_below_them() {
    assert_imports_run_downwards("client-sdk", "The SDK");
}

#[test]
fn imports_are_found_in_nested_lists() {
    let source = "use crate::{a::{b, c},\n own_heap,\n};\n// crate::d\nfn f() { crate::e::g(h, i); $crate::j }";
    assert_eq!(imports(source), ["a", "own_heap", "e"]);
}

#[test]
fn only_the_servers_seams_know_the_system() {
    let is_for_some_systems = [
        "cfg(unix",
        "cfg!(unix",
        "cfg(windows",
        "cfg(target_os",
        "os::unix",
        "rustix",
    ];
    for (module, source) in modules("server") {
        assert!(
            matches!(&*module, "platform" | "launch")
                || !is_for_some_systems.iter().any(|mark| source.contains(mark)),
            "{module}"
        );
    }
}
