//! What builds are made of.

use heapline_tests::process::{build_folder, output_of};
use std::{fs, process::Command};
use tempfile::TempDir;

const PROGRAM: &str = r#"
#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();
static POOL: heapline::Pool = heapline::Pool::new("a pool's name");

fn main() {
    let _profiler = heapline::start();
    let count = std::env::args().count();
    heapline::zone!("a zone's name");
    heapline::zone!(format_args!("a job's name {count}"));
    heapline::tag!("a tag's name");
    heapline::counter!("a counter's name", count);
    heapline::gauge!("a gauge's name", count);
    heapline::event!("an event's name {count}");
    POOL.alloc(0, 1);
    heapline::frame();
    println!("the program's own text");
}
"#;

#[test]
fn without_default_features_there_are_no_dependencies_and_no_code() {
    let folder = TempDir::new().unwrap();
    let sdk = concat!(env!("CARGO_MANIFEST_DIR"), "/../client-sdk");
    let manifest = format!(
        "[package]\nname = 'user'\nedition = '2024'\n[dependencies]\nheapline = {{ path = '{sdk}', default-features = false }}"
    );
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(
        folder.path().join("src/main.rs"),
        format!("#![deny(warnings)]{PROGRAM}"),
    )
    .unwrap();
    let cargo = |arguments: &[&str]| {
        output_of(
            Command::new("cargo")
                .args(arguments)
                .current_dir(folder.path())
                .env_remove("CARGO_TARGET_DIR"),
        )
    };
    assert_eq!(cargo(&["tree", "--offline"]).lines().count(), 2);
    assert_eq!(
        cargo(&["run", "--release", "--offline"]),
        "the program's own text\n"
    );
    let binary =
        String::from_utf8_lossy(&fs::read(folder.path().join("target/release/user")).unwrap())
            .into_owned();
    assert!(
        binary.contains("the program's own text")
            && !binary.contains("'s name")
            && !binary.contains("heapline")
    );

    // A measurement that cannot count must not pass.
    let measuring = r#"fn main() {
        let panic = std::panic::catch_unwind(|| heapline::measure(|| ()).allocations).unwrap_err();
        print!("{}", panic.downcast::<String>().unwrap());
    }"#;
    fs::write(folder.path().join("src/main.rs"), measuring).unwrap();
    assert!(cargo(&["run", "--release", "--offline"]).contains("feature `enabled` is off"));
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_preloaded_library_is_built_from_the_locked_versions() {
    let ours = include_str!("../../Cargo.lock");
    let its = fs::read_to_string(build_folder().join("preload/Cargo.lock")).unwrap();
    let checksums: Vec<_> = its
        .lines()
        .filter(|line| line.starts_with("checksum"))
        .collect();
    assert!(!checksums.is_empty() && checksums.iter().all(|line| ours.contains(line)));
}
