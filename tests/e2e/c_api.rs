//! `heapline.h` and its two libraries.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    platform::Platform,
    process::{build_folder, heapline, output_of},
};
use serde_json::Value;
use std::{collections::BTreeSet, fs, path::Path, process::Command};
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const STRICT: [&str; 5] = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"];

/// Runs the example's own build line, with `library` in place of the one that it names.
fn build_example(program: &Path, library: &[&str]) {
    let source = fs::read_to_string(Path::new(ROOT).join("client-sdk/c/example/game.cpp")).unwrap();
    let line = source
        .lines()
        .find_map(|line| line.strip_prefix("//   c++ ")?.strip_suffix(" game"))
        .unwrap();
    let (before, after) = line.split_once(" target/release/libheapline.a ").unwrap();
    let mut build = Command::new("c++");
    output_of(
        build
            .current_dir(ROOT)
            .args(STRICT)
            .args(before.split(' '))
            .args(library)
            .arg(after)
            .arg(program),
    );
}

fn zone_count(report: &Value, name: &str) -> Option<u64> {
    report["zones"]
        .as_array()?
        .iter()
        .find(|zone| zone["name"] == name)?["count"]
        .as_u64()
}

#[test]
fn the_example_works_with_either_library_and_with_none() {
    let (folder, built) = (
        TempDir::new().unwrap(),
        build_folder().display().to_string(),
    );
    let mut game = Command::new(folder.path().join("game"));
    game.arg("25");
    let shared = format!("-L{built} -lheapline -Wl,-rpath,{built}");
    for library in [
        vec![format!("{built}/libheapline.a").as_str()],
        shared.split(' ').collect(),
    ] {
        build_example(Path::new(game.get_program()), &library);
        let mut alone = Command::new(game.get_program());
        for recording in [Recording::of(&game), Recording::dumped_by(alone.arg("25"))] {
            let report = recording.report();
            assert_eq!(
                (recording.stdout.as_str(), &report["app"]),
                ("25 explosions\n", &"game".into())
            );
            assert_eq!(report["frames"], 25);
            assert_eq!(
                ["explode", "render"].map(|name| zone_count(&report, name)),
                [Some(25); 2]
            );
            assert_eq!(
                recording.folded("live-bytes").under(&["main", "explode"]),
                25_000
            );
            assert_eq!(report["pools"][0]["live_bytes"], 6 * 4096);
        }
    }
    build_example(Path::new(game.get_program()), &["-DHEAPLINE_DISABLE"]);
    assert_eq!(output_of(&mut game), "25 explosions\n");
}

/// This one runs on every Linux.
#[test]
fn every_function_works_from_c_and_cpp_and_compiles_out() {
    let platform = Platform::tested();
    check_every_function(&platform, "c", "-std=c99");
    if platform.compiler("cpp").is_some() {
        check_every_function(&platform, "cpp", "-std=c++11");
    }
}

