//! Each way into an allocator is recorded, and each block once.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    platform::shared_library,
    process::{host, launching, output_of},
};
use std::{fs, path::Path, process::Command};

const STATIC_JEMALLOC: [&str; 3] = ["-DJEMALLOC", "-l:libjemalloc_pic.a", "-lm"];

/// The allocations and the live bytes under a function.
pub fn figures(recording: &Recording, function: &str) -> [u64; 2] {
    ["allocations", "live-bytes"].map(|metric| recording.folded(metric).under(&[function]))
}

pub fn numbers(line: &str) -> [u64; 2] {
    let numbers = line.split_whitespace().map(|word| word.parse().unwrap());
    numbers.collect::<Vec<_>>().try_into().unwrap()
}

fn reasons(recording: &Recording) -> Vec<String> {
    let report = recording.report();
    let spots = report["blind_spots"].as_array().unwrap().iter();
    spots.map(|spot| spot["reason"].to_string()).collect()
}

/// Holds a recording of `entries.cpp` against the program's own count.
#[track_caller]
fn assert_exact(recording: &Recording) {
    assert_eq!(figures(recording, "exercise"), numbers(&recording.stdout));
    assert_eq!(reasons(recording), [""; 0]);
}

#[track_caller]
fn assert_unseen(recording: &Recording, cause: &str) {
    let reasons = reasons(recording);
    assert!(
        reasons.len() == 1 && reasons[0].contains(cause),
        "{reasons:?}"
    );
    assert_eq!(
        recording.report()["blind_spots"][0]["kind"],
        "other-allocator"
    );
}

/// Skips the test if the library is missing.
fn entries_with(family: &str, library: &str) -> Option<Built> {
    let path = prerequisites::program(Path::new("/usr/lib/x86_64-linux-gnu").join(library))?;
    Some(Built::new("entries.cpp", &[family, path.to_str().unwrap()]))
}

#[test]
fn jemalloc_is_recorded_whole_however_the_profiler_gets_in() {
    let Some(program) = entries_with("-DJEMALLOC", "libjemalloc.so.2") else {
        return;
    };
    assert_exact(&Recording::of(&program.command("throw")));
    let ours = shared_library();
    for order in ["{}", "libjemalloc.so.2:{}"] {
        let preloads = order.replace("{}", ours.to_str().unwrap());
        assert_exact(&Recording::dumped_by(
            program.command("").env("LD_PRELOAD", preloads),
        ));
    }
}

#[test]
fn tcmalloc_is_recorded_whole() {
    let Some(program) = entries_with("-DTCMALLOC", "libtcmalloc_minimal.so.4") else {
        return;
    };
    assert_exact(&Recording::of(&program.command("throw")));
}

#[test]
fn mimalloc_is_recorded_whole_unless_a_heap_is_destroyed() {
    let Some(program) = entries_with("-DMIMALLOC", "libmimalloc.so.2") else {
        return;
    };
    assert_exact(&Recording::of(&program.command("")));
    assert_unseen(
        &Recording::of(&program.command("destroy")),
        "destroyed a heap",
    );
}

#[test]
fn an_allocator_inside_the_executable_is_recorded_if_anything_names_it() {
    let program = Built::new("entries.cpp", &STATIC_JEMALLOC);
    assert_exact(&Recording::of(&program.command("throw")));
    assert_exact(&Recording::of(launching(
        &mut Command::new("env"),
        &program.command(""),
    )));
    let library = shared_library();
    let by_hand = Recording::dumped_by(program.command("").env("LD_PRELOAD", library));
    assert_unseen(&by_hand, "heapline run");

    let objcopy = |arguments: &[&str]| {
        output_of(
            Command::new("objcopy")
                .current_dir(program.folder())
                .args(arguments),
        )
    };
    objcopy(&["--only-keep-debug", "program", "program.debug"]);
    objcopy(&[
        "--strip-all",
        "--add-gnu-debuglink=program.debug",
        "program",
    ]);
    assert_exact(&Recording::of(&program.command("")));
    fs::remove_file(program.folder().join("program.debug")).unwrap();
    assert_unseen(
        &Recording::of(&program.command("")),
        "jemalloc inside it and no symbols",
    );
}

