//! `check` on real programs, against Valgrind and LeakSanitizer.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    native::Built,
    process::{heapline, host, output_of},
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fs,
    process::{Command, Stdio},
};

fn check(recording: &Recording, options: &[&str]) -> (i32, Value) {
    let mut check = heapline();
    check.args(["check", "--json"]).arg(recording.path());
    let output = check.args(options).output().unwrap();
    let json = serde_json::from_slice(&output.stdout);
    let json = json.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    (output.status.code().unwrap(), json)
}

fn leaked(command: &Command) -> Value {
    let (_, json) = check(
        &Recording::of(command),
        &["--max-leak", "0", "--limit", "99"],
    );
    json["budgets"][0].clone()
}

/// The number that follows these words.
fn number_after(text: &str, words: &str) -> u64 {
    let (_, rest) = text.split_once(words).unwrap_or_else(|| panic!("{text}"));
    let number = rest.split_whitespace().next().unwrap();
    number.replace(',', "").parse().unwrap()
}

#[test]
fn what_the_c_and_cpp_libraries_keep_is_no_leak_and_what_they_hand_out_is() {
    let built = Built::new("tidy.cpp", &[]);
    // Without these sections no debug file is found for it.
    let libc = output_of(Command::new("cc").arg("-print-file-name=libc.so.6"));
    let mut strip = Command::new("objcopy");
    strip.args([
        "-S",
        "-R",
        ".gnu_debuglink",
        "-R",
        ".note.gnu.build-id",
        libc.trim(),
    ]);
    output_of(strip.arg(built.folder().join("libc.so.6")));

    for libraries in ["".as_ref(), built.folder()] {
        let run = |scenario| leaked(built.command(scenario).env("LD_LIBRARY_PATH", libraries));
        let tidy = run("tidy");
        assert_eq!(tidy["value"], 0, "{tidy:#}");
        assert!(tidy["runtime"].as_array().unwrap().len() >= 8, "{tidy:#}");

        let mut by_owner = BTreeMap::<String, u64>::new();
        for guilty in run("careless")["guilty"].as_array().unwrap() {
            let name = guilty["blamed"]["function"].as_str().unwrap();
            let name = name
                .split(':')
                .next()
                .unwrap()
                .strip_prefix("own_")
                .unwrap();
            *by_owner.entry(name.into()).or_default() += guilty["value"].as_u64().unwrap();
        }
        assert_eq!(by_owner.len(), 16, "{by_owner:?}");
        let known = [
            "copy",
            "asprintf",
            "string",
            "once",
            "thread",
            "exit_handler",
        ];
        assert_eq!(known.map(|name| by_owner[name]), [13, 6, 133, 33, 44, 55]);
    }
}

#[test]
fn real_programs_leak_what_valgrind_finds_in_use_once_the_c_library_has_freed_its_own() {
    let Some(valgrind) = prerequisites::program("valgrind") else {
        return;
    };
    for line in [
        &["ls", "-l", "/etc/passwd"][..],
        &["sqlite3", ":memory:", "select datetime(0, 'localtime')"],
    ] {
        let mut oracle = Command::new(&valgrind);
        oracle
            .args(["--undef-value-errors=no", "--read-inline-info=no"])
            .args(line);
        let output = oracle.env("LC_ALL", "C.UTF-8").output().unwrap();
        let in_use = number_after(&String::from_utf8_lossy(&output.stderr), "in use at exit:");
        let leak = leaked(
            Command::new(line[0])
                .args(&line[1..])
                .env("LC_ALL", "C.UTF-8"),
        );
        assert_eq!(leak["value"], in_use, "{line:?}: {leak:#}");
        assert!(leak["runtime"].is_array());
    }
}

#[test]
fn what_rusts_library_keeps_is_no_leak() {
    let leak = leaked(host("tidy").stdin(Stdio::null()));
    assert_eq!(leak["value"], 77, "{leak:#}");
    assert!(leak["runtime"].is_array());
}

#[test]
fn suppressions_take_what_they_take_in_leak_sanitizer() {
    let (plain, sanitized) = (
        Built::new("known_leaks.cpp", &[]),
        Built::new("known_leaks.cpp", &["-fsanitize=leak"]),
    );
    let (recording, file) = (
        Recording::of(&plain.command("fas")),
        plain.folder().join("lsan.supp"),
    );
    for lines in [
        "leak:nothing",
        "# Known.\r\n  leak:fonts::load \r\nleak:^serv$\r\n",
        "leak:^serve$\nleak:^load",
        "leak:fonts*(char const*)$",
        "leak:open_atlas",
        "leak:glyph",
        "leak:unmodified/known_*.cpp",
        "leak:/program$",
    ] {
        fs::write(&file, lines).unwrap();
        let mut oracle = sanitized.command("fas");
        let output = oracle
            .env("LSAN_OPTIONS", format!("suppressions={}", file.display()))
            .output()
            .unwrap();
        let lost = match output.status.success() {
            true => 0,
            false => number_after(
                &String::from_utf8_lossy(&output.stderr),
                "SUMMARY: LeakSanitizer:",
            ),
        };
        let (status, json) = check(
            &recording,
            &[
                "--max-unreachable",
                "0",
                "--suppressions",
                file.to_str().unwrap(),
            ],
        );
        assert_eq!(
            (status, &json["budgets"][0]["value"]),
            (i32::from(lost > 0), &lost.into()),
            "{lines}"
        );
        let lines = json["suppressions"].as_array().unwrap().iter();
        let suppressed: u64 = lines.map(|line| line["bytes"].as_u64().unwrap()).sum();
        assert_eq!(lost + suppressed, 5000 * 200 + 940 + 100 * 64);
    }
}

#[test]
fn a_function_is_held_to_its_budget_for_the_helpers_inlined_into_it() {
    let built = Built::new("known_leaks.cpp", &[]);
    let recording = Recording::of(&built.command("a"));
    let leak = |name| {
        check(&recording, &["--max-leak", "0", "--function", name]).1["budgets"][0]["value"].clone()
    };
    assert_eq!(["glyphs", "open_atlas", "main"].map(leak), [900, 40, 0]);
}

#[test]
fn a_baseline_lets_known_leaks_pass_in_another_build_and_no_new_one() {
    for flags in [&["-g"][..], &["-s"]] {
        let old = Built::new("known_leaks.cpp", flags);
        let new = Built::new("known_leaks.cpp", &[flags, &["-DEDITED", "-O2"]].concat());
        let base = Recording::of(&old.command("fa"));
        for (build, letters, tolerance, status) in [
            (&old, "fa", "0%", 0),
            (&new, "fa", "0%", 0),
            (&new, "a", "0%", 0),
            (&old, "fas", "5%", 1),
            (&new, "fas", "5%", 1),
            (&new, "as", "0%", 1),
        ] {
            let baseline = base.path();
            let options = [
                "--baseline",
                baseline.to_str().unwrap(),
                "--compare",
                "leak",
                "--tolerance",
                tolerance,
            ];
            let (got, json) = check(&Recording::of(&build.command(letters)), &options);
            let gained = &json["budgets"][0]["gained"]["blocks"];
            assert_eq!(
                (got, gained),
                (status, &(100 * status).into()),
                "{flags:?} {letters}: {json:#}"
            );
        }
    }
}