fn check_every_function(platform: &Platform, language: &str, standard: &str) {
    let folder = TempDir::new().unwrap();
    let dump = folder.path().join("dump");
    let build = |library: Option<&str>| {
        let path = folder
            .path()
            .join(format!("with-{}", library.unwrap_or("none")));
        let mut build = platform.compiler(language).unwrap();
        build.current_dir(ROOT).args(STRICT).args([
            standard,
            "-g",
            "-Iclient-sdk/c/include",
            "tests/hosts/c_api.c",
        ]);
        match library {
            Some(library) => platform.link(&mut build, library),
            None => _ = build.arg("-DHEAPLINE_DISABLE"),
        }
        output_of(build.arg("-o").arg(&path));
        let mut program = Command::new(path);
        // Cargo's path leads to the usual build of the library.
        program.arg(&dump).env_remove("LD_LIBRARY_PATH");
        program
    };
    assert_eq!(output_of(&mut build(None)), "");
    assert!(!dump.exists());

    let mut programs = vec![build(Some("libheapline.a"))];
    // Here, the example has the shared one.
    if !platform.is("native") {
        programs.push(build(Some("libheapline.so")));
    }
    let mut recordings = vec![Recording::made_by(
        platform.program("heapline"),
        &programs[0],
    )];
    // A dump lacks the snapshots that a server has taken, so these are made without.
    for mut program in programs {
        Recording::dumped_by(&mut program);
        recordings.push(Recording::from_bytes(&fs::read(&dump).unwrap()));
    }
    for recording in recordings {
        let report = recording.report();
        assert_eq!(
            recording.folded("live-bytes").under(&["main", "tagged"]),
            100
        );
        assert_eq!(
            (&report["app"], &report["heap"]["live_bytes"]),
            (&"from C".into(), &100.into())
        );
        let zones =
            ["load", "named", "GC pause", "switched off"].map(|name| zone_count(&report, name));
        assert_eq!(zones, [Some(1), Some(1), Some(1), None]);
        let in_cpp = (language == "cpp").then_some(1);
        assert_eq!(
            ["abandoned", "scoped", "coloured"].map(|name| zone_count(&report, name)),
            [Some(1), in_cpp, in_cpp]
        );
        assert!(
            report["zones"]
                .as_array()
                .unwrap()
                .iter()
                .all(|zone| zone["open"] == 0)
        );
        let counters = report["counters"].as_array().unwrap();
        let counter = |name: &str| {
            counters
                .iter()
                .find(|counter| counter["name"] == name)
                .unwrap()
        };
        assert_eq!(
            (
                counters.len(),
                &counter("calls")["sum"],
                &counter("(null)")["last"]
            ),
            (2, &2.0.into(), &1.0.into())
        );
        let print =
            |arguments: &[&str]| output_of(heapline().args(arguments).arg(recording.path()));
        assert!(print(&["export", "--format", "chrome"]).contains("\"loaded\""));
        let arena = print(&["report", "--json", "--pool", "arena"]);
        assert!(
            arena.contains("\"Header\"") && arena.contains("\"Node\""),
            "{arena}"
        );
        let site = report["sites"]["rows"][0].to_string();
        assert!(
            ["\"tagged", "\"level\"", "\"caf\u{fffd}\""]
                .iter()
                .all(|part| site.contains(part)),
            "{site}"
        );
        // The blocks at addresses 0 and 64.
        assert_eq!(
            (
                &report["pools"][0]["live_blocks"],
                &report["pools"][0]["live_bytes"]
            ),
            (&2.into(), &64.into())
        );
    }
}

#[test]
fn the_library_exports_only_its_hooks_and_the_header() {
    const HOOKS: &str = "malloc calloc realloc free posix_memalign aligned_alloc memalign valloc pvalloc \
        mmap mmap64 mprotect pkey_mprotect mremap munmap _exit _Exit daemon prctl pthread_setname_np dlopen dlmopen execl execle execlp execv execve execveat execvp execvpe fexecve";
    let header =
        fs::read_to_string(Path::new(ROOT).join("client-sdk/c/include/heapline.h")).unwrap();
    let declarations = header
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic) && line.ends_with(");"));
    let declared = declarations.filter_map(|line| line.split(['(', ' ']).nth(1));
    let expected: BTreeSet<_> = declared.chain(HOOKS.split(' ')).collect();
    const LIST: &str = "nm -D --defined-only -j";
    let built = output_of(
        Command::new("sh")
            .args(["-c", &format!("{LIST} \"$0\"")])
            .arg(build_folder().join("libheapline.so")),
    );
    let carried = format!("{LIST} \"$(grep -om1 '/.*libheapline.so' /proc/$$/maps)\"");
    let carried = Recording::of(Command::new("sh").args(["-c", &carried])).stdout;
    for symbols in [
        built,
        carried
            .replace("__asan_default_options\n", "")
            .replace("heapline_attach\n", ""),
    ] {
        // Only a build for glibc before 2.34 has that one.
        let symbols = symbols.lines().filter(|&name| name != "__gmon_start__");
        assert_eq!(symbols.collect::<BTreeSet<_>>(), expected);
    }
}
