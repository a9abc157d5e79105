//! Fresh files of jemalloc, gperftools, Massif and DHAT, against those tools' own figures.

use heapline_tests::native::Built;
use heapline_tests::process::{heapline, output_of};
use heapline_tests::{Folded, Recording};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const TEXTURES: u64 = 300 * 4096;
const BUFFERS: u64 = 100 * 20_000;

fn heap(file: &Path) -> Value {
    let report = output_of(heapline().args(["report", "--json"]).arg(file));
    serde_json::from_str::<Value>(&report).unwrap()["heap"].take()
}

fn stacks(file: &Path, options: &[&str]) -> Folded {
    Folded::parse(&output_of(
        heapline()
            .args(["export", "--format=folded"])
            .arg(file)
            .args(options),
    ))
}

/// The first number after `label`, with any commas.
fn after(text: &str, label: &str) -> u64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("{text}")).1;
    rest.split_whitespace()
        .next()
        .unwrap()
        .replace(',', "")
        .parse()
        .unwrap()
}

fn dump(built: &Built, library: &str, setting: (&str, &str)) -> PathBuf {
    let mut program = built.command("");
    output_of(
        program
            .env("LD_PRELOAD", library)
            .envs([setting])
            .current_dir(built.folder()),
    );
    let mut files = fs::read_dir(built.folder())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .find(|file| file.extension().is_some_and(|end| end == "heap"))
        .unwrap()
}

/// Gives the file, and what Valgrind printed.
fn valgrind(built: &Built, tool: &str, options: &[&str]) -> (PathBuf, String) {
    let file = built.folder().join(tool);
    let mut valgrind = Command::new("valgrind");
    valgrind.args([
        format!("--tool={tool}"),
        format!("--{tool}-out-file={}", file.display()),
    ]);
    (
        file,
        output_of(
            valgrind
                .args(options)
                .args(["--log-fd=1", "--read-inline-info=no"])
                .arg(built.path()),
        ),
    )
}

#[test]
fn jemallocs_sampling_is_undone_as_jeprof_does() {
    let Some(jeprof) = prerequisites::program("jeprof") else {
        return;
    };
    let built = Built::new("levels.c", &[]);
    let settings = "prof:true,prof_final:true,prof_accum:true,lg_prof_sample:14";
    let file = dump(&built, "libjemalloc.so.2", ("MALLOC_CONF", settings));
    let ours = heap(&file);
    assert_eq!(ours["estimated"], true);
    for (figure, option) in [
        ("live_bytes", "--inuse_space"),
        ("allocations", "--alloc_objects"),
    ] {
        // It would spend seconds on the libraries' names.
        let text = fs::read_to_string(&file).unwrap();
        let bare = built.folder().join("bare");
        fs::write(
            &bare,
            text.split_inclusive("MAPPED_LIBRARIES:\n").next().unwrap(),
        )
        .unwrap();
        let theirs = output_of(
            Command::new(&jeprof)
                .args(["--text", "--show_bytes", option])
                .args([built.path(), bare]),
        );
        // Each of the three stacks is rounded.
        assert!(
            after(&theirs, "Total:").abs_diff(ours[figure].as_u64().unwrap()) <= 3,
            "{ours} {theirs}"
        );
    }
    let live = stacks(&file, &[]).0;
    assert!(
        live.keys()
            .any(|stack| stack.ends_with(";main;load_textures")),
        "{live:?}"
    );
}