#[test]
fn a_prefixed_allocator_is_recorded_beside_glibcs() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("prefixed.a");
    let names = "malloc calloc realloc free posix_memalign aligned_alloc memalign valloc malloc_usable_size mallocx \
        rallocx xallocx dallocx sdallocx";
    let renamings = names
        .split_whitespace()
        .map(|name| format!("--redefine-sym={name}=_rjem_{name}"));
    let original = "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a";
    output_of(
        Command::new("objcopy")
            .arg("-g")
            .args(renamings)
            .arg(original)
            .arg(&archive),
    );
    let flags = [
        "-DJEMALLOC",
        "-DPREFIXED",
        "-no-pie",
        "-lstdc++",
        archive.to_str().unwrap(),
        "-lm",
    ];
    let program = Built::new("entries.cpp", &flags);
    assert_exact(&Recording::of(&program.command("")));
    output_of(Command::new("strip").arg(program.path()));
    assert_unseen(
        &Recording::of(&program.command("")),
        "jemalloc inside it and no symbols",
    );
}

#[test]
fn any_beginning_of_a_function_is_moved_or_the_allocator_is_left_alone() {
    let recording = Recording::of(&Built::new("prologues.c", &[]).command(""));
    assert_eq!(figures(&recording, "exercise"), [6, 865]);
    let recording = Recording::of(&Built::new("prologues.c", &["-DLOOPING"]).command(""));
    assert_unseen(&recording, "its memalign cannot be redirected");
    assert!(recording.report()["heap"]["allocations"].is_null());
}

#[test]
fn an_isolated_library_is_recorded_from_its_constructor_on() {
    let host = Built::new("isolating.c", &[]);
    let plugin = Built::new("plugin.c", &["-shared", "-fPIC"]);
    let with_its_own = Built::new(
        "plugin.c",
        &["-shared", "-fPIC", "-l:libtcmalloc_minimal.so.4"],
    );
    for (means, plugin, gift) in [
        ("deepbind", &plugin, &["gift"][..]),
        ("dlmopen", &plugin, &[]),
        ("deepbind", &with_its_own, &[]),
    ] {
        let recording = Recording::of(host.command(means).arg(plugin.path()).args(gift));
        assert_eq!(figures(&recording, "plugin_opens"), [20, 300], "{means}");
        assert_eq!(figures(&recording, "plugin_leaks"), [20, 220], "{means}");
        assert_eq!(
            figures(&recording, "host_makes"),
            [20 * gift.len() as u64, 0]
        );
        assert_eq!(reasons(&recording), [""; 0]);
    }
}

#[test]
fn a_rust_program_sees_its_calls_of_malloc_and_its_own_blocks_once() {
    for recording in [
        Recording::of(&host("c-calls")),
        Recording::dumped_by(&mut host("c-calls")),
    ] {
        assert_eq!(figures(&recording, "from_c"), [8, 1656]);
        assert_eq!(figures(&recording, "from_rust"), [4, 8492]);
        assert_eq!(figures(&recording, "across"), [1, 0]);
    }
    let without = Recording::of(host("c-calls").env("HEAPLINE_C_HEAP", "off"));
    assert_eq!(figures(&without, "from_c"), [0, 0]);
    assert_eq!(figures(&without, "from_rust"), [4, 8492]);
}

#[test]
fn a_rust_program_sees_a_library_that_it_loads_later() {
    let plugin = Built::new("plugin.c", &["-shared", "-fPIC"]);
    let recording = Recording::of(host("c-plugin").arg(plugin.path()));
    assert_eq!(figures(&recording, "plugin_opens"), [1, 300]);
    assert_eq!(figures(&recording, "plugin_leaks"), [1, 11]);
}

#[test]
fn a_rust_program_agrees_with_sqlite_on_what_that_holds() {
    let recording = Recording::of(&host("c-sqlite"));
    let [bytes, blocks] = numbers(&recording.stdout);
    let held = |metric| recording.folded(metric).under(&["c_sqlite", "sqlite3"]);
    assert_eq!(held("live-blocks"), blocks);
    // Depending on its build, SQLite adds a header to each block, or counts what the allocator has rounded it up to.
    assert!(bytes > 1 << 20 && held("live-bytes").abs_diff(bytes) <= 24 * blocks);
}
