//! Runs whose heap was not seen whole say why, and ordinary programs are not accused.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording, Server, eventually,
    native::Built,
    platform::shared_library,
    process::{Running, heapline, host, launching, output_of, program},
    programs,
};
use serde_json::Value;
use std::{fs, process::Command};

const NONE: [&str; 0] = [];

fn kinds_in(answer: &Value) -> Vec<String> {
    let spots = answer["blind_spots"].as_array().unwrap().iter();
    spots
        .map(|spot| spot["kind"].as_str().unwrap().to_owned())
        .collect()
}

/// The exit status, and standard output and error together.
fn ask(command: &str, recording: &Recording, options: &[&str]) -> (i32, String) {
    let output = heapline()
        .arg(command)
        .arg(recording.path())
        .args(options)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn assert_partial(recording: &Recording, kind: &str, cause: &str) {
    assert_eq!(kinds_in(&recording.report()), [kind]);
    let (status, text) = ask("check", recording, &["--max-peak", "1GiB"]);
    assert!(
        status == 2 && text.contains(cause) && !text.contains("Passed"),
        "{status}: {text}"
    );
}

#[track_caller]
fn assert_whole(command: &Command) {
    let report = Recording::of(command).report();
    assert_eq!(
        kinds_in(&report),
        NONE,
        "{command:?}: {}",
        report["blind_spots"]
    );
}

fn unseen(flags: &[&str]) -> Built {
    Built::new("unseen.c", flags)
}

#[test]
fn memory_that_nothing_explains_is_found_in_a_stripped_program() {
    let program = unseen(&["-s"]);
    for scenario in ["mapped", "break", "mapped-beside-globals"] {
        let recording = Recording::of(&program.command(scenario));
        assert_partial(&recording, "unexplained-memory", "anonymous memory");
        let report = recording.report();
        let reason = report["blind_spots"][0]["reason"].as_str().unwrap();
        let mebibytes: f64 = reason
            .split(' ')
            .find_map(|word| word.parse().ok())
            .unwrap();
        assert!((56.0..68.0).contains(&mebibytes), "{reason}");
    }
}

#[test]
fn stacks_globals_pools_and_the_allocators_overhead_are_explained() {
    let program = unseen(&[]);
    for scenario in [
        "nothing",
        "reserved",
        "globals",
        "stacks",
        "own-stacks",
        "fragments",
        "tiny-blocks",
    ] {
        assert_whole(&program.command(scenario));
    }
    assert_whole(program.command("fragments").env("HEAPLINE_HEAP", "sampled"));
    assert_whole(&unseen(&["-DTHREAD_LOCALS=(32<<20)"]).command(""));
    assert_whole(&host("ignored-bulk"));
    let include = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../client-sdk/c/include");
    let library = shared_library();
    assert_whole(&unseen(&["-DPOOL", include, library.to_str().unwrap()]).command(""));
}

#[test]
fn everyday_programs_are_not_accused() {
    let python = |script: &str| {
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-S", "-B", "-c", script]);
        command
    };
    assert_whole(&programs::sqlite(10_000));
    assert_whole(&python("kept = [bytes(400) for _ in range(30_000)]"));
}

#[test]
fn other_allocators_and_isolated_libraries_are_no_cause() {
    assert_whole(&unseen(&["-ljemalloc"]).command("fragments"));
    let plugin = Built::new("plugin.c", &["-shared", "-fPIC"]);
    let program = unseen(&[&format!(
        "-Wl,--enable-new-dtags,-rpath,{}",
        plugin.folder().display()
    )]);
    assert_whole(program.command("deepbind").arg("/no/such/library.so"));
    // Only the program's own search path finds it, which the hooks must not hide from the loader.
    for scenario in ["dlopen", "dlmopen"] {
        assert_whole(
            program
                .command(scenario)
                .arg(plugin.path().file_name().unwrap()),
        );
    }
}

#[test]
fn a_run_that_stands_in_for_another_process_says_so() {
    let program = unseen(&[]);
    let starting = |scenario: &str, child: &str| {
        let mut command = program.command(scenario);
        command.arg(program.path()).arg(child);
        command
    };
    let mut shell = Command::new("sh");
    launching(
        shell.args(["-c", "\"$@\"; true", "sh"]),
        &program.command(""),
    );
    assert_partial(&Recording::of(&shell), "other-process", "run of sh");
    assert_partial(
        &Recording::of(shell.env("HEAPLINE_APP", "game")),
        "other-process",
        "run of sh",
    );
    let mut replaced = Command::new("sh");
    replaced.args(["-c", "unset CARGO; \"$@\" && exec cat /dev/null", "sh"]);
    let recording = Recording::of(launching(&mut replaced, &program.command("globals")));
    assert_partial(&recording, "other-process", "A child of the process took");
    let mut flock = Command::new("flock");
    launching(flock.arg(program.path()), &program.command(""));
    assert_partial(&Recording::of(&flock), "other-process", "run of flock");
    for (command, cause) in [
        (starting("exec", ""), "called exec"),
        (starting("spawn", "globals"), "A child of the process took"),
        (program.command("daemon"), "became a daemon"),
        (program.command("forks-away"), "its child ran on"),
    ] {
        assert_partial(&Recording::of(&command), "other-process", cause);
    }
    assert_whole(&starting("spawn", ""));

    let linked_statically = unseen(&["-static"]);
    let mut parent = linked_statically.command("spawn");
    let recording = Recording::of(launching(&mut parent, &host("known")));
    assert_partial(&recording, "other-process", "statically linked");
}

#[test]
fn a_missing_global_allocator_fails_budgets_of_the_heap_alone() {
    for recording in [
        Recording::of(&program("forgetful")),
        Recording::dumped_by(&mut program("forgetful")),
    ] {
        assert_partial(&recording, "no-global-allocator", "#[global_allocator]");
        assert_eq!(ask("check", &recording, &["--max-frame-time", "1h"]).0, 0);
        let both = ["--max-frame-time", "1ns", "--max-leak", "0"];
        assert_eq!(ask("check", &recording, &both).0, 1);
    }
}

#[test]
fn a_guard_is_a_cause_only_if_the_program_goes_on_without_it() {
    for scenario in ["guard-never-held", "guard-in-a-helper"] {
        for recording in [
            Recording::of(&host(scenario)),
            Recording::dumped_by(&mut host(scenario)),
        ] {
            assert_partial(&recording, "early-end", "let _profiler");
        }
    }
    assert_whole(&host("guard-outlived"));
    assert_partial(
        &Recording::of(&host("late-start")),
        "late-start",
        "already held",
    );
}

#[test]
fn a_server_hears_of_a_lost_guard_while_the_program_runs() {
    let server = Server::start();
    let _program = Running::spawn(host("guard-never-held").env("HEAPLINE_URL", server.url()));
    let kinds = eventually("the blind spot", || {
        let id = server.runs().first()?["id"].as_str()?.to_owned();
        Some(kinds_in(&server.get(&format!("/api/runs/{id}")))).filter(|kinds| !kinds.is_empty())
    });
    assert_eq!(kinds, ["early-end"]);
}

#[test]
fn calls_that_interrupt_the_hook_are_recorded() {
    let recording = Recording::of(&unseen(&[]).command("interrupted"));
    let counted = recording
        .folded("allocations")
        .under(&["allocate_in_handler"]);
    assert_eq!(counted, recording.stdout.trim().parse::<u64>().unwrap());
    assert_eq!(kinds_in(&recording.report()), NONE);
}

#[test]
fn a_profiler_that_cannot_start_leaves_the_cause() {
    let limited = |threads: u32| unseen(&["-rdynamic", &format!("-DTHREAD_LIMIT={threads}")]);
    // A launched program needs no thread.
    assert_whole(&limited(0).command(""));
    // One thread starts the reader.
    for threads in [0, 1] {
        let library = shared_library();
        let recording =
            Recording::dumped_by(limited(threads).command("").env("LD_PRELOAD", library));
        assert_partial(&recording, "profiler-failed", "could not start");
        assert_eq!(recording.report()["complete"], false);
    }
}

#[test]
fn every_view_and_copy_of_a_partial_heap_has_the_cause() {
    let program = unseen(&[]);
    let (partial, whole) = (
        Recording::of(&program.command("mapped")),
        Recording::of(&program.command("")),
    );
    let [partial_path, whole_path] =
        [&partial, &whole].map(|run| run.path().to_str().unwrap().to_owned());
    let cause = "anonymous memory";
    assert!(partial.stderr.contains(cause), "{}", partial.stderr);
    for (command, recording, options) in [
        ("report", &partial, &[][..]),
        ("diff", &partial, &[&*whole_path]),
        ("diff", &whole, &[&*partial_path, "--json"]),
        ("export", &partial, &["--format", "folded"]),
        ("export", &partial, &["--format", "chrome"]),
    ] {
        let (status, text) = ask(command, recording, options);
        assert!(
            status == 0 && text.contains(cause),
            "{command} {options:?}: {text}"
        );
    }
    assert!(ask("report", &partial, &[]).1.contains("(leaks) (partial)"));
    assert!(
        !ask(
            "export",
            &partial,
            &["--format", "folded", "--pool", "mmap"]
        )
        .1
        .contains(cause)
    );

    let copy = partial.path().with_file_name("copy");
    for options in [
        &["--format", "heapline"][..],
        &["--format", "heapline", "--from", "1us"],
        &["--format", "pprof"],
    ] {
        output_of(
            heapline()
                .args(["export", &partial_path])
                .args(options)
                .arg("-o")
                .arg(&copy),
        );
        let (status, text) = ask(
            "check",
            &Recording::from_bytes(&fs::read(&copy).unwrap()),
            &["--max-leak", "1GiB"],
        );
        assert!(status == 2 && text.contains(cause), "{options:?}: {text}");
    }

    for (recording, options, status) in [
        (&partial, &["--max-leak", "0"][..], 2),
        (&partial, &["--max-leak", "1GiB", "--allow-incomplete"], 2),
        (
            &partial,
            &["--max-leak", "1GiB", "--allow-partial-heap=late-start"],
            2,
        ),
        (
            &partial,
            &[
                "--max-leak",
                "1GiB",
                "--allow-partial-heap=late-start,unexplained-memory",
            ],
            0,
        ),
        (&partial, &["--max-leak", "1GiB", "--allow-partial-heap"], 0),
        (&partial, &["--max-leak", "0", "--allow-partial-heap"], 1),
        (&partial, &["--baseline", &whole_path], 2),
        (&whole, &["--baseline", &partial_path], 2),
        (&whole, &["--baseline", &whole_path], 0),
    ] {
        assert_eq!(ask("check", recording, options).0, status, "{options:?}");
    }
}