#[test]
fn a_gperftools_dump_is_named_only_from_the_file_that_ran() {
    let Some(pprof) = prerequisites::program("google-pprof") else {
        return;
    };
    let built = Built::new("levels.c", &[]);
    let file = dump(&built, "libtcmalloc.so.4", ("HEAPPROFILE", "dump"));
    let theirs = output_of(
        Command::new(pprof)
            .args(["--text", "--show_bytes", "--alloc_space"])
            .args([&built.path(), &file]),
    );
    assert_eq!(heap(&file)["allocated_bytes"], after(&theirs, "Total:"));
    let named = |options: &[&str]| stacks(&file, options).under(&["main", "load_textures"]);
    assert_eq!(named(&[]), TEXTURES);
    assert_eq!(
        stacks(&file, &["--metric=allocated-bytes"]).under(&["größe"]),
        BUFFERS
    );

    // Another build takes its place and its inode, and even seems older than the dump.
    let (kept, rebuilt) = (
        tempfile::tempdir().unwrap(),
        Built::new("levels.c", &["-DREBUILT"]),
    );
    fs::copy(built.path(), kept.path().join("program")).unwrap();
    fs::write(built.path(), fs::read(rebuilt.path()).unwrap()).unwrap();
    fs::write(&file, fs::read(&file).unwrap()).unwrap();
    assert_eq!(
        stacks(&file, &[]).under(&["program+0x", "program+0x"]),
        TEXTURES
    );
    assert_eq!(named(&["--symbols", rebuilt.folder().to_str().unwrap()]), 0);
    assert_eq!(
        named(&["--symbols", kept.path().to_str().unwrap()]),
        TEXTURES
    );
}

#[test]
fn massif_and_dhat_keep_their_totals_and_callgrind_is_refused() {
    if prerequisites::program("valgrind").is_none() {
        return;
    }
    let built = Built::new("levels.c", &[]);
    let (file, theirs) = valgrind(&built, "dhat", &[]);
    let ours = heap(&file);
    for (figure, label) in [
        ("allocated_bytes", "Total:"),
        ("peak_bytes", "t-gmax:"),
        ("live_bytes", "t-end:"),
    ] {
        assert_eq!(ours[figure], after(&theirs, label), "{figure}");
    }
    assert_eq!([&ours["allocations"], &ours["live_blocks"]], [400, 300]);
    let has_the_peak = |file: &Path| {
        let peak = stacks(file, &["--metric=peak-bytes"]);
        assert_eq!(
            ["load_textures", "größe"].map(|name| peak.under(&["main", name])),
            [TEXTURES, BUFFERS]
        );
    };
    has_the_peak(&file);

    for unit in ["--time-unit=i", "--time-unit=ms"] {
        let (file, _) = valgrind(&built, "massif", &[unit]);
        let table = output_of(Command::new("ms_print").arg(&file));
        let is_row = |line: &&str| {
            line.split_whitespace()
                .filter(|word| word.replace(',', "").parse::<u64>().is_ok())
                .count()
                == 6
        };
        let useful = |line: &str| after(line.split_whitespace().nth(3).unwrap(), "");
        assert_eq!(
            heap(&file)["peak_bytes"],
            table.lines().filter(is_row).map(useful).max().unwrap()
        );
        has_the_peak(&file);
    }

    let refused = heapline()
        .arg("report")
        .arg(valgrind(&built, "callgrind", &[]).0)
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("not a profile that Heapline reads"));
}

#[test]
fn a_go_program_with_cgo_is_complete_without_its_reservations() {
    let Some(go) = prerequisites::program("go") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let source = "package main\n// #include <stdlib.h>\n// void *kept; void hold(void) { kept = malloc(123456); }\n\
                  import \"C\"\nfunc main() { C.hold() }\n";
    fs::write(folder.path().join("held.go"), source).unwrap();
    output_of(
        Command::new(go)
            .args(["build", "held.go"])
            .current_dir(&folder),
    );
    let recording = Recording::of(&Command::new(folder.path().join("held")));
    assert_eq!(recording.report()["complete"], true);
    assert_eq!(recording.folded("live-bytes").under(&["hold"]), 123_456);
    let mapped = stacks(&recording.path(), &["--pool=mmap"]).under(&[]);
    assert!((1 << 20..256 << 20).contains(&mapped), "{mapped}");
}
