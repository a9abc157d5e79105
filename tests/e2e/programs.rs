//! Everyday programs under `heapline record`, beside heaptrack.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use heapline_tests::{
    Recording,
    process::output_of,
    programs::{self, Heaptrack},
};
use std::{fs, process::Command};
use tempfile::TempDir;

/// Runs it plainly, under `record` and under heaptrack.
fn agrees_with_heaptrack(mut command: Command) {
    if prerequisites::program(command.get_program()).is_none() {
        return;
    }
    let usual = command.output().unwrap();
    let recording = Recording::of(&command);
    assert!(!recording.stdout.is_empty() && recording.stdout.as_bytes() == usual.stdout);
    let Some(theirs) = Heaptrack::of(&command) else {
        return;
    };
    let heap = &recording.report()["heap"];
    for (figure, theirs) in [
        ("allocations", theirs.total("allocations")),
        ("peak_bytes", theirs.total("peak")),
    ] {
        let ours = heap[figure].as_u64().unwrap();
        println!(
            "{}: {figure} {ours}, heaptrack {theirs}",
            command.get_program().display()
        );
        assert!(ours.abs_diff(theirs) * 100 <= theirs);
    }
}

#[test]
fn sqlite_agrees_with_heaptrack() {
    agrees_with_heaptrack(programs::sqlite(10_000));
}

#[test]
fn python_agrees_with_heaptrack() {
    agrees_with_heaptrack(programs::python(3000));
}

#[test]
fn git_agrees_with_heaptrack() {
    let folder = TempDir::new().unwrap();
    let lines = |step: usize| {
        (0..20_000)
            .step_by(step)
            .map(|line| format!("line {line}\n"))
            .collect::<String>()
    };
    fs::write(folder.path().join("a"), lines(2)).unwrap();
    let git = |arguments: &[&str]| {
        let mut git = Command::new("/usr/bin/git");
        git.envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
        ])
        .arg("-C")
        .arg(folder.path());
        git.args(arguments);
        git
    };
    if git(&["init"]).output().is_ok() {
        output_of(&mut git(&["add", "a"]));
        fs::write(folder.path().join("a"), lines(3)).unwrap();
    }
    agrees_with_heaptrack(git(&["diff", "--patience"]));
}

#[test]
fn the_cpp_compiler_agrees_with_heaptrack() {
    let mut compiler =
        Command::new(output_of(Command::new("c++").arg("-print-prog-name=cc1plus")).trim());
    let folder = TempDir::new().unwrap();
    let source = folder.path().join("sum.cpp");
    let text =
        "template <int N> int sum(int x) { if constexpr (N) return sum<N - 1>(x) + x; return 0; }
        int total(int x) { return sum<20>(x); }";
    // GCC's peak varies by 32 KiB page tables with where its mappings land, so give it a file that dwarfs those.
    fs::write(&source, format!("{text}\n// {}", "x".repeat(12 << 20))).unwrap();
    compiler
        .args(["-quiet", "-nostdinc", "-o", "-"])
        .arg(source);
    agrees_with_heaptrack(compiler);
}
