//! `heapline diff` and `heapline check`.

mod budgets;
mod diffs;
mod leaks;
mod trees;

use crate::process::heapline;
use crate::recordings::recording_of;
use crate::script::Script;
use serde_json::Value;
use tempfile::TempDir;

/// Its frames take 4, 2, 6 and 2 ms, with 2, 1, 3 and 0 allocations. The peak is in the first.
const OLD: &str = "alloc t 5000 main>load; alloc a 100 main>load; free t; frame; alloc b 1000 main>tick>spawn; frame; \
                   alloc c 8 main>ui; free c; alloc d 8 main>ui; free d; alloc e 30 main>gone; frame; free b; frame; end";

/// Other ids, addresses and lines, other runtime frames, and a compiler's copy of a function.
const NEW: &str = "alloc n 700 main>tick>fresh; alloc b 1000 main>tick>spawn; alloc t 5000 main>load.llvm.42>alloc::grow; \
                   alloc a 100 main>load.llvm.42; free t; frame; alloc c 8 main>ui; free c; free b; frame; end";

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let gap = "alloc a 8 main; frame; alloc b 8 main; lose; frame; baseline; frame; end";
    let scripts = [
        ("old", OLD),
        ("new", NEW),
        ("cut", "alloc a 8 main; frame"),
        ("gap", gap),
        ("batch", "alloc a 8 main; end"),
    ];
    for (id, (name, text)) in (1..).zip(scripts) {
        save(&folder, name, &Script::new(id, text));
    }
    folder
}

fn save(folder: &TempDir, name: &str, script: &Script) {
    std::fs::write(folder.path().join(name), recording_of(script)).unwrap();
}

/// The exit status, and all that was printed.
fn run(folder: &TempDir, line: &str) -> (i32, String) {
    let output = heapline()
        .current_dir(folder)
        .args(line.split(' '))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn json_of(folder: &TempDir, line: &str) -> Value {
    serde_json::from_str(&run(folder, &format!("{line} --json")).1).unwrap()
}

fn columns(rows: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| {
        fields
            .iter()
            .map(|field| row.pointer(field).cloned().unwrap_or_default())
            .collect::<Value>()
    };
    rows.as_array().unwrap().iter().map(row).collect()
}

/// Takes the arguments of `check`, the exit status, and words that it prints.
fn expect(folder: &TempDir, cases: &[(&str, i32, &str)]) {
    for &(line, expected, words) in cases {
        let (status, text) = run(folder, &format!("check {line}"));
        assert!(
            status == expected && text.contains(words),
            "{line}: {status} {text}"
        );
    }
}
