//! The source keeps to the order of the table in `docs/architecture.md`.

use std::fs;
use std::path::Path;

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

#[test]
fn modules_import_only_those_below_them() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("../docs/architecture.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("The server"))
        .unwrap();
    let rows: Vec<&str> = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('|').next())
        .collect();
    let row_of = |module: &str| {
        rows.iter()
            .position(|row| row.split(['`', '/']).any(|name| name == module))
    };

    for entry in fs::read_dir(root.join("src")).unwrap() {
        let path = entry.unwrap().path();
        let (module, text) = (path.file_stem().unwrap().to_str().unwrap(), source(&path));
        if matches!(module, "lib" | "main") {
            continue;
        }
        let own = row_of(module).unwrap_or_else(|| panic!("the table lacks {module}"));
        for path in text.split("crate::").skip(1) {
            let names = path
                .strip_prefix('{')
                .map_or(path, |list| list.split('}').next().unwrap());
            let names = names
                .split(',')
                .take(if path.starts_with('{') { usize::MAX } else { 1 });
            for used in
                names.filter_map(|name| name.trim().split(|c: char| !c.is_alphanumeric()).next())
            {
                assert!(
                    used == module || row_of(used) > Some(own),
                    "{module} imports {used}"
                );
            }
        }
        let is_for_some_systems = [
            "cfg(unix",
            "cfg!(unix",
            "cfg(windows",
            "cfg(target_os",
            "os::unix",
            "rustix",
        ];
        assert!(
            matches!(module, "platform" | "launch")
                || !is_for_some_systems.iter().any(|mark| text.contains(mark)),
            "{module}"
        );
    }
}
